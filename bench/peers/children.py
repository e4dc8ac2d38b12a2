"""Child processes that never outlive the benchmark, and whose failures show their output."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeeval.engines.server.adb import run_on_exit
from edgeeval.errors import EdgeEvalError, InputError

_LAST_LINES = 15


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, problem: str) -> EdgeEvalError:
        last = "\n".join(line[:300] for line in self.output().splitlines()[-_LAST_LINES:])
        return EdgeEvalError(f"{self.name} {problem}. Its output ends:\n{last}")


@contextmanager
def started(
    name: str, command: Sequence[object], environment: Mapping[str, str] | None = None
) -> Iterator[Child]:
    """Runs in an empty folder of its own, and is killed with its children when the block ends."""
    with tempfile.TemporaryDirectory() as folder, run_on_exit(["true"]) as watch:
        log = Path(folder, "output")
        with log.open("wb") as output:
            try:
                process = subprocess.Popen(
                    [str(word) for word in command],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"{name} needs {command[0]}: {error.strerror}.") from error
        try:
            # For when we are killed outright. A negative id names the whole process group.
            watch(-process.pid)
            yield Child(name, process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            watch(0)


def run(name: str, command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """The output of a command that succeeds."""
    with started(name, command, environment) as child:
        if code := child.process.wait():
            raise child.failure(f"failed with exit code {code}")
        return child.output()
