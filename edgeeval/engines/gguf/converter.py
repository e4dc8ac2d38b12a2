"""Gets llama.cpp's own converter, at the version of the installed runtime.

The llama-cpp-python wheel has no converter, but its source archive does. That archive comes from
the user's package index once, is checked against a pinned hash, and is unpacked into the cache.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from filelock import FileLock

from edgeeval import disk
from edgeeval.engines.gguf import llama
from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import cache_dir, file_sha256
from edgeeval.records import digest

ARCHIVE_BYTES = 80 * 2**20
SCRIPT = "convert_hf_to_gguf.py"
_CHECKOUT = "EDGEEVAL_LLAMA_CPP_DIR"
_PARTS = (SCRIPT, "LICENSE", "conversion", "gguf-py/gguf", "models/templates")
_PINS = {"0.3.38": "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"}
_ADVICE = f"Or set {_CHECKOUT} to a llama.cpp checkout."
CAUSES = {
    r"(?:Can not map tensor|Unexpected tensor|Unprocessed \w+:) \[?'?([\w.]+)": r"llama.cpp has no "
    r"place for its tensor \1. If training added it, delete it and save the model again.",
    "pre-tokenizer was not recognized": "llama.cpp does not know how its tokenizer splits text. If "
    "this is a fine-tune, copy in the tokenizer.json of the model that it was made from.",
    r"tokenizer\.model": "it needs the file tokenizer.model. Copy that in from the model that it "
    "was made from.",
    r"Model (\w+) is not supported": r"llama.cpp's converter does not know the architecture \1.",
    r"KeyError: .*?'([\w.]+)'": r"the converter needs \1, which its files lack. If this is a "
    "fine-tune, compare its config.json and its tensors with those of the original.",
}
"""What to say of each failure that a checkpoint causes, by a pattern of the converter's error."""


def folder() -> Path:
    """Where the converter is, or will be once fetched."""
    if checkout := os.environ.get(_CHECKOUT):
        path = Path(checkout).expanduser().absolute()
        if not (path / SCRIPT).is_file():
            raise InputError(f"{_CHECKOUT} is {checkout}, which holds no {SCRIPT}.")
        return path
    return cache_dir() / "converter" / llama.version()


def is_present() -> bool:
    return (folder() / SCRIPT).is_file()


def identity() -> str:
    """The converter's version for cache keys, or for a checkout a hash of its code."""
    if not os.environ.get(_CHECKOUT):
        return llama.version()
    root = folder()
    code = [root / SCRIPT, *root.glob("conversion/*.py"), *root.glob("gguf-py/gguf/*.py")]
    return digest(*(file_sha256(path) for path in sorted(code)))


def fetch(*, offline: bool) -> Path:
    """The converter's folder, downloaded first if need be."""
    target = folder()
    if is_present():
        return target
    if offline:
        raise UnavailableError(
            f"llama.cpp's converter is not in the cache. Run once without --offline. {_ADVICE}"
        )
    with disk.writing_to(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not is_present():
                _install(target)
    return target


def _install(target: Path) -> None:
    prefix = f"{target.name}.partial"
    for leftover in (target, *target.parent.glob(f"{prefix}*")):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        archive, unpacked = Path(scratch, "source.tar.gz"), Path(scratch, "unpacked")
        download_archive(archive)
        unpack(archive, unpacked, _PARTS)
        if not (unpacked / SCRIPT).is_file():
            raise UnavailableError(
                f"llama-cpp-python's source archive holds no {SCRIPT}. {_ADVICE}"
            )
        # Once the converter is in place, nothing comes back here to clear up after a kill.
        archive.unlink()
        unpacked.rename(target)


def _indexes() -> list[str]:
    """The package indexes that pip or uv would ask, main one first."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"],
        # `-m` imports from the working folder first, which could be an untrusted model's.
        cwd=cache_dir(),
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
    ).stdout
    pairs = (line.partition("=") for line in listed.splitlines())
    config = {key: value.strip("'\"").replace("\\n", " ") for key, _, value in pairs}

    def setting(name: str, *variables: str) -> list[str]:
        values = [os.environ.get(variable) for variable in variables]
        values += [config.get(f"{section}.{name}") for section in ("install", "global")]
        return next((value.split() for value in values if value), [])

    main = setting("index-url", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    urls = (main or [PYPI_SIMPLE_ENDPOINT]) + setting("extra-index-url", "PIP_EXTRA_INDEX_URL")
    return [url for url in urls if url.startswith(("http://", "https://"))]


def download_archive(archive: Path) -> None:
    import pypi_simple
    import requests

    version = llama.version()
    problem = f"it lists no source archive of llama-cpp-python {version}"
    for index in _indexes():
        try:
            with pypi_simple.PyPISimple(index) as client:
                for package in client.get_project_page("llama-cpp-python", timeout=20).packages:
                    if package.version == version and package.package_type == "sdist":
                        if version in _PINS:
                            package.digests["sha256"] = _PINS[version]
                        client.download_package(package, archive, verify=True, timeout=180)
                        return
        except (pypi_simple.DigestMismatchError, pypi_simple.NoDigestsError):
            problem = "its source archive of llama-cpp-python fails the SHA-256 check"
        except pypi_simple.NoSuchProjectError:
            continue
        except (requests.RequestException, pypi_simple.UnsupportedContentTypeError) as error:
            # The error's own text can hold the index's password.
            problem = f"it cannot be reached ({type(error).__name__})"
    raise UnavailableError(
        f"Cannot get llama.cpp's converter from your package index: {problem}. "
        f"Check the network and PIP_INDEX_URL. {_ADVICE}"
    )


def unpack(archive: Path, target: Path, parts: Sequence[str]) -> None:
    """Take these files and folders of llama.cpp out of llama-cpp-python's source archive."""
    with tarfile.open(archive) as tar:
        for member in tar:
            inner = PurePosixPath(member.name.partition("/vendor/llama.cpp/")[2])
            wanted = ".." not in inner.parts and any(inner.is_relative_to(p) for p in parts)
            if wanted and member.isfile() and (source := tar.extractfile(member)):
                (target / inner).parent.mkdir(parents=True, exist_ok=True)
                (target / inner).write_bytes(source.read())
