"""Brings an artifact's files to a node that has no disk in common with the command."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeeval import host
from edgeeval.engines import ENGINES
from edgeeval.errors import EdgeEvalError
from edgeeval.files import cache_dir, file_sha256, replacing
from edgeeval.records import ArmSpec, digest

FOLDER_NAME = "received"
_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Parcel:
    """Files under `root` on the command's machine, by name with their size and hash.

    `entry` is the one that an engine opens, or empty for the folder. `cache` is the command's.
    """

    root: str
    files: dict[str, tuple[int, str]]
    entry: str
    cache: str

    def blocks(self, name: str) -> Iterator[bytes]:
        """A file's content, and then an empty block."""
        with Path(self.root, name).open("rb") as file:
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")
        yield b""

    def home(self) -> Path:
        """Where this node has the files, or will. It reads in place if it shares the cache."""
        if str(cache_dir()) == self.cache and not self.absent_from(Path(self.root)):
            return Path(self.root)
        return cache_dir() / FOLDER_NAME / digest(self.files)[:32]

    def absent_from(self, folder: Path) -> list[str]:
        def is_there(name: str) -> bool:
            with suppress(OSError):
                return file_sha256(folder / name) == self.files[name][1]
            return False

        return [name for name in self.files if not is_there(name)]


@contextmanager
def packed(arm: ArmSpec) -> Iterator[Parcel]:
    """Torch's parcel is the staged folder, so untrusted code never leaves this machine."""
    artifact = arm.artifact
    with arm.stage() if arm.stage else nullcontext(Path(artifact.path)) as path:
        first, *others = ENGINES[artifact.format].files(path)
        root, entry = (first, "") if first.is_dir() else (first.parent, first.name)
        files = others if first.is_dir() else [first, *others]
        listed = {f.relative_to(root).as_posix(): (f.stat().st_size, file_sha256(f)) for f in files}
        yield Parcel(str(root), listed, entry, str(cache_dir()))


def wanted(parcel: Parcel) -> list[str]:
    """Runs on a node: the files that it must be sent."""
    home = parcel.home()
    absent = parcel.absent_from(home)
    host.require_disk([(home, sum(parcel.files[name][0] for name in absent))])
    if not absent and home != Path(parcel.root):
        # `cache prune` goes by this time.
        with suppress(OSError):
            os.utime(home)
    return absent


def receiving(parcel: Parcel, name: str) -> Generator[None, bytes, None]:
    """Runs on a node: takes a file's blocks, and keeps the file if it has come whole."""
    sha = hashlib.sha256()
    with replacing(parcel.home() / name) as partial, partial.open("wb") as file:
        while block := (yield):
            sha.update(block)
            file.write(block)
        if sha.hexdigest() != parcel.files[name][1]:
            raise EdgeEvalError(f"{Path(parcel.root, name)} changed while it was being sent.")
    yield
