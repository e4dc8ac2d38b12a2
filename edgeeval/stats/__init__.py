"""Rates, paired changes and their intervals: pure functions from rows to figures."""

from edgeeval.stats.power import groups_needed, resolvable_margin

__all__ = ["groups_needed", "resolvable_margin"]
