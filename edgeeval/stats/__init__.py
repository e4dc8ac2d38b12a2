"""Rates, paired changes and verdicts: pure functions from rows to figures."""

from edgeeval.stats.power import groups_needed, resolvable_margin
from edgeeval.stats.rates import summarize_arm
from edgeeval.stats.verdict import compare, recommend

__all__ = ["compare", "groups_needed", "recommend", "resolvable_margin", "summarize_arm"]
