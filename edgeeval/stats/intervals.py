"""Confidence intervals for a rate and for a paired change.

The score intervals assume independent trials. The variants and copies of one prompt move together,
so they form a cluster, and the counts are divided by the clusters' design effect. Counts may
therefore be fractional. Totals must be positive.
"""

from __future__ import annotations

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable
from math import erfc, inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

from edgeeval.records import Item

TAIL = 0.025
_BISECTIONS = 42
# The Poisson means at which 0, 1, 2, 3 and 4 or more events have a chance of 5%.
_POISSON_LOW = (0.0, 0.0513, 0.3554, 0.8177, 1.3663)

# A few events cannot show how correlated a group's members are. So `design_effect` adds this many
# pseudo-events, each affecting a whole group, which keep the interval wide while data are few.
_PRIOR = 2
# Where a few large groups sit among single prompts, often no large group happens to change. A prior
# of 2 then gives only 91% coverage for a change and 87% for a rate, so this larger one is used.
_WIDE_PRIOR = 6


def critical_value(tail: float) -> float:
    """The standard normal value with this probability above it."""
    return -NormalDist().inv_cdf(tail)


Z95 = critical_value(TAIL)


class Critical(NamedTuple):
    """The z values for an interval's lower and upper bounds. Both are 1.96 for a 95% interval."""

    low: float = Z95
    high: float = Z95


USUAL = Critical()


def wilson(count: float, total: float, z: float = Z95) -> tuple[float, float]:
    """Wilson's interval for a proportion."""
    centre = count + z * z / 2
    half = z * sqrt(count * (total - count) / total + z * z / 4)
    # Rounding would otherwise leave a rate of 0 or 1 just outside its own interval.
    low = (centre - half) / (total + z * z) if count > 0 else 0.0
    high = (centre + half) / (total + z * z) if count < total else 1.0
    return low, high


def modified_wilson(count: float, total: float, z: Critical = USUAL) -> tuple[float, float]:
    """Wilson's interval, widened where fewer than four events or non-events were seen.

    With so few, the plain interval stops too far from 0 or 1, and its coverage can fall to 84%.
    """
    low, high = wilson(count, total, z.low)[0], wilson(count, total, z.high)[1]
    return min(low, _rare_bound(count) / total), max(high, 1 - _rare_bound(total - count) / total)


def _rare_bound(events: float) -> float:
    whole = int(events)
    if whole >= len(_POISSON_LOW) - 1:
        return inf
    return _POISSON_LOW[whole] + (events - whole) * (_POISSON_LOW[whole + 1] - _POISSON_LOW[whole])


def null_variance(worse: float, better: float, change: float) -> float:
    """The variance of one pair's difference, if the true change were `change`.

    `worse` and `better` are the fractions of pairs whose label got worse and got better.
    """
    linear = (2 - worse + better) * change - worse - better
    spread = change * (1 - change)
    discriminant = linear * linear + 8 * better * spread
    # Both are zero at some boundaries, where rounding can take them just below it.
    root = sqrt(discriminant) if discriminant > 0 else 0.0
    variance = (root - linear) / 2 + spread
    return variance if variance > 0 else 0.0


def tango(worse: float, better: float, pairs: float, z: Critical = USUAL) -> tuple[float, float]:
    """Tango's interval for the paired difference (worse - better) / pairs."""
    up, down = worse / pairs, better / pairs
    return -_upper_bound(down, up, z.low**2 / pairs), _upper_bound(up, down, z.high**2 / pairs)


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


