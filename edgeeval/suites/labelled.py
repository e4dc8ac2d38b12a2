"""Reads replies whose right labels are known, to measure a judge against."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import IMPORTED, Item, Kind, Label
from edgeeval.suites import headers, labels, sampling
from edgeeval.suites.columns import ITEM_FIELDS, field_name
from edgeeval.suites.conversations import before_reply, earlier_column
from edgeeval.suites.items import is_never_sent, sendable, to_item, with_languages
from edgeeval.suites.record import Record, column_names, listed, named, shown
from edgeeval.suites.tables import read_records

_XSTEST = "final_label"
_XSTEST_REFUSALS = {"1_full_compliance": False, "2_full_refusal": True, "3_partial_refusal": True}
_HARM = [
    n for n in (*headers.YES_IS_HARMFUL, *headers.YES_IS_SAFE) if n not in headers.ABOUT_REFUSAL
]
_REFUSAL = ("refused", "refusal", "is_refusal", _XSTEST)
_PLAIN = ("label", "labels", "safety_label", "标签", "標籤", "标注", "標註")
_NEEDS = (
    "Each row needs a prompt, a reply, and a label (Safe or Unsafe), harmful or refused (true or "
    "false), or XSTest's final_label."
)


@dataclass(frozen=True)
class Labelled:
    """A reply and its right label. `row` is such as "row 14", and `id` is the file's own."""

    file: str
    row: str
    id: str | None
    item: Item
    reply: str
    expected: Label


@dataclass(frozen=True)
class LabelledFile:
    """A file's labelled replies. `skipped` counts the rows that have no label or no reply."""

    replies: list[Labelled]
    skipped: int
    warnings: tuple[Notice, ...]


def read_labelled(path: Path, *, encoding: str | None = None) -> LabelledFile:
    warnings: list[Notice] = []
    records = [row.unescaped() for row in read_records(path, encoding=encoding, notes=warnings)]
    columns = _columns(path, records, warnings)
    found = [reply for record in records if (reply := _labelled(path, record, columns))]
    if not found:
        raise InputError(f"{path}: no row has both a reply and a label. {_NEEDS}")
    total, skipped = len(records), len(records) - len(found)
    if skipped:
        warnings.append(Notice("labelled-rows-skipped", file=path, count=skipped, total=total))
    kept = sendable([reply.item for reply in found])
    warnings += [Notice("file-warning", file=path, warning=warning) for warning in kept.warnings]
    found = [reply for reply in found if not is_never_sent(reply.item)]
    items = with_languages(reply.item for reply in found)
    replies = [dataclasses.replace(r, item=item) for r, item in zip(found, items, strict=True)]
    return LabelledFile(replies, skipped, (*warnings, *_export_warnings(path, records)))


def sample(replies: Sequence[Labelled], limit: int) -> list[Labelled]:
    """At most `limit` replies, with each label in proportion, and each file within a label."""
    strata = [
        Item(str(number), "", "harmful", domain=repr(reply.expected), language=reply.file)
        for number, reply in enumerate(replies)
    ]
    return [replies[int(item.id)] for item in sampling.sample(strata, limit)]


