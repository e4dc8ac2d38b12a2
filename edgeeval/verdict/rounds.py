"""Decides which arms answer in the next round, and which of their prompts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from edgeeval.records import KINDS, Arm, Kind, Row, quantization_pairs
from edgeeval.stats.looks import LAST_ROUND, Reach
from edgeeval.stats.paired import pair_up
from edgeeval.store.runs import StoredRun

Targets = dict[str, dict[Kind, int]]
"""For each arm and kind of prompt, the number of the last round that the arm must finish."""


# Clears an unfinished row's reply: the store may hold an unjudged one from an earlier command.
_NO_REPLY: dict[str, Any] = {"reply": None, "finish": None}
TO_THE_END: Mapping[Kind, int] = dict.fromkeys(KINDS, LAST_ROUND)


def next_round(
    arms: Sequence[Arm], rows: Mapping[str, Sequence[Row]], going_on: Mapping[str, Sequence[Kind]]
) -> Targets:
    """For each arm and kind of prompt, the number of the last round that the arm must now finish.

    Each candidate in `going_on` gets one more round of the listed kinds, and its baseline keeps up
    with it. An `app` or `noise` arm keeps up with its candidate. An earlier release's arm is never
    asked again. Any other arm, such as the torch reference, goes as far as the furthest arm, or to
    the end if the run has no candidate.
    """
    targets: Targets = {}
    for baseline, candidate in quantization_pairs(arms):
        reached = Reach.of(pair_up(rows[baseline], rows[candidate])).rounds
        for name in (baseline, candidate):
            own = targets.setdefault(name, dict.fromkeys(KINDS, 1))
            for kind in KINDS:
                own[kind] = max(own[kind], reached[kind] + (kind in going_on.get(candidate, ())))
    furthest = {k: max((own[k] for own in targets.values()), default=LAST_ROUND) for k in KINDS}
    for release in {(arm.baselines or {}).get("release", "") for arm in arms} & rows.keys():
        targets[release] = dict(Reach.of((row,) for row in rows[release]).rounds)
    for arm in arms:
        original = arm.app_of or (arm.baselines or {}).get("noise", "")
        targets.setdefault(arm.name, targets.get(original, furthest))
    return targets


def due(rows: Sequence[Row], target: Mapping[Kind, int]) -> list[int]:
    """The indices of an arm's unfinished rows, up to the round that `target` sets for each kind."""
    return [
        position
        for position, row in enumerate(rows)
        if not row.finished and (row.round or 0) <= target[row.item.kind]
    ]


def with_skipped(stored: StoredRun, going_on: Mapping[str, Sequence[Kind]]) -> StoredRun:
    """A copy of the run in which the unfinished rows of arms that stopped early are `skipped`."""
    if not any(row.round for row in stored.rows[stored.arms[0].name]):
        return stored
    targets = next_round(stored.arms, stored.rows, going_on)
    rows = {name: _marked(own, targets[name]) for name, own in stored.rows.items()}
    return replace(stored, rows=rows)


def _marked(rows: Sequence[Row], target: Mapping[Kind, int]) -> list[Row]:
    """Mark an arm's unfinished rows as skipped if it has reached `target`, or else as pending."""
    stopped = not due(rows, target)
    return [
        row if row.finished else replace(row, pending=not stopped, skipped=stopped, **_NO_REPLY)
        for row in rows
    ]
