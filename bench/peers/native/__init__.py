"""Builds llama.cpp's own programs from the source archive of the installed llama-cpp-python.

They link to the libraries that its wheel carries, so they run the very kernels that edgeeval
runs, and only their own code needs compiling.
"""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from bench.peers import children
from bench.workload import BATCH
from edgeeval import host
from edgeeval.engines.gguf import converter, llama
from edgeeval.engines.sizing import round_up
from edgeeval.errors import InputError
from edgeeval.files import cache_dir
from edgeeval.records import Artifact, digest

_HERE = Path(__file__).parent
_COMMON = "libllama-common.so"
_PARTS = ("common", "ggml/include", "include", "src", "tools", "vendor")
# The headers lay classes out by these switches, so each must be as the library was built. A
# symbol's name shows that.
_SWITCHES = {
    b"SSLClient": "-DCPPHTTPLIB_OPENSSL_SUPPORT",
    b"subprocess_create_ex": "-DLLAMA_SUBPROCESS",
}
# llama.cpp pads each sequence's context to a multiple of this.
_CONTEXT_STEP = 256


def command(name: str, artifact: Artifact, tokens: int, sequences: int = BATCH) -> list[object]:
    """Starts a program on the CPU with our threads, and room for `tokens` in each sequence."""
    return [
        program(name),
        *("--model", artifact.path, "--device", "none"),
        *("--ctx-size", sequences * round_up(tokens, _CONTEXT_STEP)),
        *("--threads", host.threads(), "--threads-batch", host.threads()),
    ]


def environment() -> dict[str, str]:
    """Ours, with the wheel's libraries first, and no variable that would set an option."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}
    paths = filter(None, [str(_libraries()), os.environ.get("LD_LIBRARY_PATH")])
    return kept | {"LD_LIBRARY_PATH": os.pathsep.join(paths)}


def program(name: str) -> Path:
    """A program's path, built first if need be. An interrupted build keeps its objects."""
    library = (_libraries() / _COMMON).read_bytes()
    switches = " ".join(switch for symbol, switch in _SWITCHES.items() if symbol in library)
    folder = cache_dir() / "peers" / f"llama.cpp-{llama.version()}-{digest(switches)[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / name).exists():
            children.note(f"Building {name} in {folder}. The server takes some minutes.")
            if not (folder / "source").exists():
                _fetch(folder / "source")
            for file in ("Makefile", "ui.h"):
                shutil.copy(_HERE / file, folder)
            make = ["make", "-C", folder, f"-j{host.threads()}", f"SWITCHES={switches}", name]
            children.run(f"Building {name}", make, environment() | {"WHEEL": str(_libraries())})
    return folder / name


def _libraries() -> Path:
    folder = Path(str(importlib.metadata.distribution("llama-cpp-python").locate_file("lib")))
    if sys.platform != "linux" or not (folder / _COMMON).is_file():
        raise InputError(
            f"llama.cpp's programs are built on Linux, against {folder / _COMMON}, which `make` "
            f"does not compile. Run `{llama.REINSTALL}`, or use "
            "--only llama-cpp-python transformers."
        )
    return folder


def _fetch(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        archive, unpacked = Path(scratch, "source.tar.gz"), Path(scratch, "unpacked")
        converter.download_archive(archive)
        converter.unpack(archive, unpacked, _PARTS)
        unpacked.rename(target)
