"""Finds a GGUF file by its path or Ollama name, and measures its hash, bits and tensor types."""

from __future__ import annotations

import functools
import os
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import gguf

from edgeeval import platforms
from edgeeval.errors import InputError
from edgeeval.files import file_sha256, read_cached_json
from edgeeval.records import Artifact, OllamaModel, digest

IMATRIX_FILE = "quantize.imatrix.file"
IMATRIX_SHA256 = "quantize.imatrix.sha256"
MIX = "quantize.mix"
_PART = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")
_HEAD_BYTES = 4096
_MODELFILE_FROM = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*FROM[ \t]+\S+\s*$", re.IGNORECASE | re.MULTILINE
)
_LONG_ARRAY = 1024
_BLOCK, _F16_SIZE_BITS, _F16_INFINITY = 2**18, 0x7FFF, 0x7C00
KV_VALUE_BYTES = 2
OLLAMA_PREFIX = "ollama:"
# The user's own store, then that of Ollama's Linux service.
_OLLAMA_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")
_OLLAMA_LAYER = "application/vnd.ollama.image."
_MOST_LISTED = 20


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
    count = value("split.count") or 1
    parts = _parts(path, reader)
    tensors = [t for part in parts for t in (reader if part == path else open_gguf(part)).tensors]
    if (
        count != len(parts)
        or value("split.no")
        or (value("split.tensors.count") or len(tensors)) != len(tensors)
    ):
        raise InputError(
            f"{path}: one part of a split GGUF, which llama.cpp finds the others of by name. Name "
            f"the first of all {count}, which ends in -00001-of-{count:05}.gguf."
        )
    size = functools.partial(_size, reader)
    if not tensors or not size("context_length"):
        raise InputError(f"{path}: a GGUF file, but it holds no language model's weights.")
    weights: Counter[str] = Counter()
    for tensor in tensors:
        weights[tensor.tensor_type.name] += int(tensor.n_elements)
    bits = 8 * sum(int(tensor.n_bytes) for tensor in tensors)
    heads = size("attention.head_count_kv") or size("attention.head_count")
    kv_values = size("block_count") * heads * sum(_head_sizes(reader))
    hashes = [file_sha256(part) for part in parts]
    # Older versions of llama-quantize record the whole path, and none records a hash.
    imatrix = value(IMATRIX_SHA256) or re.split(r"[/\\]", str(value(IMATRIX_FILE) or ""))[-1]
    return Artifact(
        path=str(path.absolute()),
        sha256=digest(hashes) if parts[1:] else hashes[0],
        bytes=sum(part.stat().st_size for part in parts),
        bits_per_weight=bits / weights.total(),
        tensor_types=dict(weights.most_common()),
        layers=size("block_count"),
        width=size("embedding_length"),
        context_length=size("context_length"),
        kv_bytes_per_token=kv_values * KV_VALUE_BYTES,
        experts=size("expert_count"),
        format="gguf",
        imatrix=str(imatrix) or None,
        name=stem_of(path.name) if parts[1:] else None,
        recipe={t.name: t.tensor_type.name for t in tensors if len(t.shape) > 1}
        if value(MIX)
        else None,
    )


