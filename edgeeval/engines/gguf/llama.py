"""Loads the llama.cpp library, lists its devices, and loads models with it."""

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

from edgeeval import host
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.records import Device

# The version is the one that pyproject.toml pins.
REINSTALL = "pip install --force-reinstall --no-cache-dir --no-deps llama-cpp-python==0.3.38"
_OLLAMA_BLOB = re.compile("sha256-[0-9a-f]{64}")
_REASON = re.compile(r"(?:error loading model: |(?=GGML_ASSERT))(.+)")
_LOAD_PROGRAM = """
import ctypes, os, sys
*sys.path[:], path, vocab_only = sys.argv[1:]
import llama_cpp
params = llama_cpp.llama_model_default_params()
no_devices = ctypes.c_void_p()
params.devices, params.vocab_only = ctypes.addressof(no_devices), bool(vocab_only)
sys.exit(not llama_cpp.llama_model_load_from_file(os.fsencode(path), params))
"""
_SPELLINGS = {"mtl": "metal", "hip": "rocm", "htp": "qnn"}
_GPU, _INTEGRATED_GPU = 1, 2


def version() -> str:
    return importlib.metadata.version("llama-cpp-python")


@functools.cache
def library() -> Any:
    """The low-level bindings, initialised and silent."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise EdgeEvalError(
            f"llama-cpp-python cannot be loaded ({error}). Rebuild it: {REINSTALL}"
        ) from error
    # A Python callback would swallow any Ctrl-C that lands inside it, so the log goes to a
    # C function that reads no argument and does nothing.
    nothing = ctypes.cast(llama_cpp.llama_max_devices, llama_cpp.llama_log_callback)
    llama_cpp.llama_log_set(nothing, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


def ggml_function(name: str, result: Any) -> Any:
    """One of ggml's functions, which have no bindings."""
    # The wheel holds each library under several names, and loading another of them would give a
    # second registry. Only Windows does not find a function through the library that links it.
    holders = [library().llama_cpp._lib]
    if sys.platform == "win32":
        holders = [ctypes.CDLL("ggml.dll"), ctypes.CDLL("ggml-base.dll")]
    call = next(holder[name] for holder in holders if hasattr(holder, name))
    call.restype = result
    return call


def _ggml(function: str, result: Any, *arguments: Any) -> Any:
    return ggml_function(f"ggml_backend_{function}", result)(*arguments)


def _text(function: str, owner: ctypes.c_void_p) -> str:
    return str(_ggml(function, ctypes.c_char_p, owner).decode(errors="replace").strip())


def _listed(what: str) -> list[ctypes.c_void_p]:
    numbers = map(ctypes.c_size_t, range(_ggml(f"{what}_count", ctypes.c_size_t)))
    return [ctypes.c_void_p(_ggml(f"{what}_get", ctypes.c_void_p, n)) for n in numbers]


def cpu_features() -> str:
    return str(library().llama_print_system_info().decode().strip(" |"))


def _kind(backend: str) -> str:
    return _SPELLINGS.get(backend.lower(), backend.lower())


def backends() -> set[str]:
    """The backends of this build, with those that found no driver and so never registered."""
    files = Path(library().llama_cpp._lib._name).parent.glob("*ggml-*")
    shipped = {re.split(r"[-.]", file.name.partition("ggml-")[2])[0] for file in files}
    # A remote backend's name ends in its address.
    registered = {_text("reg_name", one).lower().partition("[")[0] for one in _listed("reg")}
    return set(map(_kind, (shipped | registered) - {"base"}))


def cards() -> list[Device]:
    """The devices that can hold a model's layers, integrated ones last."""
    found = []
    for device in _listed("dev"):
        if (form := _ggml("dev_type", ctypes.c_int, device)) in (_GPU, _INTEGRATED_GPU):
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            _ggml("dev_memory", None, device, ctypes.byref(free), ctypes.byref(total))
            backend = ctypes.c_void_p(_ggml("dev_backend_reg", ctypes.c_void_p, device))
            kind = _kind(_text("reg_name", backend))
            # Metal reports its share of the main memory, whatever other programs have taken.
            room = min(free.value, host.free_memory()) if kind == "metal" else free.value
            names = _text("dev_description", device), _text("dev_name", device)
            found.append((form, Device(kind, *names, room or None)))
    return [card for _, card in sorted(found, key=lambda each: each[0] == _INTEGRATED_GPU)]


def load_model(
    path: Path, *, vocab_only: bool = False, card: str | None = None, repack: bool = True
) -> Any:
    """A model on the CPU, or whole on `card`, which the caller frees with `llama_model_free`.

    With `repack`, llama.cpp rearranges the weights of some types for kernels of their own.
    """
    lib = library()
    params = lib.llama_model_default_params()
    # The list ends at its first null. With no list, llama.cpp would take every GPU that it finds.
    devices = (ctypes.c_void_p * 2)()
    if card:
        devices[0] = _ggml("dev_by_name", ctypes.c_void_p, card.encode())
        if not devices[0]:
            raise InputError(f"llama.cpp has no device {card}. `edgeeval doctor` lists its own.")
    params.devices = ctypes.addressof(devices)
    params.n_gpu_layers = -1 if card else 0
    params.vocab_only, params.use_extra_bufts = vocab_only, repack
    # A damaged vocabulary fails an assertion that ends the process, so it is tried elsewhere first.
    problem = _load_error(path, vocab_only=True) if vocab_only else None
    if not problem and (model := lib.llama_model_load_from_file(os.fsencode(path), params)):
        return model
    problem = problem or _load_error(path, vocab_only=False)
    if card and not problem:
        raise ResourceError(
            f"{path}: llama.cpp loads it on the CPU but not on {card}, which may be short of "
            "memory. Close other programs that use the card, or use --device cpu."
        )
    advice = "Download or convert the model again."
    if _OLLAMA_BLOB.fullmatch(path.resolve().name):
        advice = (
            "Ollama keeps some families, such as gemma3 and qwen35, in a form of GGUF that only "
            "Ollama loads. Use a GGUF that was made for llama.cpp, or give the original model "
            "to --model and a level to --quant."
        )
    raise InputError(
        f"{path}: llama.cpp (llama-cpp-python {version()}) cannot load it: "
        f"{problem or 'no reason given'}. {advice}"
    )


def _load_error(path: Path, *, vocab_only: bool) -> str | None:
    """Load in another process with the log on, and give the reason if that fails."""
    done = subprocess.run(
        [
            sys.executable,
            "-I",
            "-c",
            _LOAD_PROGRAM,
            *sys.path,
            str(path),
            "1" if vocab_only else "",
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "GGML_NO_BACKTRACE": "1"},
    )
    if done.returncode == 0:
        return None
    reason = _REASON.search(done.stderr.decode(errors="replace"))
    return reason[1].strip() if reason else "it is damaged"
