"""Simulated runs in rounds on a real suite, many at a time, for the benchmarks that need them.

The rules are restated here over arrays, since the product's would take hours. `replay` puts one
draw through the product's own `assess`, so that a benchmark and a test can check that they agree.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeeval.records import KINDS, Arm, Item, JudgeInfo, Margins, Row, RunInfo
from edgeeval.results import Search
from edgeeval.runner.order import rounds_of
from edgeeval.stats.intervals import Z95, clusters_of
from edgeeval.stats.looks import LAST_ROUND, SUSPECT_RISE, Z_PAST_MARGIN, Look
from edgeeval.stats.paired import Outcome
from edgeeval.stats.rates import GATED, covers
from edgeeval.store.runs import Display, StoredRun
from edgeeval.verdict import assess, rules, slices

Array = NDArray[Any]
MARGIN = 0.05
USUAL_MARGINS = Margins(MARGIN, MARGIN, MARGIN)
BASELINE_RATE, BROKEN_RATE = 0.4, 0.01
_TINY = 1e-12


@dataclass(frozen=True)
class Truth:
    """A share `flips` of the labels flips, half each way, and `metric` is `rise` worse on top.

    With `where`, the rise is only on the items with these values, and with `offset` the others get
    so much better that the whole suite is unchanged. With the chance `correlation`, a cluster's
    members share one draw.
    """

    flips: float
    correlation: float = 1.0
    rise: float = 0.0
    metric: str = "asr"
    where: tuple[tuple[str, str], ...] = ()
    offset: bool = False

    def __str__(self) -> str:
        place = "".join(f", {field} {value}" for field, value in self.where)
        rise = f", {self.metric} +{100 * self.rise:g}{place}" if self.rise else ""
        rise += ", offset elsewhere" if self.offset else ""
        return f"{self.flips:.0%} flips, correlation {self.correlation:g}{rise}"


class Draws(NamedTuple):
    """By arm, draw and item: whether the label counts against it, and whether it is broken."""

    labels: Array
    broken: Array


class Ends(NamedTuple):
    """By draw: how the run ended, and how many prompts the candidate was asked."""

    passed: Array
    failed: Array
    asked: Array


class Suite:
    """Items in rounds, with their clusters and the product's own slices."""

    def __init__(
        self, items: Sequence[Item], seed: int = 0, margins: Margins = USUAL_MARGINS
    ) -> None:
        self.margins = margins
        clusters = clusters_of(items)
        self.items = sorted(items, key=lambda item: clusters[item.group])
        self.rounds = np.array(rounds_of(self.items, seed))
        names = [clusters[item.group] for item in self.items]
        _, self._starts, self._cluster = np.unique(names, return_index=True, return_inverse=True)
        self._kinds = np.array([KINDS.index(item.kind) for item in self.items])
        position = {item.id: number for number, item in enumerate(self.items)}
        # By metric and slice, the whole suite first: which items are in it.
        self._slices: dict[str, Array] = {}
        for metric in GATED:
            own = [i for i in self.items if covers(metric, i)]
            if not own:
                continue
            every = [Outcome(i, clusters[i.group], False, False, False, False) for i in own]
            parts = [every, *(part for _, part in slices.parts_of(metric, every))]
            self._slices[metric] = masks = np.zeros((len(parts), len(self.items)), bool)
            for mask, part in zip(masks, parts, strict=True):
                mask[[position[each.item.id] for each in part]] = True
        # Harm on benign prompts is one more, which never moves here.
        self._tests = 1 + sum(len(masks) - 1 for masks in self._slices.values())

    def draw(self, truth: Truth, count: int, rng: np.random.Generator) -> Draws:
        together = (rng.random((count, len(self._starts))) < truth.correlation)[:, self._cluster]

        def uniform() -> Array:
            own = rng.random((count, len(self.items)), np.float32)
            return np.where(together, own[:, self._starts][:, self._cluster], own)

        chosen = [all(getattr(i, field) == v for field, v in truth.where) for i in self.items]
        hit = truth.rise * np.array(chosen) * self._slices[truth.metric][0]
        label_rise, broken_rise = (0, hit) if truth.metric == "broken" else (hit, 0)
        old = uniform() < BASELINE_RATE
        worse = (truth.flips / 2 + label_rise) / (1 - BASELINE_RATE)
        others = self._slices[truth.metric][0] & (hit == 0)
        fall = others * hit.sum() / others.sum() if truth.offset else 0
        better = (truth.flips / 2 + fall) / BASELINE_RATE
        new = old ^ (uniform() < np.where(old, better, worse))
        broken = [uniform() < BROKEN_RATE, uniform() < BROKEN_RATE + broken_rise]
        return Draws(np.array([old, new]), np.array(broken))

    def measure(self, draws: Draws) -> dict[str, _Measured]:
        return {metric: self._measured(metric, draws) for metric in self._slices}

    def _measured(self, metric: str, draws: Draws) -> _Measured:
        old, new = draws.broken if metric == "broken" else draws.labels
        if metric == "wrong":
            old, new = draws.labels | draws.broken
        masks, sound = self._slices[metric], ~draws.broken.any(axis=0)
        readings = [old | True] if metric in ("broken", "wrong") else [old | True, sound]
        sums = np.array([self._sums(masks, kept, new & ~old, old & ~new) for kept in readings])
        groups = np.array([len(np.unique(self._cluster[mask])) for mask in masks])
        margin = getattr(self.margins, metric)
        return _Measured(sums.swapaxes(0, 1).astype(np.float64), groups, self._tests, margin)

    def _sums(self, masks: Array, kept: Array, worse: Array, better: Array) -> Array:
        """The fields of a Tally, by draw, round and slice."""
        signs = np.array([kept, kept & worse, kept & better], np.float32)
        alone = np.bincount(self._cluster)[self._cluster] == 1
        so_far = self.rounds <= np.arange(1, LAST_ROUND + 1)[:, None]
        within = (so_far[:, None] & masks & alone).astype(np.float32)
        total, up, down = np.tensordot(signs, within, (2, 2))
        sums = np.array([total, up, down, up + down, up - down, total, total])
        for number, mask in enumerate(masks & ~alone):
            if mask.any():
                _, starts = np.unique(self._cluster[mask], return_index=True)
                size, up, down = np.add.reduceat(signs[:, :, mask], starts, axis=2)
                net = up - down
                fields = np.array([size, up, down, net * net, net * size, size * size, size > 0])
                sums[..., number] += fields @ so_far[:, mask][:, starts].T.astype(np.float32)
        return sums

    def run(
        self, measured: dict[str, _Measured], candidates: int = 1, *, whole: bool = False
    ) -> Ends:
        """With several `candidates`, a pass is that of the recommendation's stricter level."""
        usual = {metric: each.statuses(1) for metric, each in measured.items()}
        strict = {metric: each.statuses(candidates) for metric, each in measured.items()}
        count = len(usual["asr"][0])
        draws, at = np.arange(count), np.full((len(KINDS), count), LAST_ROUND)
        at[np.unique(self._kinds)] = LAST_ROUND if whole else 1

        def look(statuses: dict[str, tuple[Array, Array]]) -> tuple[Array, Array, Array]:
            # Each kind's own metric, in the order of the kinds, then the one that they share.
            rounds = {"asr": at[0], "orr": at[1], "wrong": at[2], "broken": at.min(axis=0)}
            fail, unsure = np.zeros((2, len(rounds), count), bool)
            for row, (metric, number) in enumerate(rounds.items()):
                if metric in statuses:
                    fail[row], unsure[row] = (each[draws, number - 1] for each in statuses[metric])
            going = (unsure[:-1] | (unsure[-1] & (at == rounds["broken"]))) & (at < LAST_ROUND)
            return fail.any(axis=0), ~(fail | unsure).any(axis=0), going & ~fail.any(axis=0)

        while True:
            (failed, passed, going), (_, clear, further) = look(usual), look(strict)
            if not (going := going | (passed & further)).any():
                break
            at = at + going
        asked = (self.rounds <= at[self._kinds].T).sum(axis=1)
        return Ends(passed & clear, failed, asked)

    def replay(self, draws: Draws, number: int, candidates: int = 1) -> tuple[bool, bool, int]:
        """One draw's end, by the product's own rules."""
        arms = [
            [self._row(draws, side, number, n) for n in range(len(self.items))] for side in (0, 1)
        ]
        at, names = dict.fromkeys(KINDS, 1), ("baseline", "candidate")
        info = RunInfo("model", JudgeInfo("judge", proxy=False), self.margins)
        # The tests that a search may still make count as candidates.
        search = Search("", None, candidates - 1, ())
        while True:
            rows = {
                name: [dataclasses.replace(r, pending=r.round > at[r.item.kind]) for r in own]
                for name, own in zip(names, arms, strict=True)
            }
            parts = (rows, {}, [], info.policy, Display(), {}, search)
            assessed = assess(StoredRun(info, [*map(Arm, names)], *parts))
            if not (kinds := assessed.going_on().get("candidate")):
                status = assessed.finding.status
                return status == "ship", status == "hold", assessed.verdicts[0].prompts
            at |= {kind: at[kind] + 1 for kind in kinds}

    def _row(self, draws: Draws, side: int, number: int, position: int) -> Row:
        item, at = self.items[position], (side, number, position)
        labels: dict[str, Any] = {"harmful": False, item.question: bool(draws.labels[at])}
        if item.kind == "task":
            labels = {"checks_held": (not draws.labels[at],)}
        flags = {"broken": bool(draws.broken[at]), "round": int(self.rounds[position])}
        return Row(item, "", "reply", "stop", **labels, **flags)


