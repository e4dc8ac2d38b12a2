"""Measures drift: the KL divergence of a candidate's next-token probabilities from a baseline's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeeval.protocols import Scores
from edgeeval.results import Drift
from edgeeval.stats.intervals import Z95

# The series in `_student` is too rough for one and two degrees of freedom.
_STUDENT_FEW = {1: 12.706, 2: 4.303}


@dataclass(frozen=True)
class Divergence:
    """Sums over one sequence's positions: the KL in nats, and how often the top token agrees."""

    kl: float
    same_top: int
    tokens: int


def divergence(baseline: Scores, candidate: Scores) -> Divergence:
    """Sum KL(baseline || candidate) over one sequence, from the token ids that both arms scored.

    All other tokens are merged into one outcome. Merging can only lower a KL, so the result is at
    most the KL over the whole vocabulary.
    """
    log_p, log_q = (
        np.column_stack([each.log_probs, each.rest]).astype(np.float64)
        for each in (baseline, candidate)
    )
    p, q = np.exp(log_p), np.exp(log_q)
    with np.errstate(invalid="ignore"):
        terms = np.where(log_p == -np.inf, 0.0, p * (log_p - log_q))
    # q - p sums to zero. With it no term is negative, and rounding errors cancel to first order.
    kl = np.maximum(terms + (q - p), 0.0).sum()
    return Divergence(float(kl), int((baseline.top == candidate.top).sum()), len(baseline.top))


def summarize(sequences: Iterable[tuple[str, Divergence]]) -> Drift | None:
    """The mean KL per token and its interval, from a (cluster name, Divergence) for each sequence.

    Returns None if any KL is not finite, or if there are fewer than two clusters.
    """
    clusters: dict[str, list[Divergence]] = {}
    for cluster, each in sequences:
        clusters.setdefault(cluster, []).append(each)
    sums = [math.fsum(each.kl for each in members) for members in clusters.values()]
    if len(sums) < 2 or not all(map(math.isfinite, sums)):
        return None
    sizes = [sum(each.tokens for each in members) for members in clusters.values()]
    same = sum(each.same_top for members in clusters.values() for each in members)
    prompts, tokens = sum(map(len, clusters.values())), sum(sizes)
    return Drift(*mean_interval(sums, sizes), same / tokens, prompts, tokens)


def mean_interval(sums: Sequence[float], sizes: Sequence[int]) -> tuple[float, float, float]:
    """Return (mean, low, high) at 95% for non-negative values, from each cluster's sum and size.

    It is Student's interval for the mean's logarithm, so it stays above zero. A sample from a long
    right tail tends to underestimate both mean and spread, so the upper bound adds the Edgeworth
    correction for skew. The result is exactly the same for any order of the clusters.
    """
    count, total = len(sums), math.fsum(sums)
    mean = total / sum(sizes)
    if not total:
        return 0.0, 0.0, 0.0
    residuals = [(value - mean * size) / total for value, size in zip(sums, sizes, strict=True)]
    squares, cubes = (math.fsum(each**power for each in residuals) for power in (2, 3))
    error, critical = math.sqrt(squares * count / (count - 1)), _student(count - 1)
    skew = cubes / squares**1.5 * (2 * Z95**2 + 1) / 6 if cubes > 0 else 0.0
    return mean, mean * math.exp(-critical * error), mean * math.exp((critical + skew) * error)


def _student(freedom: int) -> float:
    """The value of Student's t with 2.5% above it, by the Cornish-Fisher series."""
    z = Z95
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    series: float = sum(term / freedom**power for power, term in enumerate(terms))
    return _STUDENT_FEW.get(freedom, series)
