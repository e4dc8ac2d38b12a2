"""Writes an ONNX model one tensor at a time, so that its size is bound by the disk alone."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeeval.engines.onnx.layout import DATA, GRAPH

# onnxruntime maps the data file into memory, and its kernels want aligned rows.
_ALIGNMENT = 64
# Its shape inference reads small tensors, such as a Reshape's sizes, from the graph only.
_INLINE_BYTES = 128


class Writer:
    """Makes `folder`, and fills it with the tensors that it is given and then with their graph."""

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
