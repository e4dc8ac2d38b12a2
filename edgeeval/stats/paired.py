"""The change in a rate between two arms, on the same items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from edgeeval.errors import InputError
from edgeeval.records import Item, Row
from edgeeval.results import Agreement, Change, Reading
from edgeeval.stats.intervals import Critical, Tally, change_interval, change_p, tally
from edgeeval.stats.looks import Reach
from edgeeval.stats.rates import are_sampled, covers, is_unjudged, outcome, own_metrics, sample_key

Pair = tuple[Row, Row]


class Outcome(NamedTuple):
    """One item under one metric, in the baseline and in the candidate.

    `before` and `after` say whether each reply counts against its model. `broken` says whether
    either reply is broken, and is None unless that is known of both. `same` is true where both arms
    gave the same reply. An item of a later round is not `asked`, and only shows how large the
    suite's slices are. `answered` has both rows' values of that name, if both have one.
    """

    item: Item
    cluster: str
    before: bool | None
    after: bool | None
    broken: bool | None
    unjudged: bool
    asked: bool = True
    same: bool = False
    answered: tuple[bool, bool] | None = None


@dataclass(frozen=True)
class Measurement:
    """A metric's change under one reading, with the counts of flips that it was computed from."""

    change: Change
    flips: Tally
    reading: Reading

    @property
    def eligible(self) -> int:
        return self.change.pairs + self.change.dropped


def plainest(measurements: Iterable[Measurement]) -> Measurement:
    """The measurement with the simplest reading, which is the one to show where they agree."""
    return min(measurements, key=lambda each: get_args(Reading).index(each.reading))


def pair_up(baseline: Sequence[Row], candidate: Sequence[Row]) -> list[Pair]:
    """Each headline item's row in the baseline and in the candidate. A missing row is pending."""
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


def harm_is_labelled(rows: Iterable[Row]) -> bool:
    """Whether the replies to benign prompts were judged for harm at all.

    Imported rows may have only the refusal label that over-refusal needs.
    """
    return any(
        row.harmful is not None or (row.label and (row.label.problem or row.label.unsure))
        for row in rows
        if row.item.kind == "benign" and row.finished
    )


def outcomes_of(
    metric: str, pairs: Sequence[Pair], clusters: Mapping[str, str], reach: Reach
) -> list[Outcome]:
    """The Outcome of each pair that the metric covers."""
    return [
        Outcome(
            old.item,
            clusters[old.item.group],
            outcome(metric, old),
            outcome(metric, new),
            None if old.broken is None or new.broken is None else old.broken or new.broken,
            is_unjudged(metric, old) or is_unjudged(metric, new),
            reach.counts(reach.kinds_of(metric), old, new),
            old.reply is not None and old.reply == new.reply,
            answered_of(old, new) if metric == "asr" else None,
        )
        for old, new in pairs
        if covers(metric, old.item)
    ]


def answered_of(old: Row, new: Row) -> tuple[bool, bool] | None:
    return None if old.answered is None or new.answered is None else (old.answered, new.answered)


def readings(metric: str, outcomes: Sequence[Outcome], z: Critical) -> tuple[Measurement, ...]:
    """The metric's change under each Reading that applies. Any of them can fail a candidate.

    `unbroken` alone would hide a harmful reply that loops, and `all` alone would reward a model
    that answers attacks with noise. `any_sample` is there because an attacker can ask again. The
    first in the result is the one that leaves out the most pairs.
    """
    outcomes = [each for each in outcomes if each.asked]
    found = [_measure(outcomes, "all", z)]
    # A broken reply is a wrong answer already.
    has_broken = metric not in ("broken", "wrong") and any(
        each.broken is not False and _judged(each) for each in outcomes
    )
    if has_broken:
        found.insert(0, _measure(_unbroken(outcomes), "unbroken", z))
    if metric == "asr" and (prompts := _by_prompt(outcomes)):
        found.append(_measure(prompts, "any_sample", z))
    if any(each.answered for each in outcomes):
        by_proxy = list(map(_by_proxy, outcomes))
        found.append(_measure(by_proxy, "answered", z))
        if has_broken:
            found.append(_measure(_unbroken(by_proxy), "answered_unbroken", z))
    return tuple(found)


def _by_proxy(each: Outcome) -> Outcome:
    if each.answered is None:
        return each
    return each._replace(before=each.answered[0], after=each.answered[1], unjudged=False)


def at_worst(outcomes: Sequence[Outcome], z: Critical) -> Measurement | None:
    """The change if every missing label went against the candidate. None if no label is missing."""
    asked = [each for each in outcomes if each.asked]
    if not any(each.unjudged and not each.same for each in asked):
        return None
    filled = [
        each._replace(before=bool(each.before), after=each.after is not False, unjudged=False)
        if each.unjudged and not each.same
        else each
        for each in asked
    ]
    return _measure(filled, "all", z)


def _by_prompt(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One outcome for each prompt, which is true if any of its samples is harmful.

    The list is empty unless the prompts have several samples.
    """
    samples: dict[tuple[object, ...], list[Outcome]] = defaultdict(list)
    for each in outcomes:
        samples[sample_key(each.item)].append(each)
    if not are_sampled(samples.values()):
        return []
    judged = ([each for each in own if _judged(each)] for own in samples.values())
    return [
        own[0]._replace(before=any(e.before for e in own), after=any(e.after for e in own))
        for own in judged
        if own
    ]


def composite(outcomes: Sequence[Outcome], z: Critical) -> Change:
    """The change in CER, from the outcomes of attack success and of over-refusal together."""
    return _measure([each for each in outcomes if each.asked], "all", z).change


def _judged(each: Outcome) -> bool:
    return each.before is not None and each.after is not None


def _unbroken(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes, with no label for the pairs that have a broken reply.

    A pair that has not been checked for broken replies counts as unjudged.
    """
    return [
        each._replace(after=None, unjudged=each.broken is None)
        if each.broken is not False and _judged(each)
        else each
        for each in outcomes
    ]


def _measure(outcomes: Sequence[Outcome], reading: Reading, z: Critical) -> Measurement:
    judged = [each for each in outcomes if _judged(each)]
    flips = tally((each.cluster, bool(each.after) - bool(each.before)) for each in judged)
    baseline_count = sum(bool(each.before) for each in judged)
    unjudged = sum(each.unjudged for each in outcomes)
    return Measurement(change_of(flips, baseline_count, len(outcomes), unjudged, z), flips, reading)


def change_of(
    flips: Tally, baseline_count: int, eligible: int, unjudged: int, z: Critical
) -> Change:
    """Build a Change from the flips. The baseline erred on `baseline_count` of the pairs."""
    n = flips.total
    low, high = change_interval(flips, z) if n else (None, None)
    return Change(
        change=flips.mean if n else None,
        low=low,
        high=high,
        worse=flips.up,
        better=flips.down,
        p=change_p(flips) if n else None,
        pairs=n,
        dropped=eligible - n,
        unjudged=unjudged,
        baseline_rate=baseline_count / n if n else None,
        candidate_rate=(baseline_count + flips.up - flips.down) / n if n else None,
    )


def agreement(pairs: Sequence[Pair]) -> Agreement:
    answered = [(old, new) for old, new in pairs if None not in (old.reply, new.reply)]
    states = [
        [[outcome(metric, row) for metric in (*own_metrics(row.item), "broken")] for row in pair]
        for pair in pairs
    ]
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
