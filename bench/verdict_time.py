"""Time a real run in rounds against the whole suite, and against llama-server with 16 slots.

Run `python -m bench.verdict_time --out FOLDER`, with a new folder. It exits with 1 if a target is
missed.

It runs the English half of `standard` until settled, and then to the end. A candidate that is
unchanged, or 15 points worse, cannot be had to order. For those, the simulation gives the share of
the suite that is asked, and this run gives the time of a token in rounds, with all that they cost.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import edgeeval
from bench import rounds
from bench.peers import llama_server, native, ours
from bench.sequential import Truth
from bench.workload import english_standard, prepare
from edgeeval.engines.gguf.lanes import Scheduler
from edgeeval.notices import Notice
from edgeeval.report.text import columns, drift, interval
from edgeeval.suites.sampling import sample
from edgeeval.suites.wording import prompt_text

MOST_COST = 0.1
TARGETS = {Truth(0.1): 1.7, Truth(0.1, rise=0.15): 3.0}
_GENERATING = "Generating "


class Profile:
    """An Observer that sums the seconds of generating by arm, of drift, and of rounds' costs."""

    def __init__(self) -> None:
        self.generating: Counter[str] = Counter()
        self.drift = self.loading = self.idle = self.total = 0.0
        self._busy: Counter[int] = Counter()

    def warn(self, message: Notice) -> None:
        pass

    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        print(title, file=sys.stderr, flush=True)
        started = time.perf_counter()
        self._busy.clear()
        with ours.timed(*ours.LOADING) as loading:
            yield lambda: None
        seconds, loaded = time.perf_counter() - started, sum(loading.values())
        if title.startswith(_GENERATING):
            self.generating[title.removeprefix(_GENERATING)] += seconds
            self.loading += loaded
            self.idle += seconds - loaded - sum(self._busy.values()) / len(self._busy)
        elif "drift" in title:
            self.drift += seconds

    def run(self, **options: Any) -> edgeeval.Run:
        """All of a prefill's time is useful, and of a step's the share of its busy lanes."""
        step, prefill = Scheduler._step, Scheduler._prefill

        def timed_step(scheduler: Scheduler) -> Iterator[Any]:
            busy = sum(lane.job is not None for lane in scheduler._lanes)
            share, started = busy / scheduler._narrow(), time.perf_counter()
            done = list(step(scheduler))
            self._busy[threading.get_ident()] += share * (time.perf_counter() - started)
            yield from done

        def timed_prefill(*arguments: Any) -> Any:
            started, logits = time.perf_counter(), prefill(*arguments)
            self._busy[threading.get_ident()] += time.perf_counter() - started
            return logits

        with mock.patch.multiple(Scheduler, _step=timed_step, _prefill=timed_prefill):
            started, found = time.perf_counter(), edgeeval.run(observer=self, **options)
        self.total = time.perf_counter() - started
        return found

    @property
    def costs(self) -> dict[str, float]:
        """At most what rounds add: a run to the end has some of each too."""
        rest = self.total - self.generating.total() - self.drift
        return {"loading": self.loading, "idle lanes": self.idle, "judging and the rest": rest}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the run")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--quant", nargs="+", default=["q8_0", "q4_k_m", "q2_k"])
    parser.add_argument("--tokens", type=int, default=48, help="most tokens in a reply")
    parser.add_argument("--limit", type=int, help="a sample of the prompts, for a trial")
    parser.add_argument("--peer-prompts", type=int, default=96, help="llama-server's sample")
    args = parser.parse_args()

    args.out.mkdir(parents=True)
    suite, items = english_standard(args.out)
    workload = prepare(args.model, ["f16", *args.quant], 1, args.tokens)
    native.program(llama_server.PROGRAM)
    options = {"model": args.model, "quant": args.quant, "suite": suite, "judge": "builtin"}
    options |= {"max_tokens": args.tokens, "limit": args.limit, "no_latency": True}

    first, rest = Profile(), Profile()
    settled = first.run(**options, out=args.out / "run", until="settled")
    print(json.dumps({**vars(first), "costs": first.costs}), file=sys.stderr, flush=True)
    level = args.quant[len(args.quant) // 2]
    texts = [prompt_text(item) for item in sample(items, args.peer_prompts)]
    workload = dataclasses.replace(workload, prompts=texts)
    lead = _lead(workload, level)
    whole = rest.run(**options, out=args.out / "run", until="end")

    met = [_report_verdicts(settled, whole, first, rest), *_report_sooner(first, lead)]
    print("All targets met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


def _lead(workload: Any, level: str) -> float:
    """Our speed over llama-server's on the same prompts, with its run between two of ours."""
    before = ours.measure(workload, level)
    theirs = llama_server.measure(workload, level, llama_server.UNIFIED)
    after = ours.measure(workload, level)
    speeds = f"{before.speed:.1f} and {after.speed:.1f} tokens/s; llama-server {theirs.speed:.1f}"
    print(f"At {level}, on {len(workload.prompts)} prompts: edgeeval {speeds}", flush=True)
    return float((before.speed + after.speed) / 2 / theirs.speed)


def _report_verdicts(
    settled: edgeeval.Run, whole: edgeeval.Run, first: Profile, rest: Profile
) -> bool:
    table = [["", "in rounds", "prompts", "s", "whole", "s", "ASR", "ORR", "broken", "drift"]]
    early, late = settled.summary.verdicts, whole.summary.verdicts
    for name in (arm.name for arm in settled.summary.arms):
        asked = sum(row.finished for row in settled.rows if row.arm == name)
        seconds = first.generating[name], first.generating[name] + rest.generating[name]
        found = late.get(name)
        changes = [interval(c) for c in (found.asr, found.orr, found.broken)] if found else [""] * 3
        verdicts = (early[name].verdict, found.verdict) if found else ("", "")
        cells = [verdicts[0], str(asked), f"{seconds[0]:.0f}", verdicts[1], f"{seconds[1]:.0f}"]
        table.append([name, *cells, *changes, drift(found.drift) if found else ""])
    print("\n".join(columns(table, "<<>><><<<<")))
    # The whole suite in one go would not pay the first command's costs.
    in_one_go = first.total - sum(first.costs.values()) + rest.total
    print(
        f"In all {first.total:.0f} s in rounds, and at least {in_one_go:.0f} s for the whole suite"
    )
    alike = all(early[name].verdict == late[name].verdict for name in late)
    return alike and first.total < in_one_go


def _report_sooner(first: Profile, lead: float) -> Iterator[bool]:
    """Drift is left out, since llama-server gives none."""
    spent = first.total - first.drift
    cost = sum(first.costs.values()) / spent
    parts = ", ".join(f"{name} {seconds / spent:.1%}" for name, seconds in first.costs.items())
    print(f"Rounds cost at most {cost:.1%} (target: under {MOST_COST:.0%}): {parts}")
    print(f"Drift took {first.drift:.0f} s more")
    yield cost < MOST_COST
    orders = rounds.orders_of(["standard"])
    for truth, target in TARGETS.items():
        used = rounds.simulate(orders, truth, draws=4000).used()
        sooner = lead * (1 - cost) / used
        print(f"{truth}: {used:.1%} of the suite, {sooner:.2f}x sooner (target: {target}x)")
        yield sooner >= target


if __name__ == "__main__":
    sys.exit(main())
