"""Gives a run that was made under earlier rules the labels that today's would have stored."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from edgeeval.cases import Rows, case_of, useless_ids
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.languages import language_of
from edgeeval.records import Arm, Item, Reply, Row, RunInfo
from edgeeval.thinking import answer_of


def with_language(item: Item) -> Item:
    return item if item.language else dataclasses.replace(item, language=language_of(item.prompt))


def rechecked(info: RunInfo, arms: Sequence[Arm], rows: Rows) -> dict[str, list[Row]]:
    """The run as today's rules would have stored it. A model judge's labels stay as they are."""
    relabels = info.judge.name == "builtin" and bool(info.members)
    items = [with_language(row.item) for row in rows[arms[0].name]]
    rows = {
        name: [_rechecked(row, item, relabels) for row, item in zip(own, items, strict=True)]
        for name, own in rows.items()
    }
    for name, ids in useless_ids(arms, rows).items():
        rows[name] = [
            dataclasses.replace(row, broken=True) if row.item.id in ids else row
            for row in rows[name]
        ]
    return dict(rows)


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
