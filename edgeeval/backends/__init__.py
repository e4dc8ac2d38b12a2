"""Engines that turn prompt ids into reply ids."""

from edgeeval.backends.llamacpp import LlamaCppBackend
from edgeeval.backends.sizing import fit_lanes, memory_needed

__all__ = ["LlamaCppBackend", "fit_lanes", "memory_needed"]
