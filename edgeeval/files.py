"""File handling that several stages share: the cache, bundled data, text and hashes."""

from __future__ import annotations

import functools
import hashlib
import io
import itertools
import json
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from edgeeval import disk
from edgeeval.errors import InputError, ResourceError
from edgeeval.notices import Notice
from edgeeval.records import digest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT_BYTES = 512 * 2**20
# Some file systems keep times in steps of two seconds, which can hide a fresh rewrite.
_SETTLED_NS = 2 * 10**9
# A temporary name says which process it belongs to, so that another can clear up after a kill.
_MARK = r"(?P<machine>[0-9a-f]{8})_(?P<pid>\d{1,9})_\w{8}"
_TEMPORARY_NAMES = (re.compile(rf"\..+\.{_MARK}\.partial"), re.compile(f"edgeeval-{_MARK}"))
_ABANDONED_S = 7 * 86400
# What editors and spreadsheets write. chardet also knows UTF-7, HZ and ISO-2022, for which it can
# take plain ASCII, and DOS and mainframe code pages, which win on short files by chance.
_ENCODINGS = """
    utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be gb18030 big5 cp949 cp932
    euc-jp cp874 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 iso8859-2 koi8-r mac-roman
"""
# Below the first, chardet's answer is noise, as for damaged UTF-8. Below the second, a guess.
_NO_CONFIDENCE = 0.005
_LOW_CONFIDENCE = 0.1
_CELL = re.compile(rb"[^,;\t\r\n]+")
_ASCII_RUN = re.compile(rb"([ -~]{16})[ -~]+([ -~]{16})")
_EVIDENCE_CELLS = 5000


def cache_dir() -> Path:
    """The folder for converted models: `EDGEEVAL_CACHE`, or the platform's cache folder."""
    chosen = os.environ.get("EDGEEVAL_CACHE") or platformdirs.user_cache_dir("edgeeval")
    return Path(chosen).expanduser().absolute()


def bundled(name: str) -> Path:
    """The `data`, `models` or `quantize` folder, inside the wheel or in a checkout."""
    package = Path(__file__).parent
    inside = package / "_bundled" / name
    return inside if inside.is_dir() else package.parent / name


@functools.cache
def source_hash() -> str:
    """A hash of all of edgeeval's code. A version number would not tell two checkouts apart."""
    files = Path(__file__).parent.rglob("[!.]*.py")
    return digest(sorted((file.name, file.read_text(encoding="utf-8")) for file in files))


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. A bundled one is UTF-8, and a user's has its encoding detected."""
    ours = any(path.is_relative_to(bundled(name)) for name in ("data", "models", "quantize"))
    return tomllib.loads(read_text(path, encoding="utf-8" if ours else None))


def read_text(path: Path, *, encoding: str | None = None, notes: list[Notice] | None = None) -> str:
    """A text file with its characters and line ends as they are, in `encoding` or as detected.

    `notes` gains a warning where the detection is uncertain.
    """
    try:
        with path.open("rb") as file:
            check_file_size(path, os.fstat(file.fileno()).st_size)
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    # A pipe states no size.
    check_file_size(path, len(data))
    name, confidence = (encoding, 1.0) if encoding else _detected(data)
    advice = "Save it as UTF-8 or, for prompts and replies, name its encoding with --encoding."
    try:
        text = data.decode(name)
    except LookupError:
        raise InputError(
            f"--encoding {name}: no such text encoding. Examples: utf-8, gb18030, cp1252."
        ) from None
    except ValueError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = f"not {name} text" if encoding else "not text, or damaged, or of unclear encoding"
        raise InputError(f"{path}, line {line}: {cause}. {advice}") from None
    if "\0" in text:
        raise InputError(f"{path}: it holds a NUL, so it is not text, or not {name}. {advice}")
    if notes is not None and confidence < _LOW_CONFIDENCE and not text.isascii():
        start = max(0, next(n for n, character in enumerate(text) if not character.isascii()) - 20)
        sample = " ".join(text[start : start + 40].split())
        notes.append(Notice("encoding-uncertain", file=path, encoding=name, sample=sample))
    return text.removeprefix("\ufeff")