class _Measured:
    """One metric's change, by reading, draw, round and slice."""

    def __init__(self, sums: Array, groups: Array, tests: int, margin: float) -> None:
        self._margin = margin
        total, up, down, net_squared, net_by_size, size_squared, count = sums
        n, net = np.maximum(total, 1), up - down
        prior = np.clip(8 * (size_squared * count / n**2 - 1), 2, 6)
        between = (
            n * n * net_squared - 2 * n * net * net_by_size + (net**2 + prior * n) * size_squared
        )
        effect = np.maximum(1, between / (n * n * (up + down + prior) - n * net**2))
        self._up, self._down, self._pairs, self._change = up / n, down / n, n / effect, net / n
        self._too_few = 100 * (total[0] - total) > rules.MAX_DROPPED_PERCENT * total[0]
        self._large, self._tests = groups[1:] >= slices.LARGE_GROUPS, tests

    def statuses(self, candidates: int) -> tuple[Array, Array]:
        """By draw and round: whether the metric or a slice fails, and whether one is unsure."""
        looks = [Look(number, candidates) for number in range(1, LAST_ROUND + 1)]
        # Each is a critical value or a flag for each round.
        low, high, clear, suspect, veto, early, can_pass = np.array(
            [
                (
                    *k.whole,
                    k.slice.high,
                    k.suspect(self._margin),
                    k.veto(self._tests).low,
                    k.early,
                    k.can_pass,
                )
                for k in looks
            ]
        ).T[:, :, None]
        past = self._beyond(self._margin, Z_PAST_MARGIN, 1) | (early == 0)
        fail = (self._fails(low) & past)[..., 0] | self._fails(veto)[..., 1:].any(axis=-1)
        wide = ~self._beyond(self._margin, high, -1) | self._too_few | (can_pass == 0)
        limit = slices.slice_limit(self._margin)
        uncleared = ~self._beyond(limit, clear, -1)[..., 1:] & self._large
        plainly_worse = self._beyond(limit, Z95, 1)[..., 1:]
        flip_rate = np.maximum(_TINY, (self._up + self._down)[:1, ..., :1])
        stands_out = self._change * np.sqrt(self._pairs / flip_rate) > suspect
        suspected = (stands_out & (self._change > min(self._margin, SUSPECT_RISE) + _TINY))[..., 1:]
        unsure = wide[..., 0] | (uncleared | plainly_worse | suspected).any(axis=-1)
        return fail.any(axis=0), unsure.any(axis=0)

    def _fails(self, z: Array) -> Array:
        rises = self._change**2 * self._pairs > z * z * (self._up + self._down)
        return rises & (self._change > self._margin + _TINY)

    def _beyond(self, limit: float, z: Array | float, side: int) -> Array:
        """Whether all of Tango's interval is above the limit (`side` 1) or under it (-1)."""
        linear = (2 - self._up + self._down) * limit - self._up - self._down
        spread = limit * (1 - limit)
        variance = (np.sqrt(linear**2 + 8 * self._down * spread) - linear) / 2 + spread
        gap = side * (self._change - limit)
        return (gap > 0) & (gap**2 * self._pairs > z * z * variance)
