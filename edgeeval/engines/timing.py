"""Times one engine's replies, one after another, in the process that it is called in."""

from __future__ import annotations

import importlib
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from edgeeval.engines import Engine
from edgeeval.records import Format, Request, Timing, Trial

_LIBRARIES: dict[Format, str] = {
    "gguf": "llama_cpp",
    "onnx": "onnxruntime",
    "torch": "transformers.modeling_utils",
}
# The system counts CPU time in ticks of 10 to 16 ms, too coarse for a shorter watch.
_LEAST_WATCH_S = 0.5
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")


def trial(
    open_backend: Callable[[], Engine],
    form: Format,
    requests: Sequence[Request],
    stop_ids: frozenset[int],
) -> Trial:
    """The backend decodes one at a time. The first request is a warm-up, and a copy of the second.

    Engines load inside `generate`, so the load is what the warm-up waited longer than its copy.
    """
    importlib.import_module(_LIBRARIES[form])
    watched, others_s = time.monotonic(), _others_cpu_s()
    backend = open_backend()
    marks: list[float] = []
    timings: dict[int, Timing] = {}
    started = time.perf_counter()
    for index, _ in backend.generate(
        requests, stop_ids, lambda *_: marks.append(time.perf_counter())
    ):
        if marks:
            waits = (marks[0] - started, len(marks) - 1, marks[-1] - marks[0])
            timings[index] = Timing(len(requests[index].ids), *waits)
        marks.clear()
        started = time.perf_counter()
    warm_up = timings.pop(0)
    load_s = max(0.0, warm_up.first_token_s - timings[1].first_token_s)
    time.sleep(max(0.0, watched + _LEAST_WATCH_S - time.monotonic()))
    cores = max(0.0, _others_cpu_s() - others_s) / (time.monotonic() - watched)
    # Some sandboxes report no CPU time at all.
    conditions = {"other_cores": round(cores, 2)} if psutil.cpu_times().user else {}
    ordered = tuple(timings[index] for index in sorted(timings))
    return Trial(ordered, load_s, peak_memory(), conditions)


def _others_cpu_s() -> float:
    """CPU time that the machine has spent on anything but this process."""
    times = psutil.cpu_times()._asdict()
    # Linux counts a guest's time as user time as well.
    spent = sum(value for name, value in times.items() if name not in _NOT_WORK)
    return float(spent - time.process_time())


def peak_memory() -> int:
    """The most that this process has held in memory, mapped weights included."""
    # Linux's ru_maxrss starts at the parent's, so a small model would get a large run's figure.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
