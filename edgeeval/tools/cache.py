"""Lists what the cache holds, and removes what is no longer wanted.

The cache may share its folder with other things, so a file counts as ours only by its place and
name, and no link is followed.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from edgeeval.engines import levels
from edgeeval.engines.gguf import converter, llama
from edgeeval.errors import InputError
from edgeeval.files import cache_dir, read_cached_json
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import digest
from edgeeval.runner.cluster.worker import RECEIVED_FOLDER
from edgeeval.suites.download import pins

_UNUSED_DAYS = 30
_DAY_S = 86400
# Downloads and notes are written without a lock, so only its age shows that one was abandoned.
_ABANDONED_S = 3600
_PARTIAL = r"\..+\.partial"
_VERSION = r"\d+\.\d+\.\d+[\w.+]*?"


@dataclass(frozen=True)
class Entry:
    """Files that go together. `name` is a model, a converter's version or a data set."""

    kind: Literal[
        "artifact", "received", "converter", "dataset", "download", "leftover", "building", "hashes"
    ]
    paths: tuple[Path, ...]
    bytes: int
    name: str | None = None
    level: str | None = None
    last_used: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        used = self.last_used and self.last_used.isoformat(timespec="seconds")
        return {**vars(self), "paths": list(map(str, self.paths)), "last_used": used}


@dataclass(frozen=True)
class _Place:
    """One part of the cache, with the locks that its builders hold."""

    locks: Sequence[Path]
    entries: Callable[[], list[Entry]]


def contents() -> list[Entry]:
    """All that edgeeval keeps but its small notes: by kind, and the most recently used first."""
    found = []
    for place in _places():
        entries = place.entries()
        if any(entry.kind == "leftover" for entry in entries) and _is_busy(place):
            entries = [
                dataclasses.replace(e, kind="building") if e.kind == "leftover" else e
                for e in entries
            ]
        found += entries
    return sorted(found, key=lambda e: (e.kind, -e.last_used.timestamp() if e.last_used else 0))


def prune(
    observer: Observer, days: float | None = None, *, everything: bool = False, dry: bool = False
) -> list[Entry]:
    """Remove what is due, and give what was removed or, in a dry run, would be."""
    if days is not None and everything:
        raise InputError("Give --older-than or --all, not both.")
    if days is not None and not days >= 0:
        raise InputError(f"--older-than takes a number of days, 0 or more, not {days:g}.")
    cutoff = time.time() - (_UNUSED_DAYS if days is None else days) * _DAY_S

    def is_due(entry: Entry) -> bool:
        if entry.kind == "converter" and entry.name != llama.version():
            return True
        unused = entry.last_used is not None and entry.last_used.timestamp() < cutoff
        return everything or unused or entry.kind == "leftover"

    removed: list[Entry] = []
    gone: set[Path] = set()
    kept: set[Path] = set()
    for place in _places():
        before = _files(place)
        if any(map(is_due, place.entries())):
            try:
                with _holding([lock for lock in place.locks if not dry or lock.exists()]):
                    # A build can have ended, or a run begun, since the first look.
                    for entry in filter(is_due, place.entries()):
                        files = {file for path in entry.paths for file in _within(path)}
                        if dry or _remove(entry, observer):
                            removed.append(entry)
                            gone |= files
                    if not dry and not place.entries():
                        _drop_locks(place.locks)
            except Timeout as error:
                observer.warn(Notice("prune-build-in-progress", file=error.lock_file))
            except OSError as error:
                file, reason = str(error.filename), str(error.strerror)
                observer.warn(Notice("prune-cannot-open", file=file, error=reason))
        kept |= before - gone
    notes = _stale_notes(gone, kept, time.time() if everything else cutoff)
    if notes.paths and (dry or _remove(notes, observer)):
        removed.append(notes)
    return removed


def _places() -> Iterator[_Place]:
    root = cache_dir().resolve()
    for folder in _named(root / "artifacts", "[0-9a-f]{32}"):
        marks = _named(folder, r"[\w-]+\.(json|lock)")
        stems = {path.stem for path in marks if path.suffix == ".lock" or _note(path, "sha256")}
        ours = sorted(s for s in stems if (known := levels.find_level(s)) and known.name == s)
        if ours:
            locks = [folder / f"{level}.lock" for level in ours]
            yield _Place(locks, functools.partial(_artifacts, folder, ours))
    converters = _named(root / "converter", rf"{_VERSION}(\.partial\w+)?")
    for version in sorted({path.name.partition(".partial")[0] for path in converters}):
        folder = root / "converter" / version
        yield _Place([Path(f"{folder}.lock")], functools.partial(_converters, folder))
    yield _Place([], functools.partial(_received, root))
    yield _Place([], functools.partial(_datasets, root))
    yield _Place([], functools.partial(_downloads, root))


def _artifacts(folder: Path, names: Sequence[str]) -> list[Entry]:
    found, leftovers = [], _named(folder, _PARTIAL)
    for level in names:
        notes = _named(folder, rf"{level}\.json")
        weights = _named(folder, rf"{level}(\.gguf)?")
        manifest = _note(notes[0], "sha256") if notes else {}
        if not (weights and manifest):
            leftovers += notes + weights
            continue
        used = _time_of(notes[0])
        model = str(manifest.get("model") or "") or None
        # The manifest goes first, so that nothing half removed is taken for an artifact.
        found.append(Entry("artifact", (*notes, *weights), _size(weights), model, level, used))
    if leftovers:
        found.append(Entry("leftover", tuple(leftovers), _size(leftovers), level=names[0]))
    return found


