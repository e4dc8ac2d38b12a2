"""Lists, compares and renames the tensors in a checkpoint's files, without loading the model."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Mapping, Sequence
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
    """`offset` is where it starts in a safetensors file. `stored_name` is set if it is renamed."""

    name: str
    file: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    stored_name: str = ""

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


def write_renamed(source: Path, target: Path, names: Mapping[str, str | None]) -> None:
    """Copy a weight file, with these tensors under other names, or left out where that is None."""
    if source.suffix == ".bin":
        processes.call(_rename_pickle, source, target, names)
        return
    length, entries = _entries(source)
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    spans, size = [], 0
    for name, entry in sorted(entries.items(), key=lambda each: each[1]["data_offsets"]):
        if new := names.get(name, name):
            start, end = entry["data_offsets"]
            header[new] = entry | {"data_offsets": [size, size := size + end - start]}
            spans.append((start, end))
    text = json.dumps(header).encode()
    # The tensors start at a multiple of eight bytes.
    text += b" " * (-len(text) % 8)
    with source.open("rb") as old, target.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start, end in spans:
            old.seek(8 + length + start)
            for at in range(start, end, _BLOCK_VALUES):
                file.write(old.read(min(_BLOCK_VALUES, end - at)))


def _entries(path: Path) -> tuple[int, dict[str, Any]]:
    """The length of a safetensors file's header, and what it says of each tensor."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= _MAX_HEADER_BYTES else 0))
    return length, {name: entry for name, entry in header.items() if name != "__metadata__"}


def _read_header(path: Path) -> list[Tensor]:
    damaged = InputError(f"{path}: truncated, or not a safetensors file. Download it again.")
    try:
        length, entries = _entries(path)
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
    one, other = (_unpickled(each.file)[each.stored_name or each.name] for each in (first, second))
    return bool((one == other).all())


def _rename_pickle(source: Path, target: Path, names: Mapping[str, str | None]) -> None:
    import torch

    state = _unpickled(source).items()
    torch.save({new: value for name, value in state if (new := names.get(name, name))}, target)
