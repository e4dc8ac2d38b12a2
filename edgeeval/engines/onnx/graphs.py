"""Reads an ONNX graph without its weights, and checks that it is a whole decoder."""

from __future__ import annotations

import math
import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from edgeeval.errors import InputError

_TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids")
_PAST = re.compile(r"past_key_values\.\d+\.(key|value)")
_CACHE_BYTES = {onnx.TensorProto.FLOAT: 4, onnx.TensorProto.FLOAT16: 2}
_EXPORT = "Export it with: optimum-cli export onnx --task text-generation-with-past"
# The protobuf fields that lead to the weights: a model's graph, its initializers, their raw data.
_WEIGHT_FIELDS = (7, 5, 9)


def read(file: Path) -> Any:
    try:
        with file.open("rb") as opened:
            if opened.read(64).startswith(b"version https://git-lfs"):
                raise InputError(f"{file}: a Git LFS pointer, not an ONNX file. Run: git lfs pull")
            with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model = onnx.load_from_string(_without(data, 0, len(data), _WEIGHT_FIELDS))
        if not model.graph.node or not model.opset_import:
            raise ValueError("no graph")
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from error
    except (DecodeError, ValueError, LookupError) as error:
        raise InputError(
            f"{file}: truncated, or not an ONNX file. Download or export it again."
        ) from error
    return model.graph


def _without(data: mmap.mmap, at: int, end: int, fields: tuple[int, ...]) -> bytes:
    """A protobuf message less one nested field. The library would copy it, up to 2 GB."""
    kept = bytearray()
    while at < end:
        start = at
        tag, at = _varint(data, at)
        head = data[start:at]
        if tag & 7 in (0, 2):
            size, at = _varint(data, at)
            size = size if tag & 7 else 0
        else:
            size = {1: 8, 5: 4}[tag & 7]
        at += size
        if at > end:
            raise ValueError("a field runs past its message")
        if tag != fields[0] << 3 | 2:
            kept += data[start:at]
        elif fields[1:]:
            inner = _without(data, at - size, at, fields[1:])
            # A length may be padded to five bytes of seven bits each.
            length = bytes(len(inner) >> 7 * i & 127 | (128 if i < 4 else 0) for i in range(5))
            kept += head + length + inner
    return bytes(kept)


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 127) << 7 * index
        if data[at + index] < 128:
            return value, at + index + 1
    raise ValueError("a number has no end")


def parts(graph: Any) -> Iterator[Any]:
    """The graph, and those inside its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from parts(attribute.g)


def type_name(tensor: Any) -> str:
    known = tensor.data_type in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(tensor.data_type)) if known else "UNDEFINED"


def stored_bytes(tensor: Any) -> int:
    name = type_name(tensor)
    width = re.search(r"\d+", name)
    bits = int(width[0]) if width else {"FLOAT": 32, "DOUBLE": 64}.get(name, 8)
    return int(-(-math.prod(tensor.dims) * bits // 8))


def data_files(graph: Any, file: Path) -> list[Path]:
    """The files that hold the graph's external tensors, each checked to hold them all."""
    ends: dict[str, int] = {}
    for part in parts(graph):
        constants = [a.t for node in part.node for a in node.attribute if a.HasField("t")]
        for tensor in (*part.initializer, *constants):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                place = {entry.key: entry.value for entry in tensor.external_data}
                name, offset = place.get("location", ""), place.get("offset", "0")
                if not offset.isdecimal():
                    raise InputError(f"{file}: damaged. Download or export it again.")
                ends[name] = max(ends.get(name, 0), int(offset) + stored_bytes(tensor))
    return [_data_file(file, name, end) for name, end in sorted(ends.items())]


def _data_file(file: Path, name: str, end: int) -> Path:
    path = file.parent / name
    # As in onnxruntime, a link may lead to where the graph's own link does: a hub cache's blobs.
    homes = (file.parent.resolve(), file.resolve().parent)
    if Path(name).is_absolute() or not any(path.resolve().is_relative_to(h) for h in homes):
        raise InputError(
            f"{file}: its weights, {name}, lie outside its folder, where onnxruntime will not "
            "read them. Put a copy of them in the folder, or export the model again."
        )
    if not path.is_file():
        raise InputError(f"{path}: missing, and {file.name} keeps its weights there.")
    if (size := path.stat().st_size) < end:
        raise InputError(
            f"{path}: truncated, with {size:,} of {end:,} bytes. Download or export it again."
        )
    return path


def cache_size(graph: Any, file: Path) -> tuple[int, int]:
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
