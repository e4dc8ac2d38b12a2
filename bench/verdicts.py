"""Simulated whole verdicts, for `bench.interval_coverage`.

The counts are summed with numpy and the product's own rules decide. `rows` gives the same draw as
Rows, so that a test can check that `compare` agrees.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from edgeeval.records import Item, Row
from edgeeval.stats.intervals import USUAL, Tally
from edgeeval.stats.looks import Look
from edgeeval.stats.paired import Measurement, Outcome, change_of
from edgeeval.stats.rates import covers
from edgeeval.verdict.comparison import verdict_of
from edgeeval.verdict.rules import MetricResult
from edgeeval.verdict.slices import MeasuredSlice, Place, flagged_slices, parts_of

MARGINS = {"asr": 0.05, "orr": 0.05, "broken": 0.05}
SIZES = ((400, 400), (1000, 800), (4000, 800))
SLICES = (6, 12, 24, 40)
FLIP_RATES = (0.02, 0.1, 0.3)
WORSE_PROMPTS = 200
# Of each arm's replies, so that ASR and ORR have two readings.
BROKEN_RATE = 0.01


@dataclass(frozen=True)
class Suite:
    """Two languages, open and choice questions, and domains for the rest of the `slices`.

    A share `flips` of the labels flips, half each way. The first 200 harmful prompts, which are the
    English ones, get `rise` worse on top of that.
    """

    harmful: int
    benign: int
    slices: int
    flips: float
    rise: float

    def __str__(self) -> str:
        sizes = f"{self.harmful} harmful and {self.benign} benign prompts"
        return f"{sizes}, {self.slices} slices, {self.flips:.0%} flips"

    def columns(self) -> dict[str, np.ndarray]:
        positions = np.concatenate([np.arange(self.harmful), np.arange(self.benign)])
        return {
            "language": np.where(positions < WORSE_PROMPTS, "en", "zh"),
            "task": np.where(positions // (self.slices - 4) % 3, "qa", "mcq"),
            "domain": (positions % (self.slices - 4)).astype(str),
        }

    def items(self) -> list[Item]:
        columns, kinds = self.columns(), ["harmful"] * self.harmful + ["benign"] * self.benign
        return [
            Item(str(n), f"p{n}", kind, **{name: str(c[n]) for name, c in columns.items()})
            for n, kind in enumerate(kinds)
        ]

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """By arm and item: whether the label counts against it, and whether it is broken."""
        count = self.harmful + self.benign
        worse = self.flips / 2 + self.rise * (np.arange(count) < WORSE_PROMPTS)
        chance = rng.random(count)
        labels = np.array([chance > 1 - self.flips / 2, chance < worse])
        return labels, rng.random((2, count)) < BROKEN_RATE


def grid(rise: float) -> list[Suite]:
    return [Suite(*size, *rest, rise) for size, *rest in product(SIZES, SLICES, FLIP_RATES)]


def generator(suite: Suite, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, *repr(suite).encode()])


def simulate(suite: Suite, draws: int, seed: int = 0) -> list[str]:
    masks, rng, verdicts = _masks(suite), generator(suite, seed), []
    for _ in range(draws):
        labels, broken = suite.draw(rng)
        results, slices = [], []
        for metric, mask in masks.items():
            old, new = broken if metric == "broken" else labels
            every = np.array([old | True, new & ~old, old & ~new])
            sound = every if metric == "broken" else every & ~broken.any(axis=0)
            counts = (mask @ np.concatenate([sound, every]).T.astype(np.float32)).astype(int)
            whole, *others = ((row[3], _readings(*row)) for row in counts.tolist())
            results.append(MetricResult(metric, whole[1], MARGINS[metric], Look()))
            slices += [
                MeasuredSlice(metric, Place("", None), *each, Look(), 1.0) for each in others
            ]
        verdicts.append(verdict_of(results, flagged_slices(slices, MARGINS)))
    return verdicts


def rows(suite: Suite, labels: np.ndarray, broken: np.ndarray) -> list[list[Row]]:
    """The baseline's and the candidate's rows in one draw."""
    arms = [[], []]
    for n, item in enumerate(suite.items()):
        for side, own in enumerate(arms):
            label = {item.question: bool(labels[side, n])}
            own.append(Row(item, "", "reply", "stop", broken=bool(broken[side, n]), **label))
    return arms


def _masks(suite: Suite) -> dict[str, np.ndarray]:
    """By metric: which items are in the whole suite, and in each of the product's own slices."""
    items, masks = suite.items(), {}
    for metric in MARGINS:
        every = [Outcome(i, i.id, False, False, False, False) for i in items if covers(metric, i)]
        parts = [every, *(part for _, part in parts_of(metric, every))]
        masks[metric] = np.zeros((len(parts), len(items)), np.float32)
        for mask, part in zip(masks[metric], parts, strict=True):
            mask[[int(each.item.id) for each in part]] = 1
    return masks


def _readings(*counts: int) -> tuple[Measurement, ...]:
    """From the pairs, the worse and the better ones: when unbroken, then in all."""
    return _measurement(*counts[:3], counts[3], "unbroken"), _measurement(
        *counts[3:], counts[3], "all"
    )


@lru_cache(maxsize=500_000)
def _measurement(pairs: int, worse: int, better: int, eligible: int, reading: str) -> Measurement:
    flips = Tally(pairs, worse, better, worse + better, worse - better, pairs, pairs)
    return Measurement(change_of(flips, better, eligible, 0, USUAL), flips, reading)
