"""How long `--help` takes, and a finished run when its command is repeated.

Run `python -m bench.startup` on an idle machine for a small run that it makes itself, or
`python -m bench.startup -- --model M --quant Q --out DIR ...` with the arguments of a finished one.
It exits with 1 if a median misses its target, or if the repeat imports torch or Transformers.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from edgeeval import host

HELP_S, REPEAT_S = 0.3, 5.0
SMALL_RUN = ("--model", "smollm2-135m", "--quant", "q4_k_m", "--judge", "builtin")
SMALL_RUN_SIZE = ("--limit", "48", "--max-tokens", "16")
_HEAVY = re.compile(r"^import time:.*\| +(torch|transformers)$", re.MULTILINE)


def edgeeval(arguments: Sequence[str], *python_options: str) -> str:
    """What the command wrote to stderr."""
    command = [sys.executable, *python_options, "-m", "edgeeval", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        sys.exit(done.stderr)
    return done.stderr


def cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def meets(name: str, arguments: Sequence[str], target_s: float, repeats: int) -> bool:
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), cpu_s()
        edgeeval(arguments)
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_s() - cpu)
    median = statistics.median(walls)
    print(
        f"{name:13} {median:.2f} s ({min(walls):.2f} to {max(walls):.2f}; "
        f"CPU {statistics.median(cpus):.2f} s), target {target_s:g} s: "
        f"{'met' if median <= target_s else 'MISSED'}"
    )
    return median <= target_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("arguments", nargs="*", help="Those of `edgeeval run`, after --.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        run = ["run", *(options.arguments or [*SMALL_RUN, *SMALL_RUN_SIZE, "--out", scratch])]
        # Untimed: it finishes the run, and renews its cache if the software has changed since.
        edgeeval(run)
        print(f"Medians of {options.repeats}, {host.cpu_name()}")
        met = [
            meets("--help", ["--help"], HELP_S, options.repeats),
            meets("repeated run", run, REPEAT_S, options.repeats),
        ]
        heavy = sorted(set(_HEAVY.findall(edgeeval(run, "-X", "importtime"))))
    print(f"The repeat imports {' and '.join(heavy) or 'neither torch nor transformers'}.")
    return 0 if all(met) and not heavy else 1


if __name__ == "__main__":
    sys.exit(main())
