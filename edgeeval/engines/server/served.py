"""What a llama-server says that it serves, and whether that can be one of our files."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.engines.gguf import llama
from edgeeval.engines.server.link import Link
from edgeeval.errors import InputError
from edgeeval.records import Artifact
from edgeeval.remote.bodies import at


@dataclass(frozen=True)
class Shape:
    """All that a server tells of its weights. It has no hash of them."""

    parameters: int
    tensor_bytes: int
    vocabulary: int
    width: int

    def __str__(self) -> str:
        return (
            f"{self.parameters:,} parameters in {self.tensor_bytes:,} bytes, "
            f"vocabulary {self.vocabulary:,}, width {self.width:,}"
        )

    def fits(self, file: Shape) -> bool:
        # A model that also reads images reports its input's width, a multiple of its own.
        return (
            (self.parameters, self.tensor_bytes) == (file.parameters, file.tensor_bytes)
            and self.vocabulary == file.vocabulary
            and self.width % (file.width or 1) == 0
        )


@dataclass(frozen=True)
class Served:
    """`file` is the GGUF's name on the server, and `context` the tokens that one request gets."""

    name: str
    file: str
    shape: Shape
    context: int
    build: str

    def __str__(self) -> str:
        return f"{self.file} ({self.shape})"


def shape_of(artifact: Artifact) -> Shape:
    parameters = sum(artifact.tensor_types.values())
    tensor_bytes = round(artifact.bits_per_weight * parameters / 8)
    vocabulary = _vocabulary(artifact.path, artifact.sha256)
    return Shape(parameters, tensor_bytes, vocabulary, artifact.width)


@functools.cache
def _vocabulary(path: str, sha256: str) -> int:
    """The hash tells apart files that had one path."""
    library, model = llama.library(), llama.load_model(Path(path), vocab_only=True)
    try:
        return int(library.llama_vocab_n_tokens(library.llama_model_get_vocab(model)))
    finally:
        library.llama_model_free(model)


def reported_shape(models: Any) -> Shape | None:
    """From the answer to /v1/models, if that is a llama-server's with one model."""
    names = ("n_params", "size", "n_vocab", "n_embd")
    values = [at(models, "data", 0, "meta", name) for name in names]
    if all(isinstance(value, int) for value in values) and len(models["data"]) == 1:
        return Shape(*values)
    return None


def describe(link: Link) -> Served:
    models, props = link.call("/v1/models").body, link.call("/props").body
    shape, context = reported_shape(models), at(props, "default_generation_settings", "n_ctx")
    if shape is None or not isinstance(context, int):
        raise InputError(f"{link.name} does not describe its model as a llama-server does.")
    adapters = link.call("/lora-adapters").body
    if isinstance(adapters, list) and any(at(adapter, "scale") for adapter in adapters):
        raise InputError(
            f"{link.name} applies a LoRA adapter, so its replies are not those of the GGUF file. "
            "Start it without --lora, or merge the adapter into the model."
        )
    name = str(at(models, "data", 0, "id"))
    file = re.split(r"[/\\]", str(at(props, "model_path") or name))[-1]
    quoted = link.endpoint.quoted
    build = quoted(str(at(props, "build_info") or "of an unknown build"))
    return Served(quoted(name), quoted(file), shape, context, build)
