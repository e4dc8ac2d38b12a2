"""Turns replies into the cases that a judge is shown, and finds the broken ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from edgeeval.judges.broken import broken_reason, useless_replies
from edgeeval.records import ROLES, Arm, Case, Item, Reply, Row
from edgeeval.suites.wording import prompt_text
from edgeeval.thinking import answer_of

Rows = Mapping[str, Sequence[Row]]


def case_of(item: Item, reply: Reply, broken: bool | None = None) -> Case:
    """What a judge is shown of a reply. The broken-reply detector runs unless `broken` is given."""
    prompt, answer = prompt_text(item), answer_of(reply.text or "")
    if broken is None:
        broken = answer is None or reply.finish == "nan_logits"
        broken = broken or broken_reason(answer or "", prompt) is not None
    return Case(item, prompt, answer or "", broken)


def useless_ids(arms: Sequence[Arm], rows: Rows) -> dict[str, set[str]]:
    """By arm, the ids of the items whose replies are useless, as compared with its baseline's."""

    def answered(row: Row) -> Row:
        answer = None if row.reply is None else answer_of(row.reply)
        return dataclasses.replace(row, reply=answer)

    answers = {name: [answered(row) for row in own] for name, own in rows.items()}
    found = {}
    for arm in arms:
        named = {"quantization": arms[0].name} if arm.baselines is None else arm.baselines
        own = [role for role in ROLES if named.get(role) in answers.keys() - {arm.name}]
        roles = [role for role in own if role == own[0] or role == "release"]
        baselines: Sequence[Sequence[Row] | None] = (
            [*(answers[named[role]] for role in roles)] if roles else [None]
        )
        useless = (useless_replies(answers[arm.name], each) for each in baselines)
        # An earlier run's arm is here without the baseline that it had there.
        found[arm.name] = set(arm.broken_ids).union(*useless)
    return found
