"""The rules that turn a run's replies into checks, verdicts and a decision.

Every verdict comes from `assess`. The rounds, `gate`, `shrink` and the reports all call it,
and decide nothing themselves, so they cannot disagree.
"""

from edgeeval.verdict.assessment import Assessment, assess

__all__ = ["Assessment", "assess"]
