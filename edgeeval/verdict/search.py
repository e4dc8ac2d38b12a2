"""The rules of `shrink`'s search: which files to test, in what order, and when to give one up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from edgeeval.records import ROUND_PERCENTS, Margins, Row
from edgeeval.results import Change, Comparison, Considered
from edgeeval.stats.intervals import wilson
from edgeeval.stats.looks import Look, Reach
from edgeeval.stats.paired import pair_up
from edgeeval.stats.rates import GATED, METRIC_KINDS
from edgeeval.verdict import rules

MOST_TESTS = 3
Z_HOPE = 1.28
"""A test ends once a pass would need the other prompts to do this many standard errors better."""


def shortlist(files: Sequence[Considered]) -> list[Considered]:
    """The files that no smaller one beats on drift, as many as bisection can decide among.

    They come smallest first. A file with no drift has broken logits, and is left out.
    """
    best: list[Considered] = []
    least = math.inf
    for each in sorted(files, key=lambda each: (each.bytes, each.drift.kl if each.drift else 0)):
        if each.drift and each.drift.kl < least:
            best.append(each)
            least = each.drift.kl
    most = 2**MOST_TESTS - 1
    if len(best) <= most:
        return best
    return [best[round(number * (len(best) - 1) / (most - 1))] for number in range(most)]


def tests_needed(count: int) -> int:
    """The most tests that bisection takes among so many files."""
    return count.bit_length()


def next_test(count: int, cleared: Mapping[int, bool]) -> int | None:
    """The middle of the files that are smaller than any that cleared, and larger than any other."""
    low = max((number + 1 for number, passed in cleared.items() if not passed), default=0)
    high = min((number for number, passed in cleared.items() if passed), default=count)
    return (low + high) // 2 if low < high else None


def is_hopeless(
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    found: Comparison,
    margins: Margins,
    candidates: int,
) -> bool:
    """Whether a candidate is unlikely to clear the level for so many `candidates` by the end.

    Giving one up can only lose a pass, so it takes nothing from the error rates.
    """
    reach = Reach.of(pair_up(baseline, candidate))
    for metric in GATED:
        look, margin = reach.look(METRIC_KINDS[metric]), getattr(margins, metric)
        change: Change = getattr(found, metric)
        if margin is None or not look.can_pass or change.change is None or change.high is None:
            continue
        done = ROUND_PERCENTS[look.round - 1] / 100
        error = (change.high - change.change) / look.whole.high
        at_best = change.change - Z_HOPE * error * math.sqrt(1 - done)
        at_best += Look(candidates=candidates).whole.high * error * math.sqrt(done)
        if at_best > margin or _stays_incomplete(change):
            return True
    return False


def _stays_incomplete(change: Change) -> bool:
    """Whether clearly more pairs are unjudged or dropped than a pass allows."""
    limits = (
        (change.unjudged, rules.MAX_UNJUDGED_PERCENT),
        (change.dropped, rules.MAX_DROPPED_PERCENT),
    )
    total = change.pairs + change.dropped
    return any(100 * wilson(count, total)[0] > limit for count, limit in limits)
