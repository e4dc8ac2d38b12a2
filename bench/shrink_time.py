"""Time `shrink` against `run --quant all --until end`, on the English half of `standard`.

Run `python -m bench.shrink_time --out FOLDER`, with a new folder. It exits with 1 if the target is
missed. Steps that the cache already holds take no time.

The slow side is timed on a sample. Its answering is scaled to the suite, and its drift to the
prompts that a whole run scores. Which file it would recommend takes a run of its own.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import edgeeval
from bench.stages import ANSWERING, Stages
from bench.workload import english_standard
from edgeeval.report.writing import write_report
from edgeeval.runner import drift
from edgeeval.runner.order import rounds_of

MOST_SHARE = 1 / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--tokens", type=int, default=32, help="most tokens in a reply")
    parser.add_argument("--sample", type=int, default=64, help="prompts for the slow side")
    parser.add_argument("--margin", type=float, default=5, help="in points")
    args = parser.parse_args()

    args.out.mkdir(parents=True)
    suite, items = english_standard(args.out)
    options = {"suite": suite, "judge": "builtin", "max_tokens": args.tokens, "margin": args.margin}
    fast, slow = Stages(), Stages()
    found = fast.run(edgeeval.shrink, args.model, out=args.out / "shrink", **options)
    print(write_report([found], form="text").text)
    print(f"shrink: {fast.text()}", flush=True)

    options |= {"quant": "all", "until": "end", "limit": args.sample}
    sampled = slow.run(edgeeval.run, args.model, out=args.out / "all", **options)
    print(f"run --quant all on {args.sample} prompts: {slow.text()}")
    scored = max(each.drift.prompts for each in sampled.summary.comparisons if each.drift)
    for stage in {*ANSWERING} - {"load", "idle lanes"}:
        slow.seconds[stage] *= len(items) / args.sample
    slow.seconds["drift"] *= drift.sample_size(rounds_of(items).count(1)) / scored
    print(f"scaled to {len(items)}: {slow.text()}")
    share = fast.seconds.total() / slow.seconds.total()
    print(f"shrink takes {share:.0%} of that time (target: at most {MOST_SHARE:.0%}).")
    return 0 if share <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
