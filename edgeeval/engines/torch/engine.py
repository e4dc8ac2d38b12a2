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
from edgeeval.engines.base import Engine
from edgeeval.engines.torch.session import TorchSession
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.models.shape import shape_of
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level

_TYPES = {"float32": ("F32", 4), "bfloat16": ("BF16", 2), "float16": ("F16", 2)}


class TorchEngine(Engine):
    format = package = "torch"
    full_precision = default_level = "torch-fp32"
    reference, cache_copies = True, TorchSession.CACHE_COPIES
    accelerator_kinds = automatic_kinds = ("cuda", "metal", "rocm", "cann")

    def inspect(self, name: str) -> Artifact:
        raise InputError(f"{name}: the reference is a model's own folder. Pass it as --model.")

    def files(self, path: Path) -> list[Path]:
        return [path, *(file for file in path.iterdir() if file.is_file())]

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        config = source.config()
        own_code = "AutoModelForCausalLM" in config.get("auto_map", {})
        known = config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        if known or (own_code and source.trusted):
            return
        advice = (
            "Read its code and pass --trust-remote-code" if own_code else "Upgrade transformers"
        )
        raise InputError(
            f"Transformers has no code of its own for {source.name}, so it cannot be the "
            f"reference. {advice}, or leave the torch arm out: GGUF f16 is the baseline either way."
        )

    def convert(self, source: Source, level: Level, target: Path) -> None:
        raise InputError(f"{level.name} runs the model's own files, so there is nothing to write.")

    def cpu_features(self) -> str:
        return str(_torch().backends.cpu.get_cpu_capability())

    def built_for(self) -> set[str]:
        torch = _torch()
        parts = {
            "cuda": torch.version.cuda,
            "rocm": torch.version.hip,
            "metal": torch.backends.mps.is_built(),
            "cann": importlib.util.find_spec("torch_npu"),
        }
        return {kind for kind, present in parts.items() if present}

    def accelerators(self) -> list[Device]:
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
        return TorchSession(arm, self.cpu())


def checkpoint_artifact(source: Source, content_hash: str, level: Level) -> Artifact:
    """A model's own files, measured as Transformers holds them at `level`."""
    weights, shape = source.checkpoint.weights.count, shape_of(source.config())
    kind, value_bytes = _TYPES[str(level.dtype)]
    return Artifact(
        path=str(source.folder.absolute()),
        sha256=content_hash,
        bytes=weights * value_bytes,
        bits_per_weight=8.0 * value_bytes,
        tensor_types={kind: weights},
        layers=shape.layers,
        width=shape.width,
        context_length=shape.context_length,
        kv_bytes_per_token=shape.kv_values_per_token * value_bytes,
        experts=shape.experts,
        format="torch",
    )


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except (ImportError, OSError, RuntimeError) as error:
        raise EdgeEvalError(
            f"torch cannot be loaded ({error}). Reinstall it: pip install --force-reinstall torch"
        ) from error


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
