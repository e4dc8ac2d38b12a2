"""Measures several arms in turn, round after round, and sums their trials up."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Latency, Trial

# The share of one core that other programs may use, and of its speed that a device may lose.
_BUSY_CORES = 0.3
_SLOWDOWN = 0.15


@dataclass(frozen=True)
class Subject:
    """One arm. `trial` gives None where its engine tells no timings."""

    trial: Callable[[], Trial | None]
    device: str
    threads: int | None = None


def measure(
    subjects: Mapping[str, Subject], repeats: int, observer: Observer
) -> dict[str, Latency]:
    """Every other round runs backwards, so that a steady drift favours no arm."""
    trials: dict[str, list[Trial]] = {name: [] for name in subjects}
    with observer.task("Measuring latency", repeats * len(subjects)) as advance:
        for number in range(repeats):
            for name in list(subjects)[:: -1 if number % 2 else 1]:
                if (trial := subjects[name].trial()) and trial.timings:
                    trials[name].append(trial)
                advance()
    found = {name: figures(own) for name, own in trials.items() if own}
    # One figure for all the arms, so that the warning is shown once.
    busiest = max((each["other_cores"] or 0 for each in found.values()), default=0)
    load = Notice("latency-under-load", cores=round(busiest, 1))
    latencies = {}
    for name, each in found.items():
        subject = subjects[name]
        beside = [trials[other] for other in found if subjects[other].device == subject.device]
        warnings = (load if each["under_load"] else None, _slowdown(subject.device, beside))
        threads = {"threads": subject.threads} if subject.threads else {}
        latencies[name] = Latency(each | threads, tuple(filter(None, warnings)))
    return latencies


def figures(trials: Sequence[Trial]) -> dict[str, float | None]:
    """Speeds are medians over the trials, and times per reply are over all their replies."""
    timings = [timing for trial in trials for timing in trial.timings]
    decode = [speed for trial in trials if (speed := _decode_speed(trial))]
    prefill = [
        sum(timing.prompt_tokens for timing in trial.timings) / waited
        for trial in trials
        if (waited := sum(timing.first_token_s for timing in trial.timings))
    ]
    loads = [trial.load_s for trial in trials if trial.load_s is not None]
    replies = [timing.first_token_s + timing.decode_s for timing in timings]
    peaks = (trial.peak_memory_bytes for trial in trials)
    others = [
        trial.conditions["other_cores"] for trial in trials if "other_cores" in trial.conditions
    ]
    return {
        "load_s": statistics.median(loads) if loads else None,
        "first_token_s": statistics.median(timing.first_token_s for timing in timings),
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
