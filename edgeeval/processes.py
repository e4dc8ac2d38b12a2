"""Runs work in a fresh process: a crash is an error, and the process cannot outlive this one."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from edgeeval import disk
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import scratch_folder

_PROGRAM = """
import sys
*sys.path[:], answer = sys.argv[1:]
import pathlib, pickle
from edgeeval.errors import EdgeEvalError
try:
    function, arguments = pickle.load(sys.stdin.buffer)
    result = function(*arguments)
except EdgeEvalError as error:
    result = error
partial = pathlib.Path(answer + ".partial")
partial.write_bytes(pickle.dumps(result))
partial.rename(answer)
"""
# However this process dies, the system closes its pipes. The watchdog kills the child when its own
# pipe closes with nothing in it, which works on every platform and whatever the child is doing.
_WATCHDOG = "import os, sys; sys.stdin.read() or os.kill(int(sys.argv[1]), 9)"
_EXCEPTION = re.compile(r"^([\w.]*(Error|Exception)\b:?\s*)+")
_Result = TypeVar("_Result")


class CrashError(EdgeEvalError):
    """A process died, timed out or raised an unexpected exception."""


def call(
    function: Callable[..., _Result], *arguments: object, limit_s: float | None = None
) -> _Result:
    """Call a module-level function in a new process, and give its result or raise its error."""
    with scratch_folder() as scratch:
        answer = scratch / "answer"
        try:
            code, log = python(
                ["-I", "-X", "utf8", "-c", _PROGRAM, *sys.path, str(answer)],
                pickle.dumps((function, arguments)),
                {**os.environ, "GGML_NO_BACKTRACE": "1"},
                limit_s=limit_s,
            )
        except subprocess.TimeoutExpired as error:
            raise CrashError(f"no answer in {limit_s} s") from error
        if not answer.is_file():
            if disk.is_full(scratch):
                raise disk.full(scratch.parent)
            last = log.strip().rpartition("\n")[2][:300]
            ended = [f"ended by signal {-code}"] if code < 0 else []
            reason = ": ".join(filter(None, [*ended, last]))
            raise CrashError(reason or f"exit code {code}")
        result: _Result = pickle.loads(answer.read_bytes())
    if isinstance(result, EdgeEvalError):
        raise result
    return result


def python(
    arguments: Sequence[str],
    typed: bytes,
    environment: Mapping[str, str],
    *,
    folder: Path | None = None,
    limit_s: float | None = None,
) -> tuple[int, str]:
    """The exit code of a Python program, and its output followed by its errors."""
    with (
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as child,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as watchdog,
    ):
        try:
            output = b"\n".join(child.communicate(typed, limit_s))
        finally:
            child.kill()
            child.wait()
            watchdog.communicate(b"done")
    return child.returncode, output.decode(errors="replace")


def write_with(
    what: str,
    arguments: list[str],
    target: Path,
    answers: bytes = b"",
    causes: Mapping[str, str] | None = None,
) -> None:
    """Run a Python program that writes `target`, which is a file or a folder.

    `causes` words the failures that are the input's fault, by a pattern of the program's error.
    """
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
    code, log = python(arguments, answers, environment, folder=target.parent)
    if code == 0 and (target.is_file() or any(target.glob("*"))):
        return
    if disk.is_full(target.parent, log):
        raise disk.full(target.parent) from RuntimeError(log[-4000:])
    if code < 0:
        reason = f"its process was ended by signal {-code}"
    else:
        lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no reason given"]
        errors = [line for line in lines if re.search(r"Error\b|ERROR|failed to", line)]
        reason = (errors or lines)[-1][:400].rstrip(".")
        for pattern, cause in (causes or {}).items():
            if match := re.search(pattern, reason):
                raise InputError(f"{what} failed: {match.expand(cause)}") from RuntimeError(
                    log[-4000:]
                )
        reason = _EXCEPTION.sub("", reason) or "the program that does it stopped with no reason"
    raise EdgeEvalError(f"{what} failed: {reason}.") from RuntimeError(log[-4000:])
