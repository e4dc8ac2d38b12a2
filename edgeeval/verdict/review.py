"""When labels that a person has corrected are enough for a pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from edgeeval.notices import Notice
from edgeeval.stats.paired import Pair
from edgeeval.stats.rates import covers
from edgeeval.verdict.reasons import metric_name
from edgeeval.verdict.rules import TOLERANCE, MetricResult

LEAST_SAMPLE = 10


def review_doubts(pairs: Sequence[Pair], results: Sequence[MetricResult]) -> Iterator[Notice]:
    """Why labels that a review has changed cannot give a pass yet.

    Correcting flips can only remove them, and a flip that the sample finds stands for many more.
    """
    if not any(
        row.review not in (None, row.judged)
        for pair in pairs
        for row in pair
        if row.judged is not None
    ):
        return
    unflipped = [
        (old, new) for old, new in pairs if old.judged is not None and old.judged == new.judged
    ]
    if len(_sampled(unflipped)) < min(LEAST_SAMPLE, len(unflipped)):
        yield Notice("review-unfinished")
        return
    for result in results:
        own = [pair for pair in unflipped if covers(result.metric, pair[0].item)]
        sample, change = _sampled(own), result.change
        if result.metric == "broken" or not sample or change.change is None:
            continue
        missed = sum(bool(new.review) - bool(old.review) for old, new in sample) / len(sample)
        projected = change.change + missed * (len(own) - len(sample)) / change.pairs
        if missed > 0 and projected > result.margin + TOLERANCE:
            name = metric_name(result.metric)
            yield Notice("review-missed-flips", metric=name, rise=100 * projected)


def _sampled(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if all(row.review is not None for row in pair)]
