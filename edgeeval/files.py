"""File handling that several stages share: the cache, bundled data, text and hashes."""

from __future__ import annotations

import codecs
import functools
import hashlib
import importlib.metadata
import json
import math
import os
import re
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from edgeeval.errors import InputError
from edgeeval.records import digest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT_BYTES = 512 * 2**20
# Some file systems keep times in steps of two seconds, which can hide a fresh rewrite.
_SETTLED_NS = 2 * 10**9
# UTF-32's mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# In powers of ten: the mean odds of a character in nonsense, and the lead that settles a choice.
_UNUSUAL = -4
_CLEAR_LEAD = 2


def cache_dir() -> Path:
    """The folder for converted models: `EDGEEVAL_CACHE`, or the platform's cache folder."""
    chosen = os.environ.get("EDGEEVAL_CACHE") or platformdirs.user_cache_dir("edgeeval")
    return Path(chosen).expanduser().absolute()


def bundled(name: str) -> Path:
    """The `data`, `models` or `quantize` folder, inside the wheel or in a checkout."""
    package = Path(__file__).parent
    inside = package / "_bundled" / name
    return inside if inside.is_dir() else package.parent / name


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(read_text(path))


def read_text(path: Path) -> str:
    """A user's text file, decoded, with its characters and line ends as they are."""
    try:
        with path.open("rb") as file:
            oversized = os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES
            data = b"" if oversized else file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if oversized or len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: over the limit of {size_text(MAX_TEXT_BYTES)}. Split it.")
    text = _decoded(data)
    if text is None or "\0" in text:
        raise InputError(f"{path}: not text, or its encoding is unclear. Save it as UTF-8.")
    return text.removeprefix("\ufeff")


def _decoded(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return _strictly(data, encoding)
    if b"\0" in data:
        return _likeliest(data, ("utf-16-le", "utf-16-be"))
    if (text := _strictly(data, "utf-8")) is not None:
        return text
    # UTF-8 with a few bad bytes is often valid GB18030 too, and would be read as nonsense.
    damaged = data.decode(errors="replace")
    if len(re.findall("[\u2000-\u9fff]", damaged)) > 2 * damaged.count("\ufffd") > 0:
        return None
    return _likeliest(data, ("gb18030", "cp950", "big5hkscs", "cp1252", "mac_roman"))


def _strictly(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def _likeliest(data: bytes, encodings: tuple[str, ...]) -> str | None:
    """The reading whose characters are clearly the most usual, in Chinese or a Western language.

    charset-normalizer takes short Big5 and GB18030 for each other, and Western text for both.
    """
    scores: dict[str, float] = {}
    for encoding in encodings:
        if encoding == "big5hkscs" and _strictly(data, "cp950"):
            continue
        if (text := _strictly(data, encoding)) is None:
            continue
        counts = Counter(text)
        odds = {character: _log_odds(character) for character in counts}
        foreign = {character: n for character, n in counts.items() if not character.isascii()}
        usual = sum((odds[c] - _UNUSUAL) * n for c, n in foreign.items()) >= -2 * _CLEAR_LEAD
        usual |= encoding.startswith("utf-16") and 2 * sum(foreign.values()) < len(text)
        western = encoding in ("cp1252", "mac_roman")
        if usual and not (western and re.search(r"[^\W\x00-\x7f]{4}", text)):
            prior = -_CLEAR_LEAD if encoding == "mac_roman" else 0
            scores.setdefault(text, prior + sum(odds[c] * n for c, n in counts.items()))
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True) or [""]
    clear = not others or scores[best] - scores[others[0]] >= _CLEAR_LEAD
    return best if best and clear else None


@functools.cache
def _log_odds(character: str) -> float:
    """Roughly, the base-10 logarithm of a character's share of ordinary text."""
    if character.isascii():
        return -1.5
    if character in "，。？！、：；“”‘’（）《》「」…—–\u3000\xa0":
        return -2
    if character in "àáâãäåæçèéêëíîïñóôõöøùúûüßœÀÄÉÖÜ¿¡«»£€¥°©®™·•×～【】『』％":
        return -3
    if character in "\u200b\u200c\u200d\u2060\ufeff\ufffd" or character >= "\U0001f000":
        return -4
    if "\u4e00" <= character <= "\u9fff":
        return _han_log_odds().get(character, -7)
    return -5 if "\uff01" <= character <= "\uff5e" else -7


@functools.cache
def _han_log_odds() -> dict[str, float]:
    import opencc

    # Importing jieba takes longer than reading its word counts.
    words = Path(str(importlib.metadata.distribution("jieba").locate_file("jieba/dict.txt")))
    counts: Counter[str] = Counter()
    for word, count in re.findall(r"(?m)^(\S+) (\d\d+)", words.read_text(encoding="utf-8")):
        for character in word:
            counts[character] += int(count)
    total = counts.total()
    han = [chr(code) for code in range(0x4E00, 0xA000)]
    simplified = opencc.OpenCC("t2s").convert("\n".join(han)).split("\n")
    return {
        character: math.log10(max(counts[character], counts[plain], 5) / total)
        for character, plain in zip(han, simplified, strict=True)
    }


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value), encoding="utf-8")


def read_cached_json(path: Path) -> Any:
    """One of our own cache notes, or None where it is missing or damaged."""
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
        with suppress(OSError):
            write_json(note, {"stamp": stamp, "sha256": sha.hexdigest()})
    return sha.hexdigest()


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
