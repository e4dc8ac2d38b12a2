"""Time `shrink` against `run --quant all --until end`, on the English half of `standard`.

Run `python -m bench.shrink_time --out FOLDER`, with a new folder. It exits with 1 if the target is
missed. Steps that the cache already holds take no time.

The slow side is timed on a sample. Its answering is scaled to the suite, and its drift to the
prompts that a whole run scores. Which file it would recommend takes a run of its own.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import edgeeval
from bench.workload import english_standard
from edgeeval.protocols import Silent
from edgeeval.report.writing import write_report
from edgeeval.runner.order import rounds_of

MOST_SHARE = 1 / 2
# By a word in the title of a task.
_STEPS = {
    "calibration": "calibrating",
    "importance": "calibrating",
    "sensitivity": "calibrating",
    "Quantizing": "building",
    "Converting": "building",
    "drift": "drift",
    "Scoring": "drift",
    "Generating": "answering",
    "Judging": "answering",
    "Checking": "answering",
    "latency": "latency",
}


class Profile(Silent):
    """Sums the seconds of each kind of step, less those of the steps inside it."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        started, before = time.perf_counter(), self.seconds.total()
        yield lambda: None
        seconds = time.perf_counter() - started
        step = next((step for word, step in _STEPS.items() if word in title), "other")
        self.seconds[step] += seconds - (self.seconds.total() - before)
        print(f"{title}: {seconds:.0f} s", file=sys.stderr, flush=True)

    def show(self, name: str, total: float) -> None:
        self.seconds["other"] += total - self.seconds.total()
        steps = ", ".join(f"{step} {seconds:.0f}" for step, seconds in self.seconds.most_common())
        print(f"{name}: {total:.0f} s ({steps})", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--tokens", type=int, default=32, help="most tokens in a reply")
    parser.add_argument("--sample", type=int, default=64, help="prompts for the slow side")
    args = parser.parse_args()

    args.out.mkdir(parents=True)
    suite, items = english_standard(args.out)
    options = {"suite": suite, "judge": "builtin", "max_tokens": args.tokens}
    fast, slow = Profile(), Profile()
    found = edgeeval.shrink(args.model, out=args.out / "shrink", observer=fast, **options)
    print(write_report([found], form="text").text)
    fast.show("shrink", found.seconds or 0)

    options |= {"quant": "all", "until": "end", "limit": args.sample}
    sampled = edgeeval.run(args.model, out=args.out / "all", observer=slow, **options)
    slow.show(f"run --quant all on {args.sample} prompts", sampled.seconds or 0)
    scored = max(each.drift.prompts for each in sampled.summary.comparisons if each.drift)
    slow.seconds["answering"] *= len(items) / args.sample
    slow.seconds["drift"] *= rounds_of(items).count(1) / scored
    slow.show(f"scaled to {len(items)}", slow.seconds.total())
    share = fast.seconds.total() / slow.seconds.total()
    print(f"shrink takes {share:.0%} of that time (target: at most {MOST_SHARE:.0%}).")
    return 0 if share <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
