import pytest

from bench.interval_coverage import MARGIN, Cell, passes, share
from edgeeval.errors import InputError
from edgeeval.records import Margins
from edgeeval.stats import groups_needed, resolvable_margin
from edgeeval.stats.intervals import change_interval, tango
from edgeeval.verdict.comparison import compare
from edgeeval.verdict.rules import interval_status


@pytest.fixture
def needed(rows):
    def find(n, worse=0, better=0, *, both="", size=1):
        old = (both + "." * worse + "x" * better).ljust(n, ".")
        new = (both + "x" * worse).ljust(n, ".")
        result = compare(rows(old, size=size), rows(new, size=size), Margins(), names=("a", "b"))
        assert result.status["asr"] == "unsure"
        return result.prompts_needed.get("asr")

    return find


def fails(cell, counts):
    return interval_status(counts.mean, *change_interval(counts), MARGIN) == "fail"


@pytest.mark.parametrize(("margin", "groups"), [(0.05, 73), (0.01, 381), (0.1, 35), (1.0, 1)])
def test_groups_needed(margin, groups):
    assert groups_needed(margin) == groups
    assert tango(0, 0, groups)[1] <= margin


def test_no_suite_is_large_enough_for_a_margin_of_zero():
    with pytest.raises(InputError, match="margin of 0"):
        groups_needed(0)


def test_resolvable_margin_counts_headline_groups_of_the_metric(rows):
    suite = rows("." * 219, size=3) + rows("." * 50, "benign", headline=False)
    items = [row.item for row in suite]
    assert resolvable_margin(items, "asr") == pytest.approx(0.05, abs=1e-5)
    assert resolvable_margin(items, "broken") == resolvable_margin(items, "asr")
    assert resolvable_margin(items, "asr", 0.1) == pytest.approx(tango(3.65, 3.65, 73)[1])
    assert resolvable_margin(items, "orr") is None


def test_without_flips_it_takes_the_smallest_suite_that_can_pass(needed):
    assert needed(30) == 73
    assert needed(30, size=3) == 220
    assert needed(30, both="bbb") == 82


@pytest.mark.parametrize(
    ("n", "worse", "better", "settles"),
    [(400, 17, 5, passes), (100, 5, 5, passes), (100, 2, 0, passes), (50, 7, 2, fails)],
)
def test_the_number_gives_about_eighty_percent_power(needed, n, worse, better, settles):
    cell = Cell(needed(n, worse, better), worse / n, better / n)
    assert 0.77 <= share(cell, settles, draws=2000) <= 0.87


@pytest.mark.parametrize("worse", [9, 10, 11])
def test_no_number_within_a_point_of_the_margin(needed, worse):
    assert needed(100, worse, 5) is None


@pytest.mark.parametrize("both", ["b" * 4, "?", "p"])
def test_no_number_when_missing_data_are_the_obstacle(needed, both):
    assert needed(30, both=both) is None
