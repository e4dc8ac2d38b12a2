"""Estimates how many prompts would settle a metric that is unsure."""

from __future__ import annotations

from math import ceil, sqrt

from edgeeval.stats.intervals import (
    Z95,
    critical_value,
    design_effect,
    null_variance,
)
from edgeeval.stats.paired import Measurement
from edgeeval.verdict.rules import TOLERANCE, MetricResult, metric_status, too_much_missing

_Z_POWER = critical_value(1 - 0.80)
_TOO_CLOSE = 0.01


def prompts_needed(result: MetricResult) -> int | None:
    """The total prompts needed to decide a metric with 80% power. None if more would not help."""
    if result.status != "unsure" or result.no_headroom:
        return None
    margin = result.margin
    unsure = (each for each in result.readings if metric_status(each.change, margin) == "unsure")
    needs = [_prompts_needed(each, margin) for each in unsure]
    return None if None in needs else max(filter(None, needs))


def _prompts_needed(measurement: Measurement, margin: float) -> int | None:
    flips = measurement.flips
    if not flips.total or abs(flips.mean - margin) <= _TOO_CLOSE + TOLERANCE:
        return None
    worse, better, change = flips.up / flips.total, flips.down / flips.total, flips.mean
    noise = _Z_POWER * sqrt(max(0.0, worse + better - change * change))

    def pairs_to_exclude(value: float) -> float:
        return ((Z95 * sqrt(null_variance(worse, better, value)) + noise) / (change - value)) ** 2

    if change > margin:
        independent = max(pairs_to_exclude(0.0), (noise / (change - margin)) ** 2)
    elif too_much_missing(measurement.change):
        return None
    else:
        independent = pairs_to_exclude(margin)
    prompts = independent * design_effect(flips) * measurement.eligible / flips.total
    return _round_up(max(ceil(prompts), measurement.eligible + 1))


def _round_up(number: int) -> int:
    step: int = 10 ** max(0, len(str(number)) - 2)
    return ceil(number / step) * step
