"""The torch engine, which builds nothing. Its devices are CUDA, ROCm, MPS and Ascend NPUs."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval import host
from edgeeval.engines.base import Engine, import_package
from edgeeval.engines.torch.session import TorchSession
from edgeeval.errors import InputError
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Device


class TorchEngine(Engine):
    format = package = "torch"
    full_precision = default_level = "torch-fp32"
    reference, cache_copies = True, TorchSession.CACHE_COPIES
    accelerator_kinds = automatic_kinds = ("cuda", "metal", "rocm", "cann")

    def files(self, path: Path) -> list[Path]:
        return [path, *(file for file in path.iterdir() if file.is_file())]

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

        config = source.config()
        own_code = "AutoModelForCausalLM" in config.get("auto_map", {})
        kind = str(config.get("model_type"))
        known = kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in MODEL_FOR_CAUSAL_LM_MAPPING
        if known or (own_code and source.trusted):
            return
        advice = (
            "Read its code and pass --trust-remote-code" if own_code else "Upgrade transformers"
        )
        raise InputError(
            f"Transformers has no code of its own for {source.name}, so it cannot be the "
            f"reference. {advice}, or leave the torch arm out: GGUF f16 is the baseline either way."
        )

    def cpu_features(self) -> str:
        return str(import_package("torch").backends.cpu.get_cpu_capability())

    def built_for(self) -> set[str]:
        torch = import_package("torch")
        parts = {
            "cuda": torch.version.cuda,
            "rocm": torch.version.hip,
            "metal": torch.backends.mps.is_built(),
            "cann": importlib.util.find_spec("torch_npu"),
        }
        return {kind for kind, present in parts.items() if present}

    def accelerators(self) -> list[Device]:
        torch = import_package("torch")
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

    def install_command(self, kind: str) -> str:
        if kind == "cann":
            major, minor = importlib.metadata.version("torch").split(".")[:2]
            return f'pip install "torch-npu=={major}.{minor}.*"'
        if kind == "rocm" or sys.platform == "win32":
            # These builds are on PyTorch's own index, where uv finds the one for the driver.
            options = "--reinstall-package torch --torch-backend auto"
            return f"pip install uv; uv pip install {options} torch"
        return "pip install --force-reinstall torch"

    def open(self, arm: ArmSpec) -> TorchSession:
        return TorchSession(arm)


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
    """Try a small sum, since a card is listed even when it is full or the build cannot use it."""
    torch.ones(2, device=handle).sum().item()
