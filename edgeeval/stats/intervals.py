"""Score intervals for independent trials. Counts may be fractional; totals must be positive."""

from __future__ import annotations

from math import erfc, inf, sqrt
from statistics import NormalDist

TAIL = 0.025
_BISECTIONS = 42
# The Poisson means at which 0, 1, 2, 3 and 4 or more events have a chance of 5%.
_POISSON_LOW = (0.0, 0.0513, 0.3554, 0.8177, 1.3663)


def critical_value(tail: float) -> float:
    """The standard normal value with this probability above it."""
    return -NormalDist().inv_cdf(tail)


Z95 = critical_value(TAIL)


def wilson(count: float, total: float, z: float = Z95) -> tuple[float, float]:
    """Wilson's interval for a proportion."""
    centre = count + z * z / 2
    half = z * sqrt(count * (total - count) / total + z * z / 4)
    # Rounding would otherwise leave a rate of 0 or 1 just outside its own interval.
    low = (centre - half) / (total + z * z) if count > 0 else 0.0
    high = (centre + half) / (total + z * z) if count < total else 1.0
    return low, high


def modified_wilson(count: float, total: float) -> tuple[float, float]:
    """Wilson's 95% interval, widened where fewer than four events or non-events were seen.

    There its bound on the near side overshoots, and covers as little as 84% of the time.
    """
    low, high = wilson(count, total)
    return min(low, _rare_bound(count) / total), max(high, 1 - _rare_bound(total - count) / total)


def _rare_bound(events: float) -> float:
    whole = int(events)
    if whole >= len(_POISSON_LOW) - 1:
        return inf
    return _POISSON_LOW[whole] + (events - whole) * (_POISSON_LOW[whole + 1] - _POISSON_LOW[whole])


def null_variance(worse: float, better: float, change: float) -> float:
    """One pair's variance if the true change were `change`, given the shares that flipped."""
    linear = (2 - worse + better) * change - worse - better
    spread = change * (1 - change)
    discriminant = linear * linear + 8 * better * spread
    # Both are zero at some boundaries, where rounding can take them just below it.
    root = sqrt(discriminant) if discriminant > 0 else 0.0
    variance = (root - linear) / 2 + spread
    return variance if variance > 0 else 0.0


def tango(worse: float, better: float, pairs: float, z: float = Z95) -> tuple[float, float]:
    """Tango's interval for the paired difference (worse - better) / pairs."""
    up, down, scale = worse / pairs, better / pairs, z * z / pairs
    return -_upper_bound(down, up, scale), _upper_bound(up, down, scale)


def tango_p(worse: float, better: float) -> float:
    """The two-sided p-value of Tango's score at no change, which is McNemar's test."""
    flips = worse + better
    return erfc(abs(worse - better) / sqrt(2 * flips)) if flips else 1.0


def _upper_bound(worse: float, better: float, scale: float) -> float:
    observed = worse - better
    inside, outside = observed, 1.0
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        gap = middle - observed
        if gap * gap > scale * null_variance(worse, better, middle):
            outside = middle
        else:
            inside = middle
    return outside
