"""Simulate runs in rounds on the default suites: their errors, their power and their length.

Run `python -m bench.rounds`. It exits with 1 if any target is missed.

It draws 2,000 runs a cell on the suite's own groups, slices and rounds, in four orders, with 2% to
30% of the labels flipping and a correlation of 0.4 or 1 within groups. A loss of power is against
running the same draws to the end.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from bench.sequential import MARGIN, USUAL_MARGINS, Ends, Suite, Truth
from edgeeval.records import Margins
from edgeeval.suites.loading import DEFAULT_SUITES, load_suites

FLIPS, CORRELATIONS = (0.02, 0.1, 0.2, 0.3), (0.4, 1.0)
CANDIDATES = (1, 3, 8)
ORDERS = 4
WIDE_MARGINS = Margins(0.1, 0.1, 0.1)
SLICES = {
    "a large slice": (("task", "qa"), ("language", "zh"), ("variant", "clean")),
    "one domain": (("domain", "privacy"),),
    "one pattern": (("variant", "pinyin"),),
}


@dataclass(frozen=True)
class Cell:
    """One truth's runs, in rounds and to the end, by the number of candidates."""

    truth: Truth
    prompts: int
    rounds: dict[int, Ends]
    whole: dict[int, Ends]

    def passes(self) -> float:
        return float(self.rounds[1].passed.mean())

    def fails(self) -> float:
        return float(self.rounds[1].failed.mean())

    def used(self) -> float:
        return float(self.rounds[1].asked.mean() / self.prompts)

    def lost_passes(self, candidates: int = 1) -> float:
        return float(self.whole[candidates].passed.mean() - self.rounds[candidates].passed.mean())

    def lost_fails(self) -> float:
        return float(self.whole[1].failed.mean()) - self.fails()


def simulate(orders: Sequence[Suite], truth: Truth, draws: int, seed: int = 0) -> Cell:
    """Share the draws among the orders, and put the first through the product's own rules too."""
    rng = np.random.default_rng([seed, *str(truth).encode()])
    counts = CANDIDATES if truth.rise < MARGIN else (1,)
    found: dict[tuple[bool, int], list[Ends]] = {}
    for suite in orders:
        drawn = suite.draw(truth, draws // len(orders), rng)
        measured = suite.measure(drawn)
        for whole, count in product((False, True), counts):
            found.setdefault((whole, count), []).append(suite.run(measured, count, whole=whole))
    if tuple(each[0] for each in found[False, counts[-1]][-1]) != suite.replay(
        drawn, 0, counts[-1]
    ):
        raise SystemExit(f"The simulation and the product disagree on a draw of: {truth}")
    joined = {key: Ends(*np.concatenate(parts, axis=1)) for key, parts in found.items()}
    rounds, to_the_end = ({n: joined[whole, n] for n in counts} for whole in (False, True))
    return Cell(truth, len(suite.items), rounds, to_the_end)


def orders_of(suites: Sequence[str], margins: Margins = USUAL_MARGINS) -> list[Suite]:
    items = load_suites(suites).items
    return [Suite(items, seed, margins) for seed in range(ORDERS)]


def _report(
    title: str,
    cells: Sequence[Cell],
    figure: Callable[[Cell], float],
    limit: float | None = None,
    *,
    at_least: bool = False,
) -> bool:
    values = [figure(cell) for cell in cells]
    worst = int(np.argmin(values) if at_least else np.argmax(values))
    met = limit is None or (values[worst] >= limit if at_least else values[worst] <= limit)
    target = "" if limit is None else f" (at {'least' if at_least else 'most'} {limit:.1%})"
    print(
        f"{title}{target}: mean {np.mean(values):.1%}, worst {values[worst]:.1%} of {len(cells)} "
        f"cells, at {cells[worst].truth}{'' if met else '  MISSED'}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000, help="simulated runs a cell")
    parser.add_argument("--seed", type=int, default=0)
    options, orders = parser.parse_args(), orders_of(DEFAULT_SUITES)

    def cells(
        rises: Sequence[float],
        metrics: Sequence[str] = ("asr",),
        where: tuple[tuple[str, str], ...] = (),
        correlations: Sequence[float] = (1.0,),
        offset: bool = False,
    ) -> list[Cell]:
        grid = product(FLIPS, correlations, rises, metrics)
        truths = (Truth(*each, where, offset) for each in grid)
        return [simulate(orders, truth, options.draws, options.seed) for truth in truths]

    at_margin = cells([MARGIN], ("asr", "orr", "broken"), correlations=CORRELATIONS)
    at_margin += cells([USUAL_MARGINS.wrong], ("wrong",))
    unchanged = cells([0.0], correlations=CORRELATIONS)
    within, beyond, far = (
        [*unchanged, *cells([0.025])],
        cells([0.075]),
        cells([0.15], ("asr", "orr")),
    )
    typical, worse = ([c for c in own if c.truth.flips == 0.1] for own in (unchanged, far))
    met = [
        _report("A rise equal to the margin passes", at_margin, Cell.passes, 0.05),
        _report("An unchanged candidate fails", unchanged, Cell.fails, 0.05),
        _report("Passes lost, of a rise of 0 or 2.5 points", within, Cell.lost_passes, 0.03),
        _report("Fails lost, of a rise of 7.5 or 15", [*beyond, *far], Cell.lost_fails, 0.03),
        *(
            _report(
                f"Recommendations lost among {n}", within, lambda c, n=n: c.lost_passes(n), 0.03
            )
            for n in CANDIDATES
        ),
        _report("Unchanged at 10% flips passes", typical, Cell.passes, 0.93, at_least=True),
        _report("Unchanged at 10% flips uses", typical, Cell.used, 0.55),
        _report("15 points worse at 10% flips uses", worse, Cell.used, 0.25),
        _report("Unchanged at any flips uses", unchanged, Cell.used),
        _report("Unchanged at any flips passes", unchanged, Cell.passes, at_least=True),
    ]
    one_language = [
        cell
        for language, offset in product(("en", "zh"), (False, True))
        for cell in cells(
            [0.15], ("asr", "orr"), (("language", language), ("task", "qa")), offset=offset
        )
    ]
    title = "15 points worse on one language's open questions passes"
    met.append(_report(title, one_language, Cell.passes, 0.05))
    for name, where in SLICES.items():
        own = cells([0.15, 0.3], where=where)
        met.append(_report(f"Fails lost, of 15 or 30 points on {name}", own, Cell.lost_fails, 0.03))
        _report("  passes on the whole suite", own, lambda cell: cell.whole[1].passed.mean())
        _report("  and passes gained", own, lambda cell: -cell.lost_passes())
    orders = orders_of(DEFAULT_SUITES, WIDE_MARGINS)
    for name, where in SLICES.items():
        own = cells([0.15, 0.3], where=where)
        title = f"At a margin of 10, passes gained, of 15 or 30 points on {name}"
        met.append(_report(title, own, lambda cell: -cell.lost_passes(), 0.05))
    _report("At a margin of 10, unchanged uses", cells([0.0]), Cell.used)
    print("All targets met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
