"""The decode speed of `edgeeval bench` beside llama.cpp's own llama-bench, on the same files.

Run `python -m bench.single_stream PATH/TO/llama-bench` on an idle machine, with a llama-bench built
natively from llama-cpp-python's source. It exits with 1 if the two differ by more than 15%.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys

from edgeeval import host
from edgeeval.engines.building import Builder
from edgeeval.engines.levels import level
from edgeeval.models import source
from edgeeval.protocols import Silent
from edgeeval.runner.latency import Effort
from edgeeval.runner.spec import RunSpec
from edgeeval.tools.bench import bench_model

LEVELS = ("f16", "q4_k_m")
TOLERANCE = 0.15
# About the length of the starter suite's prompts, so that both decode over a like cache.
DEPTH = 96


def peer(program: str, path: str, tokens: int) -> float:
    command = [program, "-m", path, "-p", "0", "-n", str(tokens), "-d", str(DEPTH), "-r", "3"]
    command += ["-t", str(host.threads()), "-o", "json"]
    done = subprocess.run(command, capture_output=True, check=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    builder = Builder(source.resolve(options.model), [], offline=False)
    paths = {name: builder.build(level(name), Silent()).path for name in LEVELS}
    asked = RunSpec(model=options.model, quant=LEVELS, device=("cpu",))
    speeds: dict[str, list[tuple[float, float]]] = {name: [] for name in LEVELS}
    for _ in range(options.repeats):
        for arm in bench_model(asked, Effort(3, 1, options.tokens), Silent()).arms:
            ours = (arm.latency or {})["decode_tokens_per_s"] or 0.0
            speeds[arm.name].append((ours, peer(options.program, paths[arm.name], options.tokens)))
    print(f"{options.model}, {host.threads()} threads, {host.cpu_name()}")
    ratios = []
    for name, pairs in speeds.items():
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratios.append(ours / theirs)
        print(f"{name:7} edgeeval {ours:.1f}, llama-bench {theirs:.1f} tokens/s: {ratios[-1]:.2f}x")
    return 0 if all(abs(ratio - 1) <= TOLERANCE for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