def check_file_size(path: Path, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: over the limit of {size_text(MAX_TEXT_BYTES)}. Split it.")


def _detected(data: bytes) -> tuple[str, float]:
    """The encoding and chardet's confidence in it. Where it finds none, UTF-8 is to be tried."""
    import chardet

    evidence = _evidence(data)
    found = chardet.detect(
        evidence,
        max_bytes=len(evidence) + 1,
        include_encodings=_ENCODINGS.split(),
        no_match_encoding=None,
        prefer_superset=True,
        compat_names=False,
    )
    if found["encoding"] is None or found["confidence"] < _NO_CONFIDENCE:
        return "utf-8", 1.0
    return found["encoding"], found["confidence"]


def _evidence(data: bytes) -> bytes:
    """The cells that are not ASCII, wherever they stand, less those that differ only in digits.

    chardet scores only its first 16 KiB, where English or a repeated label would drown the rest.
    """
    if b"\0" in data:
        # UTF-16 and UTF-32 cannot be cut at a byte.
        return data
    lines = (line for line in io.BytesIO(data) if not line.isascii())
    cells = (cell[0] for line in lines for cell in _CELL.finditer(line) if not cell[0].isascii())
    first = itertools.islice(cells, _EVIDENCE_CELLS)
    distinct = {cell.translate(None, b"0123456789"): cell for cell in first}.values()
    return _ASCII_RUN.sub(rb"\1\2", b"".join(cell + b"\n" for cell in distinct))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name for a file or folder; it becomes `path` only if the block succeeds."""
    partial = path.with_name(f".{path.name}.{_unique_suffix()}.partial")
    with disk.writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep(path.parent)
        try:
            yield partial
            for written in partial.iterdir() if partial.is_dir() else [partial]:
                if not written.is_dir():
                    with written.open("r+b") as file:
                        os.fsync(file.fileno())
            partial.replace(path)
        finally:
            remove(partial)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder among the system's temporary files, which goes when the block ends."""
    folder = Path(tempfile.gettempdir(), f"edgeeval-{_unique_suffix()}")
    with disk.writing_to(folder.parent):
        sweep(folder.parent)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def sweep(folder: Path) -> None:
    """Remove what `replacing` and `scratch_folder` made in `folder` for a process now dead."""
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each of thousands of names is slow)
    for mark in filter(None, (form.fullmatch(name) for form in _TEMPORARY_NAMES for name in names)):
        import psutil

        path = folder / mark.string
        with suppress(OSError):
            if mark["machine"] == _machine():
                abandoned = not psutil.pid_exists(int(mark["pid"]))
            else:
                abandoned = path.lstat().st_mtime < time.time() - _ABANDONED_S
            if abandoned:
                remove(path)


def _unique_suffix() -> str:
    return f"{_machine()}_{os.getpid()}_{uuid.uuid4().hex[:8]}"


def _machine() -> str:
    """An id for this machine and its process namespace, so that two containers differ."""
    marks: list[object] = [platform.node()]
    with suppress(OSError):
        marks.append(Path("/proc/self/ns/pid").stat().st_ino)
        marks.append(Path("/etc/machine-id").read_bytes().hex())
    return digest(marks)[:8]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A link goes, and not what it points to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value), encoding="utf-8")


def read_cached_json(path: Path) -> Any:
    """The content of a JSON file in the cache, or None where it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def file_sha256(path: Path) -> str:
    """A file's hash, remembered for as long as the file system shows it untouched."""
    stat = path.stat()
    stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
    note = cache_dir() / "hashes" / f"{digest(str(path.resolve()))}.json"
    known = read_cached_json(note)
    if known and known["stamp"] == stamp:
        return str(known["sha256"])
    settled = time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns) > _SETTLED_NS
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            sha.update(block)
    if settled:
        with suppress(OSError, ResourceError):
            write_json(note, {"stamp": stamp, "sha256": sha.hexdigest()})
    return sha.hexdigest()


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
