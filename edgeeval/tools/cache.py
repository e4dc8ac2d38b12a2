"""Lists what the cache holds, and removes what is no longer used.

The cache may share its folder with other things, so a file counts as edgeeval's only by its path
and name, and no link is followed.
"""

from __future__ import annotations

import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from edgeeval.engines import ENGINES, levels
from edgeeval.engines.cache import FITTED
from edgeeval.errors import InputError
from edgeeval.files import cache_dir, read_cached_json, remove
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import digest
from edgeeval.runner.cluster.worker import RECEIVED_FOLDER
from edgeeval.suites.download import pins

_UNUSED_DAYS = 30
_DAY_S = 86400
# Downloads and hashes are written without a lock, so only its age shows that one was abandoned.
_ABANDONED_S = 3600
_PARTIAL = r"\..+\.partial"
_VERSION = r"\d+\.\d+\.\d+[\w.+]*?"
_Kind = Literal[
    "artifact", "received", "converter", "dataset", "download", "leftover", "building", "hashes"
]


@dataclass(frozen=True)
class Entry:
    """Files that are removed together. `name` is a model, a converter's version or a data set."""

    kind: _Kind
    paths: Sequence[Path]
    bytes: int
    name: str | None = None
    level: str | None = None
    last_used: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        used = self.last_used and self.last_used.isoformat(timespec="seconds")
        return {**vars(self), "paths": list(map(str, self.paths)), "last_used": used}


def contents() -> list[Entry]:
    """The cache's entries, less its saved hashes: by kind, and the most recently used first."""
    found = []
    for scan, locks in _sections():
        for entry in scan():
            building = entry.kind == "leftover" and _is_locked(locks)
            found.append(dataclasses.replace(entry, kind="building") if building else entry)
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
    installed = {metadata.version(e.package) for e in ENGINES.values() if e.converter_script}

    def is_due(entry: Entry) -> bool:
        outdated = entry.kind == "converter" and entry.name not in installed
        unused = entry.last_used is not None and entry.last_used.timestamp() < cutoff
        return everything or outdated or unused or entry.kind == "leftover"

    removed: list[Entry] = []
    seen: set[Path] = set()
    gone: set[Path] = set()
    for scan, locks in _sections():
        entries = scan()
        seen |= _files([path for entry in entries for path in entry.paths])
        if not any(map(is_due, entries)):
            continue
        try:
            with _holding([lock for lock in locks if not dry or lock.exists()]):
                # A build can have ended, or a run begun, since the first scan.
                for entry in filter(is_due, scan()):
                    files = _files(entry.paths)
                    if dry or _remove(entry, observer):
                        removed.append(entry)
                        gone |= files
                if not dry and not scan():
                    _remove_locks(locks)
        except Timeout as error:
            observer.warn(Notice("prune-build-in-progress", file=error.lock_file))
        except OSError as error:
            file, reason = str(error.filename), str(error.strerror)
            observer.warn(Notice("prune-cannot-open", file=file, error=reason))
    hashes = _stale_hashes(gone, seen - gone, time.time() if everything else cutoff)
    if hashes.paths and (dry or _remove(hashes, observer)):
        removed.append(hashes)
    return removed


def _sections() -> Iterator[tuple[Callable[[], list[Entry]], list[Path]]]:
    """For each part of the cache, a function that scans it and the locks that its builds hold."""
    root = cache_dir().resolve()
    for folder in _named(root / "artifacts", "[0-9a-f]{32}"):
        files = _named(folder, r"[\w.-]+\.(json|lock)")
        stems = {path.stem for path in files if path.suffix == ".lock" or _json(path, "sha256")}
        if names := sorted(stem for stem in stems if _suffix(stem) is not None):
            yield partial(_artifacts, folder, names), [folder / f"{name}.lock" for name in names]
    converters = _named(root / "converter", rf"{_VERSION}(\.partial\w+)?")
    for version in sorted({path.name.partition(".partial")[0] for path in converters}):
        folder = root / "converter" / version
        yield partial(_converters, folder), [Path(f"{folder}.lock")]
    for scan in (_received, _datasets, _downloads):
        yield partial(scan, root), []


def _suffix(name: str) -> str | None:
    """The ending of what edgeeval builds under this name, if it builds anything."""
    level = levels.find_level(name)
    return ENGINES[level.format].suffix if level and level.name == name else FITTED.get(name)


def _artifacts(folder: Path, names: Sequence[str]) -> list[Entry]:
    """The built levels of these names, and what their unfinished builds left."""
    found, leftovers = [], _named(folder, _PARTIAL)
    for name in names:
        manifests = _named(folder, re.escape(f"{name}.json"))
        weights = _named(folder, re.escape(f"{name}{_suffix(name)}"))
        if weights and manifests and (manifest := _json(manifests[0], "sha256")):
            model, used = str(manifest.get("model") or "") or None, _time_of(manifests[0])
            # The manifest goes first, so that nothing half removed is taken for an artifact.
            found.append(Entry("artifact", manifests + weights, _size(weights), model, name, used))
        else:
            leftovers += manifests + weights
    return found + _entry("leftover", leftovers, level=names[0])


