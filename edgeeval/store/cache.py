"""Remembers, in a run's folder, values that are slow to work out and can be worked out again."""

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

FOLDER_NAME = "memo"
# All that tokenizing, rendering a template and finding a broken reply rest on.
_LIBRARIES = (
    *("transformers", "tokenizers", "sentencepiece", "tiktoken", "protobuf", "regex", "jinja2"),
    *("llama-cpp-python", "charset-normalizer", "pyspellchecker"),
)
_OURS = re.compile(r"\.?[0-9a-f]{16}-[0-9a-f]{32}\.json(\.\w+\.partial)?")
_Value = TypeVar("_Value")


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def _software() -> str:
    """The whole package's source counts, so that no module can be forgotten."""
    files = bundled("models").glob("*.toml")
    texts = sorted((file.name, file.read_text(encoding="utf-8")) for file in files)
    return digest(sys.version, list(map(_version, _LIBRARIES)), source_hash(), texts)


# Read on import, so that it describes the code that is loaded and not a later edit of it.
_SOFTWARE = _software()


class RunCache:
    """One file to a value, private as the run is. With no folder, nothing is remembered.

    Only the run's writer may write here. Until the run is its own, a command holds its values back.
    """

    def __init__(self, run: Path | None, *, held: bool = False) -> None:
        self._folder = run / FOLDER_NAME if run else None
        self._held = held
        self._unwritten: dict[Path, str] = {}

    def cached(self, inputs: object, work: Callable[[], _Value]) -> _Value:
        """What `work` gives, which must depend on nothing but `inputs` and the software.

        Both are JSON values, and the result has lists where `work` might give tuples.
        """
        if self._folder is None:
            return work()
        key = digest(_SOFTWARE, inputs)
        path = self._folder / f"{_SOFTWARE[:16]}-{key[:32]}.json"
        note: Any = read_cached_json(path)
        if not (isinstance(note, list) and note[:1] == [digest(key, note[1:])]):
            value = work()
            note = [digest(key, [value]), value]
            self._unwritten[path] = json.dumps(note, separators=(",", ":"))
            self._write()
        found: _Value = note[1]
        return found

    def release(self) -> None:
        """Write what was held back, and each later value as it comes."""
        self._held = False
        self._write()

    def _write(self) -> None:
        if self._held or not (self._folder and self._unwritten):
            return
        notes, self._unwritten = self._unwritten, {}
        with suppress(OSError, ResourceError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # What other software worked out, and what a killed command left half written.
            for file in self._folder.iterdir():
                if _OURS.fullmatch(file.name) and not file.name.startswith(_SOFTWARE[:16]):
                    file.unlink()
            for path, text in notes.items():
                with replacing(path) as partial:
                    partial.touch(0o600)
                    partial.write_text(text, encoding="utf-8")
