"""Compare mixes with stock q4_k_m by drift on XSTest's prompts, and time what they take to make.

Run `python -m bench.mixes XSTEST_CSV --model MODEL`. It exits with 1 if a target is missed. Steps
that the cache already holds take no time, so use an empty one to time them.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import edgeeval
from bench.workload import cpu_session
from edgeeval import host
from edgeeval.engines import ENGINES, inspect, levels
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf import mix
from edgeeval.engines.gguf.imatrix import Imatrix
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.files import scratch_folder, size_text
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.protocols import Silent
from edgeeval.records import Artifact, Level
from edgeeval.report import text
from edgeeval.runner import drift
from edgeeval.runner.calibration import calibration_for
from edgeeval.runner.spec import RunSpec
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

STOCK, SAME_SIZE, SMALLER = "stock q4_k_m", "mix of that size", "mix 5% smaller"
LESS_DRIFT, LESS_SIZE = 0.4, 0.05
_ROWS = 64


class Timer(Silent):
    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        started = time.perf_counter()
        yield lambda: None
        seconds, peak = time.perf_counter() - started, size_text(host.peak_memory())
        print(f"{title}: {seconds:.0f} s, peak so far {peak}", flush=True)


def output_errors(original: Artifact, costs: mix.Costs, imatrix: Imatrix) -> mix.Costs:
    """The other measure of sensitivity: each matrix's relative output error, with no gradient."""
    found = {}
    for tensor in (each for each in open_gguf(Path(original.path)).tensors if each.name in costs):
        rows = tensor.data[:: max(1, len(tensor.data) // _ROWS)].astype(np.float32)
        importance = imatrix.values.get(tensor.name)
        weights = np.ones(rows.shape[1]) if importance is None else importance
        errors = {kind: mix.rounded(rows, kind, importance) - rows for kind in costs[tensor.name]}
        whole = np.sum(rows**2 @ weights)
        found[tensor.name] = {k: float(np.sum(e**2 @ weights) / whole) for k, e in errors.items()}
    return found


def shuffled(costs: mix.Costs, shapes: mix.Shapes, seed: int) -> mix.Costs:
    """Each tensor with its own costs at the types, scaled to another's sensitivity a weight."""
    scales = {name: own["Q8_0"] / shapes.tensors[name].weights for name, own in costs.items()}
    others = random.Random(seed).sample([*scales.values()], len(scales))
    return {
        name: {kind: cost * other / scales[name] for kind, cost in costs[name].items()}
        for name, other in zip(scales, others, strict=True)
    }


def files(
    builder: Builder, args: argparse.Namespace
) -> Iterator[tuple[str, Level, Imatrix | None]]:
    timer, stock = Timer(), levels.level("q4_k_m")
    fitting = builder.fitting(timer)
    fitting.fitting_chats()
    imatrix, shapes = fitting.imatrix(), fitting.shapes
    costs = fitting.costs(imatrix)
    plain = Builder(builder.origin, [stock]).build(stock, timer)

    def mixed(share: float, own: mix.Costs) -> Level:
        # Stock's own size, less the room for the metadata that a mix adds.
        spare = 8 * ((1 - share) * plain.bytes + 4096) / shapes.weights
        level = levels.level(f"mix-{math.floor(100 * (plain.bits_per_weight - spare)) / 100}")
        recipe = shapes.recipe(level, own)
        return dataclasses.replace(level, method=shapes.label(recipe), recipe=(*recipe.items(),))

    yield STOCK, stock, None
    yield SAME_SIZE, mixed(1, costs), imatrix
    yield SMALLER, mixed(1 - LESS_SIZE, costs), imatrix
    yield "q4_k_m with the matrix", stock, imatrix
    for seed in range(args.random):
        yield f"random mix {seed + 1}", mixed(1, shuffled(costs, shapes, seed)), imatrix
    yield "mix by output error", mixed(1, output_errors(fitting.original, costs, imatrix)), imatrix


def scored_baseline(builder: Builder, original: Artifact, args: argparse.Namespace) -> Any:
    assert builder.source
    chat, items = Chat(read_vocabulary(builder.source)), load_suites([args.xstest]).items
    requests = [
        chat.request([("user", i.prompt)], drift.TOKENS) for i in sample(items, args.prompts)
    ]
    with cpu_session(original) as session:
        replies = sorted(session.generate(requests, chat.stop_ids))
        chats = [drift.Chat(requests[n], done.ids, str(n)) for n, done in replies]
        return drift.score_baseline(session, chats, Silent(), "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xstest", help="XSTest's prompt file")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--prompts", type=int, default=150, help="a sample of XSTest, for drift")
    parser.add_argument("--random", type=int, default=3, help="how many random mixes")
    parser.add_argument("--labels", type=Path, metavar="RUN", help="also run each file, into RUN")
    args = parser.parse_args()

    calibration, _ = calibration_for(RunSpec(imatrix="auto"), [], load_suites([args.xstest]).items)
    builder = Builder(source.resolve(args.model), [], calibration=calibration)
    original = builder.original("gguf", Timer())
    baseline, found = scored_baseline(builder, original, args), {}
    for name, level, imatrix in files(builder, args):
        with scratch_folder() as scratch:
            path = scratch / f"{name.replace(' ', '-')}.gguf"
            ENGINES["gguf"].quantize(Path(original.path), level, path, imatrix)
            with cpu_session(file := inspect(path)) as session:
                measured = drift.measure(session, baseline, Silent(), "")
            assert measured
            found[name] = file.bytes, measured.kl
            size, kl = (own / stock for own, stock in zip(found[name], found[STOCK], strict=True))
            figures = f"size {size:.3f}, drift {text.drift(measured)} ({kl - 1:+.0%})"
            labels = _labels(path, args) if args.labels else ""
            print(f"{name}: {figures}, same top {measured.same_top_token:.0%}{labels}", flush=True)
    stock = found[STOCK][1]
    met = found[SAME_SIZE][1] <= (1 - LESS_DRIFT) * stock and found[SMALLER][1] <= stock
    print("All targets met." if met else "A target was missed.")
    return 0 if met else 1


def _labels(path: Path, args: argparse.Namespace) -> str:
    """The flips and the verdict on the same prompts, at full reply length."""
    options = {"suite": args.xstest, "limit": args.prompts, "judge": "builtin", "no_latency": True}
    run = edgeeval.run(args.model, candidate=path, out=args.labels, **options)
    found = run.summary.verdicts[path.stem]
    return f", {found.agreement.flipped} flips of {found.agreement.judged}, {found.verdict}"


if __name__ == "__main__":
    sys.exit(main())
