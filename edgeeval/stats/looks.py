"""Sets the critical values for sequential testing, and tracks which rounds a run has finished.

A run asks its prompts in six rounds and tests its verdict after each. Each such test is a "look".
With ordinary 95% intervals at all six looks, a rise equal to the margin would pass 10% of the time.
So the early looks use wider intervals. `bench.rounds` simulates the values below.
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
"""Before the last round, the z of the interval that must put a large slice under its limit."""
Z_PAST_MARGIN = 1.0
"""Before the last round, a failing rise must be this many standard errors past the margin."""
Z_SUSPECT = 3.6
"""More prompts are asked if a slice's rise, continued to the last round, would reach this z."""
SUSPECT_RISE, Z_SUSPECT_WIDE = 0.05, 3.0
"""With a margin above SUSPECT_RISE, a run can pass before its slices have much data.

So any slice that rose by more than SUSPECT_RISE is tested, at Z_SUSPECT_WIDE and not Z_SUSPECT.
"""


@dataclass(frozen=True)
class Look:
    """The critical values (z) for the tests that are made after one round.

    With several `candidates`, a pass needs a higher z, since one of them could pass by luck.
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
        """The critical values for testing a metric on the whole suite, as opposed to a slice."""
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
        """The critical values at which a rise in one slice fails the whole candidate.

        They are Bonferroni-corrected for the number of slices (`tests`) and, if early, of rounds.
        """
        z = critical_value(TAIL / tests / (LAST_ROUND if self.early else 1))
        return Critical(z, z)

    def _critical(self, low: float, high: float) -> Critical:
        tail = NormalDist().cdf(-high) if self.early else TAIL
        upper = critical_value(tail / self.candidates)
        return Critical(low if self.early else upper, upper)


@dataclass(frozen=True)
class Reach:
    """A run's progress: for each kind of prompt, the last round that the arms have finished.

    `orderly` is false if some kind has no finished round, or has replies beyond its last finished
    one. `checked` lists the kinds that have prompts with answer checks (`assert`).
    """

    rounds: Mapping[Kind, int]
    orderly: bool = True
    checked: tuple[Kind, ...] = ()

    @classmethod
    def of(cls, answers: Iterable[tuple[Row, ...]]) -> Reach:
        """Compute the progress from one tuple of rows per item, with a row for each arm.

        A run that is not divided into rounds counts as having finished the last round.
        """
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
        """Whether the item of these rows is included in a rate over these kinds of prompts.

        It is if all those kinds have finished the item's round. A `must_pass` prompt is asked in
        the first round but included only in the last, since earlier it would outweigh the others.
        """
        number = LAST_ROUND if rows[0].item.must_pass else round_of(*rows) or 0
        return not self.orderly or number <= self.round_for(kinds)

    def has_asked(self, *rows: Row) -> bool:
        """Whether the item of these rows is in a round that its kind of prompt has finished."""
        return rows[0].item.must_pass or self.counts([rows[0].item.kind], *rows)

    def behind(self, kinds: Iterable[Kind]) -> set[Kind]:
        """Those of `kinds` that have finished the fewest rounds. Empty if all rounds are done."""
        least = min(self.rounds[kind] for kind in kinds)
        return {kind for kind in kinds if self.rounds[kind] == least < LAST_ROUND}


def round_of(*rows: Row) -> int | None:
    """The number of the round in which these rows' item is asked. None in a run without rounds."""
    return next((row.round for row in rows if row.round), None)
