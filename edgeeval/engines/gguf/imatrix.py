"""Reads llama-imatrix's importance matrices, in its GGUF format and its older .dat format.

The values that come out are those that llama-quantize hands to the quantizer, to the last bit.
"""

from __future__ import annotations

import math
import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from edgeeval.engines.gguf.inspection import (
    IMATRIX_FILE,
    IMATRIX_SHA256,
    metadata_value,
    open_gguf,
    tensors_of,
)
from edgeeval.errors import InputError
from edgeeval.files import file_sha256

_Values = dict[str, NDArray[np.float32]]
_TENSOR_NAME = re.compile(rb"[\w.-]+")
_MOST_NAME_BYTES = 256
_MOST_TEXT_BYTES = 127
# A few small matrices, such as convolutions, are no operand of a product and get no entry.
_LEAST_COVERED = 0.9
_REMAKE = "Make one with: llama-imatrix -m MODEL.gguf -f TEXT"


@dataclass(frozen=True)
class Imatrix:
    """`values` holds, for each tensor, the mean squared input of each column of each expert."""

    path: Path
    sha256: str
    dataset: str
    chunks: int
    values: _Values = field(repr=False, compare=False)

    def metadata(self) -> dict[str, str | int]:
        """What a quantized file records. It holds the file's name, so cache keys need all of it."""
        keys: dict[str, str | int] = {
            IMATRIX_FILE: _short(self.path.name),
            IMATRIX_SHA256: self.sha256,
            "quantize.imatrix.dataset": _short(re.split(r"[/\\]", self.dataset)[-1]),
            "quantize.imatrix.entries_count": len(self.values),
            "quantize.imatrix.chunks_count": max(self.chunks, 0),
        }
        return {key: value for key, value in keys.items() if value}

    def require_fit(self, source: Path) -> None:
        """Refuse a matrix for other shapes than those of the GGUF `source`."""
        if problem := self._misfit(source):
            raise InputError(f"{self.path} was not made for this model: {problem}. {_REMAKE}")

    def _misfit(self, source: Path) -> str | None:
        reader = open_gguf(source)
        shapes = {
            tensor.name: [int(size) for size in tensor.shape] for tensor in tensors_of(source)
        }
        for name, values in self.values.items():
            if name not in shapes:
                return f"it has values for {name}, which the model lacks"
            columns = shapes[name][0] * math.prod(shapes[name][2:])
            if values.size != columns:
                return f"it has {values.size} values for {name}, which needs {columns}"
        architecture = metadata_value(reader, "general.architecture")
        # Layers that draft further tokens do not run in llama-imatrix.
        layers, drafting = (
            metadata_value(reader, f"{architecture}.{key}") or 0
            for key in ("block_count", "nextn_predict_layers")
        )
        prefixes = tuple(f"blk.{layer}." for layer in range(layers - drafting))
        weights = {
            name: math.prod(shape)
            for name, shape in shapes.items()
            if name.startswith(prefixes) and name.endswith(".weight") and len(shape) > 1
        }
        covered = {name: size for name, size in weights.items() if name in self.values}
        seen, needed = ({name.split(".")[1] for name in names} for names in (covered, weights))
        if seen != needed:
            return f"it covers {len(seen)} of the model's {len(needed)} layers"
        if sum(covered.values()) < _LEAST_COVERED * sum(weights.values()):
            return f"it covers {len(covered)} of the model's {len(weights)} weight matrices"
        return None


def read_imatrix(path: Path) -> Imatrix:
    path = path.expanduser()
    try:
        with path.open("rb") as file, np.errstate(all="ignore"):
            start = file.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise InputError(f"{path}: a Git LFS pointer, not a matrix. Run: git lfs pull")
            file.seek(0)
            values, dataset, chunks = _gguf(path) if start[:4] == b"GGUF" else _legacy(path, file)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}).") from error
    for name, entry in values.items():
        if not np.isfinite(entry).all() or entry.min() < 0:
            raise InputError(f"{path}: {name} has non-finite or negative values. {_REMAKE}")
    return Imatrix(path, file_sha256(path), dataset, chunks, values)


def _gguf(path: Path) -> tuple[_Values, str, int]:
    reader = open_gguf(path)
    tensors = {tensor.name: tensor.data.reshape(-1) for tensor in reader.tensors}
    parts = [name.rpartition(".") for name in tensors]
    names = sorted({name for name, _, part in parts if part in ("in_sum", "in_sum2", "counts")})
    datasets, chunks, chunk_size = (
        metadata_value(reader, f"imatrix.{key}")
        for key in ("datasets", "chunk_count", "chunk_size")
    )
    if not names or not isinstance(chunks, int) or None in (datasets, chunk_size):
        raise InputError(f"{path}: a GGUF file, but not an importance matrix. {_REMAKE}")
    values = {}
    for name in names:
        sums, counts = (
            tensors.get(f"{name}.{part}", np.empty(0)) for part in ("in_sum2", "counts")
        )
        whole = all(part.size and part.dtype == np.float32 for part in (sums, counts))
        if not whole or sums.size % counts.size or not np.isfinite(counts).all():
            raise InputError(f"{path}: the sums and counts of {name} are damaged. {_REMAKE}")
        counts = np.floor(counts.astype(np.float64) + 0.5).astype(np.float32)[:, None]
        # An expert that no token reached gets equal weights.
        values[name] = np.where(counts > 0, sums.reshape(counts.size, -1) / counts, 1).reshape(-1)
    return values, str(datasets[0]) if datasets and isinstance(datasets, list) else "", chunks


def _legacy(path: Path, file: BinaryIO) -> tuple[_Values, str, int]:
    size = os.fstat(file.fileno()).st_size

    def take(count: int) -> bytes:
        if not 0 < count <= size - file.tell():
            raise EOFError
        return file.read(count)

    def number() -> int:
        return int(struct.unpack("<i", take(4))[0])

    # The format has no signature, so only a first tensor's name tells it from any other file.
    values, name = {}, None
    with suppress(EOFError):
        entries = number()
        for _ in range(entries):
            length = number()
            if length > _MOST_NAME_BYTES or not (found := _TENSOR_NAME.fullmatch(take(length))):
                break
            name, calls = found[0].decode(), number()
            sums = np.frombuffer(take(4 * number()), "<f4").astype(np.float32)
            values[name] = sums / np.float32(max(calls, 1))
    if name is None:
        raise InputError(f"{path}: not an importance matrix. {_REMAKE}")
    if len(values) != entries:
        raise InputError(f"{path}: this matrix is truncated or damaged. Download or make it again.")
    dataset, chunks = "", 0
    with suppress(EOFError):
        chunks = number()
        dataset = take(number()).partition(b"\0")[0].decode(errors="replace")
    return values, dataset, chunks


def _short(text: str) -> str:
    """As much as llama.cpp's metadata overrides can carry, in whole characters."""
    return text.encode(errors="replace")[:_MOST_TEXT_BYTES].decode(errors="ignore")
