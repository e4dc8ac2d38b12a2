"""Measures an ONNX model: its hash, true bits per weight and tensor types."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from edgeeval.engines.onnx import GRAPH, graphs
from edgeeval.errors import InputError
from edgeeval.files import file_sha256, read_text
from edgeeval.models.checkpoint import Shape, shape_of, ties_embeddings
from edgeeval.models.source import export_folder
from edgeeval.records import Artifact, digest

_GENAI_CONFIG = "genai_config.json"
_TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids")
_PAST = re.compile(r"past_key_values\.\d+\.(key|value)")
_CACHE_BYTES = {onnx.TensorProto.FLOAT: 4, onnx.TensorProto.FLOAT16: 2}
_EXPORT = "Export it with: optimum-cli export onnx --task text-generation-with-past"
_NAMES = {"FLOAT": "F32", "FLOAT16": "F16", "BFLOAT16": "BF16", "DOUBLE": "F64"}
_INDEX_TYPES = {"INT64", "INT32", "BOOL"}
_ROTARY = re.compile(r"rotary|inv_freq|(cos|sin)_cache")
_VIEWS = {"Cast", "DequantizeLinear", "Identity", "Reshape", "Transpose"}
_LOOK_UPS = {"Gather", "GatherBlockQuantized"}
# By operator, the inputs that hold scales and zero points.
_SCALING = {
    "MatMulNBits": (2, 3, 4),
    "GatherBlockQuantized": (2, 3),
    "DequantizeLinear": (1, 2),
    "MatMulInteger": (2, 3),
}
# onnxruntime's dynamic quantizer applies a scale with a plain Mul, so only its name tells.
_SCALE_SUFFIX = "_scale"


def inspect_onnx(file: Path) -> Artifact:
    """Check that the graph in `file` is one whole decoder, and measure it."""
    graph = graphs.read(file)
    data = graphs.data_files(graph, file)
    kv_values, kv_value_bytes = _cache_size(graph, file)
    config = _config(file)
    shape = shape_of(config)
    counts, stored_bytes = _count_weights(graph, shape, ties_embeddings(config))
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
        name=export_folder(file).name if file.name == GRAPH else None,
    )


def _config(file: Path) -> dict[str, Any]:
    folder = export_folder(file)
    places = [folder / "config.json", file.parent / "config.json", file.parent / _GENAI_CONFIG]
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


def _cache_size(graph: Any, file: Path) -> tuple[int, int]:
    """A token's values in the key/value cache (0 where the graph does not say), and their size."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = {v.name: v.type.tensor_type for v in graph.input if v.name not in stored}
    past = {name: kind for name, kind in inputs.items() if _PAST.fullmatch(name)}
    if unknown := [name for name in inputs if name not in (*_TOKEN_INPUTS, *past)]:
        raise InputError(
            f"{file}: has inputs that are unknown here, such as {unknown[0]}. {_EXPORT}"
        )
    if not past:
        raise InputError(f"{file}: has no key/value cache among its inputs. {_EXPORT}")
    present = [name.replace("past_key_values", "present") for name in past]
    known = {*inputs, *(value.name for value in graph.output)}
    if lacking := [name for name in (*_TOKEN_INPUTS[:2], "logits", *present) if name not in known]:
        raise InputError(f"{file}: has no {lacking[0]}. {_EXPORT}")
    kinds = {kind.elem_type for kind in past.values()}
    shapes = [kind.shape.dim for kind in past.values()]
    if len(kinds) > 1 or not kinds <= _CACHE_BYTES.keys() or any(len(s) != 4 for s in shapes):
        raise InputError(
            f"{file}: its key/value cache is not fp32 or fp16 by batch, head and token. {_EXPORT}"
        )
    values = sum(shape[1].dim_value * shape[3].dim_value for shape in shapes)
    return values, _CACHE_BYTES[kinds.pop()]


def _count_weights(graph: Any, shape: Shape, tied: bool) -> tuple[Counter[str], int]:
    """The weights counted by type, and the bytes that hold them with their scales.

    A tied head that is stored apart from its embedding adds bytes, but no weights.
    """
    tensors = {
        tensor.name: tensor
        for part in graphs.parts(graph)
        for tensor in part.initializer
        if math.prod(tensor.dims) > 1
        and graphs.type_name(tensor) not in _INDEX_TYPES
        and not _ROTARY.search(tensor.name)
    }
    embedding_size = shape.vocabulary * shape.width
    tables: dict[str, tuple[str, int]] = {}
    operands: dict[str, tuple[str, int]] = {}
    for node, index, tensor in _uses(graph, tensors):
        kind, count = _unpacked(node, index, tensor)
        if node.op_type not in _LOOK_UPS:
            operands[tensor.name] = kind, count
        elif tensor.dims[0] == shape.vocabulary:
            # Its rows may be padded to whole blocks.
            tables[tensor.name] = kind, min(count, embedding_size or count)
        else:
            tables[tensor.name] = kind, count
    heads = [name for name, (_, count) in operands.items() if count == embedding_size]
    if tied and heads and tables and not tables.keys() & operands.keys():
        del operands[heads[-1]]
    counts: Counter[str] = Counter()
    for kind, count in (tables | operands).values():
        counts[kind] += count
    return counts, sum(map(graphs.stored_bytes, tensors.values()))


def _uses(graph: Any, tensors: dict[str, Any]) -> Iterator[tuple[Any, int, Any]]:
    """Each node that computes with one of `tensors` as weights, and at which of its inputs."""
    origins = dict(tensors)
    for node in (node for part in graphs.parts(graph) for node in part.node):
        for index, name in enumerate(node.input):
            if name not in origins or index in _SCALING.get(node.op_type, ()):
                continue
            if node.op_type in _VIEWS:
                origins[node.output[0]] = origins[name]
            elif node.op_type != "Shape" and not origins[name].name.endswith(_SCALE_SUFFIX):
                yield node, index, origins[name]


def _unpacked(node: Any, index: int, tensor: Any) -> tuple[str, int]:
    """The type and number of the weights that `node` finds in `tensor`, its input `index`."""
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    bits = settings.get("bits") or 4
    if (node.op_type, index) == ("MatMulNBits", 1):
        return f"INT{bits}", settings.get("K", 0) * settings.get("N", 0)
    if node.op_type == "GatherBlockQuantized" and graphs.type_name(tensor) == "UINT8":
        return f"INT{bits}", math.prod(tensor.dims) * 8 // bits
    name = graphs.type_name(tensor)
    return _NAMES.get(name, name.removeprefix("U")), math.prod(tensor.dims)
