"""Measures an ONNX model: its hash, true bits per weight and tensor types."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from edgeeval.engines.onnx.layout import GRAPH, model_file
from edgeeval.engines.onnx.support import require_installed
from edgeeval.errors import InputError
from edgeeval.files import file_sha256, read_text
from edgeeval.models.shape import shape_of, ties_embeddings
from edgeeval.records import Artifact, digest

_GENAI_CONFIG = "genai_config.json"


def inspect_onnx(path: Path) -> Artifact:
    """Check that `path`, a folder or its graph, is one whole ONNX decoder, and measure it."""
    file = model_file(path).absolute()
    require_installed(building=False)
    from edgeeval.engines.onnx import graphs, weights

    graph = graphs.read(file)
    data = graphs.data_files(graph, file)
    kv_values, kv_value_bytes = graphs.cache_size(graph, file)
    config = _config(file)
    shape = shape_of(config)
    counts, stored_bytes = weights.measure(graph, shape, ties_embeddings(config))
    if not counts:
        raise InputError(f"{file}: an ONNX file, but it holds no language model's weights.")
    return Artifact(
        path=str(file.parent if file.name == GRAPH else file),
        sha256=digest(file_sha256(file), [file_sha256(part) for part in data]),
        bytes=sum(part.stat().st_size for part in (file, *data)),
        bits_per_weight=8 * stored_bytes / counts.total(),
        tensor_types=dict(counts.most_common()),
        layers=shape.layers,
        width=shape.width,
        context_length=_traced_context(config) or shape.context_length,
        kv_bytes_per_token=(kv_values or shape.kv_values_per_token) * kv_value_bytes,
        experts=shape.experts,
        format="onnx",
    )


def _config(file: Path) -> dict[str, Any]:
    # Hub repositories keep their graphs in onnx/, below the config.
    folders = [file.parent, *([file.parent.parent] if file.parent.name == "onnx" else [])]
    places = [*(folder / "config.json" for folder in folders), file.parent / _GENAI_CONFIG]
    if not (path := next(filter(Path.is_file, places), None)):
        raise InputError(
            f"{file.parent}: no config.json beside {file.name}. Copy it from the original model."
        )
    try:
        config = json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error
    if not isinstance(config, dict):
        raise InputError(f"{path}: not a JSON object.")
    return _from_genai(config, path) if path.name == _GENAI_CONFIG else config


def _from_genai(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """The sizes of an onnxruntime-genai export, under the names that config.json gives them."""
    try:
        model = config["model"]
        return {
            **model["decoder"],
            "head_dim": model["decoder"]["head_size"],
            "vocab_size": model["vocab_size"],
            "max_position_embeddings": model["context_length"],
            # Its builder stores a tied head once.
            "tie_word_embeddings": False,
        }
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path}: does not give the model's sizes. Copy config.json from the original model "
            "into its folder."
        ) from error


def _traced_context(config: dict[str, Any]) -> int:
    """LongRoPE changes its frequencies past this length, in a branch that a trace leaves out."""
    scaling = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(scaling, dict) or "long_factor" not in scaling:
        return 0
    length = {**scaling, **config}.get("original_max_position_embeddings")
    return length if isinstance(length, int) else 0
