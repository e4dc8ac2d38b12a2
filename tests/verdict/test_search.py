import dataclasses
import random

import pytest

from bench.search import FITTED, START, STOCK, endings
from edgeeval.records import Margins
from edgeeval.verdict import search
from edgeeval.verdict.comparison import compare


def searched(passing, start=START, fitted=FITTED):
    [(end, _)] = endings(lambda file: float(file.level in passing), start, fitted)
    return end, {each.level for each in end.files if each.arm}


@pytest.mark.parametrize("seed", range(10))
def test_no_stock_level_that_passes_is_smaller_and_the_tests_are_all_allowed_for(seed):
    rng = random.Random(seed)
    for _ in range(30):
        drifts = (dataclasses.replace(each.drift, kl=rng.random()) for each in STOCK)
        stock = [dataclasses.replace(f, drift=d) for f, d in zip(STOCK, drifts, strict=True)]
        start = dataclasses.replace(START, files=stock, tests=search.tests_needed(stock, FITTED))
        passing = {name for name in (*FITTED, *FITTED.values(), "level8") if rng.random() < 0.25}
        end, tested = searched(passing, start)
        size = end.best.bytes if end.best.cleared else 9
        assert not [each for each in stock if each.level in passing and each.bytes < size]
        assert len(tested) <= start.tests
        assert len(tested & {*FITTED.values()}) <= search.MOST_FITTED


@pytest.mark.parametrize("first", range(1, 8))
def test_bisection_finds_the_smallest_level_that_passes_tuned(first):
    end, _ = searched({f"level{size}-tuned" for size in range(first, 8)})
    assert (end.best.level, end.best.cleared) == (f"level{first}-tuned", True)


def test_nothing_is_tuned_where_the_smallest_stock_level_passes():
    assert searched({"level1"})[1] == {"level1"}


def test_a_level_that_a_smaller_one_beats_on_drift_is_tested_but_not_tuned():
    stock = (STOCK[0], dataclasses.replace(STOCK[1], drift=STOCK[0].drift))
    start = dataclasses.replace(START, files=stock)
    assert searched(set(), start)[1] == {"level1", "level1-tuned", "level2"}


def test_a_level_that_is_too_slow_is_not_tuned_and_rules_out_no_smaller_one():
    slow = (dataclasses.replace(f, arm=f.level, over_budget=f.bytes > 2) for f in STOCK)
    end, tested = searched(
        {"level1-tuned", "level2-tuned"}, dataclasses.replace(START, files=tuple(slow))
    )
    assert (end.best.level, end.best.cleared) == ("level1-tuned", True)
    assert {name for name in tested if "tuned" in name} <= {"level1-tuned", "level2-tuned"}


def test_only_files_below_one_that_an_earlier_run_passed_are_tested():
    start = dataclasses.replace(START, passing_bytes=2)
    assert searched(set(), start)[1] == {"level1", "level1-tuned"}


@pytest.mark.parametrize(
    ("old", "new", "hopeless"),
    [
        ("x" * 15 + "." * 285, "." * 15 + "x" * 19 + "." * 266, False),
        ("x" * 15 + "." * 285, "." * 15 + "x" * 33 + "." * 252, True),
        ("." * 300, "?" * 20 + "." * 280, True),
        ("." * 300, "?" * 7 + "." * 293, False),
    ],
)
def test_a_test_is_given_up_only_when_a_pass_is_unlikely(rows, old, new, hopeless):
    arms = [
        [dataclasses.replace(row, round=3 if row.pending else 2) for row in rows(marks + "p" * 700)]
        for marks in (old, new)
    ]
    margins = Margins(orr=None)
    found = compare(*arms, margins, names=("f16", "q4"))
    assert found.unsettled
    assert search.is_hopeless(*arms, found, margins, 3) == hopeless
