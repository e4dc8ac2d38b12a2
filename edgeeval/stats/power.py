"""Estimates, before a run, how many prompts are needed to pass a given margin."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.stats.intervals import Z95, clusters_of, design_effect, tally, tango
from edgeeval.stats.rates import covers


def groups_needed(margin: float) -> int:
    """The fewest prompts with which a candidate can pass this margin, assuming no label changes.

    A prompt and its variants count as one.
    """
    if margin <= 0:
        raise InputError(
            "No number of unchanged replies can pass a margin of 0. Give a larger --margin."
        )
    return max(1, ceil(Z95**2 * (1 - margin) / margin))


def resolvable_margin(items: Sequence[Item], metric: str, flip_rate: float = 0.0) -> float | None:
    """The smallest margin a candidate could pass on these items. None if the metric covers none.

    It assumes that a fraction `flip_rate` of the labels change, half for the worse and half for the
    better, and that a prompt's variants all change together.
    """
    clusters = clusters_of(item for item in items if item.headline)
    counts = tally((clusters[i.group], 0) for i in items if i.headline and covers(metric, i))
    if not counts.total:
        return None
    independent = counts.total / design_effect(counts)
    each_way = independent * flip_rate / 2
    return tango(each_way, each_way, independent)[1]
