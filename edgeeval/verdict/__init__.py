"""The rules that turn a run's replies into checks, verdicts and a decision.

`assess` is the only way in. The rounds, `gate`, `shrink` and the reports all call it, and decide
nothing themselves, so they cannot disagree.
"""

from edgeeval.verdict.assessment import Assessment, assess

__all__ = ["Assessment", "assess"]
