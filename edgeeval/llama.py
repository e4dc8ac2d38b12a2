"""Loads llama.cpp quietly, and models through it, for the stages that call the library."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
from pathlib import Path
from typing import Any

from edgeeval.errors import EdgeEvalError, InputError

_LOG_ERROR = 3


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
    _silence(llama_cpp)
    llama_cpp.llama_backend_init()
    return llama_cpp


def _silence(lib: Any) -> None:
    # A Python callback would swallow any Ctrl-C that lands inside it, so the log goes to a
    # C function that reads no argument and does nothing.
    lib.llama_log_set(ctypes.cast(lib.llama_max_devices, lib.llama_log_callback), None)


def load_model(path: Path, *, vocab_only: bool = False) -> Any:
    """A model on the CPU, which the caller frees with `llama_model_free`."""
    lib = library()
    params = lib.llama_model_default_params()
    params.n_gpu_layers = 0
    params.vocab_only = vocab_only
    if model := lib.llama_model_load_from_file(os.fsencode(path), params):
        return model
    raise InputError(
        f"{path}: llama.cpp (llama-cpp-python {version()}) cannot load it: "
        f"{_why_not(path, params)}. Download or convert the model again."
    )


def _why_not(path: Path, params: Any) -> str:
    """Load once more with the log on: the library gives its reason nowhere else."""
    lib = library()
    errors: list[str] = []

    def collect(level: int, text: bytes, _: object) -> None:
        # The number of the error level differs between llama.cpp's header and its bindings.
        if level >= _LOG_ERROR and b"error" in text:
            errors.append(text.decode(errors="replace").rpartition("error loading model")[2])

    callback = lib.llama_log_callback(collect)
    lib.llama_log_set(callback, None)
    try:
        if model := lib.llama_model_load_from_file(os.fsencode(path), params):
            lib.llama_model_free(model)
    finally:
        _silence(lib)
    return errors[0].strip(": \n") if errors else "no reason given"