def _received(root: Path) -> list[Entry]:
    """What this machine was sent as a Ray node."""
    return [
        Entry("received", (folder,), _size([folder]), last_used=_time_of(folder))
        for folder in _named(root / RECEIVED_FOLDER, "[0-9a-f]{32}")
        if folder.is_dir()
    ]


def _converters(folder: Path) -> list[Entry]:
    """One version's converter, and what its unfinished downloads left."""
    unfinished = _named(folder.parent, rf"{re.escape(folder.name)}\.partial\w+")
    scripts = "|".join(re.escape(engine.converter_script) for engine in ENGINES.values())
    found = []
    # A user's source checkout holds the script too.
    if (script := _named(folder, scripts)) and not (folder / "CMakeLists.txt").exists():
        found.append(Entry("converter", [*script, folder], _size([folder]), folder.name))
    return found + _entry("leftover", unfinished, folder.name)


def _datasets(root: Path) -> list[Entry]:
    """The published suites' files. `revision.json` stays, to keep a resumed run's prompts."""
    found = []
    for suite in pins():
        revisions = _named(root / "datasets" / suite, "[0-9a-f]{40,64}")
        folders = [inner for outer in revisions for inner in _named(outer, "[0-9a-f]{8}")]
        files = [file for folder in folders for file in _named(folder, f"(?!{_PARTIAL}$).+")]
        abandoned = _abandoned([root / "datasets" / suite, *folders], _PARTIAL)
        found += _entry("dataset", files, suite) + _entry("leftover", abandoned, suite)
    return found


def _downloads(root: Path) -> list[Entry]:
    """The files of ModelScope's models that a saved listing names."""
    found = []
    for path in sorted(root.glob("listings/modelscope/*/*/*.json")):
        listing, repo = _json(path, "files"), "/".join(path.parts[-3:-1])
        if listing.get("revision") == path.stem:
            listed = {*listing["files"], ".incoming"}
            files = _named(root / "modelscope" / repo / path.stem, ".+")
            found += _entry("download", [file for file in files if file.name in listed], repo)
    return found


def _stale_hashes(gone: set[Path], kept: set[Path], cutoff: float) -> Entry:
    """The saved hashes of removed files. They name no file, so those of unknown files go by age."""
    folder = cache_dir().resolve() / "hashes"
    dead, live = ({digest(str(file)) for file in files} for files in (gone, kept))
    stale = [
        path
        for path in _named(folder, r"[0-9a-f]{64}\.json")
        if path.stem in dead or (path.stem not in live and _stat(path).st_mtime < cutoff)
        if _json(path, "stamp")
    ]
    stale += _abandoned([folder], r"\.[0-9a-f]{64}\.json\.\w+\.partial")
    return Entry("hashes", stale, _size(stale))


def _entry(
    kind: _Kind, paths: Sequence[Path], name: str | None = None, level: str | None = None
) -> list[Entry]:
    """The entry of these paths, or none if there are none."""
    return [Entry(kind, paths, _size(paths), name, level)] if paths else []


def _json(path: Path, key: str) -> dict[str, Any]:
    """A JSON object that has `key`, as edgeeval's own files do. Empty for any other file."""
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
    """A file's status, or zeros if another command has renamed it since it was listed."""
    try:
        return path.lstat()
    except FileNotFoundError:
        return os.stat_result((0,) * 10)


def _time_of(path: Path) -> datetime:
    return datetime.fromtimestamp(_stat(path).st_mtime, timezone.utc)


def _files(paths: Sequence[Path]) -> set[Path]:
    """Those of the paths that are files, and every file inside those that are folders."""
    walks = (step for path in paths for step in os.walk(path))
    inside = {Path(folder, name) for folder, _, names in walks for name in names}
    return inside | {path for path in paths if not path.is_dir()}


def _size(paths: Sequence[Path]) -> int:
    return sum(_stat(file).st_size for file in _files(paths))


@contextmanager
def _holding(locks: Sequence[Path]) -> Iterator[None]:
    with ExitStack() as stack:
        for lock in locks:
            # Some versions of filelock would empty the file that a link leads to.
            if lock.is_symlink():
                raise OSError(None, "it is a link", str(lock))
            stack.enter_context(FileLock(lock, timeout=0))
        yield


def _is_locked(locks: Sequence[Path]) -> bool:
    try:
        with _holding([lock for lock in locks if lock.exists()]):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _remove(entry: Entry, observer: Observer) -> bool:
    for path in entry.paths:
        try:
            remove(path)
        except OSError as error:
            observer.warn(Notice("prune-cannot-remove", file=path, error=str(error.strerror)))
            return False
    return True


def _remove_locks(locks: Sequence[Path]) -> None:
    """Remove held locks, and their folder once it is empty. Windows refuses, and keeps both."""
    for lock in locks:
        with suppress(OSError):
            lock.unlink()
            lock.parent.rmdir()
