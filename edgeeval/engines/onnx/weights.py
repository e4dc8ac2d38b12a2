"""Tells an ONNX graph's weights from their scales and from its other constants."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from edgeeval.engines.onnx import graphs
from edgeeval.models.shape import Shape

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


def measure(graph: Any, shape: Shape, tied: bool) -> tuple[Counter[str], int]:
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
