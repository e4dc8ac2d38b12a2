"""PyTorch's devices: CUDA and ROCm cards, Apple's MPS, and Ascend NPUs through torch_npu."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from contextlib import suppress
from typing import Any

from edgeeval import host
from edgeeval.errors import EdgeEvalError
from edgeeval.records import Device

PACKAGE = "torch"
CPU_HANDLE = "cpu"
KINDS: tuple[str, ...] = ("cuda", "metal", "rocm", "cann")
AUTO = KINDS


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except (ImportError, OSError, RuntimeError) as error:
        raise EdgeEvalError(
            f"torch cannot be loaded ({error}). Reinstall it: pip install --force-reinstall torch"
        ) from error


def built() -> set[str]:
    torch = _torch()
    parts = {
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "metal": torch.backends.mps.is_built(),
        "cann": importlib.util.find_spec("torch_npu"),
    }
    return {kind for kind, present in parts.items() if present}


def accelerators() -> list[Device]:
    torch = _torch()
    # A ROCm build answers to CUDA's names.
    found = _cards(torch, "cuda", "rocm" if torch.version.hip else "cuda")
    if torch.backends.mps.is_available():
        with suppress(RuntimeError):
            _compute(torch, "mps")
            found.append(Device("metal", host.cpu_name(), "mps"))
    # Importing torch_npu is what adds torch.npu. It fails where the CANN toolkit is not set up.
    with suppress(ImportError, OSError, RuntimeError):
        importlib.import_module("torch_npu")
        found += _cards(torch, "npu", "cann")
    return found


def _cards(torch: Any, family: str, kind: str) -> list[Device]:
    api, found = getattr(torch, family), []
    for number in range(api.device_count() if api.is_available() else 0):
        handle = f"{family}:{number}"
        with suppress(RuntimeError):
            _compute(torch, handle)
            free, _ = api.mem_get_info(number)
            found.append(Device(kind, api.get_device_name(number), handle, free))
    return found


def _compute(torch: Any, handle: str) -> None:
    """A card is listed even when it is full, or too old or new for the build's kernels."""
    torch.ones(2, device=handle).sum().item()


def install(kind: str) -> str:
    if kind == "cann":
        major, minor = importlib.metadata.version("torch").split(".")[:2]
        return f'pip install "torch-npu=={major}.{minor}.*"'
    if kind == "rocm" or sys.platform == "win32":
        # These builds are on PyTorch's own index, where uv finds the one that fits the driver.
        return "pip install uv; uv pip install --reinstall-package torch --torch-backend auto torch"
    return "pip install --force-reinstall torch"
