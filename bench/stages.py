"""Time each stage of `run`, on small and large inputs, in Python and on the command line.

Run `python -m bench.stages`, with an empty EDGEEVAL_CACHE if converting and quantizing should
count. It prints a Markdown table, which `bench/stages.md` keeps. Each run has a new folder. The
command line follows Python, so it finds the files built. `report` and `import` are commands.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import edgeeval
from bench.peers.ours import LOADING
from bench.workload import english_standard
from edgeeval.engines.gguf import llama
from edgeeval.engines.gguf.context import Context
from edgeeval.engines.gguf.lanes import DUMMY_TOKEN
from edgeeval.files import file_sha256
from edgeeval.protocols import Silent

# By a word in the title of a task. The first that fits counts.
_STAGES = {
    "calibration prompts": "tune",
    "importance": "tune",
    "tuning": "tune",
    "Matching": "tune",
    "Rounding": "tune",
    "Training": "tune",
    "Converting": "convert",
    "Quantizing": "quantize",
    "drift": "drift",
    "Scoring": "drift",
    "Generating": "generate",
    "Judging": "judge",
    "Checking": "judge",
    "latency": "latency",
}
ANSWERING = ("load", "prefill", "decode", "idle lanes", "generate", "judge")
"""The stages of asking a round. `generate` is what the first four leave, and all of ONNX's."""
_ORDER = ("convert", "hash", "quantize", "tune", *ANSWERING, "drift", "latency", "other")
COMMAND = (sys.executable, "-m", "edgeeval")


class Stages(Silent):
    """An Observer that sums the seconds of each stage, less those of the stages inside it."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._open: list[str] = []

    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        started = time.perf_counter()
        with self._stage(next((name for word, name in _STAGES.items() if word in title), "other")):
            yield lambda: None
        print(f"{title}: {time.perf_counter() - started:.0f} s", file=sys.stderr, flush=True)

    def run(self, command: Callable[..., edgeeval.Run], model: str, **options: Any) -> edgeeval.Run:
        """Call `edgeeval.run` or `edgeeval.shrink`, and time its stages."""
        library = llama.library()
        with ExitStack() as stack, self._stage("other"):
            for name in LOADING:
                timed = self._timed("load", getattr(library, name), within="generate")
                stack.enter_context(mock.patch.object(library, name, timed))
            timed = self._timed("hash", file_sha256)
            for name, module in list(sys.modules.items()):
                if name.startswith("edgeeval") and "file_sha256" in vars(module):
                    stack.enter_context(mock.patch.object(module, "file_sha256", timed))
            stack.enter_context(mock.patch.object(Context, "decode_for", self._timed_decode()))
            return command(model, observer=self, **options)

    def text(self) -> str:
        stages = ", ".join(f"{name} {seconds:.0f}" for name, seconds in self.seconds.most_common())
        return f"{self.seconds.total():.0f} s ({stages})"

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started, before = time.perf_counter(), self.seconds.total()
        self._open.append(name)
        yield
        self._open.pop()
        self.seconds[name] += time.perf_counter() - started - (self.seconds.total() - before)

    def _timed(self, name: str, function: Callable[..., Any], within: str | None = None) -> Any:
        def call(*arguments: Any) -> Any:
            is_main = threading.current_thread() is threading.main_thread()
            if not is_main or (within and self._open[-1] != within):
                return function(*arguments)
            with self._stage(name):
                return function(*arguments)

        return call

    def _timed_decode(self) -> Any:
        decode, lock = Context.decode_for, threading.Lock()

        def call(context: Context, entries: Any, outputs: Any) -> Any:
            started, logits = time.perf_counter(), decode(context, entries, outputs)
            # Outside the main thread, two contexts compute side by side.
            contexts = 1 if threading.current_thread() is threading.main_thread() else 2
            seconds = (time.perf_counter() - started) / contexts
            idle = sum(token == DUMMY_TOKEN for _, _, token in entries) / len(entries)
            parts = {"decode": seconds * (1 - idle), "idle lanes": seconds * idle}
            if self._open[-1] == "generate":
                with lock:
                    self.seconds.update(
                        parts if len(outputs) == len(entries) else {"prefill": seconds}
                    )
            return logits

        return call


def run_arguments(model: str, options: dict[str, Any]) -> list[str]:
    """The command line's words for `edgeeval.run(model, **options)`."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    return ["run", "--model", model, *flags]


def command_seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - started


def measure(model: str, level: str, prompts: int, tokens: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder, stages = Path(name), Stages()
        options = {"quant": level, "suite": english_standard(folder)[0], "judge": "builtin"}
        options |= {"limit": prompts, "max_tokens": tokens, "until": "end"}
        stages.run(edgeeval.run, model, out=folder / "python", **options)
        run, rows = folder / "command", folder / "rows.jsonl"
        found = {stage: stages.seconds[stage] for stage in _ORDER}
        found["**in Python**"] = stages.seconds.total()
        found["**as a command**"] = command_seconds(*run_arguments(model, options), "--out", run)
        found["`report`"] = command_seconds("report", run)
        with rows.open("wb") as file:
            subprocess.run([*COMMAND, "export", run], check=True, stdout=file)
        found["`import`"] = command_seconds("import", rows, "--out", folder / "imported")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--levels", nargs="+", default=["q4_k_m", "onnx-int4"])
    parser.add_argument("--prompts", nargs="+", type=int, default=[16, 256])
    parser.add_argument("--tokens", type=int, default=64, help="most tokens in a reply")
    args = parser.parse_args()

    columns = {
        f"`{level}`, {prompts} prompts": measure(args.model, level, prompts, args.tokens)
        for level in args.levels
        for prompts in args.prompts
    }
    print(f"| Seconds | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for stage in next(iter(columns.values())):
        print(f"| {stage} | {' | '.join(f'{each[stage]:.1f}' for each in columns.values())} |")


if __name__ == "__main__":
    main()
