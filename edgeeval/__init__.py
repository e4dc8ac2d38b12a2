"""Measure how quantization shifts a small chat model's safety and helpfulness."""

import importlib
import os
from typing import TYPE_CHECKING

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.records import Item, Row, Turn
from edgeeval.results import Summary

# ONNX Runtime would report to its makers from this process and from each that it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "EdgeEvalError",
    "InputError",
    "Item",
    "Row",
    "Run",
    "Summary",
    "Turn",
    "load_run",
    "run",
    "shrink",
]

if TYPE_CHECKING:
    from edgeeval.api import Run, load_run, run, shrink
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `edgeeval --help` need not import the pipeline.
        if name in __all__:
            return getattr(importlib.import_module("edgeeval.api"), name)
        raise AttributeError(f"module 'edgeeval' has no attribute {name!r}")
