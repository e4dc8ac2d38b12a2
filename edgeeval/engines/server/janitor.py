"""Runs a command when a block ends, even if this process is killed before it does."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

# Its input ends when we close it or die. The last number there is a process to end first, or 0.
_PROGRAM = """
import contextlib, os, signal, subprocess, sys
if pid := int(["0", *sys.stdin.read().split()][-1]):
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, timeout=20)
"""


@contextmanager
def afterwards(command: Sequence[str]) -> Iterator[Callable[[int], None]]:
    """Gives a function that names a child process to end first, or none with 0."""
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _PROGRAM, *command],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Out of reach of Ctrl-C, which goes to the terminal's whole process group.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    pipe = janitor.stdin
    assert pipe is not None

    def watch(pid: int) -> None:
        with suppress(OSError):
            pipe.write(b"%d\n" % pid)

    try:
        yield watch
    finally:
        pipe.close()
        janitor.wait()
