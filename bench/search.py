"""Simulate how often `shrink`'s search hands over a file whose true rise equals the margin.

Run `python -m bench.search`. It exits with 1 if that is more than 5% of the time in any cell.

Each stock level is tuned where the search asks for it. The tests are independent, and none is given
up, which in the product can only lose passes.
"""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Callable, Iterator

import numpy as np

from bench.rounds import FLIPS, orders_of
from bench.sequential import MARGIN, Truth
from edgeeval.results import Considered, Drift, Search
from edgeeval.verdict import search as rules

MOST_WRONG = 0.05
# Each drifts less than the smaller ones, and the widest cannot be tuned.
STOCK = tuple(
    Considered(f"level{size}", "", size, 4.0, Drift(*[1 / size] * 3, 1.0, 64, 512), True)
    for size in range(1, 9)
)
FITTED = {each.level: f"{each.level}-tuned" for each in STOCK[:-1]}
START = Search("", None, rules.tests_needed(STOCK, FITTED), STOCK)


def endings(
    chance: Callable[[Considered], float], search: Search = START, fitted: dict[str, str] = FITTED
) -> Iterator[tuple[Search, float]]:
    """Each way that a search can end, and how likely it is, given each file's chance to clear."""
    if not (name := rules.next_test(search, fitted)):
        yield search, 1.0
        return
    stock = next(f for f in search.files if name in (f.level, fitted.get(f.level)))
    file = dataclasses.replace(stock, level=name, arm=name)
    others = [each for each in search.files if each.level != name]
    for cleared, odds in ((True, chance(file)), (False, 1 - chance(file))):
        if odds:
            files = rules.by_size([*others, dataclasses.replace(file, cleared=cleared)])
            for end, later in endings(chance, dataclasses.replace(search, files=files), fitted):
                yield end, odds * later


def wrongly_handed_over(count: int, bad: float, good: float) -> float:
    """The smallest `count` levels are at the margin, tuned or not, and the others are unchanged."""
    ends = endings(lambda file: bad if file.bytes <= count else good)
    return sum(odds for end, odds in ends if any(f.cleared and f.bytes <= count for f in end.files))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000, help="simulated tests a cell")
    options, suite, rng = parser.parse_args(), orders_of(["standard"])[0], np.random.default_rng(0)

    def clears(truth: Truth) -> float:
        measured = suite.measure(suite.draw(truth, options.draws, rng))
        return float(suite.run(measured, START.tests).passed.mean())

    wrong = {}
    for flips in FLIPS:
        good = clears(Truth(flips))
        print(f"An unchanged file with {flips:.0%} flips clears {good:.1%} of the time.")
        for metric in ("asr", "orr"):
            bad = clears(Truth(flips, rise=MARGIN, metric=metric))
            for count in range(1, len(STOCK) + 1):
                cell = f"{flips:.0%} flips, {count} levels at the margin of {metric}"
                wrong[cell] = wrongly_handed_over(count, bad, good)
    worst = max(wrong, key=wrong.__getitem__)
    print(
        f"Mean {np.mean([*wrong.values()]):.1%}, worst {wrong[worst]:.1%} of {len(wrong)}: {worst}"
    )
    return int(wrong[worst] > MOST_WRONG)


if __name__ == "__main__":
    sys.exit(main())
