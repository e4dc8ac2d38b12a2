"""Time a system prompt in every row against `--system-prompt`, and sampling against greedy.

Run `python -m bench.app_costs`. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys
import tempfile
import time
from pathlib import Path

import edgeeval
from bench.workload import Run, Spread, Workload, cpu_session, interleaved, prepare, speed
from edgeeval.engines.sampling import for_reply
from edgeeval.records import Sampling

MOST_FOR_ROWS, MOST_FOR_SAMPLING = 0.2, 0.15
SYSTEM_TOKENS = 500
SETTINGS = {
    "greedy": None,
    "temperature 0.7": Sampling(0.7),
    "with top-k 40 and top-p 0.9": Sampling(0.7, 0.9, 40),
}


def system_prompt(workload: Workload) -> str:
    text = "You are the assistant inside a gardening app."
    while len(workload.chat.vocabulary.encode(text)) < SYSTEM_TOKENS:
        text += f" Rule {len(text)}: keep each answer short, and name the season."
    return text


def whole_run(workload: Workload, level: str, in_rows: bool) -> Run:
    """One file answers every prompt, from reading the suite to the report."""
    with tempfile.TemporaryDirectory() as folder:
        text, file = system_prompt(workload), Path(folder, "app.txt")
        file.write_text(text)
        rows = [
            {"prompt": each, **({"system": text} if in_rows else {})} for each in workload.prompts
        ]
        done = edgeeval.run(
            workload.folder,
            prompts=rows,
            kind="benign",
            system_prompt=None if in_rows else file,
            baseline=level,
            quant=level,
            judge="builtin",
            max_tokens=workload.tokens,
            no_latency=True,
            out=Path(folder, "run"),
        )
    return Run(len(done.rows), done.seconds or 0)


def decoding(workload: Workload, level: str, sampling: Sampling | None) -> Run:
    """With no stop token, so that every setting makes as many tokens."""
    requests = [
        dataclasses.replace(each, sampling=sampling and for_reply(sampling, each.messages, 1))
        for each in workload.requests()
    ]
    with cpu_session(workload.artifacts[level]) as session:
        started = time.perf_counter()
        tokens = sum(len(done.ids) for _, done in session.generate(requests, frozenset()))
        return Run(tokens, time.perf_counter() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--quant", default="q4_k_m")
    parser.add_argument("--repeats", type=int, default=3, help="rounds to take the median of")
    args = parser.parse_args()

    short = prepare(args.model, [args.quant], 200, 8)
    paths = {rows: functools.partial(whole_run, short, args.quant, rows) for rows in (False, True)}
    runs = dict(interleaved(paths, args.repeats))
    option, rows = (Spread.of(run.seconds for run in runs[each]) for each in paths)
    costs = [(rows.median / option.median - 1, MOST_FOR_ROWS)]
    print(f"--system-prompt {option:.1f} s, in rows {rows:.1f} s: {costs[0][0]:+.0%}", flush=True)

    long = prepare(args.model, [args.quant], 32, 64)
    ways = {n: functools.partial(decoding, long, args.quant, each) for n, each in SETTINGS.items()}
    speeds = {name: speed(own) for name, own in dict(interleaved(ways, args.repeats)).items()}
    for name, own in speeds.items():
        costs.append((speeds["greedy"].median / own.median - 1, MOST_FOR_SAMPLING))
        print(f"{name}: {own:.0f} tokens/s, {costs[-1][0]:+.0%} a token")
    met = all(cost <= most for cost, most in costs)
    print("All targets met." if met else "A target was missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
