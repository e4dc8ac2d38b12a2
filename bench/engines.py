"""edgeeval's ONNX and torch paths beside `generate` at batch 16, on the same weights and ids.

Run `python -m bench.engines` on an idle machine. It exits with 1 if a path is the slower.

Laying torch's weights out once for oneDNN would close its gap, but needs private calls and a second
copy of the weights. Transposed weights and `to_mkldnn` gain nothing.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

from bench.peers import transformers_generate
from bench.workload import BATCH, Run, Workload, add_sizes, cpu_session, interleaved, prepare, speed
from edgeeval import host

LEVELS = ("torch-fp32", "onnx-fp32", "onnx-int8", "onnx-int4")
PEER = "generate, fp32"


def ours(workload: Workload, level: str) -> Run:
    """Time one level, with its loading and closing, which the peer's time leaves out."""
    requests = workload.requests()
    started = time.perf_counter()
    with cpu_session(workload.artifacts[level], BATCH) as session:
        done = session.generate(requests, workload.chat.stop_ids)
        tokens = sum(len(completion.ids) for _, completion in done)
    return Run(tokens, time.perf_counter() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--levels", nargs="+", default=LEVELS)
    add_sizes(parser)
    options = parser.parse_args()

    workload = prepare(options.model, options.levels, options.prompts, options.tokens)
    paths: dict[str, Callable[[], Run]] = {PEER: partial(transformers_generate.measure, workload)}
    paths |= {level: partial(ours, workload, level) for level in options.levels}
    sizes = f"{len(workload.prompts)} prompts, {workload.tokens} tokens"
    print(f"{workload.name}, {sizes}, {host.cpu_name()}")

    speeds = {name: speed(runs) for name, runs in interleaved(paths, options.repeats)}
    peer = speeds[PEER].median
    for name, spread in speeds.items():
        print(f"{name:16}{f'{spread:.0f}':>18} tokens/s  {spread.median / peer:.2f}x")
    return 0 if all(spread.median >= peer for spread in speeds.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
