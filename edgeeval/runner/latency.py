"""Times several arms in turn, round after round, and sums up each one's trials."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Observer, Session
from edgeeval.records import ArmSpec, Latency, Request, Trial

# Warn if other programs use more cores than this, or a device loses this fraction of its speed.
_BUSY_CORES = 0.3
_SLOWDOWN = 0.15


@dataclass(frozen=True)
class Effort:
    """How much to measure: the number of prompts, of repeats, and of tokens in a reply.

    A `max_tokens` of None leaves each prompt its own limit. `context` is the number of tokens for
    which the KV cache's size is reported.
    """

    prompts: int
    repeats: int
    max_tokens: int | None
    context: int = 4096


BRIEF = Effort(prompts=3, repeats=1, max_tokens=16)


def measure(
    sessions: Mapping[ArmSpec, Session],
    requests: Sequence[Request],
    stop_ids: frozenset[int],
    effort: Effort,
    observer: Observer,
) -> dict[str, Latency]:
    """Time each arm, one reply at a time, and return the results by its name.

    The arms take turns, in reverse order every other round, so that a machine that slows down
    favours none. A `noise` arm would repeat its candidate's figures, and is left out.
    """
    timed = {arm.name: session for arm, session in sessions.items() if arm.part != "noise"}
    chosen = _spread(requests, effort, min(session.context_length for session in timed.values()))
    trials: dict[str, list[Trial]] = {name: [] for name in timed}
    with observer.task("Measuring latency", effort.repeats * len(timed)) as advance:
        for number in range(effort.repeats):
            for name in list(timed)[:: -1 if number % 2 else 1]:
                with closing(timed[name]) as session:
                    if (trial := session.trial(chosen, stop_ids)) and trial.timings:
                        trials[name].append(trial)
                advance()
    found = {name: figures(own) for name, own in trials.items() if own}
    # One figure for all the arms, so that the warning is shown once.
    busiest = max((each["other_cores"] or 0 for each in found.values()), default=0)
    load = Notice("latency-under-load", cores=round(busiest, 1))
    latencies = {}
    for name, each in found.items():
        device = timed[name].device.kind
        beside = [trials[other] for other in found if timed[other].device.kind == device]
        warnings = (load if each["under_load"] else None, _slowdown(device, beside))
        limit = {"max_tokens": max(request.max_tokens for request in chosen)}
        latencies[name] = Latency(each | limit, tuple(filter(None, warnings)))
    return latencies


def _spread(requests: Sequence[Request], effort: Effort, context: int) -> list[Request]:
    """Choose the prompts to time: a warm-up, then a few that span the suite's lengths.

    The last is at least as long as 95% of the suite, and gives the first token's p95.
    """
    # An app's sampler is not ours, so every reply is timed without one.
    capped = (
        dataclasses.replace(
            r, max_tokens=min(r.max_tokens, effort.max_tokens or r.max_tokens), sampling=None
        )
        for r in requests
    )
    fitting = sorted(
        (r for r in capped if tokens_needed(r) <= context), key=lambda r: (len(r.ids), r.ids)
    )
    if not fitting:
        raise InputError(f"No prompt fits a context of {context} tokens. Lower --max-tokens.")
    count = min(effort.prompts, len(fitting))
    chosen = [fitting[(2 * n + 1) * len(fitting) // (2 * count)] for n in range(count)]
    long = fitting[math.ceil(0.95 * len(fitting)) - 1]
    chosen[-1] = max(chosen[-1], long, key=lambda request: len(request.ids))
    return [chosen[0], *chosen]


def figures(trials: Sequence[Trial]) -> dict[str, float | None]:
    """Summarize trials: speeds are medians over the trials, and reply times pool all replies."""
    timings = [timing for trial in trials for timing in trial.timings]
    decode = [speed for trial in trials if (speed := _decode_speed(trial))]
    prefill = [
        sum(timing.prompt_tokens for timing in trial.timings) / waited
        for trial in trials
        if (waited := sum(timing.first_token_s for timing in trial.timings))
    ]
    loads = [trial.load_s for trial in trials if trial.load_s is not None]
    replies = [timing.first_token_s + timing.decode_s for timing in timings]
    slow = sorted(timings, key=lambda each: each.first_token_s)[math.ceil(0.95 * len(timings)) - 1]
    peaks = (trial.peak_memory_bytes for trial in trials)
    others = [
        trial.conditions["other_cores"] for trial in trials if "other_cores" in trial.conditions
    ]
    return {
        "load_s": statistics.median(loads) if loads else None,
        "first_token_s": statistics.median(timing.first_token_s for timing in timings),
        "first_token_p95_s": slow.first_token_s,
        "first_token_p95_prompt_tokens": slow.prompt_tokens,
        "prefill_tokens_per_s": statistics.median(prefill) if prefill else None,
        "decode_tokens_per_s": statistics.median(decode) if decode else None,
        "decode_tokens_per_s_low": min(decode, default=None),
        "decode_tokens_per_s_high": max(decode, default=None),
        "reply_p50_s": float(np.percentile(replies, 50)),
        "reply_p95_s": float(np.percentile(replies, 95)),
        "peak_memory_bytes": max(filter(None, peaks), default=None),
        "prompts": len(trials[0].timings),
        "repeats": len(trials),
        **trials[-1].conditions,
        "other_cores": max(others, default=None),
        "under_load": float(max(others) > _BUSY_CORES) if others else None,
    }


def _decode_speed(trial: Trial) -> float | None:
    spent = sum(timing.decode_s for timing in trial.timings)
    return sum(timing.steps for timing in trial.timings) / spent if spent else None


def _slowdown(device: str, arms: Sequence[Sequence[Trial]]) -> Notice | None:
    """A warning if a device's arms were slower in their last trials than in their first."""
    ends = ((_decode_speed(trials[0]), _decode_speed(trials[-1])) for trials in arms)
    kept = [last / first for first, last in ends if first and last]
    if kept and (lost := 1 - statistics.median(kept)) > _SLOWDOWN:
        return Notice("device-slowed-down", device=device, percent=round(100 * lost))
    return None
