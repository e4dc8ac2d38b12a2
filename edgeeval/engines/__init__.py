"""The engines that build, inspect and run model files. Each format has a folder of its own."""

from __future__ import annotations

from pathlib import Path

from edgeeval.engines.base import Engine
from edgeeval.engines.gguf.engine import GgufEngine
from edgeeval.engines.onnx.engine import OnnxEngine
from edgeeval.engines.torch.engine import TorchEngine
from edgeeval.errors import InputError
from edgeeval.protocols import Session
from edgeeval.records import ArmSpec, Artifact

ENGINES: dict[str, Engine] = {"gguf": GgufEngine(), "onnx": OnnxEngine(), "torch": TorchEngine()}
DEFAULT_FORMAT = "gguf"


def inspect(name: str | Path) -> Artifact:
    """Measure a file or folder of the user's, with the engine that recognizes its name.

    The name may end in a variant, as in model.gguf+kv4.
    """
    file, variant = split_variant(str(name))
    known = (engine for engine in ENGINES.values() if engine.recognizes(file))
    return in_variant(next(known, ENGINES[DEFAULT_FORMAT]).inspect(file), variant)


def split_variant(name: str) -> tuple[str, str]:
    """A level's or a file's name, and the variant after its `+` or else ""."""
    before, plus, variant = name.rpartition("+")
    known = any(variant.lower() in each.variants() for each in ENGINES.values())
    return (before, variant.lower()) if plus and known else (name, "")


def in_variant(artifact: Artifact, variant: str) -> Artifact:
    engine = ENGINES[artifact.format]
    if variant and variant not in engine.variants():
        raise InputError(f"{artifact.path}: {engine.package} has no +{variant}.")
    return engine.with_variant(artifact, variant) if variant else artifact


def open_session(arm: ArmSpec) -> Session:
    """A Session in this process."""
    return ENGINES[arm.format].open(arm)
