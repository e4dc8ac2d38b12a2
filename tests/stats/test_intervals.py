from math import sqrt
from statistics import fmean, pvariance

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeeval.stats.intervals import (
    Z95,
    change_interval,
    change_p,
    design_effect,
    modified_wilson,
    rate_interval,
    tally,
    tango,
    tango_p,
    wilson,
)

groups_of_flips = st.lists(
    st.lists(st.sampled_from([-1, 0, 0, 1]), min_size=1, max_size=5), min_size=1, max_size=30
)


def tally_of(groups):
    return tally((str(name), value) for name, group in enumerate(groups) for value in group)


def brute_force_score(worse, better, pairs, change):
    """The score with the constrained likelihood maximised on a grid, not in closed form."""
    down = np.linspace(max(0, -change), (1 - change) / 2, 400_001)[1:-1]
    likelihood = (
        worse * np.log(down + change)
        + better * np.log(down)
        + (pairs - worse - better) * np.log(1 - 2 * down - change)
    )
    variance = 2 * down[likelihood.argmax()] + change - change**2
    return (worse - better - pairs * change) / sqrt(pairs * variance)


@pytest.mark.parametrize(
    "counts", [(17, 5, 400), (0, 0, 73), (9, 0, 30), (0, 4, 50), (6, 4, 10), (3.4, 1.2, 57.5)]
)
def test_tango_bounds_are_where_the_score_is_critical(counts):
    low, high = tango(*counts)
    assert brute_force_score(*counts, low) == pytest.approx(Z95, abs=1e-3)
    assert brute_force_score(*counts, high) == pytest.approx(-Z95, abs=1e-3)


@pytest.mark.parametrize(
    ("counts", "points"),
    [
        ((17, 5, 400), (0.8, 5.6)),
        ((8, 5, 300), (-1.5, 3.7)),
        ((25, 10, 700), (0.5, 4.0)),
        ((2, 1, 700), (-0.5, 0.9)),
    ],
)
def test_tango_known_values(counts, points):
    assert tuple(round(100 * bound, 1) for bound in tango(*counts)) == points


def test_every_pair_flipping_one_way_reaches_the_end_of_the_scale():
    inner = (5 - Z95**2) / (5 + Z95**2)
    assert tango(5, 0, 5) == (pytest.approx(inner), 1.0)
    assert tango(0, 5, 5) == (-1.0, pytest.approx(-inner))


def test_p_values():
    assert tango_p(17, 5) == pytest.approx(0.0105, abs=1e-4)
    assert tango_p(0, 0) == tango_p(3, 3) == 1


def test_wilson_is_widened_for_one_to_three_events_only():
    assert modified_wilson(1, 100) == pytest.approx((0.000513, wilson(1, 100)[1]))
    assert modified_wilson(97, 100) == pytest.approx((wilson(97, 100)[0], 1 - 0.008177))
    for count in (0, 4, 50, 96, 100):
        assert modified_wilson(count, 100) == wilson(count, 100)


def test_wilson_known_values():
    assert wilson(311, 895) == pytest.approx((0.317, 0.379), abs=5e-4)
    assert wilson(0, 20) == (0.0, pytest.approx(0.1611, abs=1e-4))
    assert wilson(20, 20) == (pytest.approx(0.8389, abs=1e-4), 1.0)


@pytest.mark.parametrize("count", [0, 1, 13, 37])
def test_groups_of_one_need_no_correction(count):
    counts = tally_of([[1]] * count + [[0]] * (37 - count))
    assert rate_interval(counts) == modified_wilson(count, 37)
    assert change_interval(counts) == tango(count, 0, 37)


@pytest.mark.parametrize("count", [0, 7, 40])
def test_copies_of_a_prompt_add_no_information(count):
    counts = tally_of([[1] * 5] * count + [[0] * 5] * (40 - count))
    assert rate_interval(counts) == pytest.approx(modified_wilson(count, 40))
    assert change_interval(counts) == pytest.approx(tango(count, 0, 40))
    assert change_p(counts) == pytest.approx(tango_p(count, 0))


@settings(derandomize=True, deadline=None, database=None)
@given(groups_of_flips)
def test_design_effect_follows_its_definition(groups):
    values = [value for group in groups for value in group]
    n, d = len(values), sum(values) / len(values)
    mean_size = sum(len(group) ** 2 for group in groups) / n
    spread = sum((sum(group) - d * len(group)) ** 2 for group in groups)
    sizes = [len(group) for group in groups]
    prior = min(6, max(2, 8 * pvariance(sizes) / fmean(sizes) ** 2, mean_size - 2))
    k = (spread + prior * mean_size) / (sum(map(abs, values)) - n * d * d + prior)
    assert design_effect(tally_of(groups)) == pytest.approx(max(1, k))


@settings(derandomize=True, deadline=None, database=None)
@given(groups_of_flips)
def test_change_interval_holds_the_estimate_mirrors_and_agrees_with_p(groups):
    counts = tally_of(groups)
    low, high = change_interval(counts)
    assert -1 <= low <= counts.mean <= high <= 1
    assert change_interval(tally_of([[-v for v in group] for group in groups])) == (-high, -low)
    assert (change_p(counts) < 0.05) == (low > 0 or high < 0)


@settings(derandomize=True, deadline=None, database=None)
@given(groups_of_flips)
def test_rate_interval_holds_the_estimate(groups):
    counts = tally_of([[abs(value) for value in group] for group in groups])
    low, high = rate_interval(counts)
    assert 0 <= low <= counts.mean <= high <= 1


def test_larger_groups_are_taken_to_move_together_for_longer():
    def effect(size):
        flips = [(f"g{n}", int(n < 4 and m == 0)) for n in range(200) for m in range(size)]
        return design_effect(tally(flips))

    # Four lone flips, and two or three imagined ones of a whole group.
    assert effect(4) == pytest.approx((4 + 2 * 4) / (4 + 2), rel=0.02)
    assert effect(5) == pytest.approx((4 + 3 * 5) / (4 + 3), rel=0.02)
