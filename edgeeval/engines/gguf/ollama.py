"""Finds a model's GGUF in a local Ollama store. Ollama itself need not be running."""

from __future__ import annotations

import os
import re
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import read_cached_json

PREFIX = "ollama:"
_VARIABLE = "OLLAMA_MODELS"
# The user's own store, then that of Ollama's Linux service.
_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")
_LAYER = "application/vnd.ollama.image."
_LISTED = 20


def find(name: str) -> Path:
    """The weights of `[HOST/][NAMESPACE/]MODEL[:TAG]`, as `ollama list` names it."""
    chosen = os.environ.get(_VARIABLE)
    stores = [Path(store).expanduser() for store in ([chosen] if chosen else _STORES)]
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
            return _weights(name, store, manifest)
    names = sorted({_shown(manifest) for _, manifest in known})
    held = (
        f"It has: {', '.join(names[:_LISTED])}." if names else f"{_VARIABLE} names another store."
    )
    raise InputError(
        f"Ollama's store ({stores[0]}) has no model {name}. Get it with `ollama pull`. {held}"
    )


def _manifests(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.glob("*/*/*/*") if path.is_file())
    except OSError:
        return []


def _shown(manifest: Path) -> str:
    owner, model, tag = manifest.parts[-3:]
    return f"{owner}/{model}:{tag}".removeprefix("library/")


def _weights(name: str, store: Path, manifest: Path) -> Path:
    try:
        layers = [
            (layer["mediaType"], layer["digest"]) for layer in read_cached_json(manifest)["layers"]
        ]
    except (TypeError, KeyError) as error:
        raise InputError(f"{manifest}: not a readable manifest. Pull {name} again.") from error
    if any(kind == f"{_LAYER}adapter" for kind, _ in layers):
        raise InputError(f"{name} has an adapter, which edgeeval would leave out. Merge it first.")
    digests = [str(digest) for kind, digest in layers if kind == f"{_LAYER}model"]
    if len(digests) != 1 or not re.fullmatch(r"sha256[:-][0-9a-f]{64}", digests[0]):
        raise InputError(f"{name} is not one local GGUF file. It may be a cloud or MLX model.")
    return store / "blobs" / digests[0].replace(":", "-")
