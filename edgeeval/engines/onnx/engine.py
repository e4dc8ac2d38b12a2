"""The ONNX engine: optimum's exporter, and onnxruntime's quantizer and devices."""

from __future__ import annotations

import inspect
import json
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from edgeeval import processes
from edgeeval.engines.base import Engine
from edgeeval.engines.onnx import GRAPH, devices
from edgeeval.engines.onnx.session import OnnxSession
from edgeeval.errors import InputError
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level

# Raise it with any change to what the exporter or the quantizer writes.
_RECIPE = 1
_PACKAGES = ("onnx", "onnxruntime", "optimum", "optimum-onnx", "torch", "transformers")
_COMPANIONS = {".json", ".txt", ".model", ".jinja", ".tiktoken"}
_TORCH_TYPES = {"fp32": "float32", "fp16": "float16"}
_BUILDS = {
    "cuda": '"onnxruntime-gpu[cuda,cudnn]"',
    "directml": "onnxruntime-directml",
    "coreml": "onnxruntime",
    # From version 2 it is a plug-in, which sessions load in another way.
    "qnn": '"onnxruntime-qnn<2"',
    "cann": "onnxruntime-cann",
}
_TASK = "text-generation-with-past"
_INSTALL = 'In a clone of edgeeval, run: pip install ".[onnx]"'


class OnnxEngine(Engine):
    format, package = "onnx", "onnxruntime"
    full_precision, default_level = "onnx-fp32", "onnx-int4"
    cache_copies, cpu_handle = OnnxSession.CACHE_COPIES, devices.CPU
    accelerator_kinds = devices.KINDS
    # The others take only part of a language model's graph and leave the rest to the CPU.
    automatic_kinds = ("cuda", "directml")

    def recognizes(self, name: str) -> bool:
        path = Path(name).expanduser()
        return bool(_graphs(path)) if path.is_dir() else path.suffix.lower() == ".onnx"

    def inspect(self, name: str) -> Artifact:
        file = _graph_file(Path(name).expanduser()).absolute()
        _require_packages("onnx", "onnxruntime")
        from edgeeval.engines.onnx.inspection import inspect_onnx

        return inspect_onnx(file)

    def files(self, path: Path) -> list[Path]:
        from edgeeval.engines.onnx import graphs

        file = _graph_file(path)
        return [file, *graphs.data_files(graphs.read(file), file)]

    def require_installed(self) -> None:
        _require_packages("onnx", "onnxruntime", "onnx-ir", "optimum-onnx")
        if not (found := _version("transformers")).startswith("4."):
            raise InputError(
                f"optimum cannot export to ONNX with transformers {found}: it needs 4.57. "
                f"{_INSTALL}"
            )

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        if problem := _export_problem(source.config()):
            raise InputError(
                f"{source.name} cannot be exported to ONNX: {problem}. "
                "Use a GGUF level instead, such as --quant q4_k_m."
            )

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        tools = [f"recipe {_RECIPE}", *(f"{name} {_version(name)}" for name in _PACKAGES)]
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
        graph = _graph_file(original)
        _run(f"Quantizing to {level.name}", "quantizer.py", graph, target, str(level.method))
        _copy_companions(graph.parent, target, code=True)

    def built_for(self) -> set[str]:
        return devices.built_for()

    def accelerators(self) -> list[Device]:
        return devices.accelerators()

    def install_command(self, kind: str) -> str:
        # Every build owns the same folder, so the old one has to go first.
        return f"pip uninstall -y onnxruntime; pip install {_BUILDS[kind]}"

    def open(self, arm: ArmSpec) -> OnnxSession:
        return OnnxSession(arm)


def _run(what: str, program: str, source: Path, target: Path, *settings: str) -> None:
    paths = [Path(__file__).with_name(program), source.absolute(), target.absolute()]
    processes.write_with(what, [*map(str, paths), *settings], target.absolute())


def _copy_companions(source: Path, target: Path, *, code: bool) -> None:
    """Copy the config and tokenizer files. Saving them anew could change the token ids."""
    suffixes = _COMPANIONS | {".py"} if code else _COMPANIONS
    for path in source.iterdir():
        if path.is_file() and path.suffix in suffixes and not path.match("*.index.json"):
            shutil.copyfile(path, target / path.name)


def _graph_file(path: Path) -> Path:
    """The graph that `path` means: itself, or its `model.onnx`, or else its only ONNX file."""
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: no such file or folder.")
        return path
    graphs = _graphs(path)
    if usual := [graph for graph in graphs if graph.name == GRAPH]:
        return usual[0]
    if not graphs:
        raise InputError(
            f"{path}: holds no ONNX model. Make one: edgeeval quantize MODEL --quant onnx-int4"
        )
    if len(graphs) > 1:
        names = ", ".join(graph.name for graph in graphs)
        raise InputError(f"{path}: holds several ONNX models ({names}). Name one of the files.")
    return graphs[0]


def _graphs(folder: Path) -> list[Path]:
    """Those in a folder, or else in its onnx/, where the hub's repositories keep them."""
    places = (place.glob("*.[oO][nN][nN][xX]") for place in (folder, folder / "onnx"))
    return next(filter(None, (sorted(filter(Path.is_file, paths)) for paths in places)), [])


def _require_packages(*packages: str) -> None:
    for package in packages:
        if not _version(package):
            raise InputError(f"ONNX models need {package}, which is not installed. {_INSTALL}")


def _version(package: str) -> str:
    """A package's version, or nothing where it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        # Its builds for accelerators go by names such as onnxruntime-gpu.
        names = metadata.packages_distributions().get(package) if package == "onnxruntime" else None
        return metadata.version(names[0]) if names else ""


def recipe_for(model_type: str) -> Any:
    """The constructor of optimum's export settings for this kind of model, if it has any."""
    import optimum.exporters.onnx.model_configs  # noqa: F401 (it fills the registry)
    from optimum.exporters.tasks import TasksManager

    try:
        return TasksManager.get_exporter_config_constructor(
            "onnx", model_type=model_type, task=_TASK, library_name="transformers"
        )
    except (KeyError, ValueError):
        return None


def _export_problem(config: dict[str, Any]) -> str | None:
    """Why optimum cannot export a model, going by its config.json alone."""
    kind = config.get("model_type")
    if not kind or not isinstance(kind, str):
        return "its config.json names no model_type"
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

    if not recipe_for(kind) or kind not in CONFIG_MAPPING:
        return f"optimum has no export with a key/value cache for the model type {kind}"
    model = MODEL_FOR_CAUSAL_LM_MAPPING.get(CONFIG_MAPPING[kind], None)
    if not model or "position_ids" not in inspect.signature(model.forward).parameters:
        return f"the model type {kind} is no plain decoder with position ids and a key/value cache"
    if "vision_config" in config:
        return "it also reads images, and only text models are exported"
    return None
