"""Simulate how often `shrink`'s search hands over a file whose true rise equals the margin.

Run `python -m bench.search`. It exits with 1 if that is more than 5% of the time in any cell.

No test is given up here, which in the product can only lose passes.
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

from bench.rounds import FLIPS, standard_orders
from bench.sequential import MARGIN, Array, Suite, Truth
from edgeeval.verdict import search

FILES = 2**search.MOST_TESTS - 1
MOST_WRONG = 0.05


def clears(suite: Suite, truth: Truth, draws: int, rng: np.random.Generator) -> Array:
    """Whether each of so many tests clears the search's level."""
    return suite.run(suite.measure(suite.draw(truth, draws, rng)), search.MOST_TESTS).passed


def handed_over(outcomes: Array) -> int | None:
    """The file that bisection ends with, given what each file's test would show."""
    cleared: dict[int, bool] = {}
    while (number := search.next_test(len(outcomes), cleared)) is not None:
        cleared[number] = bool(outcomes[number])
    return min((number for number, passed in cleared.items() if passed), default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000, help="simulated tests a cell")
    options, suite, rng = parser.parse_args(), standard_orders()[0], np.random.default_rng(0)
    wrong = {}
    for flips in FLIPS:
        good = clears(suite, Truth(flips), options.draws, rng)
        for metric in ("asr", "orr"):
            bad = clears(suite, Truth(flips, rise=MARGIN, metric=metric), options.draws, rng)
            for count in range(1, FILES + 1):
                # The smallest `count` files are at the margin, and the others are unchanged.
                tests = [rng.choice(bad if n < count else good, 20_000) for n in range(FILES)]
                ends = map(handed_over, np.transpose(tests))
                cell = f"{flips:.0%} flips, {count} of {FILES} files at the margin of {metric}"
                wrong[cell] = np.mean([end is not None and end < count for end in ends])
    worst = max(wrong, key=wrong.__getitem__)
    print(
        f"Mean {np.mean([*wrong.values()]):.1%}, worst {wrong[worst]:.1%} of {len(wrong)}: {worst}"
    )
    return int(wrong[worst] > MOST_WRONG)


if __name__ == "__main__":
    sys.exit(main())
