"""Where an ONNX model's files lie."""

from __future__ import annotations

from pathlib import Path

from edgeeval.errors import InputError

GRAPH = "model.onnx"
DATA = "model.onnx_data"


def is_onnx(path: Path) -> bool:
    """Whether `path` is named as an ONNX file, or is a folder that holds one."""
    return bool(_graphs(path)) if path.is_dir() else path.suffix.lower() == ".onnx"


def model_file(path: Path) -> Path:
    """The graph that `path` means: itself, or its `model.onnx`, or else its only ONNX file."""
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: no such file or folder.")
        return path
    if (path / GRAPH).is_file():
        return path / GRAPH
    graphs = _graphs(path)
    if not graphs:
        raise InputError(
            f"{path}: holds no ONNX model. Make one: edgeeval quantize MODEL --quant onnx-int4"
        )
    if len(graphs) > 1:
        names = ", ".join(graph.name for graph in graphs)
        raise InputError(f"{path}: holds several ONNX models ({names}). Name one of the files.")
    return graphs[0]


def _graphs(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.[oO][nN][nN][xX]") if path.is_file())
