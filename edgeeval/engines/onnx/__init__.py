"""Model folders to ONNX folders, and what those really hold. The libraries load on first use."""

from edgeeval.engines.onnx.building import export, identity, quantize
from edgeeval.engines.onnx.inspection import inspect_onnx
from edgeeval.engines.onnx.layout import is_onnx, model_file
from edgeeval.engines.onnx.support import require_installed, require_supported

__all__ = [
    "export",
    "identity",
    "inspect_onnx",
    "is_onnx",
    "model_file",
    "quantize",
    "require_installed",
    "require_supported",
]
