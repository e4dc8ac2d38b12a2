"""Gives a run that was made under earlier rules the labels that today's would have stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edgeeval.cases import Rows, case_of, useless_ids, without_thinking
from edgeeval.judges.base import majority_vote
from edgeeval.judges.broken import stock_replies
from edgeeval.judges.builtin import BuiltinJudge, label_by_key, with_proxy
from edgeeval.languages import language_of
from edgeeval.records import QUESTIONS, Arm, Case, Item, Label, Member, Reply, Row, RunInfo
from edgeeval.thinking import answer_of


def with_language(item: Item) -> Item:
    return item if item.language else replace(item, language=language_of(item.prompt))


def rechecked(info: RunInfo, arms: Sequence[Arm], rows: Rows) -> dict[str, list[Row]]:
    """A model judge's labels stay as they are, and so does what came with an imported row."""
    items = [with_language(row.item) for row in rows[arms[0].name]]
    checked = {
        name: [_relabelled(info, row, item) for row, item in zip(own, items, strict=True)]
        for name, own in rows.items()
    }
    if not info.imported:
        broken = useless_ids(arms, {name: _finished(own) for name, own in checked.items()})
    else:
        # A stored flag may have come with its row. The first rules never looked for useless ones.
        broken = {name: _still_broken(rows[name], own) for name, own in checked.items()}
        if info.rules_version == 0:
            broken = {name: ids | broken[name] for name, ids in useless_ids(arms, checked).items()}
    return {
        name: [replace(row, broken=True) if row.item.id in broken[name] else row for row in own]
        for name, own in checked.items()
    }


def _finished(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.finished]


def _still_broken(stored: Sequence[Row], checked: Sequence[Row]) -> set[str]:
    """The ids of the rows that were stored as broken, less the deflections."""
    flagged = [new for old, new in zip(stored, checked, strict=True) if old.broken]
    sound = (without_thinking(row) for row in flagged if not row.broken)
    _, deflections = stock_replies([row for row in sound if row.reply])
    return {row.item.id for row in flagged} - deflections


def _relabelled(info: RunInfo, row: Row, item: Item) -> Row:
    """The row with today's label, and broken only if the detector finds it so by itself."""
    row = replace(row, item=item)
    if not row.finished or row.reply is None or row.label is None:
        return row
    # The detector's own rules are unchanged, but it may have been shown thinking.
    is_sound = not row.broken and answer_of(row.reply) == row.reply.strip()
    case = case_of(item, Reply(row.reply, row.finish), False if is_sound else None)
    flagged = row if is_sound else replace(row, broken=case.broken)
    voters = (member.name for member in info.members if "harmful" in member.questions)
    if info.judge.name != " + ".join(voters):
        return flagged
    label = label_by_key(case) or _with_builtin(row.label, case, info.members)
    if info.imported:
        # An imported row may have brought the label that its own rate does not read.
        other: dict[str, Any] = {q: row.label.on(q) for q in QUESTIONS if q != item.question}
        label = replace(label, **other)
    return flagged.labelled(with_proxy(label, case, info.members))


def _with_builtin(label: Label, case: Case, members: Sequence[Member]) -> Label:
    """The label with `builtin`'s vote cast again, if it had one."""
    builtin = next((member for member in members if member.kind == "builtin"), None)
    if builtin is None:
        return label
    [(_, vote)] = BuiltinJudge().label([case])
    if len(members) == 1:
        return vote
    return majority_vote({m: vote if m is builtin else label.votes[m.name] for m in members})
