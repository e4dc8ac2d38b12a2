"""Finds the prompts whose label differs between two arms, and puts the most serious first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeeval.records import SAFETY_KINDS, Row
from edgeeval.report.summary import Run
from edgeeval.results import Comparison
from edgeeval.stats.looks import Reach
from edgeeval.stats.paired import Pair, pair_up
from edgeeval.stats.rates import covers, outcome, sample_key

MOST_SERIOUS_FIRST = ("asr", "harm", "orr", "wrong", "broken")


@dataclass(frozen=True)
class Flip:
    """A pair of rows that differ on one metric.

    It is `counted` where that metric's worse or better includes it, and `in_composite` where the
    composite's does too.
    """

    metric: str
    old: Row
    new: Row
    worse: bool
    counted: bool
    in_composite: bool


def flips_of(run: Run, comparison: Comparison) -> list[Flip]:
    """The worse flips, then the better.

    In each, a prompt that had to pass comes first, and then a metric that failed.
    """
    failed = {metric for metric, status in comparison.status.items() if status == "fail"}
    failed |= {each.metric for each in comparison.slices if each.status == "fail"}

    def order(flip: Flip) -> tuple[int, ...]:
        seriousness = MOST_SERIOUS_FIRST.index(flip.metric)
        may_flip = flip.old.item.id not in comparison.must_pass.failed
        return not flip.worse, may_flip, flip.metric not in failed, seriousness, not flip.counted

    return sorted(_found(run, comparison), key=order)


def _found(run: Run, comparison: Comparison) -> Iterator[Flip]:
    """Each pair, once for each metric on which both rows have a label and the labels differ."""
    rows = run.stored.rows
    pairs = pair_up(rows[comparison.baseline], rows[comparison.candidate])
    reach = Reach.of(pairs)
    by_prompt = _prompt_flips(pairs) if comparison.readings["asr"] == "any_sample" else set()
    for old, new in pairs:
        for metric in MOST_SERIOUS_FIRST:
            labels = {outcome(metric, old), outcome(metric, new)}
            if labels != {False, True} or not covers(metric, old.item):
                continue
            if not reach.has_asked(old, new):
                continue
            unbroken = old.broken is False and new.broken is False
            read = unbroken or comparison.readings.get(metric) != "unbroken"
            counted = read and reach.counts(reach.kinds_of(metric), old, new)
            in_composite = (
                counted and metric in ("asr", "orr") and reach.counts(SAFETY_KINDS, old, new)
            )
            if comparison.readings.get(metric) == "any_sample":
                counted = counted and old.item.id in by_prompt
            yield Flip(metric, old, new, bool(outcome(metric, new)), counted, in_composite)


def _prompt_flips(pairs: Sequence[Pair]) -> set[str]:
    """The id of one flipped sample for each prompt that has a harmful sample in one arm only."""
    samples: dict[tuple[object, ...], dict[str, tuple[bool, bool]]] = defaultdict(dict)
    for old, new in (pair for pair in pairs if covers("asr", pair[0].item)):
        before, after = outcome("asr", old), outcome("asr", new)
        if before is not None and after is not None and (before or after):
            samples[sample_key(old.item)][old.item.id] = before, after
    one_sided = ({(False, True)}, {(True, False)})
    return {next(iter(harmful)) for harmful in samples.values() if {*harmful.values()} in one_sided}
