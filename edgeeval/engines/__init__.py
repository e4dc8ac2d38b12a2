"""Engines that turn prompt ids into reply ids."""

from __future__ import annotations

from edgeeval.engines.gguf.session import LlamaCppBackend
from edgeeval.engines.onnx.session import OnnxBackend
from edgeeval.engines.profiles import ProfiledBackend, find_profile
from edgeeval.engines.torch.session import Stage, TorchBackend
from edgeeval.records import Artifact, Device, Format

__all__ = [
    "Engine",
    "LlamaCppBackend",
    "OnnxBackend",
    "TorchBackend",
    "cache_copies",
    "open_backend",
]

Engine = LlamaCppBackend | OnnxBackend | TorchBackend | ProfiledBackend
_FILE_ENGINES: dict[str, type[LlamaCppBackend | OnnxBackend]] = {
    "gguf": LlamaCppBackend,
    "onnx": OnnxBackend,
}


def cache_copies(form: Format) -> int:
    """How many times over a format's engine holds the KV cache."""
    return _FILE_ENGINES.get(form, TorchBackend).CACHE_COPIES


def open_backend(
    artifact: Artifact,
    *,
    device: Device | None = None,
    batch: int | None = None,
    threads: int | None = None,
    stage: Stage | None = None,
    trusted: bool = False,
) -> Engine:
    """The backend for an artifact's format. `stage` and `trusted` concern torch alone."""
    if engine := _FILE_ENGINES.get(artifact.format):
        if profile := device and find_profile(device.kind):
            inner = engine(artifact, batch=batch, threads=threads or profile.usable_threads)
            return ProfiledBackend(inner, artifact, profile)
        return engine(artifact, device=device, batch=batch, threads=threads)
    return TorchBackend(
        artifact, device=device, batch=batch, threads=threads, stage=stage, trusted=trusted
    )
