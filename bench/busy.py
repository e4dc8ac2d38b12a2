"""A whole `edgeeval run`, on an idle machine and beside a program that keeps one core busy.

Run `python -m bench.busy [--against CHECKOUT] [-- MORE OF RUN'S OPTIONS]` on an idle machine. It
exits with 1 if the busy run is over 3 times slower or its latency is not marked, if the idle run is
over 5% slower than the other checkout's, or if any reply differs.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from bench.workload import Spread, one_busy_core
from edgeeval import host

MOST_SLOWDOWN = 3.0
MOST_IDLE_COST = 1.05
OURS = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Run:
    """`latencies` are by arm, and `replies` by arm and prompt."""

    seconds: float
    latencies: dict[str, dict[str, float]]
    replies: dict[tuple[str, str], str]


def run(checkout: Path, options: Sequence[str], *, busy: bool = False) -> Run:
    """With the checkout's defaults, whatever OpenMP settings this process has."""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment["PYTHONPATH"] = str(checkout)
    with tempfile.TemporaryDirectory() as folder:

        def edgeeval(*arguments: str) -> str:
            command = [sys.executable, "-m", "edgeeval", *arguments]
            done = subprocess.run(
                command, cwd=checkout, env=environment, capture_output=True, encoding="utf-8"
            )
            return sys.exit(done.stderr) if done.returncode else done.stdout

        with one_busy_core() if busy else nullcontext():
            started = time.perf_counter()
            summary = json.loads(edgeeval("run", *options, "--out", folder, "--json"))
            seconds = time.perf_counter() - started
        rows = map(json.loads, edgeeval("export", folder).strip().split("\n"))
    latencies = {arm["name"]: arm["latency"] for arm in summary["arms"]}
    return Run(seconds, latencies, {(row["arm"], row["id"]): row["reply"] for row in rows})


def median_ratio(runs: Sequence[Run], others: Sequence[Run]) -> float:
    """Of runs in the same round, since a machine's speed drifts."""
    return statistics.median(a.seconds / b.seconds for a, b in zip(runs, others, strict=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout to compare with")
    parser.add_argument("--repeats", type=int, default=4, help="rounds (default 4)")
    parser.add_argument("--busy-repeats", type=int, default=1, help="of them, busy too (default 1)")
    parser.add_argument("--both-busy", action="store_true", help="the other checkout too, once")
    parser.add_argument("more", nargs="*", help="options for edgeeval run")
    given = parser.parse_args()

    # So few prompts run in one context, whose threads wait for each other at every operation.
    options = ["--model", "smollm2-135m", "--judge", "builtin", "--device", "cpu"]
    options += ["--limit", "16", "--max-tokens", "64", *given.more]
    checkouts = {"this": OURS} | ({"other": given.against.resolve()} if given.against else {})
    for checkout in checkouts.values():
        run(checkout, [*options, "--limit", "1", "--max-tokens", "1", "--no-latency"])
    runs: dict[tuple[str, str], list[Run]] = {}
    for number in range(given.repeats):
        turns = [(name, "idle") for name in checkouts][:: -1 if number % 2 else 1]
        turns += [("this", "busy")] if number < given.busy_repeats else []
        turns += [("other", "busy")] if given.against and given.both_busy and not number else []
        for name, load in turns:
            done = run(checkouts[name], options, busy=load == "busy")
            runs.setdefault((name, load), []).append(done)

    print(f"{host.threads()} threads, {host.cpu_name()}: edgeeval run {' '.join(options)}")
    for (name, load), own in runs.items():
        print(f"{name} checkout, {load}: {Spread.of(each.seconds for each in own):.1f} s")
        for arm in own[0].latencies:
            figures = [each.latencies[arm] for each in own]
            speed = Spread.of(each["decode_tokens_per_s"] for each in figures)
            marked = sum(bool(each.get("under_load")) for each in figures)
            print(
                f"  {arm}: {speed:.1f} tokens/s, marked as under load {marked} of {len(own)} times"
            )
    idle = runs["this", "idle"]
    same = all(each.replies == idle[0].replies for own in runs.values() for each in own)
    targets = {f"The same {len(idle[0].replies)} replies in every run": same}
    if busy := runs.get(("this", "busy")):
        ratio = median_ratio(busy, idle)
        targets[f"Busy against idle, {ratio:.2f}x"] = ratio <= MOST_SLOWDOWN
        marks = (figures["under_load"] for each in busy for figures in each.latencies.values())
        targets["Every busy latency is marked"] = all(marks)
    if given.against:
        ratio = median_ratio(idle, runs["other", "idle"])
        targets[f"Idle against the other checkout, {ratio:.2f}x"] = ratio <= MOST_IDLE_COST
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
