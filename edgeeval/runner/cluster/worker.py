"""What runs on a Ray node: the probe of its engine, and the worker that holds a Session."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval import host
from edgeeval.engines import ENGINES, devices, open_session
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir, file_sha256, replacing, source_hash
from edgeeval.protocols import Query, Session
from edgeeval.records import ArmSpec, Device, Request, digest

RECEIVED_FOLDER = "received"


@dataclass(frozen=True)
class Probe:
    """What a node reports about how it would run an arm: its device, engine and settings."""

    device: Device
    key: str
    engine: str
    settings: dict[str, object]
    hardware: dict[str, str | int]

    @property
    def fingerprint(self) -> str:
        """A hash of the device and settings. Nodes with the same hash give the same replies."""
        return digest(self.device.name, self.settings)


def probe(arm: ArmSpec, code_hash: str) -> Probe:
    """Describe the arm on this node, without opening its file."""
    if source_hash() != code_hash:
        raise InputError("its edgeeval is not the same as this one. Install the same everywhere.")
    # Ray shows a worker only the card that it was given.
    device = devices.choose(arm.format, arm.device.kind)
    session = open_session(dataclasses.replace(arm, device=device))
    return Probe(device, session.key, session.engine, session.settings, host.hardware())


@dataclass(frozen=True)
class Manifest:
    """An arm's files under `root` on the driver's machine, by name with their size and hash.

    `entry` is the file that an engine opens, or empty for the folder. `cache` is the driver's cache
    folder.
    """

    root: str
    files: dict[str, tuple[int, str]]
    entry: str
    cache: str

    @classmethod
    def of(cls, form: str, path: Path) -> Manifest:
        first, *others = ENGINES[form].files(path)
        root, entry = (first, "") if first.is_dir() else (first.parent, first.name)
        files = others if first.is_dir() else [first, *others]
        listed = {f.relative_to(root).as_posix(): (f.stat().st_size, file_sha256(f)) for f in files}
        return cls(str(root), listed, entry, str(cache_dir()))

    def missing_from(self, folder: Path) -> list[str]:
        def is_there(name: str) -> bool:
            with suppress(OSError):
                return file_sha256(folder / name) == self.files[name][1]
            return False

        return [name for name in self.files if not is_there(name)]


class Worker:
    """A Ray actor for one arm. Replies are fetched singly, so a crash loses no finished one."""

    def __init__(self, arm: ArmSpec, manifest: Manifest) -> None:
        self._arm, self._manifest = arm, manifest
        self._folder = cache_dir() / RECEIVED_FOLDER / digest(manifest.files)[:32]
        self._incoming: dict[str, Generator[None, bytes, None]] = {}
        self._results: Iterator[tuple[int, Any]] = iter(())

    def check(self, expected: Probe, code_hash: str) -> None:
        """Raise an error if this worker's card or software differs from the others'."""
        found = probe(self._arm, code_hash)
        if (found.fingerprint, found.key) != (expected.fingerprint, expected.key):
            raise InputError(
                f"its {found.device.name} with {found.engine} is unlike the arm's other workers."
            )
        self._arm = dataclasses.replace(self._arm, device=found.device)

    def missing_files(self) -> list[str]:
        """List the files to send to this worker. There are none if it shares the driver's cache."""
        manifest = self._manifest
        if str(cache_dir()) == manifest.cache and not manifest.missing_from(Path(manifest.root)):
            self._folder = Path(manifest.root)
            return []
        missing = manifest.missing_from(self._folder)
        host.require_disk([(self._folder, sum(manifest.files[name][0] for name in missing))])
        # `cache prune` takes the folder's modification time for its last use.
        with suppress(OSError):
            os.utime(self._folder)
        return missing

    def receive(self, name: str, block: bytes) -> None:
        """Append to a file. An empty block ends it, and it is kept only if its hash is right."""
        if name not in self._incoming:
            self._incoming[name] = self._write(name)
            next(self._incoming[name])
        self._incoming[name].send(block)

    def generate(self, requests: dict[int, Request], stop_ids: frozenset[int]) -> Any:
        return self._begin(list(requests), self._session.generate([*requests.values()], stop_ids))

    def score(self, queries: dict[int, Query]) -> Any:
        return self._begin(list(queries), self._session.score([*queries.values()]))

    def trial(self, tasks: dict[int, Sequence[Request]], stop_ids: frozenset[int]) -> Any:
        [(index, requests)], self._results = tasks.items(), iter(())
        return index, self._session.trial(requests, stop_ids)

    def next_result(self) -> tuple[int, Any] | None:
        return next(self._results, None)

    def _begin(self, indices: list[int], made: Iterator[tuple[int, Any]]) -> Any:
        """Start a chunk of tasks and return its first result. Results use the driver's indices."""
        self._results = ((indices[number], result) for number, result in made)
        return self.next_result()

    @functools.cached_property
    def _session(self) -> Session:
        path = str(self._folder / self._manifest.entry)
        artifact = dataclasses.replace(self._arm.artifact, path=path)
        return open_session(dataclasses.replace(self._arm, file=artifact))

    def _write(self, name: str) -> Generator[None, bytes, None]:
        sha = hashlib.sha256()
        with replacing(self._folder / name) as partial, partial.open("wb") as file:
            while block := (yield):
                sha.update(block)
                file.write(block)
            if sha.hexdigest() != self._manifest.files[name][1]:
                source = Path(self._manifest.root, name)
                raise EdgeEvalError(f"{source} changed while it was being sent.")
        yield


def error_text(error: Exception) -> str:
    """What our code raised on a node, or else one line of Ray's own error."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, EdgeEvalError):
        return str(cause)
    lines = str(cause).strip().splitlines() or [type(cause).__name__]
    # A first line that ends in a colon leads into a traceback.
    return lines[-1 if lines[0].endswith(":") else 0][:300]
