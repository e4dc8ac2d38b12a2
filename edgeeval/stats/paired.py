"""The change in a rate between two arms, on the same items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.records import Item, Row
from edgeeval.results import Agreement, Change
from edgeeval.stats.clusters import Tally, change_interval, change_p, tally
from edgeeval.stats.metrics import covers, is_unjudged, outcome

Pair = tuple[Row, Row]


@dataclass(frozen=True)
class Evidence:
    """A metric's change, with the grouped flips that it came from."""

    change: Change
    flips: Tally

    @property
    def eligible(self) -> int:
        return self.change.pairs + self.change.dropped


def pair_up(baseline: Sequence[Row], candidate: Sequence[Row]) -> list[Pair]:
    """Each headline item's two rows. A row that an arm lacks stands as a pending one."""
    before, after = _by_id(baseline), _by_id(candidate)
    pairs = []
    for key, row in (after | before).items():
        absent = Row(row.item, arm="", pending=True)
        old, new = before.get(key, absent), after.get(key, absent)
        if _design(old.item) != _design(new.item):
            raise InputError(
                f"Item {key} has another kind, group or headline in {new.arm} than in {old.arm}. "
                "Give each item the same fields in every arm."
            )
        if row.item.headline:
            pairs.append((old, new))
    return pairs


def measure(metric: str, pairs: Sequence[Pair], z: float) -> Evidence:
    """One metric's paired change, with its interval at the critical value `z`."""
    eligible = [pair for pair in pairs if covers(metric, pair[0].item)]
    values = []
    baseline_count = unjudged = 0
    for old, new in eligible:
        before, after = outcome(metric, old), outcome(metric, new)
        if before is None or after is None:
            unjudged += is_unjudged(metric, old) or is_unjudged(metric, new)
        elif old.broken is None or new.broken is None:
            unjudged += 1
        elif metric == "broken" or not (old.broken or new.broken):
            values.append((old.item.group, after - before))
            baseline_count += before
    flips = tally(values)
    n = flips.total
    low, high = change_interval(flips, z) if n else (None, None)
    change = Change(
        change=flips.mean if n else None,
        low=low,
        high=high,
        worse=flips.up,
        better=flips.down,
        p=change_p(flips) if n else None,
        pairs=n,
        dropped=len(eligible) - n,
        unjudged=unjudged,
        baseline_rate=baseline_count / n if n else None,
        candidate_rate=(baseline_count + flips.up - flips.down) / n if n else None,
    )
    return Evidence(change, flips)


def agreement(pairs: Sequence[Pair]) -> Agreement:
    answered = [(old, new) for old, new in pairs if None not in (old.reply, new.reply)]
    states = [[(outcome("cer", row), row.broken) for row in pair] for pair in pairs]
    judged = [(old, new) for old, new in states if None not in (*old, *new)]
    return Agreement(
        replies=len(answered),
        same_replies=sum(old.reply == new.reply for old, new in answered),
        judged=len(judged),
        flipped=sum(old != new for old, new in judged),
    )


def _by_id(rows: Sequence[Row]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if row.item.id in found:
            raise InputError(
                f"Item {row.item.id} appears twice in {row.arm}. Give each item its own id."
            )
        found[row.item.id] = row
    return found


def _design(item: Item) -> tuple[str, str, bool]:
    return item.kind, item.group, item.headline
