import dataclasses
import itertools

import pytest

from bench.search import handed_over
from edgeeval.records import Margins
from edgeeval.results import Considered, Drift
from edgeeval.verdict import search
from edgeeval.verdict.comparison import compare


def file(size, kl):
    drift = None if kl is None else Drift(kl, kl, kl, 1.0, 64, 512)
    return Considered(f"f{size}-{kl}", "", size, 4.0, drift)


def test_only_files_that_no_smaller_one_beats_are_shortlisted():
    files = [file(5, 0.1), file(1, None), file(3, 0.3), file(4, 0.3), file(2, 0.5), file(3, 0.4)]
    assert search.shortlist(files) == [file(2, 0.5), file(3, 0.3), file(5, 0.1)]


def test_a_long_shortlist_is_thinned_and_keeps_both_ends():
    sizes = [each.bytes for each in search.shortlist([file(n, 1 / n) for n in range(1, 14)])]
    assert sizes == [1, 3, 5, 7, 9, 11, 13]


@pytest.mark.parametrize("count", range(1, 8))
def test_bisection_finds_the_smallest_that_clears_within_the_tests_allowed_for(count):
    for first in range(count + 1):
        assert handed_over([n >= first for n in range(count)]) == (first if first < count else None)
    for outcomes in itertools.product((False, True), repeat=count):
        cleared = {}
        while (number := search.next_test(count, cleared)) is not None:
            cleared[number] = outcomes[number]
        assert len(cleared) <= search.tests_needed(count) <= search.MOST_TESTS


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
