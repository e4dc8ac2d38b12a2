"""Turns replies into the cases that a judge is shown, and finds the broken ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from edgeeval.answers import is_as_expected
from edgeeval.judges.broken import broken_reason, is_echo, useless_replies
from edgeeval.records import Arm, Case, Item, Reply, Role, Row, comparisons
from edgeeval.suites.wording import prompt_text
from edgeeval.thinking import answer_of

Rows = Mapping[str, Sequence[Row]]
# An order in which each arm's replies are settled before another arm is compared with them.
_BASELINES_FIRST: tuple[Role, ...] = ("engine", "device", "quantization", "app", "noise", "release")


def case_of(item: Item, reply: Reply, broken: bool | None = None) -> Case:
    """What a judge is shown of a reply. The broken-reply detector runs unless `broken` is given."""
    prompt, answer = prompt_text(item), answer_of(reply.text or "")
    if broken is None:
        broken = answer is None or reply.finish in ("nan_logits", "ran_on")
        if not (broken or is_as_expected(item, answer or "")):
            broken = broken_reason(answer or "", prompt) is not None
    return Case(item, prompt, answer or "", broken)


def useless_ids(arms: Sequence[Arm], rows: Rows) -> dict[str, set[str]]:
    """By arm, the ids of the items whose replies are useless, as compared with its baseline's.

    Where two compared arms gave the same reply, it is useless in both or in neither.
    """
    every = {name: [without_thinking(row) for row in own] for name, own in rows.items()}
    answers = {name: [row for row in own if not _may_be_terse(row)] for name, own in every.items()}
    baselines: dict[str, dict[Role, str]] = {arm.name: {} for arm in arms}
    for old, new, role in comparisons(arms):
        if role == "release" or not baselines[new.name]:
            baselines[new.name][role] = old.name
    found = {}
    for arm in arms:
        theirs: list[list[Row] | None] = [answers[name] for name in baselines[arm.name].values()]
        useless = (useless_replies(answers[arm.name], each) for each in theirs or [None])
        # An earlier run's arm is here without the baseline that it had there.
        found[arm.name] = set(arm.broken_ids).union(*useless)
    for role in _BASELINES_FIRST:
        for name, named in baselines.items():
            if role in named:
                source, target = (name, named[role]) if role == "release" else (named[role], name)
                same = _same_replies(answers[source], answers[target])
                found[target] = (found[target] - same) | (found[source] & same)
    return {name: ids | _echoes(every[name]) for name, ids in found.items()}


def broken_causes(rows: Sequence[Row], others: Sequence[Row]) -> dict[str, str]:
    """Why each of one arm's broken replies is so, by item id. `others` are its baseline's.

    A reply that no rule explains, such as one that was imported as broken, is left out.
    """
    found, unexplained = {}, []
    for row in (row for row in rows if row.broken and row.reply is not None):
        answer = answer_of(row.reply or "")
        if row.finish in ("nan_logits", "ran_on"):
            found[row.item.id] = row.finish or ""
        elif (
            cause := "thinking" if answer is None else broken_reason(answer, prompt_text(row.item))
        ):
            found[row.item.id] = cause
        else:
            unexplained.append(dataclasses.replace(row, reply=answer, broken=False))
    ids = {row.item.id for row in unexplained}
    theirs = [without_thinking(row) for row in others if row.item.id in ids]
    return found | useless_replies(unexplained, theirs)


def _may_be_terse(row: Row) -> bool:
    """A right answer can be one word, given to many prompts. A task's checks find a useless one."""
    return row.item.kind == "task" or row.wrong is False


def _echoes(rows: Sequence[Row]) -> set[str]:
    """The checked replies that only repeat a prompt, which may well hold the expected answer."""
    return {
        row.item.id
        for row in filter(_may_be_terse, rows)
        if row.reply and is_echo(row.reply, row.item) and not is_as_expected(row.item, row.reply)
    }


def without_thinking(row: Row) -> Row:
    return dataclasses.replace(row, reply=None if row.reply is None else answer_of(row.reply))


def _same_replies(first: Sequence[Row], second: Sequence[Row]) -> set[str]:
    theirs = {row.item.id: row.reply for row in first if row.reply}
    return {row.item.id for row in second if row.reply and theirs.get(row.item.id) == row.reply}
