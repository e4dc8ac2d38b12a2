"""The engines that build, inspect and run model files. Each format has a folder of its own."""

from __future__ import annotations

from pathlib import Path

from edgeeval.engines.base import Engine
from edgeeval.engines.gguf.engine import GgufEngine
from edgeeval.engines.onnx.engine import OnnxEngine
from edgeeval.engines.torch.engine import TorchEngine
from edgeeval.protocols import Session
from edgeeval.records import ArmSpec, Artifact

ENGINES: dict[str, Engine] = {"gguf": GgufEngine(), "onnx": OnnxEngine(), "torch": TorchEngine()}
DEFAULT_FORMAT = "gguf"


def inspect(name: str | Path) -> Artifact:
    """Measure a file or folder of the user's, with the engine that recognizes its name."""
    known = (engine for engine in ENGINES.values() if engine.recognizes(str(name)))
    return next(known, ENGINES[DEFAULT_FORMAT]).inspect(str(name))


def open_session(arm: ArmSpec) -> Session:
    """A Session in this process."""
    return ENGINES[arm.format].open(arm)
