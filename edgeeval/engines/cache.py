"""The artifact cache: built files and folders, named by what they were made from."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from edgeeval import disk
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import file_sha256, read_cached_json, remove, replacing, write_json
from edgeeval.records import digest

FITTED = {
    **{"chats": ".jsonl", "imatrix": ".gguf", "sensitivity": ".jsonl"},
    **{"lessons": ".npz", "rounded": ".gguf", "training": ".pt"},
}
"""The names and endings of what calibration and tuning keep here, beside the levels."""
_PARTIALS = ".*.partial"
_Read = TypeVar("_Read")


def is_built(path: Path) -> bool:
    """Whether `path` is there, and still holds the very files that were built."""
    manifest = read_cached_json(path.with_suffix(".json"))
    try:
        return bool(manifest) and content_sha256(path) == manifest["sha256"]
    # Another command can remove it at any moment, to prune it or to build it anew.
    except FileNotFoundError:
        return False


def noted(path: Path, fact: str) -> bool | None:
    """What has been noted of a built file, or None if nothing has."""
    found: bool | None = (read_cached_json(path.with_suffix(".json")) or {}).get(fact)
    return found


def note(path: Path, fact: str, value: bool) -> None:
    manifest = path.with_suffix(".json")
    write_json(manifest, read_cached_json(manifest) | {fact: value})


def begun_bytes(path: Path) -> int:
    """The size of the partial files that a killed build of `path` left."""
    total = 0
    with suppress(OSError):
        for partial in path.parent.glob(_PARTIALS):
            files = partial.iterdir() if partial.is_dir() else [partial]
            total += sum(file.stat().st_size for file in files)
    return total


def content_sha256(path: Path) -> str:
    """A file's hash, or one over all the files of a folder."""
    if path.is_file():
        return file_sha256(path)
    return digest({file.name: file_sha256(file) for file in path.iterdir() if file.is_file()})


def ensure(
    path: Path,
    build: Callable[[Path], None],
    inspect: Callable[[str], _Read],
    model: str | None = None,
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> _Read:
    """The artifact at `path`, which `build` writes under a temporary name if it is missing.

    `waiting` is entered while another command is building it.
    """
    # `cache prune` reads the manifest's time as the last use, and may run during the check.
    with suppress(OSError):
        os.utime(path.with_suffix(".json"))
    if not is_built(path):
        with disk.writing_to(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path.with_suffix(".lock"))
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                with waiting():
                    held = lock.acquire()
            with held:
                if not is_built(path):
                    _build(path, build, inspect, model)
    return inspect(str(path))


def overwrite(path: Path, write: Callable[[Path], None], model: str) -> None:
    """Replace a file that changes as work goes on. A kill leaves the old one or the new one."""
    with replacing(path) as partial:
        write(partial)
        write_json(path.with_suffix(".json"), {"sha256": content_sha256(partial), "model": model})


def discard(path: Path) -> None:
    """Remove a built file, unless another command is building it."""
    if path.exists():
        with suppress(OSError), FileLock(path.with_suffix(".lock"), timeout=0):
            # The manifest goes first, so that nothing half removed is taken for an artifact.
            remove(path.with_suffix(".json"))
            remove(path)


def _build(
    path: Path, build: Callable[[Path], None], inspect: Callable[[str], object], model: str | None
) -> None:
    for leftover in (path, *path.parent.glob(_PARTIALS)):
        remove(leftover)
    with replacing(path) as partial:
        build(partial)
        try:
            inspect(str(partial))
        except InputError as error:
            if disk.is_full(path.parent):
                raise disk.full(path.parent) from error
            raise EdgeEvalError(
                f"The new {path.name} came out incomplete. Was the disk at {path.parent} full?"
            ) from error
        write_json(path.with_suffix(".json"), {"sha256": content_sha256(partial), "model": model})
