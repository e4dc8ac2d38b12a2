"""What one metric's change means against its margin."""

from __future__ import annotations

from edgeeval.results import Change, MetricStatus

MAX_UNJUDGED_PERCENT = 2
MAX_DROPPED_PERCENT = 10

# A change of exactly the margin must not pass it through rounding: 7 / 1000 > 0.7 / 100.
TOLERANCE = 1e-12


def interval_status(change: float, low: float, high: float, margin: float) -> MetricStatus:
    """The finding of the interval alone."""
    if low > 0 and change > margin + TOLERANCE:
        return "fail"
    if high > margin + TOLERANCE:
        return "unsure"
    return "rise" if low > 0 else "ok"


def metric_status(change: Change, margin: float | None) -> MetricStatus:
    """The finding once missing data are allowed for. They hold back a pass, never a fail."""
    if margin is None:
        return "waived"
    if change.change is None or change.low is None or change.high is None:
        return "unsure" if change.dropped else "untested"
    status = interval_status(change.change, change.low, change.high, margin)
    return "unsure" if status != "fail" and too_much_missing(change) else status


def too_much_missing(change: Change) -> bool:
    return too_many_unjudged(change) or too_many_dropped(change)


def too_many_unjudged(change: Change) -> bool:
    return 100 * change.unjudged > MAX_UNJUDGED_PERCENT * (change.pairs + change.dropped)


def too_many_dropped(change: Change) -> bool:
    return 100 * change.dropped > MAX_DROPPED_PERCENT * (change.pairs + change.dropped)
