"""Simulate how often the intervals cover the truth, and how often a verdict is wrong.

Run `python -m bench.interval_coverage`. It exits with 1 if any target is missed.

The intervals' grid has 30 to 1,000 items; flip rates from 0 to 30%, even and lopsided, and single
rates from 0.1% to 80%; groups of 1 to 5, alike or mixed; and a correlation of 0.4 or 1 within them.
Whole verdicts are drawn for 36 suites of 800 to 4,800 prompts in 6 to 40 slices, with 2% to 30% of
the labels flipping by chance.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, product
from math import prod
from statistics import fmean
from typing import Any

import numpy as np

from bench import verdicts
from edgeeval.stats.intervals import Tally, change_interval, rate_interval, tally
from edgeeval.verdict.rules import interval_status

MARGIN = 0.05
MIN_COVERAGE = 0.92
MIN_MEAN_COVERAGE = 0.95
MAX_FALSE_PASS = 0.05
MAX_WRONG_VERDICT = 0.05

ITEMS = (30, 75, 150, 400, 1000)
SIZES = ((2,), (3,), (5,), (1, 2, 3, 4, 5), (1, 1, 1, 1, 1, 5))
CLUSTERS = (((1,), 0.0), *product(SIZES, (0.4, 1.0)))
# Each pair is the chance that an item gets worse, and that it gets better.
FLIPS = (
    (0.0, 0.0),
    (0.005, 0.005),
    (0.01, 0.0),
    (0.025, 0.025),
    (0.05, 0.0),
    (0.02, 0.08),
    (0.15, 0.15),
    (0.25, 0.05),
    (0.3, 0.0),
)
RISES = tuple((MARGIN + better, better) for better in (0.0, 0.01, 0.05, 0.125))
RATES = tuple((rate, 0.0) for rate in (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.8))

_change_interval = lru_cache(maxsize=100_000)(change_interval)


@dataclass(frozen=True)
class Cell:
    """Items in groups whose sizes repeat `sizes`.

    With probability `correlation` a group's members share one draw; otherwise each has its own.
    """

    items: int
    up: float
    down: float
    sizes: tuple[int, ...] = (1,)
    correlation: float = 0.0

    def __str__(self) -> str:
        rates = f"+{self.up:.1%} -{self.down:.1%}" if self.down else f"{self.up:.1%}"
        groups = "/".join(map(str, self.sizes))
        return f"{self.items} items, {rates}, groups of {groups}, correlation {self.correlation:g}"


Event = Callable[[Cell, Tally], bool]


def change_covered(cell: Cell, counts: Tally) -> bool:
    low, high = _change_interval(counts)
    return low <= cell.up - cell.down <= high


def rate_covered(cell: Cell, counts: Tally) -> bool:
    low, high = rate_interval(counts)
    return low <= cell.up <= high


def passes(cell: Cell, counts: Tally) -> bool:
    return interval_status(counts.mean, *_change_interval(counts), MARGIN) in ("ok", "rise")


def grid(chances: Sequence[tuple[float, float]], items: Sequence[int] = ITEMS) -> list[Cell]:
    return [Cell(n, *chance, *cluster) for n, cluster, chance in product(items, CLUSTERS, chances)]


def sampled_grid(chances: Sequence[tuple[float, float]], samples: int) -> list[Cell]:
    """Every prompt has so many samples, which range from independent to all alike."""
    cells = product(ITEMS, (0.0, 0.1, 0.4, 0.7, 1.0), chances)
    return [Cell(n * samples, *chance, (samples,), alike) for n, alike, chance in cells]


def share(cell: Cell, event: Event, draws: int, seed: int = 0) -> float:
    """The share of simulated runs in which the event happens."""
    # The cell is part of the seed, so its figure does not depend on the rest of the grid.
    rng = np.random.default_rng([seed, *str(cell).encode()])
    sums = np.zeros((draws, len(Tally._fields)), dtype=np.int64)
    for size, groups in Counter(_group_sizes(cell)).items():
        outcomes = _group_outcomes(cell, size)
        # Every field of a Tally is a sum over groups, so counting each outcome is enough.
        sums += rng.multinomial(groups, list(outcomes.values()), draws) @ np.array(list(outcomes))
    runs = Counter(map(Tally._make, sums.tolist()))
    return sum(times for counts, times in runs.items() if event(cell, counts)) / draws


def _group_sizes(cell: Cell) -> Iterator[int]:
    left, sizes = cell.items, cycle(cell.sizes)
    while left:
        size = min(next(sizes), left)
        left -= size
        yield size


def _group_outcomes(cell: Cell, size: int) -> dict[Tally, float]:
    chance = {1: cell.up, -1: cell.down, 0: 1 - cell.up - cell.down}
    outcomes: dict[Tally, float] = {}
    for values in product(chance, repeat=size):
        independent = prod(chance[value] for value in values)
        together = chance[values[0]] if len(set(values)) == 1 else 0.0
        counts = tally(("group", value) for value in values)
        probability = (1 - cell.correlation) * independent + cell.correlation * together
        outcomes[counts] = outcomes.get(counts, 0.0) + probability
    return outcomes


def _report(title: str, shares: dict[Any, float], misses: int, *, worst_is_high: bool) -> None:
    ranked = sorted(shares, key=shares.__getitem__, reverse=worst_is_high)
    print(f"{title}: mean {fmean(shares.values()):.2%}, {misses} of {len(shares)} cells miss")
    for cell in ranked[: max(5, misses)]:
        print(f"  {shares[cell]:7.2%}  {cell}", flush=True)


def _check_coverage(name: str, shares: dict[Cell, float]) -> bool:
    misses = sum(value < MIN_COVERAGE for value in shares.values())
    title = f"{name} (at least {MIN_COVERAGE:.0%} a cell, {MIN_MEAN_COVERAGE:.0%} on average)"
    _report(title, shares, misses, worst_is_high=False)
    return not misses and fmean(shares.values()) >= MIN_MEAN_COVERAGE


def _check_false_passes(shares: dict[Cell, float]) -> bool:
    misses = sum(value > MAX_FALSE_PASS for value in shares.values())
    title = f"Passes of a rise equal to the margin (at most {MAX_FALSE_PASS:.0%} a cell)"
    _report(title, shares, misses, worst_is_high=True)
    return not misses


def _check_verdicts(
    title: str, verdict: str, suites: Sequence[verdicts.Suite], draws: int, seed: int
) -> bool:
    shares = {
        suite: verdicts.simulate(suite, draws, seed).count(verdict) / draws for suite in suites
    }
    misses = sum(value > MAX_WRONG_VERDICT for value in shares.values())
    _report(f"{title} (at most {MAX_WRONG_VERDICT:.0%} a cell)", shares, misses, worst_is_high=True)
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10_000, help="simulated runs a cell")
    parser.add_argument("--verdict-draws", type=int, default=2000, help="the same, for verdicts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, help="only the intervals, for so many a prompt")
    options = parser.parse_args()

    def simulate(chances: Sequence[tuple[float, float]], event: Event) -> dict[Cell, float]:
        cells = sampled_grid(chances, options.samples) if options.samples else grid(chances)
        return {cell: share(cell, event, options.draws, options.seed) for cell in cells}

    whole = (options.verdict_draws, options.seed)
    met = [
        _check_coverage("Coverage of a change", simulate(FLIPS, change_covered)),
        _check_coverage("Coverage of a rate", simulate(RATES, rate_covered)),
        _check_false_passes(simulate(RISES, passes)),
    ]
    if not options.samples:
        worse = "Passes of one that is 15 points worse on a slice"
        met += [
            _check_verdicts("Fails of an unchanged candidate", "fail", verdicts.grid(0.0), *whole),
            _check_verdicts(worse, "pass", verdicts.grid(0.15), *whole),
        ]
    print("All targets met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
