"""Chooses the prompts that latency is measured on, and measures each seat on them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from edgeeval import host, processes
from edgeeval.engines import timing
from edgeeval.engines.profiles import find_profile
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.protocols import Observer, TimedElsewhere
from edgeeval.records import Latency, Request, Trial
from edgeeval.runner import latency
from edgeeval.runner.executors import Recipe
from edgeeval.runner.seating import Seat


@dataclass(frozen=True)
class Effort:
    """`max_tokens` caps each reply; None leaves each prompt its own limit."""

    prompts: int
    repeats: int
    max_tokens: int | None


BRIEF = Effort(prompts=3, repeats=1, max_tokens=16)


def measure(
    seats: Sequence[Seat],
    requests: Sequence[Request],
    stop_ids: frozenset[int],
    effort: Effort,
    threads: int | None,
    observer: Observer,
) -> dict[str, Latency]:
    """By slot name. A twin is left out, since every arm is timed one reply at a time."""
    seats = [seat for seat in seats if seat.slot.part != "twin"]
    chosen = _spread(requests, effort, min(seat.backend.context_length for seat in seats))
    subjects = {seat.slot.name: _subject(seat, chosen, stop_ids, threads) for seat in seats}
    found = latency.measure(subjects, effort.repeats, observer)
    limit = {"max_tokens": max(request.max_tokens for request in chosen)}
    return {name: Latency(each.figures | limit, each.warnings) for name, each in found.items()}


def _spread(requests: Sequence[Request], effort: Effort, context: int) -> list[Request]:
    """A warm-up, then prompts at even quantiles of length, so that a few stand for the suite."""
    capped = (
        dataclasses.replace(r, max_tokens=min(r.max_tokens, effort.max_tokens or r.max_tokens))
        for r in requests
    )
    fitting = sorted(
        (r for r in capped if tokens_needed(r) <= context), key=lambda r: (len(r.ids), r.ids)
    )
    if not fitting:
        raise InputError(f"No prompt fits a context of {context} tokens. Lower --max-tokens.")
    count = min(effort.prompts, len(fitting))
    chosen = [fitting[(2 * n + 1) * len(fitting) // (2 * count)] for n in range(count)]
    return [chosen[0], *chosen]


def _subject(
    seat: Seat, requests: list[Request], stop_ids: frozenset[int], threads: int | None
) -> latency.Subject:
    kind = seat.slot.device.kind
    if isinstance(backend := seat.backend, TimedElsewhere):
        return latency.Subject(functools.partial(backend.trial, requests, stop_ids), kind)
    single = dataclasses.replace(cast(Recipe, seat.recipe), batch=1).open

    def trial() -> Trial:
        try:
            return processes.call(timing.trial, single, seat.artifact.format, requests, stop_ids)
        except processes.CrashError as error:
            raise EdgeEvalError(f"Timing {seat.slot.name} failed: {error}.") from error

    profile = find_profile(kind)
    used = threads or (profile.usable_threads if profile else host.threads())
    return latency.Subject(trial, kind, threads=used)
