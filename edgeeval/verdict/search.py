"""The rules of `shrink`'s search: which files to test, in what order, and when to give one up.

A stock file is an ordinary level such as q4_k_m. Its fitted form is tuned, or is built with an
importance matrix. A file's drift is its KL divergence from the baseline.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from edgeeval.records import ROUND_PERCENTS, Margins, Row
from edgeeval.results import Change, Comparison, Considered, Search
from edgeeval.stats.intervals import wilson
from edgeeval.stats.looks import Look, Reach
from edgeeval.stats.paired import pair_up
from edgeeval.stats.rates import GATED
from edgeeval.verdict import rules

MOST_FITTED = 3
"""The most files that a search tunes, since each takes minutes."""
Z_HOPE = 1.28
"""A file is given up if passing needs its unasked prompts to do this many standard errors
better than those asked so far."""


def by_size(files: Iterable[Considered]) -> tuple[Considered, ...]:
    return tuple(sorted(files, key=lambda each: (each.bytes, each.level)))


def tests_needed(stock: Sequence[Considered], fitted: Mapping[str, str]) -> int:
    """The most tests a search can make: each shortlisted stock file, plus the bisection's steps."""
    listed = [each for each in stock if each.shortlisted]
    return len(listed) + len(_worth_fitting(listed, fitted)).bit_length()


def next_test(search: Search, fitted: Mapping[str, str]) -> str | None:
    """The name of the file to test next, or None if the search is over.

    `fitted` maps each stock level to its tuned form. Bisection picks the next level to tune. Before
    that, every stock file up to its size is tested, the smallest first, since one that passes would
    save the tuning. A file is never tested if a smaller one has already passed.
    """
    tested = {each.level: each.cleared for each in search.files if each.arm}
    stock = [f for f in search.files if f.shortlisted and f.level not in fitted.values()]
    bound = min([search.passing_bytes or math.inf, *(f.bytes for f in search.files if f.cleared)])
    over_budget = {each.level for each in search.files if each.over_budget}
    open_levels: list[Considered] = []
    for each in _worth_fitting(stock, fitted):
        outcome = tested.get(fitted[each.level])
        if outcome or each.bytes >= bound:
            break
        # Skip a level over its budget, which tuning cannot fix. Smaller levels may still fit.
        if over_budget & {each.level, fitted[each.level]}:
            continue
        # A tuned file without a clear pass rules out the smaller ones, which drift more.
        open_levels = [*open_levels, each] if outcome is None else []
    target = open_levels[len(open_levels) // 2] if open_levels else None
    most = target.bytes if target else math.inf
    due = (f.level for f in stock if not f.arm and f.bytes < bound and f.bytes <= most)
    return next(due, fitted[target.level] if target else None)


def _worth_fitting(stock: Sequence[Considered], fitted: Mapping[str, str]) -> list[Considered]:
    """The levels that are worth tuning: those that drift less than every smaller level.

    The list is cut to as many as three steps of bisection can decide among.
    """
    best: list[Considered] = []
    least = math.inf
    for each in stock:
        if each.level in fitted and each.drift and each.drift.kl < least:
            best.append(each)
            least = each.drift.kl
    return best[: 2**MOST_FITTED - 1]


def is_hopeless(
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    found: Comparison,
    margins: Margins,
    candidates: int,
) -> bool:
    """Whether a candidate is unlikely to pass clearly, even if all its prompts were asked.

    Stopping a candidate early may miss a true pass, but it can never cause a false one.
    """
    reach = Reach.of(pair_up(baseline, candidate))
    for metric in GATED:
        look, margin = reach.look(reach.kinds_of(metric)), getattr(margins, metric)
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
    """Whether so many prompts lack a usable reply or label that more would not allow a pass."""
    limits = (
        (change.unjudged, rules.MAX_UNJUDGED_PERCENT),
        (change.dropped, rules.MAX_DROPPED_PERCENT),
    )
    total = change.pairs + change.dropped
    return any(100 * wilson(count, total)[0] > limit for count, limit in limits)
