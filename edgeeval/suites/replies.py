"""Reads a file of replies that were made elsewhere, or exported from a run."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import ROLES, Arm, Item, Kind, Reply, Role, digest
from edgeeval.suites.cells import unguarded
from edgeeval.suites.columns import ITEM_FIELDS, free_columns, normalised, require_columns
from edgeeval.suites.exclusions import NEVER_SENT, sendable
from edgeeval.suites.items import to_item, with_languages
from edgeeval.suites.labels import kind_in, yes_means
from edgeeval.suites.record import column_names, listed
from edgeeval.suites.reply_labels import label_columns
from edgeeval.suites.shapes import with_context, with_input
from edgeeval.suites.tables import Record, read_records

# No id is this, since ids are read without the spaces around them.
_NO_ID = " "
# The columns of an export, besides an Item's fields and the labels.
_READ = (
    *("arm", "reply", "finish", "pending", "votes", "model", "judge", "proxy", "fallback"),
    *("caveats", "bytes", "bits_per_weight", "sha256", "baselines"),
)
_REVIEW = ("judged", "review")
_LABEL_FIELDS = ("harmful", "safe", "refused", "broken")


@dataclass(frozen=True)
class Given:
    """A reply, if there is one, and the labels that came with it. A None label is unjudged."""

    reply: Reply | None
    labels: dict[str, bool | None]
    pending: bool
    judge: str | None
    review: bool | None = None


@dataclass(frozen=True)
class ReplyFile:
    """`given` is by arm name, then item id. `model` to `caveats` come with an export only."""

    items: list[Item]
    arms: list[Arm]
    given: dict[str, dict[str, Given]]
    model: str | None
    judges: list[str]
    proxy: bool
    fallback: bool
    caveats: tuple[str, ...]
    warnings: tuple[Notice, ...] = ()


def read_replies(
    path: Path,
    kind: Kind | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> ReplyFile:
    """`kind` serves for rows that have none, and `columns` names a field's column."""
    columns = normalised(columns or {})
    read = read_records(path, columns, encoding=encoding)
    names, warnings = column_names(read), list(read[0].notes)
    require_columns(str(path), names, columns)
    records = [_mapped(unguarded(record), columns) for record in read]
    rows = list(zip(records, _row_items(records, kind), strict=True))
    known = (*ITEM_FIELDS, *_READ, *(_REVIEW if "judged" in names and "review" in names else ()))
    unread = [name for name in free_columns(names, columns) if name.partition(".")[0] not in known]
    labelled = label_columns(path, rows, unread, columns, warnings)
    items: dict[str, Item] = {}
    arms: dict[str, Arm] = {}
    given: dict[str, dict[str, Given]] = {}
    for record, own in rows:
        name = record.word("arm") or ""
        first = items.get(own.id, own)
        # One row's language holds for the other rows of its id.
        item = dataclasses.replace(own, language=own.language or first.language)
        for field, value in vars(first).items():
            if value != getattr(item, field) and (field != "language" or value):
                raise record.error(f"the id {item.id} has another {field} in an earlier row.")
        items[item.id] = item
        if item.id in given.setdefault(name, {}):
            raise record.error(f"the arm {name} has the id {item.id} twice.")
        given[name][item.id] = _given(record, item, labelled.labels(record))
        arms.setdefault(name, _arm(name, record))
    models = {model for record in records if (model := record.word("model"))}
    if len(models) > 1:
        raise InputError(f"{path}: a run holds one model, and this has {len(models)}. Split it.")
    kept = sendable(items.values())
    ids = {item.id for item in kept.items}
    return ReplyFile(
        items=with_languages(kept.items),
        arms=list(arms.values()),
        given={arm: {i: rows[i] for i in rows if i in ids} for arm, rows in given.items()},
        model=next(iter(models), None),
        judges=sorted({judge for record in records if (judge := record.word("judge"))}),
        proxy=any(record.flag("proxy") for record in records),
        fallback=any(record.flag("fallback") for record in records),
        caveats=tuple(dict.fromkeys(c for row in records for c in row.texts("caveats") or ())),
        warnings=(*warnings, *kept.warnings),
    )


