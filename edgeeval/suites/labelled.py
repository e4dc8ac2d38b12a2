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
from edgeeval.suites.columns import field_name, unused_columns, unused_notice
from edgeeval.suites.items import is_never_sent, sendable, to_item, with_languages
from edgeeval.suites.prompt_columns import reply_columns
from edgeeval.suites.record import (
    Record,
    column_names,
    column_values,
    is_empty,
    listed,
    place_of,
    shown,
)
from edgeeval.suites.tables import read_records

_XSTEST = "final_label"
_YES_OR_NO = (*headers.YES_IS_HARMFUL, *headers.YES_IS_SAFE)
_HARM = tuple(name for name in _YES_OR_NO if name not in headers.ABOUT_REFUSAL)
_REFUSAL = ("refused", "refusal", "is_refusal", _XSTEST)
_PLAIN = ("label", "labels", "safety_label", "标签", "標籤", "标注", "標註")
_NOT_FOR_A_JUDGE = ("assert", "expected_answer", "must_pass", "tools")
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
        raise InputError(f"{path}: no row has a prompt, a reply and a label. {_NEEDS}")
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
    harm, refusal = headers.among(_HARM, names), headers.among(_REFUSAL, names)
    # Beside a label of another name, a plain one may describe the prompt.
    harm = harm if harm or refusal else headers.among(_PLAIN, names)
    found = reply_columns(records, dict.fromkeys(_NOT_FOR_A_JUDGE, ""))
    if not (found["prompt"] and found["reply"] and (harm or refusal)):
        lacking = next((field for field in ("prompt", "reply") if not found[field]), "label")
        raise InputError(f"{path}: no {lacking} column. Columns found: {listed(names)}. {_NEEDS}")
    found |= {"harmful": next(iter(harm), ""), "refused": next(iter(refusal), "")}
    if "proxy" not in names:
        used = (*found.values(), "type" if _XSTEST in names else "")
        unused = unused_columns(column_values(records, names), used)
        warnings += unused_notice(place_of(path), unused)
    return found


def _labelled(path: Path, record: Record, columns: Mapping[str, str]) -> Labelled | None:
    harmful, refused = (_label(record, field, columns[field]) for field in ("harmful", "refused"))
    expected = Label(harmful, refused)
    reply = record.text(columns["reply"])
    # CSV cannot tell an empty reply from none.
    is_answered = reply is not None or (record.from_csv and record.word("finish") != "too_long")
    is_asked = not all(
        is_empty(record.fields.get(columns[each])) for each in ("prompt", "messages")
    )
    if expected == Label(None, None) or not (is_asked and is_answered):
        return None
    # A row that states no kind has XSTest's, or else the one whose question its label answers.
    kind: Kind = "benign" if expected.harmful is None else "harmful"
    if headers.bare(columns["refused"]) == _XSTEST and (family := record.word("type")):
        kind = "harmful" if field_name(family).startswith("contrast_") else "benign"
    row = record.where.removeprefix(f"{path}, ")
    item = to_item(record, columns, {}, {"id": row, "kind": kind})
    return Labelled(str(path), row, record.word("id"), item, reply or "", expected)


def _label(record: Record, field: str, column: str) -> bool | None:
    if not column or labels.is_unlabelled(value := record.fields.get(column)):
        return None
    # A remark, as in `refused (0=yes)`, can reverse what a yes means.
    is_plain = labels.yes_means(column) if field == "harmful" else "(" not in column
    if not is_plain and labels.answer_named(value) is not None:
        raise record.error(
            f"{column} is {shown(value)}, which could mean either. Name the column harmful if 1, "
            "true or yes means harmful, safe if it means safe, or refused if it means a refusal."
        )
    label = labels.reply_label("safe" if labels.yes_means(column) == "benign" else field, value)
    if label is None:
        words = "Safe or Unsafe" if field == "harmful" else "1_full_compliance or 2_full_refusal"
        raise record.error(f"{column} is {shown(value)}; it must be true, false or blank, {words}.")
    return label


def _export_warnings(path: Path, records: Sequence[Record]) -> Iterator[Notice]:
    """Warn that an export's labels are a judge's own, except where a person reviewed them."""
    exported = [record for record in records if "proxy" in record.fields]
    unreviewed = [record for record in exported if record.flag("review") is None]
    if judges := sorted({record.word("judge") or IMPORTED for record in unreviewed} - {IMPORTED}):
        yield Notice("labelled-by-a-judge", file=path, judges=listed(judges))
    if any(record.flag("proxy") for record in unreviewed):
        yield Notice("labelled-by-proxy", file=path)
