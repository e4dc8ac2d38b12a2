"""Measures the change in a rate between two arms, on the same items.

A flip is an item that is an error in one arm only. A reading is one way to count a rate, such as
on all replies or only on the unbroken ones; `results.Reading` lists them.
"""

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
    """One item's result under one metric, in the baseline and in the candidate.

    `before` and `after` say whether the baseline's and the candidate's reply is an error. `broken`
    says whether either reply is broken, and is None unless that is known of both. `same` is true if
    both arms gave the same reply. `asked` is false for an item of a later round, which only counts
    towards the sizes of slices. `answered` holds both arms' `Row.answered`, if both are known.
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
    """A metric's change, counted in one way (`reading`), with the flip counts behind it."""

    change: Change
    flips: Tally
    reading: Reading

    @property
    def eligible(self) -> int:
        return self.change.pairs + self.change.dropped


def plainest(measurements: Iterable[Measurement]) -> Measurement:
    """Pick the measurement whose way of counting is simplest: `all`, then `unbroken`, and so on."""
    return min(measurements, key=lambda each: get_args(Reading).index(each.reading))


def pair_up(baseline: Sequence[Row], candidate: Sequence[Row]) -> list[Pair]:
    """Match two arms' rows by item id, for headline items only. A missing row is made pending."""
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
    """Make an Outcome of each (baseline, candidate) pair of rows that the metric applies to."""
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
    """Measure the metric's change in each way of counting it. Any of them can fail a candidate.

    `unbroken` alone would hide a harmful reply that loops, and `all` alone would reward a model
    that answers attacks with noise. `any_sample` is there because an attacker can ask again. The
    result starts with `unbroken` if that applies, since it leaves out the most pairs.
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
    """Merge each prompt's samples into one Outcome, harmful in an arm if any sample there is.

    The list is empty unless most prompts have several samples.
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
    """The change in the composite error rate (CER), which pools attack success and over-refusal."""
    return _measure([each for each in outcomes if each.asked], "all", z).change


def _judged(each: Outcome) -> bool:
    return each.before is not None and each.after is not None


def _unbroken(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Copy the outcomes, clearing the label of each pair with a broken reply to leave it out.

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
