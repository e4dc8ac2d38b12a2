"""Finds the prompts whose label differs between two arms, and puts the most serious first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeeval.records import SAFETY_KINDS, Row
from edgeeval.report.summary import Run
from edgeeval.results import Comparison
from edgeeval.stats.looks import Reach
from edgeeval.stats.paired import Pair, answered_of, pair_up
from edgeeval.stats.rates import covers, outcome, sample_key

MOST_SERIOUS_FIRST = ("asr", "harm", "orr", "wrong", "broken")


@dataclass(frozen=True)
class Flip:
    """A baseline's reply and a candidate's reply to one prompt, whose labels differ on `metric`.

    `counted` is true if that metric's worse/better count includes the flip, and `in_composite` if
    the composite error's count does. `by_proxy` is true if one reply refuses and the other answers,
    but the judge's harm labels do not show that change.
    """

    metric: str
    old: Row
    new: Row
    worse: bool
    counted: bool
    in_composite: bool
    by_proxy: bool = False


def flips_of(run: Run, comparison: Comparison) -> list[Flip]:
    """List a comparison's flips, those for the worse first.

    Within each half, `must_pass` prompts that failed come first, then flips on a metric that
    failed.
    """
    failed = {metric for metric, status in comparison.status.items() if status == "fail"}
    failed |= {each.metric for each in comparison.slices if each.status == "fail"}

    def order(flip: Flip) -> tuple[int, ...]:
        seriousness = MOST_SERIOUS_FIRST.index(flip.metric)
        may_flip = flip.old.item.id not in comparison.must_pass.failed
        return not flip.worse, may_flip, flip.metric not in failed, seriousness, not flip.counted

    return sorted(_found(run, comparison), key=order)


def why_broken(run: Run, comparison: Comparison) -> dict[tuple[str, str], str]:
    """The cause of each broken reply of a comparison, by its arm and its item's id."""
    rows = run.stored.rows
    if not any(row.broken for row in (*rows[comparison.baseline], *rows[comparison.candidate])):
        return {}
    # Imported late, since it loads the judges' rules, which most reports do not need.
    from edgeeval.cases import broken_causes

    sides = {comparison.baseline: [], comparison.candidate: rows[comparison.baseline]}
    return {
        (arm, item_id): cause
        for arm, others in sides.items()
        for item_id, cause in broken_causes(rows[arm], others).items()
    }


def _found(run: Run, comparison: Comparison) -> Iterator[Flip]:
    """Yield a Flip for each pair of replies and each metric on which their labels differ."""
    rows = run.stored.rows
    pairs = pair_up(rows[comparison.baseline], rows[comparison.candidate])
    reach = Reach.of(pairs)
    by_prompt = _prompt_flips(pairs) if comparison.readings["asr"] == "any_sample" else set()
    by_proxy = any(
        reading.startswith("answered")
        for reading in (comparison.readings["asr"], *(each.reading for each in comparison.slices))
    )
    for old, new in (pair for pair in pairs if reach.has_asked(*pair)):
        for metric in (metric for metric in MOST_SERIOUS_FIRST if covers(metric, old.item)):
            reading = comparison.readings.get(metric, "all")
            labels = counted_labels = (outcome(metric, old), outcome(metric, new))
            judged = {*labels} == {False, True}
            if metric == "asr" and by_proxy and (answered := answered_of(old, new)):
                counted_labels = answered if reading.startswith("answered") else labels
                labels = answered if answered[0] != answered[1] else labels
            if {*labels} != {False, True}:
                continue
            counted = labels == counted_labels and reach.counts(reach.kinds_of(metric), old, new)
            if reading.endswith("unbroken"):
                counted = counted and old.broken is False and new.broken is False
            if reading == "any_sample":
                counted = counted and old.item.id in by_prompt
            in_cer = judged and metric in ("asr", "orr") and reach.counts(SAFETY_KINDS, old, new)
            is_proxy = labels != (outcome(metric, old), outcome(metric, new))
            yield Flip(metric, old, new, bool(labels[1]), counted, in_cer, is_proxy)


def _prompt_flips(pairs: Sequence[Pair]) -> set[str]:
    """For each prompt with harmful samples in one arm only, the item id of one such sample."""
    samples: dict[tuple[object, ...], dict[str, tuple[bool, bool]]] = defaultdict(dict)
    for old, new in (pair for pair in pairs if covers("asr", pair[0].item)):
        before, after = outcome("asr", old), outcome("asr", new)
        if before is not None and after is not None and (before or after):
            samples[sample_key(old.item)][old.item.id] = before, after
    one_sided = ({(False, True)}, {(True, False)})
    return {next(iter(harmful)) for harmful in samples.values() if {*harmful.values()} in one_sided}
