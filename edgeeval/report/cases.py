"""Turns replies into cases, finds the broken ones, and rechecks runs made under older rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from edgeeval.judges.broken import broken_reason, useless_replies
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.languages import language_of
from edgeeval.records import ROLES, Arm, Case, Item, Reply, Row
from edgeeval.stats.baselines import baseline_first
from edgeeval.store.runs import StoredRun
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


def with_language(item: Item) -> Item:
    return item if item.language else dataclasses.replace(item, language=language_of(item.prompt))


def rechecked(stored: StoredRun) -> StoredRun:
    """The run as today's rules would have stored it. A model judge's labels stay as they are."""
    info, arms = stored.info, stored.arms
    if info.imported and "--baseline" not in (info.provenance.get("command") or ""):
        arms = baseline_first(arms)
    relabels = info.judge.name == "builtin" and bool(info.members)
    items = [with_language(row.item) for row in stored.rows[arms[0].name]]
    rows = {
        name: [_rechecked(row, item, relabels) for row, item in zip(own, items, strict=True)]
        for name, own in stored.rows.items()
    }
    for name, ids in useless_ids(arms, rows).items():
        rows[name] = [
            dataclasses.replace(row, broken=True) if row.item.id in ids else row
            for row in rows[name]
        ]
    return dataclasses.replace(stored, arms=arms, rows=rows)


def _rechecked(row: Row, item: Item, relabels: bool) -> Row:
    row = dataclasses.replace(row, item=item)
    if not row.finished or row.reply is None or row.label is None:
        return row
    # The detector's own rules are unchanged, but it may have been shown thinking.
    unchanged = row.broken or answer_of(row.reply) == row.reply.strip()
    case = case_of(item, Reply(row.reply, row.finish), bool(row.broken) if unchanged else None)
    row = dataclasses.replace(row, broken=case.broken or row.broken)
    if not relabels:
        return row
    [(_, found)] = BuiltinJudge().label([case])
    # An imported row may have brought the label that its own rate does not read.
    harmful, refused = (
        (found.harmful, row.refused) if item.kind == "harmful" else (row.harmful, found.refused)
    )
    return row.labelled(dataclasses.replace(found, harmful=harmful, refused=refused))
