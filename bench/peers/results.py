"""Turns one model's runs into ratios, and judges the targets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from bench.peers.contenders import MOST_OUTSIDE_DECODE, OURS, Contender
from bench.workload import Run, Spread, speed
from edgeeval.errors import EdgeEvalError

Runs = dict[Contender, list[Run]]

# Quantized replies differ with the batch's shape, so the totals are never quite equal.
_LIKE_WORK = 1.5


@dataclass(frozen=True)
class Row:
    """`ratio` is edgeeval's speed over a peer's. Only edgeeval's rows have `outside_decode`."""

    level: str
    contender: str
    runs: list[Run]
    speed: Spread
    ratio: float | None = None
    outside_decode: Spread | None = None
    target: float | None = None
    met: bool | None = None


def rows(runs: Runs) -> Iterator[Row]:
    for contender, own in runs.items():
        spread = speed(own)
        basics = (contender.level, contender.label, own, spread)
        if contender.name == OURS:
            outside = Spread.of(run.outside_decode for run in own if run.outside_decode is not None)
            met = outside.median < MOST_OUTSIDE_DECODE
            yield Row(*basics, outside_decode=outside, target=MOST_OUTSIDE_DECODE, met=met)
            continue
        ratio = speed(_of(runs, OURS, contender.level)[0]).median / spread.median
        settings = _of(runs, contender.name, contender.level)
        if contender.target and own is max(settings, key=lambda other: speed(other).median):
            yield Row(*basics, ratio, target=contender.target, met=ratio >= contender.target)
        else:
            yield Row(*basics, ratio)


def require_like_work(contender: Contender, run: Run, runs: Runs) -> None:
    """Refuse a run whose replies are so much shorter or longer that its speed means little."""
    if not run.tokens:
        raise EdgeEvalError(f"{contender.label} generated nothing at {contender.level}.")
    for ours in _of(runs, OURS, contender.level) if contender.answers_prompts else []:
        if not 1 / _LIKE_WORK <= run.tokens / ours[0].tokens <= _LIKE_WORK:
            raise EdgeEvalError(
                f"{contender.label} generated {run.tokens} tokens where edgeeval at "
                f"{contender.level} generated {ours[0].tokens}, so their speeds cannot be "
                "compared. Check its template and stop tokens, or use more prompts."
            )


def _of(runs: Runs, name: str, level: str) -> list[list[Run]]:
    return [own for other, own in runs.items() if (other.name, other.level) == (name, level)]
