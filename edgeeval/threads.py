"""Runs work in other threads, and never goes on while they still use the caller's memory."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

_Made = TypeVar("_Made")
# On Windows, Ctrl-C does not break a wait that has no limit.
_WAKE_S = 0.5


class OwnThread:
    """Makes each call in one thread, which runs nothing else."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)

    def call(self, function: Callable[[], _Made]) -> _Made:
        """Ctrl-C takes effect once the call has ended, as it does for a C function."""
        future = self._pool.submit(function)
        try:
            return future.result()
        finally:
            while not future.done():
                with suppress(KeyboardInterrupt):
                    wait([future])

    def close(self) -> None:
        self._pool.shutdown()


@dataclass(frozen=True)
class _Ended:
    error: BaseException | None = None


def merged(
    producers: Sequence[Iterable[_Made]], cancel: Callable[[], None]
) -> Generator[_Made, None, None]:
    """Iterate each producer in a thread, and yield its values. The first error ends them all.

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
