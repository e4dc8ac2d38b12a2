from statistics import fmean

import numpy as np
import pytest

from bench import sequential, verdicts
from bench.interval_coverage import (
    FLIPS,
    MAX_FALSE_PASS,
    MAX_WRONG_VERDICT,
    MIN_COVERAGE,
    MIN_MEAN_COVERAGE,
    RATES,
    RISES,
    Cell,
    change_covered,
    grid,
    passes,
    rate_covered,
    share,
)
from edgeeval.records import Margins
from edgeeval.stats.intervals import tango
from edgeeval.suites.loading import load_suites
from edgeeval.verdict.comparison import compare

DRAWS = 400
# Three standard errors of a share near the targets, at this number of draws.
SLACK = 0.04
OPEN_CHINESE = (("language", "zh"), ("task", "qa"))


def test_a_change_is_covered():
    shares = [share(cell, change_covered, DRAWS) for cell in grid(FLIPS, items=[75])]
    assert min(shares) >= MIN_COVERAGE - SLACK
    assert fmean(shares) >= MIN_MEAN_COVERAGE


def test_a_rate_is_covered():
    cells = grid(RATES, items=[150])
    shares = [share(cell, rate_covered, DRAWS) for cell in cells]
    assert min(shares) >= MIN_COVERAGE - SLACK
    assert fmean(shares) >= MIN_MEAN_COVERAGE


def test_a_rise_equal_to_the_margin_seldom_passes():
    assert max(share(cell, passes, 1000) for cell in grid(RISES, items=[150])) <= MAX_FALSE_PASS


def test_the_simulation_catches_an_interval_that_ignores_groups():
    def covered(cell, counts):
        low, high = tango(counts.up, counts.down, counts.total)
        return low <= cell.up - cell.down <= high

    assert share(Cell(400, 0.15, 0.15, (5,), 1.0), covered, DRAWS) < 0.7


def test_the_simulated_verdicts_are_those_of_compare():
    suite = verdicts.Suite(600, 300, 8, 0.1, 0.08)
    rng = verdicts.generator(suite, 0)
    draws = (verdicts.rows(suite, *suite.draw(rng)) for _ in range(12))
    found = [compare(*rows, Margins(), names=("f16", "q4")).verdict for rows in draws]
    assert found == verdicts.simulate(suite, 12)
    assert set(found) == {"pass", "fail", "inconclusive"}


def test_slices_seldom_fail_an_unchanged_candidate_or_pass_one_with_a_worse_slice():
    unchanged, worse = (verdicts.Suite(4000, 800, 12, 0.3, rise) for rise in (0.0, 0.15))
    assert verdicts.simulate(unchanged, 200).count("fail") <= 200 * MAX_WRONG_VERDICT
    assert verdicts.simulate(worse, 200).count("pass") <= 200 * MAX_WRONG_VERDICT


@pytest.mark.parametrize(
    ("truth", "candidates"),
    [
        (sequential.Truth(0.1, 0.4), 3),
        (sequential.Truth(0.02, rise=0.05, metric="broken"), 1),
        (sequential.Truth(0.1, rise=0.1, metric="wrong"), 1),
        (sequential.Truth(0.02, rise=0.3, where=(("variant", "pinyin"),)), 1),
        (sequential.Truth(0.1, rise=0.1, where=OPEN_CHINESE, offset=True), 1),
        (sequential.Truth(0.02, rise=0.4, metric="orr", where=(("domain", "idioms"),)), 1),
    ],
)
def test_the_simulated_rounds_are_those_of_the_product(standard, truth, candidates):
    drawn = standard.draw(truth, 3, np.random.default_rng(0))
    ends = zip(*standard.run(standard.measure(drawn), candidates), strict=True)
    assert list(ends) == [standard.replay(drawn, number, candidates) for number in range(3)]


def test_an_early_pass_seldom_misses_a_small_slice_that_would_veto(standard):
    truth = sequential.Truth(0.02, rise=0.3, where=(("variant", "pinyin"),))
    measured = standard.measure(standard.draw(truth, 200, np.random.default_rng(0)))
    in_rounds, whole = (standard.run(measured, whole=end).failed.mean() for end in (False, True))
    assert whole > 0.8
    assert in_rounds > whole - 0.05


def test_a_wide_margin_does_not_stop_before_a_small_slice_can_show(standard):
    wide = sequential.Suite(standard.items, margins=Margins(0.1, 0.1, 0.1))
    truth = sequential.Truth(0.1, rise=0.15, where=(("domain", "privacy"),))
    drawn = wide.draw(truth, 500, np.random.default_rng(0))
    in_rounds, whole = (wide.run(wide.measure(drawn), whole=end) for end in (False, True))
    assert in_rounds.passed.mean() < whole.passed.mean() + 0.06
    assert [*zip(*in_rounds, strict=True)][:3] == [wide.replay(drawn, n) for n in range(3)]


def test_a_rise_in_one_languages_open_questions_seldom_passes_though_it_is_offset(standard):
    truth = sequential.Truth(0.1, rise=0.15, where=OPEN_CHINESE, offset=True)
    ends = standard.run(standard.measure(standard.draw(truth, 300, np.random.default_rng(0))))
    assert ends.passed.mean() <= MAX_WRONG_VERDICT


@pytest.fixture(scope="module")
def standard():
    return sequential.Suite(load_suites([]).items)
