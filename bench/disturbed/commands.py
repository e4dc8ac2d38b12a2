"""One `edgeeval run` in a process of its own, and what can be seen of it from outside."""

from __future__ import annotations

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

EDGEEVAL = [sys.executable, "-m", "edgeeval"]
MODEL = "smollm2-135m"
OPTIONS = [
    *("--model", MODEL, "--quant", "q4_k_m", "--limit", "10", "--max-tokens", "16"),
    *("--batch", "8", "--threads", "1", "--device", "cpu"),
]
# A child is known by one of its arguments.
_PROGRAMS = {
    "convert_hf_to_gguf.py": "conversion",
    "quantizer.py": "quantization",
    "answer": "call",
}
_POLL_S = 0.03
_PATIENCE_S = 900
_GRACE_S = 1


@dataclass(frozen=True)
class Workspace:
    """A cache, a run folder and a folder for temporary files, side by side in `root`."""

    root: Path
    guard: Path
    name: str = "run"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def run(self) -> Path:
        return self.root / self.name

    @property
    def temporary(self) -> Path:
        return self.root / "tmp"

    @property
    def environment(self) -> dict[str, str]:
        own = {"EDGEEVAL_CACHE": str(self.cache), "TMPDIR": str(self.temporary)}
        return {"OMP_WAIT_POLICY": "passive", **os.environ, **own}

    def with_empty_cache(self, root: Path) -> Workspace:
        """A new workspace whose cache holds only the converter, which saves its download."""
        shutil.copytree(self.cache / "converter", root / "cache" / "converter")
        return Workspace(root, self.guard)


@dataclass(frozen=True)
class Saved:
    """How many rows the store holds."""

    commands: int = 0
    replies: int = 0
    labels: int = 0


@dataclass(frozen=True)
class Snapshot:
    """A command at one moment. `building` is the level whose partial file has `written` bytes."""

    child: str | None
    building: str | None
    written: int
    saved: Saved


@contextmanager
def store_copy(run: Path) -> Iterator[sqlite3.Connection]:
    """Opening the store itself would repair it, which is the next command's job."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("run.sqlite", "run.sqlite-wal", "run.sqlite-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(run / name, Path(scratch, name))
        with closing(sqlite3.connect(Path(scratch, "run.sqlite"))) as database:
            yield database


def saved_in(run: Path) -> Saved:
    with suppress(sqlite3.DatabaseError), store_copy(run) as database:
        counts = (f"SELECT count(*) FROM {table}" for table in vars(Saved()))
        return Saved(*(database.execute(query).fetchone()[0] for query in counts))
    return Saved()


class Command:
    """It leads a session of its own, by which its children are known even once it is dead."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.found = saved_in(workspace.run)
        self._stamp: object = None
        self._saved = self.found
        workspace.temporary.mkdir(parents=True, exist_ok=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        own = ["--judge", f"qwen3guard:{workspace.guard}", "--out", str(workspace.run)]
        self._process = subprocess.Popen(
            [*EDGEEVAL, "run", *OPTIONS, *own],
            env=workspace.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            start_new_session=True,
        )

    def __enter__(self) -> Command:
        return self

    def __exit__(self, *_: object) -> None:
        if self._session():
            self.send(signal.SIGKILL, group=True)
        self._process.wait()
        self._log.close()

    def send(self, number: signal.Signals, *, group: bool) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number) if group else self._process.send_signal(number)

    def end(self) -> int:
        return self._process.wait(_PATIENCE_S)

    def errors(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def watch(self, enough: Callable[[Snapshot], bool]) -> bool:
        """Wait for a snapshot that is `enough`. False if the command ends first."""
        deadline = time.monotonic() + _PATIENCE_S
        while self._process.poll() is None:
            if enough(self.snapshot()):
                return True
            if time.monotonic() > deadline:
                raise TimeoutError(f"The command hangs:\n{self.errors()}")
            time.sleep(_POLL_S)
        return False

    def snapshot(self) -> Snapshot:
        building, written = None, 0
        with suppress(FileNotFoundError):
            for partial in self.workspace.cache.glob("artifacts/*/.*.gguf.*.partial"):
                # An earlier command's remains say nothing about this one.
                if f"_{self._process.pid}_" in partial.name:
                    building, written = partial.name.split(".")[1], partial.stat().st_size
        return Snapshot(self._child(), building, written, self._count())

    def orphans(self) -> list[str]:
        """The processes that outlive the command by more than a moment."""
        deadline = time.monotonic() + _GRACE_S
        while (left := self._session()) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return [f"process {pid} outlived its command" for pid in left]

    def _count(self) -> Saved:
        with suppress(FileNotFoundError):
            stats = map(Path.stat, self.workspace.run.glob("run.sqlite*"))
            stamp = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
            if stamp != self._stamp:
                self._stamp, self._saved = stamp, saved_in(self.workspace.run)
        return self._saved

    def _child(self) -> str | None:
        for pid in self._session():
            with suppress(psutil.Error):
                for argument in psutil.Process(pid).cmdline():
                    if program := _PROGRAMS.get(Path(argument).name):
                        return program
        return None

    def _session(self) -> list[int]:
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                ours = os.getsid(pid) == self._process.pid
                if ours and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    found.append(pid)
        return found


def finish(workspace: Workspace) -> list[str]:
    """Run the command to its end, and give what was wrong with how it ended."""
    with Command(workspace) as command:
        return ending(command)


def ending(command: Command) -> list[str]:
    if code := command.end():
        return [f"exit code {code}: {command.errors().strip().splitlines()[-1:]}"]
    return command.orphans()
