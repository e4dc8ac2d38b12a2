"""Engines that turn prompt ids into reply ids."""

from edgeeval.backends.llamacpp import LlamaCppBackend

__all__ = ["LlamaCppBackend"]
