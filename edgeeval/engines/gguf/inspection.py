"""Measures a GGUF file: its hash, true bits per weight and tensor types."""

from __future__ import annotations

import functools
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import gguf

from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.records import Artifact

IMATRIX_FILE = "quantize.imatrix.file"
IMATRIX_SHA256 = "quantize.imatrix.sha256"
_LONG_ARRAY = 1024
_KV_VALUE_BYTES = 2


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """Steps over the vocabulary's long arrays, which the library takes seconds to parse."""

    def _get_field_parts(self, offset: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY:
            data = memoryview(self.data)
            element, count = struct.unpack_from("<IQ", data, offset)
            if count > _LONG_ARRAY:
                end = offset + 12
                if element == gguf.GGUFValueType.STRING:
                    for _ in range(count):
                        end += 8 + struct.unpack_from("<Q", data, end)[0]
                else:
                    end += count * self.gguf_scalar_to_np[element]().itemsize
                return end - offset, [], [], [gguf.GGUFValueType.ARRAY]
        return super()._get_field_parts(offset, raw_type)


def inspect_gguf(path: Path) -> Artifact:
    """Check that `path` is one whole GGUF model, and measure it."""
    reader = open_gguf(path)
    value = functools.partial(metadata_value, reader)
    if (value("split.count") or 1) > 1:
        raise InputError(f"{path}: one part of a split GGUF. Join it: llama-gguf-split --merge.")
    architecture = value("general.architecture")

    def size(key: str) -> int:
        found = value(f"{architecture}.{key}") or 0
        return int(max(found) if isinstance(found, list) else found)

    if not reader.tensors or not size("context_length"):
        raise InputError(f"{path}: a GGUF file, but it holds no language model's weights.")
    weights: Counter[str] = Counter()
    for tensor in reader.tensors:
        weights[tensor.tensor_type.name] += int(tensor.n_elements)
    bits = 8 * sum(int(tensor.n_bytes) for tensor in reader.tensors)
    heads = size("attention.head_count")
    head_size = size("embedding_length") // heads if heads else 0
    per_head = sum(size(f"attention.{part}_length") or head_size for part in ("key", "value"))
    kv_values = size("block_count") * (size("attention.head_count_kv") or heads) * per_head
    # Older versions of llama-quantize record the whole path, and none records a hash.
    imatrix = value(IMATRIX_SHA256) or re.split(r"[/\\]", str(value(IMATRIX_FILE) or ""))[-1]
    return Artifact(
        path=str(path.absolute()),
        sha256=file_sha256(path),
        bytes=path.stat().st_size,
        bits_per_weight=bits / weights.total(),
        tensor_types=dict(weights.most_common()),
        layers=size("block_count"),
        width=size("embedding_length"),
        context_length=size("context_length"),
        kv_bytes_per_token=kv_values * _KV_VALUE_BYTES,
        experts=size("expert_count"),
        format="gguf",
        imatrix=str(imatrix) or None,
    )


def metadata_value(reader: _Reader, key: str) -> Any:
    field = reader.get_field(key)
    try:
        return field.contents() if field else None
    except UnicodeDecodeError:
        # llama-quantize cuts long names at a byte, which can split a character.
        return bytes(field.parts[-1]).decode(errors="replace")


def open_gguf(path: Path) -> _Reader:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not a GGUF file. Run: git lfs pull")
    if not start.startswith(b"GGUF"):
        raise InputError(f"{path}: not a GGUF file. For a Transformers folder, use --model.")
    try:
        return _Reader(path)
    except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
        if "GGMLQuantizationType" in str(error):
            raise InputError(f"{path}: holds an unknown tensor type ({error}).") from error
        raise InputError(
            f"{path}: this GGUF file is truncated or damaged. Download or convert it again."
        ) from error
