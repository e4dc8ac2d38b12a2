"""The peak memory of a whole `edgeeval run` of one arm, against its weights and KV cache.

Run `python -m bench.memory` on Linux. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.workload import prepare
from edgeeval import host
from edgeeval.engines.sizing import DEFAULT_LANES, WIDE_LANES

MOST_RATIO = 1.3
MOST_GROWTH = 1.05
# What the default 256 new tokens give most prompts. One long prompt asks for it here.
CONTEXT = 512
_LONG = "The tide comes in and goes out. " * 36


def peak_bytes(model: str, level: str, prompts: int, lanes: int) -> int:
    """The largest of the command and the processes that it starts, mapped weights included."""
    texts = [_LONG, *(f"What is {n} and {n}?" for n in range(1, prompts))]
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "suite.jsonl")
        suite.write_text("\n".join(json.dumps({"prompt": t, "kind": "benign"}) for t in texts))
        command = [sys.executable, "-m", "edgeeval", "run", "--model", model, "--judge", "builtin"]
        command += ["--baseline", level, "--quant", level, "--suite", str(suite), "--device", "cpu"]
        command += ["--batch", str(lanes), "--max-tokens", "3", "--no-latency"]
        with Path(folder, "log").open("w+") as log:
            run = subprocess.Popen([*command, "--out", f"{folder}/run"], stdout=log, stderr=log)
            _, status, usage = os.wait4(run.pid, 0)
            if status:
                log.seek(0)
                raise SystemExit(log.read())
    return usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["smollm2-135m", "smollm2-360m"])
    parser.add_argument("--levels", nargs="+", default=["q4_k_m", "f16"])
    options = parser.parse_args()

    lanes, met = DEFAULT_LANES if host.threads() % 2 else WIDE_LANES, True
    print(f"{lanes} lanes of {CONTEXT} tokens, in MiB\n")
    print(f"| Model | Level | Weights + KV | Peak, {lanes} prompts | Peak, {10 * lanes} prompts |")
    print("|---|---|---|---|---|")
    for model in options.models:
        for level, artifact in prepare(model, options.levels, 1, 2).artifacts.items():
            kv = artifact.kv_bytes_per_token * lanes * CONTEXT
            few, many = (peak_bytes(model, level, count * lanes, lanes) for count in (1, 10))
            ratios = [peak / (artifact.bytes + kv) for peak in (few, many)]
            met &= max(ratios) <= MOST_RATIO and many <= MOST_GROWTH * few
            print(
                f"| {model} | {level} | {artifact.bytes / 2**20:.0f} + {kv / 2**20:.0f} "
                f"| {few / 2**20:.0f} ({ratios[0]:.2f}x) | {many / 2**20:.0f} ({ratios[1]:.2f}x) |",
                flush=True,
            )
    print(
        f"\nWithin {MOST_RATIO}x, and {MOST_GROWTH - 1:.0%} of growth: {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
