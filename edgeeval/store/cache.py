"""Caches slow results in a run's folder, so that repeating a finished run loads no model."""

from __future__ import annotations

import importlib.metadata
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from edgeeval.errors import ResourceError
from edgeeval.files import bundled, read_cached_json, replacing, source_hash
from edgeeval.records import digest
from edgeeval.store.database import is_run

FOLDER_NAME = "memo"
# The libraries that tokenize, render a template, and find broken and useless replies.
_LIBRARIES = (
    *("transformers", "tokenizers", "sentencepiece", "tiktoken", "protobuf", "regex", "jinja2"),
    *("llama-cpp-python", "pyspellchecker", "py3langid"),
)
_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{16}-[0-9a-f]{32}\.json(\.\w+\.partial)?")
_Value = TypeVar("_Value")


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def _software() -> str:
    """A hash of Python, the libraries, the model catalogue and all of edgeeval's source."""
    files = bundled("models").glob("*.toml")
    texts = sorted((file.name, file.read_text(encoding="utf-8")) for file in files)
    return digest(sys.version, list(map(_version, _LIBRARIES)), source_hash(), texts)


# Read on import, so that it describes the code that is loaded and not a later edit of it.
_SOFTWARE = _software()


class RunCache:
    """JSON values, one to a private file. With no run folder, nothing is cached."""

    def __init__(self, run: Path | None) -> None:
        self._run = run
        self._unsaved: dict[Path, str] = {}

    def cached(self, inputs: object, compute: Callable[[], _Value]) -> _Value:
        """The result of `compute`, which must depend on nothing but `inputs` and the software.

        Both are JSON values, so a cached result has lists where `compute` gave tuples.
        """
        if self._run is None:
            return compute()
        key = digest(_SOFTWARE, inputs)
        path = self._run / FOLDER_NAME / f"{_SOFTWARE[:16]}-{key[:32]}.json"
        entry: Any = read_cached_json(path)
        if not (isinstance(entry, list) and entry[:1] == [digest(key, entry[1:])]):
            value = compute()
            entry = [digest(key, [value]), value]
            self._unsaved[path] = json.dumps(entry, separators=(",", ":"))
            self.save()
        found: _Value = entry[1]
        return found

    def save(self) -> None:
        """Write the new values once the run exists, so that a refused command leaves no folder."""
        if not (self._run and self._unsaved and is_run(self._run)):
            return
        folder = self._run / FOLDER_NAME
        with suppress(OSError, ResourceError):
            folder.mkdir(mode=0o700, exist_ok=True)
            for file in folder.iterdir():
                if _ENTRY_NAME.fullmatch(file.name) and not file.name.startswith(_SOFTWARE[:16]):
                    file.unlink()
            while self._unsaved:
                path, text = self._unsaved.popitem()
                with replacing(path) as partial:
                    partial.touch(0o600)
                    partial.write_text(text, encoding="utf-8")
