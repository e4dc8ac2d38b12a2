"""The user's Android build of llama-server: the program and its libraries."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from edgeeval.engines.server.storage import HOME, Upload
from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.records import digest

PROGRAM = "llama-server"
_LIBRARY = re.compile(r".+\.so(?:\.\d+)*")


@dataclass(frozen=True)
class Build:
    """`folder` is its place on the phone, where all of its files lie side by side."""

    path: Path
    sha256: str
    folder: str
    uploads: tuple[Upload, ...]


def read_build(path: Path | None) -> Build:
    if path is None:
        raise InputError(
            "--device adb needs an Android build of llama-server: name it, or its folder, with "
            "--llama-server. docs/phones.md says how to get one."
        )
    try:
        files = _files_in(path) if path.is_dir() else {PROGRAM: path}
        hashes = {name: file_sha256(file) for name, file in files.items()}
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read ({error.strerror}).") from error
    sha256 = digest(hashes)
    folder = f"{HOME}/builds/{sha256[:16]}"
    uploads = (
        Upload(file, f"{folder}/{name}", hashes[name], file.stat().st_size)
        for name, file in files.items()
    )
    return Build(path, sha256, folder, tuple(uploads))


def _files_in(folder: Path) -> dict[str, Path]:
    """From a build's bin folder, or from an installed tree with bin and lib."""
    places = [place for place in (folder, folder / "bin", folder / "lib") if place.is_dir()]
    files = {
        file.name: file
        for place in reversed(places)
        for file in sorted(place.iterdir())
        if file.is_file() and (file.name == PROGRAM or _LIBRARY.fullmatch(file.name))
    }
    if PROGRAM not in files:
        raise InputError(f"{folder}: holds no {PROGRAM} or bin/{PROGRAM}.")
    return files
