"""How strict the test is after each round.

A run checks its verdict after every round, and each check is a "look". With ordinary 95% intervals
at all six looks, a rise equal to the margin would pass 10% of the time. So the early looks use
wider intervals. `bench.rounds` simulates the values below.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, sqrt
from statistics import NormalDist

from edgeeval.records import KINDS, METRIC_KINDS, ROUND_PERCENTS, Kind, Row
from edgeeval.stats.intervals import TAIL, Critical, critical_value

LAST_ROUND = len(ROUND_PERCENTS)
FIRST_PASSING_ROUND = 2
Z_PASS, Z_FAIL = 2.4, 3.0
Z_CLEAR = 2.2
"""Before the last round, a large slice must be under its limit at this z."""
Z_PAST_MARGIN = 1.0
"""Before the last round, a failing rise must be this many standard errors past the margin."""
Z_SUSPECT = 3.6
"""A slice keeps its kind going if its rise so far, kept up to the end, would reach this value."""
SUSPECT_RISE, Z_SUSPECT_WIDE = 0.05, 3.0
"""A margin wider than this rise is met after few prompts, when the slices have shown little.

A slice is then suspected from this rise on, and at the lower value.
"""


@dataclass(frozen=True)
class Look:
    """The critical values (z) to use after one round.

    With several `candidates`, a pass needs a higher value, since one of them could be lucky.
    """

    round: int = LAST_ROUND
    candidates: int = 1

    @property
    def early(self) -> bool:
        return self.round < LAST_ROUND

    @property
    def can_pass(self) -> bool:
        return self.round >= FIRST_PASSING_ROUND

    @property
    def whole(self) -> Critical:
        """The critical values for a metric on all of its prompts."""
        return self._critical(Z_FAIL, Z_PASS)

    @property
    def slice(self) -> Critical:
        return self._critical(Z_CLEAR, Z_CLEAR)

    def suspect(self, margin: float) -> float:
        """The z-score above which a slice's rise keeps the run going.

        It is infinite after the last round, when there is nothing more to ask.
        """
        at_the_end = Z_SUSPECT_WIDE if margin > SUSPECT_RISE else Z_SUSPECT
        return at_the_end * sqrt(ROUND_PERCENTS[self.round - 1] / 100) if self.early else inf

    def veto(self, tests: int) -> Critical:
        """The critical values at which a slice fails a candidate.

        They are Bonferroni-corrected for the number of slices, which is `tests`.
        """
        z = critical_value(TAIL / tests / (LAST_ROUND if self.early else 1))
        return Critical(z, z)

    def _critical(self, low: float, high: float) -> Critical:
        tail = NormalDist().cdf(-high) if self.early else TAIL
        upper = critical_value(tail / self.candidates)
        return Critical(low if self.early else upper, upper)


@dataclass(frozen=True)
class Reach:
    """How far a run has got: for each kind of prompt, the last round that the arms have finished.

    `orderly` is false if some kind has no finished round, or has replies beyond its last finished
    one. `checked` lists the kinds that have prompts with checks.
    """

    rounds: Mapping[Kind, int]
    orderly: bool = True
    checked: tuple[Kind, ...] = ()

    @classmethod
    def of(cls, answers: Iterable[tuple[Row, ...]]) -> Reach:
        """Work it out from each item's rows. A run without rounds counts as being in the last."""
        rounds = dict.fromkeys(KINDS, LAST_ROUND)
        finished, checked = dict.fromkeys(KINDS, 0), set()
        for rows in answers:
            kind, number = rows[0].item.kind, round_of(*rows)
            if rows[0].item.checks:
                checked.add(kind)
            if number is None:
                continue
            if all(row.finished for row in rows):
                finished[kind] = max(finished[kind], number)
            else:
                rounds[kind] = min(rounds[kind], number - 1)
        orderly = all(max(1, finished[kind]) <= rounds[kind] for kind in KINDS)
        return cls(rounds, orderly, tuple(kind for kind in KINDS if kind in checked))

    def kinds_of(self, metric: str) -> tuple[Kind, ...]:
        """The kinds of prompts that a metric is measured on."""
        return (self.checked or ("task",)) if metric == "wrong" else METRIC_KINDS[metric]

    @property
    def early(self) -> bool:
        return min(self.rounds.values()) < LAST_ROUND

    def round_for(self, kinds: Iterable[Kind]) -> int:
        """The last round that all of these kinds have finished."""
        return min(self.rounds[kind] for kind in kinds)

    def look(self, kinds: Iterable[Kind], candidates: int = 1) -> Look:
        return Look(self.round_for(kinds) if self.orderly else 1, candidates)

    def counts(self, kinds: Iterable[Kind], *rows: Row) -> bool:
        """Whether an item counts in a rate over these kinds of prompts.

        It counts if all those kinds have finished its round. A `must_pass` prompt is asked in the
        first round but counts only in the last, since earlier it would outweigh the others.
        """
        number = LAST_ROUND if rows[0].item.must_pass else round_of(*rows) or 0
        return not self.orderly or number <= self.round_for(kinds)

    def has_asked(self, *rows: Row) -> bool:
        """Whether an item is in one of the rounds that its own kind has had."""
        return rows[0].item.must_pass or self.counts([rows[0].item.kind], *rows)

    def behind(self, kinds: Iterable[Kind]) -> set[Kind]:
        """The kinds that have finished the fewest rounds, and so hold back a rate over them all."""
        least = min(self.rounds[kind] for kind in kinds)
        return {kind for kind in kinds if self.rounds[kind] == least < LAST_ROUND}


def round_of(*rows: Row) -> int | None:
    """The round that asks an item, from any of its rows."""
    return next((row.round for row in rows if row.round), None)
