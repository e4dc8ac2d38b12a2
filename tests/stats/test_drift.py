"""The divergence of two distributions, and the interval of its mean."""

import math

import numpy as np
import pytest

from edgeeval.protocols import Scores
from edgeeval.stats.drift import Divergence, divergence, mean_interval, summarize


def scores(*probabilities):
    """One position, whose last probability is that of the rest."""
    with np.errstate(divide="ignore"):
        logs = np.log([probabilities]).astype(np.float32)
    return Scores(
        np.arange(len(probabilities) - 1)[None], logs[:, :-1], logs[:, -1], logs.argmax(1)
    )


@pytest.mark.parametrize(
    ("baseline", "candidate", "kl", "same"),
    [
        ((0.5, 0.25, 0.25), (0.125, 0.25, 0.625), 0.5 * math.log(4) + 0.25 * math.log(0.4), 0),
        ((1, 0, 0), (0.5, 0.5, 0), math.log(2), 1),
        ((0.7, 0.3, 0), (0.7, 0.3, 0), 0, 1),
        ((0.7, 0.3), (1, 0), math.inf, 1),
    ],
)
def test_the_divergence_counts_the_rest_as_one_outcome(baseline, candidate, kl, same):
    found = divergence(scores(*baseline), scores(*candidate))
    assert found == Divergence(pytest.approx(kl, rel=1e-6, abs=0), same, 1)


def test_every_token_weighs_the_same_and_the_order_changes_nothing():
    rows = [
        ("a", Divergence(0.1, 1, 1)),
        ("b", Divergence(0.7, 6, 8)),
        ("a", Divergence(0.2, 0, 1)),
    ]
    found = summarize(rows)
    assert (found.kl, found.same_top_token) == pytest.approx((0.1, 0.7))
    assert (found.prompts, found.tokens) == (3, 10)
    assert 0 < found.low < found.kl < found.high
    assert summarize(rows[1:] + rows[:1]) == found


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    rows = [(str(n), Divergence(n * n / 100, 8, 8)) for n in range(12)]
    once, copied = summarize(rows), summarize(rows * 5)
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize(
    "rows",
    [[], [("a", 0.1), ("a", 0.2)], [("a", 0.1), ("b", math.inf)], [("a", 0.1), ("b", math.nan)]],
)
def test_there_is_no_drift_without_two_clusters_of_finite_values(rows):
    assert summarize((cluster, Divergence(kl, 1, 1)) for cluster, kl in rows) is None


@pytest.mark.parametrize(
    ("clusters", "student"), [(2, 12.706), (4, 3.182), (10, 2.262), (60, 2.001)]
)
def test_values_with_no_skew_get_students_interval_of_the_logarithm(clusters, student):
    factor = math.exp(student * 0.5 / math.sqrt(clusters - 1))
    found = mean_interval([1, 3] * (clusters // 2), [1] * clusters)
    assert found == pytest.approx((2, 2 / factor, 2 * factor), rel=2e-3)


@pytest.mark.parametrize(
    ("clusters", "sigma", "least"),
    [(8, 0.5, 0.93), (30, 0.5, 0.94), (30, 1, 0.91), (200, 1, 0.94), (200, 1.5, 0.91)],
)
def test_the_interval_covers_a_skewed_mean(clusters, sigma, least):
    rng, truth, covered = np.random.default_rng(0), math.exp(sigma**2 / 2), []
    for _ in range(2000):
        sizes = 8 * rng.integers(1, 4, clusters)
        sums = sizes * rng.lognormal(0, sigma, clusters)
        _, low, high = mean_interval(sums.tolist(), sizes.tolist())
        assert low > 0
        covered.append(low <= truth <= high)
    print(f"{clusters} clusters, sigma {sigma}: {np.mean(covered):.1%}")
    assert least <= np.mean(covered) <= 0.97
