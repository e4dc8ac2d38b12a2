"""Sets how long the engines' threads spin, and runs producers in threads of our own."""

from __future__ import annotations

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

_Made = TypeVar("_Made")
# On Windows, Ctrl-C does not break a wait that has no limit.
_WAKE_S = 0.5
# GNU OpenMP's threads spin 300,000 times at a barrier before they sleep, on cores that the thread
# they wait for needs. With fewer spins than this an idle machine is slower; with more, a busy one.
_SPINS = "300"
_early_openmp: Any = None


def limit_spinning() -> None:
    """Set the spin count for llama.cpp, torch and child processes, unless the user has set it."""
    global _early_openmp
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
        return
    os.environ["GOMP_SPINCOUNT"] = _SPINS
    if sys.platform == "linux":
        # The runtime reads the variable as it loads, so one that is loaded already has missed it.
        # Torch's own copy is in the global namespace, where it also serves llama.cpp.
        for name in ("libgomp.so.1", None):
            with suppress(OSError):
                if hasattr(library := ctypes.CDLL(name, os.RTLD_NOLOAD), "GOMP_parallel"):
                    _early_openmp = library


@contextmanager
def spinning_limited() -> Iterator[None]:
    """Limit the spinning of a runtime that was loaded before edgeeval, as by `import torch`.

    It has no call for that, but it spins only 100 times while it has more threads than there are
    CPUs. So a thread starts a team of that size, which sleeps until the thread ends.
    """
    if _early_openmp is None:
        yield
        return
    done = threading.Event()

    def hold_team() -> None:
        nothing = _early_openmp.omp_get_thread_num
        _early_openmp.GOMP_parallel(nothing, None, (os.cpu_count() or 1) + 1, 0)
        done.wait()

    holder = threading.Thread(target=hold_team, daemon=True)
    holder.start()
    try:
        yield
    finally:
        done.set()
        holder.join()


@dataclass(frozen=True)
class _Ended:
    error: BaseException | None = None


def merged(
    producers: Sequence[Iterable[_Made]], cancel: Callable[[], None]
) -> Generator[_Made, None, None]:
    """Draw on each producer in a thread of its own. The first error ends them all, and is raised.

    `cancel` must make every producer end soon. No thread is left when this generator has ended.
    """
    made: queue.SimpleQueue[_Made | _Ended] = queue.SimpleQueue()

    def draw(producer: Iterable[_Made], ended: threading.Event) -> None:
        try:
            for value in producer:
                made.put(value)
        except BaseException as error:
            made.put(_Ended(error))
        else:
            made.put(_Ended())
        finally:
            ended.set()

    threads: dict[threading.Thread, threading.Event] = {}
    running = len(producers)
    try:
        for producer in producers:
            ended = threading.Event()
            thread = threading.Thread(target=draw, args=(producer, ended), daemon=True)
            threads[thread] = ended
            thread.start()
        while running:
            try:
                value = made.get(timeout=_WAKE_S)
            except queue.Empty:
                continue
            if not isinstance(value, _Ended):
                yield value
            elif value.error:
                raise value.error
            else:
                running -= 1
    finally:
        if running:
            cancel()
        # The caller frees what the threads use, so a second Ctrl-C must not cut the wait short.
        # An interrupted `join` would mark its thread as ended, which an event does not.
        for thread, ended in threads.items():
            while thread.ident and not ended.is_set():
                with suppress(KeyboardInterrupt):
                    ended.wait(_WAKE_S)
        for thread in threads:
            if thread.ident:
                thread.join()