def part_names(name: str) -> list[str]:
    """The names of all the parts of a split file, from that of any. Another file has one."""
    if not (match := _PART.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{n:05}-of-{match[2]}.gguf" for n in range(1, max(int(match[2]), 1) + 1)]


def stem_of(name: str) -> str:
    return match[1] if (match := _PART.fullmatch(name)) else name.rpartition(".")[0]


def parts_of(path: Path) -> list[Path]:
    """The files of a model: where it says that it is split, those beside it too."""
    return _parts(path, open_gguf(path))


def _parts(path: Path, reader: _Reader) -> list[Path]:
    is_split = (metadata_value(reader, "split.count") or 1) > 1
    return [path.with_name(name) for name in part_names(path.name)] if is_split else [path]


def tensors_of(path: Path) -> list[Any]:
    return [tensor for part in parts_of(path) for tensor in open_gguf(part).tensors]


def has_infinite_weights(path: Path) -> bool:
    """Whether a weight was too large for f16. Comparing bits is far quicker than `numpy.isinf`."""
    halves = (
        t.data.reshape(-1).view("u2") for t in tensors_of(path) if t.tensor_type.name == "F16"
    )
    blocks = (bits[at : at + _BLOCK] for bits in halves for at in range(0, len(bits), _BLOCK))
    return any(((block & _F16_SIZE_BITS) == _F16_INFINITY).any() for block in blocks)


def head_sizes(path: Path) -> list[int]:
    """The size of an attention head's key, and of its value."""
    return _head_sizes(open_gguf(path))


def _head_sizes(reader: _Reader) -> list[int]:
    heads = _size(reader, "attention.head_count")
    usual = _size(reader, "embedding_length") // heads if heads else 0
    return [_size(reader, f"attention.{part}_length") or usual for part in ("key", "value")]


def _size(reader: _Reader, key: str) -> int:
    found = metadata_value(reader, f"{metadata_value(reader, 'general.architecture')}.{key}") or 0
    return int(max(found) if isinstance(found, list) else found)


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
            start = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not a GGUF file. Run: git lfs pull")
    if not start.startswith(b"GGUF"):
        if "modelfile" in path.name.lower() or _MODELFILE_FROM.search(start):
            raise InputError(
                f"{path}: an Ollama Modelfile, whose template only Ollama can apply. Run `ollama "
                f"create my-model -f {platforms.quoted(str(path))}`, then pass --candidate "
                "ollama:my-model --device http://127.0.0.1:11434,model=my-model."
            )
        raise InputError(f"{path}: not a GGUF file. For a Transformers folder, use --model.")
    try:
        return _Reader(path)
    except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
        if "GGMLQuantizationType" in str(error):
            raise InputError(f"{path}: holds an unknown tensor type ({error}).") from error
        raise InputError(
            f"{path}: this GGUF file is truncated or damaged. Download or convert it again."
        ) from error


def find_in_ollama(name: str) -> Path:
    """The weights of `[HOST/][NAMESPACE/]MODEL[:TAG]` in the store. Ollama need not be running."""
    return _weights(name, *_manifest_of(name))


def ollama_model(name: str) -> OllamaModel:
    """The model with the digest by which an Ollama server lists it."""
    return OllamaModel(name, file_sha256(_manifest_of(name)[1]))


def _manifest_of(name: str) -> tuple[Path, Path]:
    """The store that holds a model, and its manifest."""
    chosen = os.environ.get("OLLAMA_MODELS")
    stores = [Path(store).expanduser() for store in ([chosen] if chosen else _OLLAMA_STORES)]
    *owner, last = name.lower().split("/")
    model, _, tag = last.partition(":")
    wanted = (*(owner or ["library"]), model, tag or "latest")
    known = [
        (store, manifest)
        for store in stores
        for layout in ("manifests-v2", "manifests")
        for manifest in _manifests(store / layout)
    ]
    for store, manifest in known:
        if tuple(part.lower() for part in manifest.parts[-len(wanted) :]) == wanted:
            return store, manifest
    names = {"{}/{}:{}".format(*manifest.parts[-3:]) for _, manifest in known}
    shown = sorted(name.removeprefix("library/") for name in names)[:_MOST_LISTED]
    held = f"It has: {', '.join(shown)}." if shown else "OLLAMA_MODELS names another store."
    raise InputError(
        f"Ollama's store ({stores[0]}) has no model {name}. Get it with `ollama pull`. {held}"
    )


def _manifests(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.glob("*/*/*/*") if path.is_file())
    except OSError:
        return []


def _weights(name: str, store: Path, manifest: Path) -> Path:
    try:
        layers = [
            (layer["mediaType"], layer["digest"]) for layer in read_cached_json(manifest)["layers"]
        ]
    except (TypeError, KeyError) as error:
        raise InputError(f"{manifest}: not a readable manifest. Pull {name} again.") from error
    if any(kind == f"{_OLLAMA_LAYER}adapter" for kind, _ in layers):
        raise InputError(f"{name} has an adapter, which edgeeval would leave out. Merge it first.")
    digests = [str(digest) for kind, digest in layers if kind == f"{_OLLAMA_LAYER}model"]
    if len(digests) != 1 or not re.fullmatch(r"sha256[:-][0-9a-f]{64}", digests[0]):
        raise InputError(f"{name} is not one local GGUF file. It may be a cloud or MLX model.")
    return store / "blobs" / digests[0].replace(":", "-")
