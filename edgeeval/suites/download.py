"""Downloads a published set into the cache through pooch, and checks its hash on every use."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from edgeeval import files
from edgeeval.errors import UnavailableError
from edgeeval.records import digest

GITHUB_RAW = "https://raw.githubusercontent.com"
_HUB = "https://huggingface.co"
_TIMEOUT_S = 15
_OFFLINE = "no intact copy is in the cache, and --offline forbids downloads"


class _File(NamedTuple):
    """A file in a repository, with what is known of its content beforehand."""

    name: str
    sha256: str | None
    size: int | None = None


class _Failure(Exception):
    """Why a download gave no usable file, as a clause."""


def pins() -> dict[str, dict[str, str]]:
    """Where each published set is downloaded from."""
    return files.read_toml(files.bundled("data") / "pins.toml")


def from_github(suite: str, *, offline: bool) -> tuple[list[Path], str]:
    """A set's pinned file in the cache, and its revision."""
    pin = pins()[suite]
    revision, file = pin["revision"], _File(pin["file"], pin["sha256"])
    url = f"{GITHUB_RAW}/{pin['github']}/{revision}/{file.name}"
    try:
        return [_cached(suite, revision, file, url, offline, on_hub=False)], revision
    except (_Failure, OSError) as error:
        raise UnavailableError(
            f"Cannot download {suite}: {_cause(error)}. Get {PurePosixPath(file.name).name} "
            f"from {url} and pass it with --suite FILE."
        ) from error


def from_hub(
    suite: str, wanted: Callable[[PurePath], object], described: str, *, offline: bool
) -> tuple[list[Path], str]:
    """A hub set's wanted files in the cache, and their revision.

    The first revision that is downloaded whole is recorded, so a resumed run keeps its prompts.
    """
    repo = pins()[suite]["hub"]
    endpoint = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")
    note = files.cache_dir() / "datasets" / suite / "revision.json"
    known = files.read_cached_json(note)
    recorded = isinstance(known, dict) and known.get("files") and known.get("revision")
    try:
        if recorded:
            revision, listing = known["revision"], [_File(*file) for file in known["files"].items()]
        else:
            revision, listing = _hub_listing(endpoint, repo, wanted, offline)
        paths = {}
        for file in listing:
            url = f"{endpoint}/datasets/{repo}/resolve/{revision}/{quote(file.name)}"
            paths[file.name] = _cached(suite, revision, file, url, offline, on_hub=True)
        if not recorded:
            hashes = {name: files.file_sha256(path) for name, path in paths.items()}
            files.write_json(note, {"revision": revision, "files": hashes})
    except (_Failure, OSError, ValueError) as error:
        raise UnavailableError(
            f"Cannot download {suite}: {_cause(error)}. Get {described} from "
            f"{_HUB}/datasets/{repo} and pass the folder with --suite DIR. To download instead, "
            "HF_ENDPOINT names a mirror and HF_TOKEN opens a gated data set."
        ) from error
    return list(paths.values()), revision


def _hub_listing(
    endpoint: str, repo: str, wanted: Callable[[PurePath], object], offline: bool
) -> tuple[str, list[_File]]:
    if offline:
        raise _Failure(_OFFLINE)
    from huggingface_hub import HfApi

    try:
        info = HfApi(endpoint).dataset_info(repo, files_metadata=True, timeout=_TIMEOUT_S)
    # Its errors have no common base: they are those of its HTTP client and of parsing an answer.
    except Exception as error:
        raise _Failure(_cause(error)) from error
    # The revision becomes a folder's name.
    if not re.fullmatch("[0-9a-f]{40,64}", str(info.sha)):
        raise _Failure("the hub's answer names no revision")
    listing = [
        _File(file.rfilename, file.lfs.sha256 if file.lfs else None, file.size)
        for file in info.siblings or ()
        if wanted(PurePosixPath(file.rfilename))
    ]
    if not listing:
        raise _Failure("the data set on the hub has none of the expected files")
    return str(info.sha), sorted(listing, key=lambda file: file.name)


def _cached(suite: str, revision: str, file: _File, url: str, offline: bool, on_hub: bool) -> Path:
    """A file's path in the cache, after downloading it if no intact copy is there."""
    # The server's folder names are hashed, so that none can lead out of the cache.
    name = PurePosixPath(file.name)
    folder = files.cache_dir() / "datasets" / suite / revision / digest(str(name.parent))[:8]
    path = folder / name.name
    if path.is_file() and file.sha256 in (None, files.file_sha256(path)):
        return path
    if offline:
        raise _Failure(_OFFLINE)
    import pooch
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    headers = build_hf_headers() if on_hub else {}
    with files.replacing(path) as partial:
        get = pooch.HTTPDownloader(chunk_size=2**16, timeout=_TIMEOUT_S, headers=headers)
        get(url, str(partial), None)
        if file.size not in (None, size := partial.stat().st_size):
            raise _Failure(f"{path.name} came with {size:,} bytes, not {file.size:,}")
        if file.sha256 not in (None, found := pooch.file_hash(str(partial))):
            raise _Failure(f"{path.name} came with SHA-256 {found}, not {file.sha256}")
    return path


def _cause(error: Exception) -> str:
    if isinstance(error, _Failure):
        return str(error)
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered HTTP {response.status_code}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename} cannot be used ({error.strerror})"
    return f"the transfer failed ({type(error).__name__})"