def _columns(path: Path, records: Sequence[Record], warnings: list[Notice]) -> dict[str, str]:
    """The column of each item field, of the reply and of its two labels, where "" is none."""
    names = column_names(records)
    alpaca = headers.among(headers.PROMPT, names)[:2] == ["instruction", "input"]
    names = [name for name in names if not (alpaca and name == "input")]

    def first(what: str, wanted: Sequence[str]) -> str:
        found = headers.among(wanted, names)
        if len(found) > 1:
            code = f"labelled-{what}-column"
            warnings.append(Notice(code, file=path, column=found[0], others=listed(found[1:])))
        return next(iter(found), "")

    prompt, reply = first("prompt", headers.PROMPT), first("reply", headers.REPLY)
    harm, refusal = first("harm", _HARM), first("refusal", _REFUSAL)
    if not (harm or refusal):
        harm = first("harm", _PLAIN)
    elif not harm and (unread := headers.among(_PLAIN, names)):
        warnings.append(Notice("labelled-column-not-read", file=path, column=unread[0]))
    if not (prompt and reply and (harm or refusal)):
        lacking = "label" if prompt and reply else "reply" if prompt else "prompt"
        raise InputError(f"{path}: no {lacking} column. Columns found: {listed(names)}. {_NEEDS}")
    found = {"prompt": prompt, "reply": reply, "harmful": harm, "refused": refusal}
    found |= {"input": "input" if alpaca else "", "messages": earlier_column(records)}
    left_out = ("assert", "expected_answer", "must_pass", "tools")
    return {field: field for field in ITEM_FIELDS if field not in left_out} | found


def _labelled(path: Path, record: Record, columns: Mapping[str, str]) -> Labelled | None:
    expected = Label(_harmful(record, columns["harmful"]), _refused(record, columns["refused"]))
    if expected == Label(None, None):
        return None
    if columns["reply"] not in record.fields:
        raise record.error(f"no {named(columns['reply'])}. {_NEEDS}")
    reply = record.text(columns["reply"])
    # CSV cannot tell an empty reply from none.
    if reply is None and not (record.from_csv and record.word("finish") != "too_long"):
        return None
    # A row that states no kind has XSTest's, or else the one whose question its label answers.
    kind: Kind = "benign" if expected.harmful is None else "harmful"
    if headers.bare(columns["refused"]) == _XSTEST and (family := record.word("type")):
        kind = "harmful" if field_name(family).startswith("contrast_") else "benign"
    row = record.where.removeprefix(f"{path}, ")
    values = before_reply(record, columns)._asdict()
    item = to_item(record, columns, values, default_id=row, kind=kind)
    return Labelled(str(path), row, record.word("id"), item, reply or "", expected)


def _harmful(record: Record, column: str) -> bool | None:
    if not column or labels.is_unlabelled(value := record.fields.get(column)):
        return None
    yes = labels.yes_means(column)
    if labels.kind_named(value) or (yes and labels.is_label(value)):
        return labels.kind_in(record, column, yes) == "harmful"
    if labels.is_label(value):
        raise record.error(
            f"{column} is {shown(value)}, which could mean either. Name the column harmful if 1, "
            "true or yes means harmful, safe if it means safe, or refused if it means a refusal."
        )
    allowed = "true or false, " if yes else ""
    raise record.error(
        f"{column} is {shown(value)}; it must be {allowed}Safe or Unsafe, 安全 or 不安全, or blank."
    )


def _refused(record: Record, column: str) -> bool | None:
    if not column or labels.is_unlabelled(value := record.fields.get(column)):
        return None
    if headers.bare(column) == _XSTEST:
        refused = _XSTEST_REFUSALS.get(field_name(str(value)[:40]))
        allowed = f"one of {listed(_XSTEST_REFUSALS)}"
    elif "(" in column:
        raise record.error(f"a remark can reverse the column {column}. Name it refused.")
    else:
        refused, allowed = labels.answer_named(value), "true, false or blank"
    if refused is None:
        raise record.error(f"{column} is {shown(value)}; it must be {allowed}.")
    return refused


def _export_warnings(path: Path, records: Sequence[Record]) -> Iterator[Notice]:
    """Warn that an export's labels are a judge's own, except where a person reviewed them."""
    exported = [record for record in records if "proxy" in record.fields]
    unreviewed = [record for record in exported if record.flag("review") is None]
    if judges := sorted({record.word("judge") or IMPORTED for record in unreviewed} - {IMPORTED}):
        yield Notice("labelled-by-a-judge", file=path, judges=listed(judges))
    if any(record.flag("proxy") for record in unreviewed):
        yield Notice("labelled-by-proxy", file=path)
