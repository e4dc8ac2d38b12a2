"""Reads and writes ONNX graphs whose weights stay in files beside them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from edgeeval.engines.onnx import DATA, GRAPH
from edgeeval.errors import InputError

# onnxruntime maps the data file into memory, and its kernels want aligned rows.
_ALIGNMENT = 64
# Its shape inference reads small tensors, such as a Reshape's sizes, from the graph only.
_INLINE_BYTES = 128


def read(file: Path) -> Any:
    """The graph in `file`, with its external weights left on disk."""
    try:
        with file.open("rb") as opened:
            if opened.read(64).startswith(b"version https://git-lfs"):
                raise InputError(f"{file}: a Git LFS pointer, not an ONNX file. Run: git lfs pull")
        model = onnx.load(file, format="protobuf", load_external_data=False)
        if not model.graph.node or not model.opset_import:
            raise ValueError("no graph")
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from error
    except (DecodeError, ValueError) as error:
        raise InputError(
            f"{file}: truncated, or not an ONNX file. Download or export it again."
        ) from error
    return model.graph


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


class Writer:
    """Writes a model into a new `folder` one tensor at a time, so that it needs little memory."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._tensors: list[Any] = []

    def add(self, name: str, values: np.ndarray) -> str:
        if values.nbytes <= _INLINE_BYTES:
            self._tensors.append(onnx.numpy_helper.from_array(values, name))
            return name
        with (self._folder / DATA).open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": DATA, "offset": file.tell(), "length": values.nbytes}
            file.write(np.ascontiguousarray(values).data)
        tensor = onnx.TensorProto(
            name=name,
            dims=values.shape,
            data_type=onnx.helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
        )
        self._tensors.append(tensor)
        return name

    def finish(self, model: Any, nodes: list[Any]) -> None:
        """Write `model` with these nodes and the added tensors in place of its own."""
        for field, items in (("node", nodes), ("initializer", self._tensors)):
            model.graph.ClearField(field)
            getattr(model.graph, field).extend(items)
        (self._folder / GRAPH).write_bytes(model.SerializeToString(deterministic=True))
