"""Lists the tensors in a checkpoint's files, and compares two, without loading the model."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval import processes
from edgeeval.errors import InputError

_MAX_HEADER_BYTES = 100_000_000
_BLOCK_VALUES = 2**22
# numpy's name for each type that unquantized weights come in. It has none for bfloat16.
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_TORCH_TYPES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}


@dataclass(frozen=True)
class Tensor:
    """`offset` is where it starts in a safetensors file."""

    name: str
    file: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        """Whether it holds floats of 16 bits or more."""
        return self.dtype in _FLOATS


def read(files: Sequence[Path]) -> list[Tensor]:
    for file in files:
        if file.stat().st_size < 200 and b"git-lfs" in file.read_bytes():
            raise InputError(f"{file}: a Git LFS pointer. Run: git lfs pull")
    # Pickled files need torch, which is kept out of this process.
    if files[0].suffix == ".bin":
        return processes.call(_read_pickles, files)
    return [tensor for file in files for tensor in _read_header(file)]


def equal(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of floats hold the same values, in whatever types."""
    if first.shape != second.shape:
        return False
    if first.file.suffix == ".bin":
        return processes.call(_equal_pickles, first, second)
    import numpy as np

    def block(tensor: Tensor, start: int) -> Any:
        kind = np.dtype(_FLOATS[tensor.dtype])
        count = min(_BLOCK_VALUES, tensor.size - start)
        values = np.fromfile(tensor.file, kind, count, offset=tensor.offset + start * kind.itemsize)
        if first.dtype == second.dtype:
            return values.view(f"u{kind.itemsize}")
        return (values.astype("<u4") << 16).view("<f4") if tensor.dtype == "BF16" else values

    starts = range(0, first.size, _BLOCK_VALUES)
    return all(np.array_equal(block(first, start), block(second, start)) for start in starts)


def _read_header(path: Path) -> list[Tensor]:
    damaged = InputError(f"{path}: truncated, or not a safetensors file. Download it again.")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length <= _MAX_HEADER_BYTES else 0))
        entries = {name: entry for name, entry in header.items() if name != "__metadata__"}
        end = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        if path.stat().st_size < 8 + length + end:
            raise damaged
        return [
            Tensor(name, path, e["dtype"], tuple(e["shape"]), 8 + length + e["data_offsets"][0])
            for name, e in entries.items()
        ]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged from error


def _unpickled(path: Path) -> dict[str, Any]:
    import torch

    try:
        state = torch.load(path, "cpu", mmap=zipfile.is_zipfile(path), weights_only=True)
        return {name: value for name, value in state.items() if torch.is_tensor(value)}
    # A damaged pickle can raise anything.
    except Exception as error:
        raise InputError(
            f"{path}: truncated, or not a file of plain torch weights. Download it again."
        ) from error


def _read_pickles(files: Sequence[Path]) -> list[Tensor]:
    return [
        Tensor(name, file, _TORCH_TYPES.get(kind, kind), tuple(value.shape))
        for file in files
        for name, value in _unpickled(file).items()
        if (kind := str(value.dtype).removeprefix("torch."))
    ]


def _equal_pickles(first: Tensor, second: Tensor) -> bool:
    return bool((_unpickled(first.file)[first.name] == _unpickled(second.file)[second.name]).all())
