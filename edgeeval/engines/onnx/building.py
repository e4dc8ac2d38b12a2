"""Runs the ONNX exporter and quantizer, each in a process of its own."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from edgeeval.engines.gguf import building
from edgeeval.engines.levels import Level
from edgeeval.engines.onnx.layout import model_file
from edgeeval.engines.onnx.support import version

# Raise it with any change to what the exporter or the quantizer writes.
_RECIPE = 1
_PACKAGES = ("onnx", "onnxruntime", "optimum", "optimum-onnx", "torch", "transformers")
_COMPANIONS = {".json", ".txt", ".model", ".jinja", ".tiktoken"}
_TORCH_TYPES = {"fp32": "float32", "fp16": "float16"}


def identity() -> str:
    """All that decides the output's bytes, apart from the model and the level."""
    return ", ".join([f"recipe {_RECIPE}", *(f"{name} {version(name)}" for name in _PACKAGES)])


def export(staged: Path, level: Level, target: Path, *, trusted: bool) -> None:
    """Write the model in the folder `staged` as the unquantized ONNX folder `target`."""
    dtype = _TORCH_TYPES[str(level.dtype)]
    trust = "trusted" if trusted else "untrusted"
    _run(f"Exporting {staged.name} to ONNX", "exporter.py", staged, target, dtype, trust)
    _copy_companions(staged, target, code=trusted)
    config = json.loads((staged / "config.json").read_bytes())
    config = {k: v for k, v in config.items() if k not in ("_name_or_path", "torch_dtype")}
    text = json.dumps({**config, "dtype": dtype, "use_cache": True}, indent=2, sort_keys=True)
    (target / "config.json").write_bytes(f"{text}\n".encode())


def quantize(source: Path, level: Level, target: Path) -> None:
    """Write the unquantized ONNX folder `source` at `level`, as the folder `target`."""
    graph = model_file(source)
    _run(f"Quantizing to {level.name}", "quantizer.py", graph, target, str(level.method))
    _copy_companions(graph.parent, target, code=True)


def _run(what: str, program: str, source: Path, target: Path, *settings: str) -> None:
    paths = [Path(__file__).with_name(program), source.absolute(), target.absolute()]
    building.run(what, [*map(str, paths), *settings], target.absolute())


def _copy_companions(source: Path, target: Path, *, code: bool) -> None:
    """The config and tokenizer files, unchanged: saving them anew could change the token ids."""
    suffixes = _COMPANIONS | {".py"} if code else _COMPANIONS
    for path in source.iterdir():
        if path.is_file() and path.suffix in suffixes and not path.match("*.index.json"):
            shutil.copyfile(path, target / path.name)