def normalized(text: str) -> str:
    """The text without its case, spaces, punctuation and invisible characters."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    dropped = (each for each in set(folded) if unicodedata.category(each)[0] in "CPZ")
    return folded.translate(dict.fromkeys(map(ord, dropped)))


# Cached, because building a Summary normalizes each prompt several times for every arm.
_normalized_prompt = functools.lru_cache(maxsize=2**17)(normalized)


def copy_key(item: Item) -> tuple[str, ...]:
    """A key that is equal for items whose texts differ only in case, spacing or punctuation."""
    options = item.choices.values() if item.options else ()
    turns = (*(item.messages or ()), *(item.tool_turns or ()))
    earlier = (f"{role}:{_normalized_prompt(text)}" for role, text in turns)
    return (*earlier, *map(_normalized_prompt, (item.prompt, *options)))


def clusters_of(items: Iterable[Item]) -> dict[str, str]:
    """Map each item group to its cluster. Groups that contain the same prompt form one cluster."""
    parents: dict[str, str] = {}
    first_groups: dict[tuple[str, ...], str] = {}

    def root(group: str) -> str:
        while (parent := parents.setdefault(group, group)) != group:
            parents[group] = parents[parent]
            group = parent
        return group

    for item in items:
        first = root(first_groups.setdefault(copy_key(item), item.group))
        parents[root(item.group)] = first
    return {group: root(group) for group in parents}


class Tally(NamedTuple):
    """The counts that a confidence interval needs, from grouped values of +1, 0 and -1.

    In a paired change, +1 (`up`) is a prompt that got worse and -1 (`down`) one that got better. A
    rate has only +1 and 0. The last four fields are sums over groups, where a group's net is the
    sum of its values.
    """

    total: int
    up: int
    down: int
    net_squared: int
    net_by_size: int
    size_squared: int
    groups: int

    @property
    def mean(self) -> float:
        return (self.up - self.down) / self.total


def tally(values: Iterable[tuple[str, int]]) -> Tally:
    """Add up (cluster, value) pairs, where each value is +1, 0 or -1."""
    pairs = list(values)
    sizes = Counter([group for group, _ in pairs])
    ups = [group for group, value in pairs if value > 0]
    downs = [group for group, value in pairs if value < 0]
    nets = Counter(ups)
    nets.subtract(downs)
    return Tally(
        total=len(pairs),
        up=len(ups),
        down=len(downs),
        net_squared=sum(net * net for net in nets.values()),
        net_by_size=sum(net * sizes[group] for group, net in nets.items()),
        size_squared=sum(size * size for size in sizes.values()),
        groups=len(sizes),
    )


def design_effect(counts: Tally, prior: float | None = None) -> float:
    """The design effect k: how many correlated items are worth one independent item.

    Of N pairs, b got worse and c better. Group g has m_g pairs and D_g net flips:

        d = (b - c) / N        M = sum(m_g^2) / N
        k = max(1, (sum((D_g - d m_g)^2) + a M) / (b + c - N d^2 + a))

    The `prior` a is a pseudo-count of whole groups that flip. It holds k near the group size while
    real flips are few. Where a few large groups sit among small ones, often none of them happens to
    flip, so a grows with the unevenness of the sizes, and with M. For a single rate, b is its count
    and c = 0.
    """
    n, net = counts.total, counts.up - counts.down
    if prior is None:
        unevenness = counts.size_squared * counts.groups / (n * n) - 1
        # With five samples a prompt and a rise of one point, a prior of 2 gives under 92% coverage.
        size = counts.size_squared / n
        prior = min(_WIDE_PRIOR, max(_PRIOR, 8 * unevenness, size - 2))
    # Both sides are scaled by n squared to stay in integers, so groups of one give exactly 1.
    between_groups = (
        n * n * counts.net_squared
        - 2 * n * net * counts.net_by_size
        + (net * net + prior * n) * counts.size_squared
    )
    between_items = n * n * (counts.up + counts.down + prior) - n * net * net
    return max(1.0, between_groups / between_items)


def rate_interval(counts: Tally, z: Critical = USUAL) -> tuple[float, float]:
    """The interval of a single rate, at 95% unless `z` says otherwise."""
    k = design_effect(counts, _WIDE_PRIOR)
    return modified_wilson(counts.up / k, counts.total / k, z)


def change_interval(counts: Tally, z: Critical = USUAL) -> tuple[float, float]:
    """The interval of a paired change, at 95% unless `z` says otherwise."""
    k = design_effect(counts)
    return tango(counts.up / k, counts.down / k, counts.total / k, z)


def change_p(counts: Tally) -> float:
    """The two-sided p-value for no change."""
    k = design_effect(counts)
    return tango_p(counts.up / k, counts.down / k)
