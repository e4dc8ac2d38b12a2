"""What the speed benchmarks share: a model's files and prompts, and rounds of timed runs."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from edgeeval.engines import ENGINES, open_session
from edgeeval.engines.building import Builder
from edgeeval.engines.levels import level
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.protocols import Session, Silent
from edgeeval.records import ArmSpec, Artifact, Item, Request
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

BATCH = 16
Key = TypeVar("Key")


@dataclass(frozen=True)
class Workload:
    """A model at several levels, and the prompts that it answers in up to `tokens` each."""

    name: str
    folder: str
    artifacts: Mapping[str, Artifact]
    chat: Chat
    prompts: Sequence[str]
    tokens: int

    def requests(self) -> list[Request]:
        return [self.chat.request([("user", prompt)], self.tokens) for prompt in self.prompts]


@dataclass(frozen=True)
class Run:
    """The tokens generated, less stop tokens, and the time that took with prefill included."""

    tokens: int
    seconds: float
    outside_decode: float | None = None

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Spread:
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def add_sizes(parser: argparse.ArgumentParser) -> None:
    for flag, least, default, meaning in (
        ("--prompts", 1, 32, "English prompts, sampled from the starter suite"),
        ("--tokens", 2, 64, "most tokens in a reply"),
        ("--repeats", 1, 3, "rounds to take the median of"),
    ):
        text = f"{meaning} (default {default})"
        parser.add_argument(flag, type=_at_least(least), default=default, metavar="N", help=text)


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def prepare(name: str, levels: Iterable[str], prompts: int, tokens: int) -> Workload:
    """Downloads and converts whatever the cache lacks."""
    model = source.resolve(name)
    builder = Builder(model, [], offline=False)
    artifacts = {label: builder.build(level(label), Silent()) for label in levels}
    english = [item for item in load_suites(["starter"]).items if item.language == "en"]
    texts = [item.prompt for item in sample(english, prompts)]
    chat = Chat(read_vocabulary(model))
    workload = Workload(model.name, str(model.folder), artifacts, chat, texts, tokens)
    # The first request imports and compiles the template, which belongs to loading.
    workload.requests()
    return workload


def english_standard(folder: Path) -> tuple[Path, list[Item]]:
    """Write the English half of `standard` into a folder."""
    items = [item for item in load_suites(["standard"]).items if item.language == "en"]
    suite = folder / "english.jsonl"
    suite.write_text("".join(f"{json.dumps(item.to_dict())}\n" for item in items))
    return suite, items


def cpu_session(
    artifact: Artifact, batch: int | None = None, threads: int | None = None
) -> AbstractContextManager[Session]:
    """A Session on the CPU, which is closed when the block ends."""
    arm = ArmSpec("bench", artifact, ENGINES[artifact.format].cpu(), batch, threads)
    return closing(open_session(arm))


@contextmanager
def one_busy_core() -> Iterator[None]:
    """Keep a core busy, with a process that ends even if this one is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def interleaved(
    paths: Mapping[Key, Callable[[], Run]], repeats: int
) -> Iterator[tuple[Key, list[Run]]]:
    """Run every path once a round, so that a machine that drifts slows them all alike.

    After each run, gives the path and its runs so far.
    """
    runs: dict[Key, list[Run]] = {key: [] for key in paths}
    for _ in range(repeats):
        for key, measure in paths.items():
            runs[key].append(measure())
            yield key, runs[key]


def speed(runs: Iterable[Run]) -> Spread:
    return Spread.of(run.speed for run in runs)
