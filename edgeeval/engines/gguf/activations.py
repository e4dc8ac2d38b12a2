"""Makes an importance matrix: the mean square of each weight matrix's input, by column.

It watches llama.cpp evaluate chats on the CPU, so it needs the GGUF file alone.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from edgeeval import host
from edgeeval.engines.gguf import llama, prefill
from edgeeval.engines.gguf.context import CHUNK, Context
from edgeeval.engines.openmp import adaptive_spinning
from edgeeval.engines.sizing import round_up
from edgeeval.errors import InputError
from edgeeval.protocols import Query
from edgeeval.threads import merged

_PRODUCTS = (b"MUL_MAT", b"MUL_MAT_ID")
_WATCHED = ("blk.", "output.weight")


class _Tensor(ctypes.Structure):
    """The start of `struct ggml_tensor`, as the pinned llama.cpp lays it out."""


_Tensor._fields_ = [
    ("type", ctypes.c_int),
    ("buffer", ctypes.c_void_p),
    ("ne", ctypes.c_int64 * 4),
    ("nb", ctypes.c_size_t * 4),
    ("op", ctypes.c_int),
    ("op_params", ctypes.c_int32 * 16),
    ("flags", ctypes.c_int32),
    ("src", ctypes.POINTER(_Tensor) * 10),
    ("view_src", ctypes.c_void_p),
    ("view_offs", ctypes.c_size_t),
    ("data", ctypes.c_void_p),
    ("name", ctypes.c_char * 64),
]


class _Sums:
    """By tensor, for each of its experts: the sum of its squared inputs, and their number."""

    def __init__(self) -> None:
        self.found: dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]] = {}
        self.error: Exception | None = None
        self._name_of = functools.cache(llama.ggml_function("ggml_op_name", ctypes.c_char_p))

    def watch(self, address: int, asking: bool, _: Any) -> bool:
        """llama.cpp asks whether each node is wanted, and calls again once a wanted one is done."""
        node = _Tensor.from_address(address)
        if asking:
            return self._wants(node)
        # An exception cannot pass through llama.cpp.
        try:
            self._add(node)
        except Exception as error:
            self.error = error
        return True

    def _wants(self, node: _Tensor) -> bool:
        if self._name_of(node.op) not in _PRODUCTS:
            return False
        name: str = node.src[0].contents.name.decode()
        is_float = node.src[1].contents.type == gguf.GGMLQuantizationType.F32
        return is_float and name.startswith(_WATCHED) and name.endswith(".weight")

    def _add(self, node: _Tensor) -> None:
        weight, squares = node.src[0].contents, np.square(_values(node.src[1].contents, np.float32))
        matrices, columns = weight.ne[2], weight.ne[0]
        empty = np.zeros((matrices, columns)), np.zeros(matrices)
        sums, counts = self.found.setdefault(weight.name.decode(), empty)
        if node.src[2]:
            # By token and slot: the expert that was chosen, and its input.
            experts = _values(node.src[2].contents, np.int32)[0, 0]
            np.add.at(sums, experts, np.broadcast_to(squares[0], (*experts.shape, columns)))
            np.add.at(counts, experts, 1)
        else:
            by_matrix = squares.swapaxes(0, 1).reshape(matrices, -1, columns)
            sums += by_matrix.sum(axis=1, dtype=np.float64)
            counts += by_matrix.shape[1]


def _values(tensor: _Tensor, kind: type) -> NDArray[Any]:
    """A view of a tensor in the main memory, with its fastest axis last."""
    shape, strides = tuple(reversed(tensor.ne)), tuple(reversed(tensor.nb))
    if not all(shape):
        return np.zeros(shape, kind)
    size = 4 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    memory = memoryview((ctypes.c_char * size).from_address(tensor.data))
    return np.ndarray(shape, kind, memory, 0, strides)


def write_imatrix(
    original: Path, chats: Sequence[Query], target: Path
) -> Generator[None, None, None]:
    """Write the matrix in llama-imatrix's GGUF format. It yields after each chat."""
    sums, library = _Sums(), llama.library()
    size = round_up(max(chat.length for chat in chats), CHUNK)
    watcher = library.ggml_backend_sched_eval_callback(sums.watch)
    model = llama.load_model(original)
    try:
        shape = (model, 1, size, host.threads())
        context = Context(*shape, single=True, outputs=prefill.OUTPUTS, watcher=watcher)
        with closing(context):

            def evaluate() -> Generator[None, None, None]:
                rows = prefill.run(context, chats)
                for chat in chats:
                    for _ in range(chat.positions):
                        next(rows)
                    yield

            # On the main thread, a Ctrl-C that landed in the watcher would be lost.
            with adaptive_spinning():
                yield from merged([evaluate()], lambda: setattr(context, "cancelled", True))
    finally:
        library.llama_model_free(model)
    if sums.error:
        raise sums.error
    _write(sums, len(chats), target)


def _write(sums: _Sums, chats: int, target: Path) -> None:
    writer = gguf.GGUFWriter(target, "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["chats"])
    writer.add_uint32("imatrix.chunk_count", chats)
    writer.add_uint32("imatrix.chunk_size", CHUNK)
    for name, (squares, counts) in sorted(sums.found.items()):
        if not np.isfinite(squares).all():
            raise InputError(f"The input of {name} is not finite, so no matrix can be made.")
        writer.add_tensor(f"{name}.in_sum2", squares.astype(np.float32))
        writer.add_tensor(f"{name}.counts", counts.astype(np.float32)[:, None])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
