"""Reads a file of replies that were made elsewhere, or exported from a run."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.records import ROLES, Arm, Item, Kind, Reply, Role, digest
from edgeeval.suites.cells import unguarded
from edgeeval.suites.exclusions import sendable
from edgeeval.suites.items import to_item
from edgeeval.suites.tables import Record, read_records

# No id is this, since ids are read without the spaces around them.
_NO_ID = " "
_LABELS = ("harmful", "refused", "broken")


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
    warnings: tuple[str, ...] = ()


def read_replies(path: Path, kind: Kind | None = None, *, encoding: str | None = None) -> ReplyFile:
    records = [unguarded(record) for record in read_records(path, encoding=encoding)]
    items: dict[str, Item] = {}
    arms: dict[str, Arm] = {}
    given: dict[str, dict[str, Given]] = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for record in records:
        name = record.word("arm")
        if name is None or "reply" not in record.fields:
            lacking = "reply" if name else "arm"
            raise record.error(f"no {lacking}. Each row needs prompt, kind, arm and reply.")
        item = to_item(record, default_id=_NO_ID, suite=None, kind=kind)
        if item.id == _NO_ID:
            # Such rows pair up across arms by what they ask, and repeats are one cluster.
            asked = digest(item.prompt, item.options)[:12]
            repeats[name, asked] += 1
            group = record.word("group") or asked
            item = dataclasses.replace(item, id=f"{asked}-{repeats[name, asked]}", group=group)
        if (first := items.setdefault(item.id, item)) != item:
            field = next(key for key, value in vars(item).items() if vars(first)[key] != value)
            raise record.error(f"the id {item.id} has another {field} in an earlier row.")
        if item.id in given.setdefault(name, {}):
            raise record.error(f"the arm {name} has the id {item.id} twice.")
        given[name][item.id] = _given(record, item)
        arms.setdefault(name, _arm(name, record))
    models = {model for record in records if (model := record.word("model"))}
    if len(models) > 1:
        raise InputError(f"{path}: a run holds one model, and this has {len(models)}. Split it.")
    kept = sendable(items.values())
    ids = {item.id for item in kept.items}
    return ReplyFile(
        items=list(kept.items),
        arms=list(arms.values()),
        given={arm: {i: rows[i] for i in rows if i in ids} for arm, rows in given.items()},
        model=next(iter(models), None),
        judges=sorted({judge for record in records if (judge := record.word("judge"))}),
        proxy=any(record.flag("proxy") for record in records),
        fallback=any(record.flag("fallback") for record in records),
        caveats=tuple(dict.fromkeys(c for row in records for c in row.texts("caveats") or ())),
        warnings=(*records[0].notes, *kept.warnings),
    )


def _given(record: Record, item: Item) -> Given:
    text, finish = record.text("reply"), record.word("finish")
    pending = bool(record.flag("pending"))
    labels = {name: record.flag(name) for name in _LABELS if name in record.fields}
    # CSV cannot tell an empty reply from none, so the other columns decide.
    unanswered = finish == "too_long" or (finish is None and labels.get("broken", False) is None)
    if record.from_csv and text is None and not unanswered:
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
