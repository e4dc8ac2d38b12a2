"""Loads llama.cpp quietly, and models through it, for the stages that call the library."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from edgeeval.errors import EdgeEvalError, InputError

_REASON = re.compile(r"(?:error loading model: |(?=GGML_ASSERT))(.+)")
_TRIAL = """
import os, sys
*sys.path[:], path, vocab_only = sys.argv[1:]
import llama_cpp
params = llama_cpp.llama_model_default_params()
params.n_gpu_layers, params.vocab_only = 0, bool(vocab_only)
sys.exit(not llama_cpp.llama_model_load_from_file(os.fsencode(path), params))
"""


def version() -> str:
    return importlib.metadata.version("llama-cpp-python")


@functools.cache
def library() -> Any:
    """The low-level bindings, initialised and silent."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise EdgeEvalError(
            f"llama-cpp-python cannot be loaded ({error}). "
            "Rebuild it: pip install --force-reinstall --no-cache-dir --no-deps llama-cpp-python"
        ) from error
    # A Python callback would swallow any Ctrl-C that lands inside it, so the log goes to a
    # C function that reads no argument and does nothing.
    nothing = ctypes.cast(llama_cpp.llama_max_devices, llama_cpp.llama_log_callback)
    llama_cpp.llama_log_set(nothing, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


def load_model(path: Path, *, vocab_only: bool = False) -> Any:
    """A model on the CPU, which the caller frees with `llama_model_free`."""
    lib = library()
    params = lib.llama_model_default_params()
    params.n_gpu_layers = 0
    params.vocab_only = vocab_only
    # A damaged vocabulary fails an assertion that ends the process, so it is tried elsewhere first.
    problem = _trial(path, vocab_only=True) if vocab_only else None
    if not problem and (model := lib.llama_model_load_from_file(os.fsencode(path), params)):
        return model
    raise InputError(
        f"{path}: llama.cpp (llama-cpp-python {version()}) cannot load it: "
        f"{problem or _trial(path, vocab_only=False) or 'no reason given'}. "
        "Download or convert the model again."
    )


def _trial(path: Path, *, vocab_only: bool) -> str | None:
    """Load in another process with the log on, and give the reason if that fails."""
    done = subprocess.run(
        [sys.executable, "-I", "-c", _TRIAL, *sys.path, str(path), "1" if vocab_only else ""],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "GGML_NO_BACKTRACE": "1"},
    )
    if done.returncode == 0:
        return None
    reason = _REASON.search(done.stderr.decode(errors="replace"))
    return reason[1].strip() if reason else "it is damaged"
