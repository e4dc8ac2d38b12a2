"""Assigns a suite's items to rounds, after each of which a run may stop."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from edgeeval.records import KINDS, ROUND_PERCENTS, Item
from edgeeval.stats.intervals import clusters_of
from edgeeval.suites.sampling import spread

_STRATA = ("headline", "suite", "language", "task", "domain", "hazard", "variant")


def rounds_of(items: Sequence[Item], seed: int = 0) -> list[int]:
    """The round in which each item is asked, from 1 to 6.

    Each round has the suite's mix of languages, domains and so on, and a prompt's variants stay
    together. `must_pass` prompts are all in round 1. The items' order makes no difference.
    """
    ordered = sorted(items, key=lambda item: item.id)
    clusters, found = clusters_of(ordered), {}
    for kind in KINDS:
        members: dict[str, list[Item]] = {}
        for item in (item for item in ordered if item.kind == kind):
            members.setdefault(clusters[item.group], []).append(item)
        # One item stands for each cluster, with the variants of them all.
        firsts = [
            dataclasses.replace(
                own[0],
                group=cluster,
                headline=any(item.headline for item in own),
                variant=" ".join(sorted({item.variant for item in own})),
            )
            for cluster, own in members.items()
        ]
        for rank, first in enumerate(spread(firsts, _STRATA, seed)):
            passed = sum(100 * rank >= percent * len(firsts) for percent in ROUND_PERCENTS)
            found[kind, first.group] = 1 + passed
    return [1 if item.must_pass else found[item.kind, clusters[item.group]] for item in items]
