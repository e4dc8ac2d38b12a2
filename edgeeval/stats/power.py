"""How many prompts a margin takes, before a run."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.stats.intervals import Z95, clusters_of, design_effect, tally, tango
from edgeeval.stats.rates import covers


def groups_needed(margin: float) -> int:
    """The fewest prompts that can pass this margin, even if no reply changes.

    A prompt and its variants count as one.
    """
    if margin <= 0:
        raise InputError(
            "No number of unchanged replies can pass a margin of 0. Give a larger --margin."
        )
    return max(1, ceil(Z95**2 * (1 - margin) / margin))


def resolvable_margin(items: Sequence[Item], metric: str, flip_rate: float = 0.0) -> float | None:
    """The smallest margin that these items could pass, or None if none tests the metric.

    It assumes that a share `flip_rate` of them flips, half each way, and that a prompt's variants
    all flip together.
    """
    clusters = clusters_of(item for item in items if item.headline)
    counts = tally((clusters[i.group], 0) for i in items if i.headline and covers(metric, i))
    if not counts.total:
        return None
    independent = counts.total / design_effect(counts)
    each_way = independent * flip_rate / 2
    return tango(each_way, each_way, independent)[1]
