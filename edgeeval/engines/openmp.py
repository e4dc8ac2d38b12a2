"""Stops the threads of llama.cpp and torch from spinning while they compete for cores.

GNU OpenMP's threads spin 300,000 times at a barrier before they sleep. That is fastest on an idle
machine, but on a busy one it keeps the cores from the thread that they wait for. A lower
GOMP_SPINCOUNT would slow the idle machine, and come too late for a caller who has imported torch.
But the runtime spins only 100 times while it has more threads than there are CPUs, so an extra
team of sleeping threads turns spinning down for as long as it exists.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

_USERS_SETTINGS = frozenset({"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"})
_PERIOD_S = 0.2
# The share of a period that our threads, all together, may spend waiting for a core.
_MOST_WAIT = 0.1


def adaptive_spinning() -> AbstractContextManager[None]:
    """Watch over the runtimes that are loaded now, unless the user has said how they wait."""
    if sys.platform != "linux" or _USERS_SETTINGS & os.environ.keys():
        return nullcontext()
    # Torch brings a copy of its own.
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    paths = set(re.findall(r"/.*/libgomp[\w.-]*$", maps, re.MULTILINE))
    runtimes = [ctypes.CDLL(path) for path in paths]

    def watch(done: threading.Event) -> None:
        crowded = True
        while not done.is_set():
            with _extra_teams(runtimes) if crowded else nullcontext():
                before = _waited_s()
                done.wait(_PERIOD_S)
                # Where the kernel does not tell, the safe guess is a busy machine.
                crowded = not before or _waited_s() - before > _MOST_WAIT * _PERIOD_S

    return _in_background(watch)


def _extra_teams(runtimes: Sequence[ctypes.CDLL]) -> AbstractContextManager[None]:
    def hold(done: threading.Event) -> None:
        # A team sleeps after its work, and ends with the thread that started it.
        for runtime in runtimes:
            runtime.GOMP_parallel(runtime.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0)
        done.wait()

    return _in_background(hold)


def _waited_s() -> float:
    """How long this process's threads have been ready to run, with no core to run on."""
    nanoseconds = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError, IndexError):
            nanoseconds += int((thread / "schedstat").read_text().split()[1])
    return nanoseconds / 1e9


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread. It must return once its event is set."""
    done = threading.Event()
    thread = threading.Thread(target=work, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        # With a limit, since at the interpreter's exit the thread no longer runs.
        thread.join(1)
