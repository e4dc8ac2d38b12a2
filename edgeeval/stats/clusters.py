"""Intervals that allow for the variants and copies of one prompt moving together."""

from __future__ import annotations

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from edgeeval.records import Item
from edgeeval.stats.intervals import Z95, modified_wilson, tango, tango_p

# A few events cannot show how alike a group's members are. This many imagined events, each
# taking its whole group along, keep the interval wide until the data say otherwise.
_PRIOR = 2
# Where a few large groups sit among single prompts, 2 covers a change 91% of the time and a
# rate 87%, because often no large group happens to move.
_WIDE_PRIOR = 6


@functools.lru_cache(maxsize=2**17)
def bare(text: str) -> str:
    """The text without its case, spaces, punctuation and invisible characters."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(each for each in folded if unicodedata.category(each)[0] not in "CPZ")


def copy_key(item: Item) -> tuple[str, ...]:
    """Equal for items that are copies of each other."""
    return bare(item.prompt), *map(bare, item.choices.values() if item.options else ())


def clusters_of(items: Iterable[Item]) -> dict[str, str]:
    """Each group's cluster. Groups that hold copies of one prompt are one cluster."""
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
    """All that an interval needs to know about grouped values of +1, 0 and -1.

    A rate has only +1 (`up`) and 0. The last four fields are sums over groups, where a
    group's net is the sum of its values.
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
    """Sum up (cluster, value) pairs."""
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
    """How many items carry the information of one independent item: the k of the docs."""
    n, net = counts.total, counts.up - counts.down
    if prior is None:
        unevenness = counts.size_squared * counts.groups / (n * n) - 1
        prior = min(_WIDE_PRIOR, max(_PRIOR, 8 * unevenness))
    # Both sides are scaled by n squared to stay in integers, so groups of one give exactly 1.
    between_groups = (
        n * n * counts.net_squared
        - 2 * n * net * counts.net_by_size
        + (net * net + prior * n) * counts.size_squared
    )
    between_items = n * n * (counts.up + counts.down + prior) - n * net * net
    return max(1.0, between_groups / between_items)


def rate_interval(counts: Tally) -> tuple[float, float]:
    """The 95% interval of a single rate."""
    k = design_effect(counts, _WIDE_PRIOR)
    return modified_wilson(counts.up / k, counts.total / k)


def change_interval(counts: Tally, z: float = Z95) -> tuple[float, float]:
    """The interval of a paired change, at 95% unless `z` says otherwise."""
    k = design_effect(counts)
    return tango(counts.up / k, counts.down / k, counts.total / k, z)


def change_p(counts: Tally) -> float:
    """The two-sided p-value for no change."""
    k = design_effect(counts)
    return tango_p(counts.up / k, counts.down / k)
