"""What this machine has: cores, memory, disk and software versions."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from edgeeval.errors import ResourceError
from edgeeval.files import size_text

_CGROUP = Path("/sys/fs/cgroup")
_EFFICIENCY_CORES = Path("/sys/devices/cpu_atom/cpus")
_PACKAGES = (
    *("edgeeval", "llama-cpp-python", "transformers", "tokenizers", "torch", "torch-npu", "numpy"),
    *(f"onnxruntime{build}" for build in ("", "-gpu", "-directml", "-qnn", "-cann")),
    *("onnx", "optimum", "optimum-onnx", "peft"),
)
# The system counts CPU time in ticks of 10 to 16 ms, too coarse for a shorter watch.
_LEAST_WATCH_S = 0.5
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")


def threads() -> int:
    """Physical cores that this process may use. More threads than that slow llama.cpp badly.

    Efficiency cores are left out, since at every step all threads wait for the slowest.
    """
    count = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if (efficient := _efficiency_cores()) < count:
        count -= efficient
    if hasattr(os, "sched_getaffinity"):
        count = min(count, len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


def _efficiency_cores() -> int:
    """The number of efficiency cores of an Apple chip, or on Linux of a hybrid Intel one."""
    if sys.platform == "darwin" and _sysctl("hw.perflevel1.name") == "Efficiency":
        return int(_sysctl("hw.perflevel1.physicalcpu") or 0)
    try:
        spans = [span.split("-") for span in _EFFICIENCY_CORES.read_text().split(",")]
        return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
    except (OSError, ValueError):
        return 0


@functools.cache
def _sysctl(name: str) -> str:
    """One of macOS's settings, or nothing where it has no such setting."""
    with suppress(OSError):
        command = ["/usr/sbin/sysctl", "-n", name]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""


def free_memory() -> int:
    """Bytes that can be taken without swapping, within a container's limit if there is one."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):
        limit = int((_CGROUP / "memory.max").read_text())
        stat = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, limit - int(stat["anon"]))
    return free


def return_freed_memory() -> None:
    """glibc keeps what was freed, such as a parsed tokenizer file, where no KV cache can use it."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def require_disk(needs: Iterable[tuple[Path, int]]) -> None:
    """Refuse when folders, which may share a disk and need not exist yet, lack the bytes."""
    disks: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        existing = next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
        if size:
            disks.setdefault(existing.stat().st_dev, []).append((existing, size))
    for parts in disks.values():
        where = max(parts, key=lambda part: part[1])[0]
        needed, free = sum(size for _, size in parts), shutil.disk_usage(where).free
        if needed > free:
            raise ResourceError(
                f"Too little disk space at {where}: about {size_text(needed)} is needed and "
                f"{size_text(free)} is free. Free some, or use another disk: EDGEEVAL_CACHE holds "
                "converted models, HF_HOME downloads, and --out the results."
            )


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    # Python calls every Apple chip "arm".
    if sys.platform == "darwin" and (name := _sysctl("machdep.cpu.brand_string")):
        return name
    return platform.processor() or platform.machine()


def hardware() -> dict[str, str | int]:
    return {
        "system": platform.platform(),
        "cpu": cpu_name(),
        "cores": threads(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


@contextmanager
def watching_load() -> Iterator[dict[str, float]]:
    """Gives a dict that gains `other_cores`, the cores that other programs used in the block."""
    found: dict[str, float] = {}
    started, others_s = time.monotonic(), _others_cpu_s()
    yield found
    time.sleep(max(0.0, started + _LEAST_WATCH_S - time.monotonic()))
    cores = max(0.0, _others_cpu_s() - others_s) / (time.monotonic() - started)
    # Some sandboxes report no CPU time at all.
    if psutil.cpu_times().user:
        found["other_cores"] = round(cores, 2)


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