def _received(root: Path) -> list[Entry]:
    """What this machine was sent as a Ray node."""
    return [
        Entry("received", (folder,), _size([folder]), last_used=_time_of(folder))
        for folder in _named(root / RECEIVED_FOLDER, "[0-9a-f]{32}")
        if folder.is_dir()
    ]


def _time_of(path: Path) -> datetime:
    return datetime.fromtimestamp(_stat(path).st_mtime, timezone.utc)


def _converters(folder: Path) -> list[Entry]:
    found = []
    script = _named(folder, re.escape(converter.SCRIPT))
    # A checkout of llama.cpp holds the script too.
    if script and not (folder / "CMakeLists.txt").exists():
        found.append(Entry("converter", (*script, folder), _size([folder]), folder.name))
    if partial := _named(folder.parent, rf"{re.escape(folder.name)}\.partial\w+"):
        found.append(Entry("leftover", tuple(partial), _size(partial), folder.name))
    return found


def _datasets(root: Path) -> list[Entry]:
    """Never `revision.json`, which makes a later download give a resumed run the same prompts."""
    found = []
    for suite in pins():
        revisions = _named(root / "datasets" / suite, "[0-9a-f]{40,64}")
        folders = [inner for outer in revisions for inner in _named(outer, "[0-9a-f]{8}")]
        files = [file for folder in folders for file in _named(folder, f"(?!{_PARTIAL}$).+")]
        if files:
            found.append(Entry("dataset", tuple(files), _size(files), suite))
        if partial := _abandoned([root / "datasets" / suite, *folders], _PARTIAL):
            found.append(Entry("leftover", tuple(partial), _size(partial), suite))
    return found


def _downloads(root: Path) -> list[Entry]:
    """ModelScope's models, which are ours as far as a listing of ours names their files."""
    found = []
    for note in sorted(root.glob("listings/modelscope/*/*/*.json")):
        listing, repo = _note(note, "files"), "/".join(note.parts[-3:-1])
        if listing.get("revision") == note.stem:
            listed = {*listing["files"], ".incoming"}
            folder = root / "modelscope" / repo / note.stem
            if files := [file for file in _named(folder, ".+") if file.name in listed]:
                found.append(Entry("download", tuple(files), _size(files), repo))
    return found


def _stale_notes(gone: set[Path], kept: set[Path], cutoff: float) -> Entry:
    """A note does not say whose hash it holds, so one for a file outside the cache goes by age."""
    folder = cache_dir().resolve() / "hashes"
    dead, live = ({digest(str(file)) for file in files} for files in (gone, kept))
    notes = [
        note
        for note in _named(folder, r"[0-9a-f]{64}\.json")
        if note.stem in dead or (note.stem not in live and _stat(note).st_mtime < cutoff)
        if _note(note, "stamp")
    ]
    notes += _abandoned([folder], r"\.[0-9a-f]{64}\.json\.\w+\.partial")
    return Entry("hashes", tuple(notes), _size(notes))


def _note(path: Path, key: str) -> dict[str, Any]:
    """A JSON file of ours, known by its `key`; empty for any other file."""
    content = read_cached_json(path)
    return content if isinstance(content, dict) and key in content else {}


def _named(folder: Path, pattern: str) -> list[Path]:
    """The files and folders in `folder` with such a name, unless a link leads to them."""
    try:
        paths = sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))
    except OSError:
        return []
    return [path for path in paths if not path.is_symlink() and path.resolve() == path]


def _abandoned(folders: Sequence[Path], pattern: str) -> list[Path]:
    paths = (path for folder in folders for path in _named(folder, pattern))
    return [path for path in paths if _stat(path).st_mtime < time.time() - _ABANDONED_S]


def _stat(path: Path) -> os.stat_result:
    """Zeros for a file that another command has renamed since it was seen."""
    try:
        return path.lstat()
    except FileNotFoundError:
        return os.stat_result((0,) * 10)


def _within(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


def _files(place: _Place) -> set[Path]:
    return {file for entry in place.entries() for path in entry.paths for file in _within(path)}


def _size(paths: Sequence[Path]) -> int:
    return sum(_stat(file).st_size for path in paths for file in _within(path))


@contextmanager
def _holding(locks: Sequence[Path]) -> Iterator[None]:
    with ExitStack() as stack:
        for lock in locks:
            # Some versions of filelock would empty the file that a link leads to.
            if lock.is_symlink():
                raise OSError(None, "it is a link", str(lock))
            stack.enter_context(FileLock(lock, timeout=0))
        yield


def _is_busy(place: _Place) -> bool:
    try:
        with _holding([lock for lock in place.locks if lock.exists()]):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _remove(entry: Entry, observer: Observer) -> bool:
    for path in entry.paths:
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            observer.warn(Notice("prune-cannot-remove", file=path, error=str(error.strerror)))
            return False
    return True


def _drop_locks(locks: Sequence[Path]) -> None:
    """Remove held locks, and their folder once it is empty. Windows refuses, and keeps both."""
    for lock in locks:
        with suppress(OSError):
            lock.unlink()
            lock.parent.rmdir()
