"""edgeeval's llama.cpp engine, with the share of its time spent outside `llama_decode`."""

from __future__ import annotations

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from bench.workload import Run, Workload, cpu_session
from edgeeval.engines.gguf import llama
from edgeeval.errors import EdgeEvalError

# What every peer does before its clock starts, or after it stops.
LOADING = ("llama_model_load_from_file", "llama_init_from_model", "llama_free", "llama_model_free")


def measure(workload: Workload, level: str) -> Run:
    """With rendering and tokenizing the prompts, and turning the replies into text.

    Each context's time counts by itself, so one that waits for the other to end is outside.
    """
    chat = workload.chat
    with timed(*LOADING) as loading, timed("llama_decode") as decoding:
        started, count = time.perf_counter(), 0
        with cpu_session(workload.artifacts[level]) as session:
            for _, completion in session.generate(workload.requests(), chat.stop_ids):
                chat.decode(completion.ids)
                count += len(completion.ids)
        seconds = time.perf_counter() - started - sum(loading.values())
    if not loading or not decoding:
        raise EdgeEvalError(f"The engine no longer makes the calls that {__name__} times.")
    return Run(count, seconds, outside_decode=1 - statistics.mean(decoding.values()) / seconds)


@contextmanager
def timed(*names: str) -> Iterator[dict[int, float]]:
    """Sums the seconds that each thread spends in these functions of the library."""
    library = llama.library()
    spans: dict[int, float] = defaultdict(float)

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            spans[threading.get_native_id()] += time.perf_counter() - started
            return result

        return call

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(mock.patch.object(library, name, wrap(getattr(library, name))))
        yield spans
