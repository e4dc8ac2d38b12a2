"""Installs llama-cpp-python for `make`: a prebuilt wheel if one loads, or else a short compile.

Usage: python install/runtime.py [WHEEL_INDEX]

It runs in a new environment, so it uses the standard library alone.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
_NAME = "llama-cpp-python"
_CONSTRAINTS = ("--constraint", str(_HERE.parent / "constraints.txt"))
_ONE_WHEEL = ("--no-deps", "--only-binary", ":all:", *_CONSTRAINTS, _NAME)
_SILENCE_SECONDS = 5
_DOWNLOAD_SECONDS = 120
_LOAD = (
    "import sys; sys.path.insert(0, sys.argv[1]); import llama_cpp; llama_cpp.llama_backend_init()"
)


def main(index: str = "") -> int:
    if _has_pinned_version():
        return 0
    own = os.environ.get("CMAKE_ARGS", "").strip()
    if index and not own and not lacks_avx2(Path("/proc/cpuinfo")) and _install_wheel(index):
        print(f"Installed the prebuilt {_NAME}.")
        return 0
    print("Compiling llama.cpp, unless pip has kept a build. It takes some minutes.", flush=True)
    return _compile(own)


def lacks_avx2(cpuinfo: Path) -> bool:
    """Whether this is an x86 processor on which the wheel could load, and then die in a model."""
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return any(line.startswith("flags") and "avx2" not in line.split() for line in lines)


def _has_pinned_version() -> bool:
    return _succeeds(*_PIP, "show", _NAME) and _succeeds(
        *_PIP, "install", "--no-index", *_ONE_WHEEL
    )


def _install_wheel(index: str) -> bool:
    """Takes this one package from the index, and installs it if it loads in a trial folder."""
    print(f"Looking for a prebuilt {_NAME}.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        downloaded = _succeeds(
            *(*_PIP, "download", "--index-url", index, "--dest", folder, "--no-input"),
            *("--retries", "0", "--timeout", str(_SILENCE_SECONDS), *_ONE_WHEEL),
            timeout=_DOWNLOAD_SECONDS,
        )
        if not downloaded:
            print("None could be downloaded for this platform.")
            return False
        install = (*_PIP, "install", *_CONSTRAINTS, *map(str, Path(folder).glob("*.whl")))
        trial = str(Path(folder, "trial"))
        if not (
            _succeeds(*install, "--no-compile", "--target", trial)
            and _succeeds(sys.executable, "-c", _LOAD, trial)
        ):
            print("The prebuilt one does not load on this machine.")
            return False
        return _succeeds(*install)


def _compile(own: str) -> int:
    """Builds libllama and ggml alone. The user's own CMake arguments come last, so they win."""
    core = ["-DLLAVA_BUILD=OFF", f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_HERE / 'core_only.cmake'}"]
    # pip would hand back a wheel that it built earlier, whatever the arguments are now.
    fresh = ["--no-cache-dir"] if own else []
    environment = os.environ | {"CMAKE_ARGS": f"{shlex.join(core)} {own}"}
    command = [*_PIP, "install", *fresh, *_CONSTRAINTS, _NAME]
    return subprocess.run(command, env=environment).returncode


def _succeeds(*command: str, timeout: float | None = None) -> bool:
    try:
        return subprocess.run(command, capture_output=True, timeout=timeout).returncode == 0
    except subprocess.TimeoutExpired:
        return False


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