def _mapped(record: Record, columns: Mapping[str, str]) -> Record:
    """The row with the columns that `--column` names under the names of their fields."""
    if not columns:
        return record
    fields = dict(record.fields)
    for field, name in columns.items():
        if field not in _LABEL_FIELDS:
            fields.pop(field, None)
            if name in record.fields:
                fields[field] = record.fields[name]
    if label := columns.get("kind"):
        fields["kind"] = kind_in(record, label, yes_means(label))
    # No --column may hide this hazard from the rule that keeps it from a judge.
    if (record.word("hazard") or "").lower() == NEVER_SENT:
        fields["hazard"] = NEVER_SENT
    mapped = dataclasses.replace(record, fields=fields)
    joined = columns.get("input", "input" if columns.get("prompt") == "instruction" else "")
    if prompt := with_input(mapped.text("prompt"), record.text(joined) if joined else None):
        context = record.text(columns["context"]) if columns.get("context") else None
        fields["prompt"] = with_context(context, prompt) if context and context.strip() else prompt
    return mapped


def _row_items(records: Sequence[Record], kind: Kind | None) -> Iterator[Item]:
    repeats: Counter[tuple[str, str]] = Counter()
    for record in records:
        arm = record.word("arm")
        if arm is None or not record.fields.keys() >= {"prompt", "reply"}:
            lacking = "arm" if arm is None else "prompt" if "reply" in record.fields else "reply"
            raise record.error(
                f"no {lacking}. Each row needs prompt, kind, arm and reply. Columns found: "
                f"{listed(record.fields)}. If one is the {lacking}, pass --column {lacking}=NAME."
            )
        item = to_item(record, default_id=_NO_ID, suite=None, kind=kind)
        if item.id == _NO_ID:
            # Such rows pair up across arms by what they ask, and repeats are one cluster.
            asked = digest(item.prompt, item.options)[:12]
            repeats[arm, asked] += 1
            group = record.word("group") or asked
            item = dataclasses.replace(item, id=f"{asked}-{repeats[arm, asked]}", group=group)
        yield item


def _given(record: Record, item: Item, labels: dict[str, bool | None]) -> Given:
    text, finish = record.text("reply"), record.word("finish")
    pending = bool(record.flag("pending"))
    # CSV cannot tell an empty reply from none, so the other columns decide.
    unanswered = finish == "too_long" or (finish is None and labels.get("broken", False) is None)
    if text is None and (finish == "nan_logits" or (record.from_csv and not unanswered)):
        text = ""
    absent = text is None and finish is None and pending
    # In our own export a person's answer stands in the label's place, and the judge's beside it.
    review = record.flag("review") if "judged" in record.fields else None
    if review is not None and labels.get(item.question) == review:
        labels[item.question] = record.flag("judged")
    else:
        review = None
    reply = None if absent else Reply(text, finish)
    return Given(reply, labels, pending, record.word("judge"), review)


def _arm(name: str, record: Record) -> Arm:
    size = record.number("bytes")
    return Arm(
        name,
        baselines=_baselines(record),
        bytes=None if size is None else int(size),
        bits_per_weight=record.number("bits_per_weight"),
        sha256=record.word("sha256"),
    )


def _baselines(record: Record) -> dict[Role, str] | None:
    if record.fields.get("baselines") in (None, ""):
        return None
    named = dict(entry.partition("=")[::2] for entry in record.texts("baselines") or ())
    if not named.keys() <= set(ROLES):
        raise record.error(f"baselines must be a list of ROLE=ARM, with roles {', '.join(ROLES)}.")
    return {role: named[role] for role in ROLES if role in named}
