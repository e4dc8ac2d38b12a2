"""The ONNX engine: optimum's exporter, and onnxruntime's quantizer and devices."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from edgeeval import processes
from edgeeval.engines.base import Engine
from edgeeval.engines.onnx import devices, support
from edgeeval.engines.onnx.inspection import inspect_onnx
from edgeeval.engines.onnx.layout import is_onnx, model_file
from edgeeval.engines.onnx.session import OnnxSession
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level

# Raise it with any change to what the exporter or the quantizer writes.
_RECIPE = 1
_PACKAGES = ("onnx", "onnxruntime", "optimum", "optimum-onnx", "torch", "transformers")
_COMPANIONS = {".json", ".txt", ".model", ".jinja", ".tiktoken"}
_TORCH_TYPES = {"fp32": "float32", "fp16": "float16"}


class OnnxEngine(Engine):
    format, package = "onnx", "onnxruntime"
    full_precision, default_level = "onnx-fp32", "onnx-int4"
    cache_copies, cpu_handle = OnnxSession.CACHE_COPIES, devices.CPU
    accelerator_kinds = devices.KINDS
    # The others take only part of a language model's graph and leave the rest to the CPU.
    automatic_kinds = ("cuda", "directml")

    def recognizes(self, name: str) -> bool:
        return is_onnx(Path(name).expanduser())

    def inspect(self, name: str) -> Artifact:
        return inspect_onnx(Path(name).expanduser())

    def files(self, path: Path) -> list[Path]:
        from edgeeval.engines.onnx import graphs

        file = model_file(path)
        return [file, *graphs.data_files(graphs.read(file), file)]

    def require_installed(self) -> None:
        support.require_installed()

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        support.require_supported(source.config(), source.name)

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        tools = [f"recipe {_RECIPE}", *(f"{name} {support.version(name)}" for name in _PACKAGES)]
        return [content, level.name, level.method, level.dtype, ", ".join(tools)]

    def convert(self, source: Source, level: Level, target: Path) -> None:
        dtype, trust = _TORCH_TYPES[str(level.dtype)], "trusted" if source.trusted else "untrusted"
        with source.staged() as staged:
            _run(f"Exporting {staged.name} to ONNX", "exporter.py", staged, target, dtype, trust)
            _copy_companions(staged, target, code=source.trusted)
            config = json.loads((staged / "config.json").read_bytes())
        config = {k: v for k, v in config.items() if k not in ("_name_or_path", "torch_dtype")}
        text = json.dumps({**config, "dtype": dtype, "use_cache": True}, indent=2, sort_keys=True)
        (target / "config.json").write_bytes(f"{text}\n".encode())

    def quantize(self, original: Path, level: Level, target: Path, imatrix: Any = None) -> None:
        graph = model_file(original)
        _run(f"Quantizing to {level.name}", "quantizer.py", graph, target, str(level.method))
        _copy_companions(graph.parent, target, code=True)

    def built_for(self) -> set[str]:
        return devices.built_for()

    def accelerators(self) -> list[Device]:
        return devices.accelerators()

    def install_command(self, kind: str) -> str:
        return devices.install_command(kind)

    def open(self, arm: ArmSpec) -> OnnxSession:
        return OnnxSession(arm, self.cpu())


def _run(what: str, program: str, source: Path, target: Path, *settings: str) -> None:
    paths = [Path(__file__).with_name(program), source.absolute(), target.absolute()]
    processes.write_with(what, [*map(str, paths), *settings], target.absolute())


def _copy_companions(source: Path, target: Path, *, code: bool) -> None:
    """The config and tokenizer files, unchanged: saving them anew could change the token ids."""
    suffixes = _COMPANIONS | {".py"} if code else _COMPANIONS
    for path in source.iterdir():
        if path.is_file() and path.suffix in suffixes and not path.match("*.index.json"):
            shutil.copyfile(path, target / path.name)
