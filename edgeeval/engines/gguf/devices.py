"""llama.cpp's devices, as ggml's registry lists them."""

from __future__ import annotations

import sys

from edgeeval import host
from edgeeval.engines.gguf import llama
from edgeeval.records import Device

_FLAGS = {"cuda": "CUDA", "metal": "METAL", "vulkan": "VULKAN", "rocm": "HIP", "cann": "CANN"}
_SPELLINGS = {"mtl": "metal", "hip": "rocm", "htp": "qnn"}

PACKAGE = "llama-cpp-python"
CPU_HANDLE = "CPU"
KINDS: tuple[str, ...] = tuple(_FLAGS)
AUTO = KINDS


def _kind(backend: str) -> str:
    return _SPELLINGS.get(backend.lower(), backend.lower())


def built() -> set[str]:
    return set(map(_kind, llama.backends())) - {"cpu"}


def accelerators() -> list[Device]:
    found = []
    for card in sorted(llama.cards(), key=lambda card: card.integrated):
        kind, free = _kind(card.backend), card.free_bytes
        # Metal reports its share of the main memory, whatever other programs have taken.
        if kind == "metal":
            free = min(free, host.free_memory())
        found.append(Device(kind, card.description, card.name, free or None))
    return found


def install(kind: str) -> str:
    flag = f'CMAKE_ARGS="-DGGML_{_FLAGS[kind]}=on"'
    setting = f"$env:{flag};" if sys.platform == "win32" else flag
    return f"{setting} {llama.REINSTALL}"
