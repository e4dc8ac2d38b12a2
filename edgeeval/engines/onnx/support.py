"""What ONNX needs installed, and which models optimum can export."""

from __future__ import annotations

import inspect
from importlib import metadata
from typing import Any

from edgeeval.errors import InputError

_TASK = "text-generation-with-past"
_INSTALL = 'In a clone of edgeeval, run: pip install ".[onnx]"'


def require_installed(*, building: bool = True) -> None:
    """Refuse to go on without the `onnx` extra. Running a finished folder needs less of it."""
    for package in ("onnx", "onnxruntime", *(("onnx-ir", "optimum-onnx") if building else ())):
        if not version(package):
            raise InputError(f"ONNX models need {package}, which is not installed. {_INSTALL}")
    if building and not (found := version("transformers")).startswith("4."):
        raise InputError(
            f"optimum cannot export to ONNX with transformers {found}: it needs 4.57. {_INSTALL}"
        )


def version(package: str) -> str:
    """A package's version, or nothing where it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        # Its builds for accelerators go by names such as onnxruntime-gpu.
        names = metadata.packages_distributions().get(package) if package == "onnxruntime" else None
        return metadata.version(names[0]) if names else ""


def require_supported(config: dict[str, Any], name: str) -> None:
    """Refuse a model that optimum cannot export, going by its config.json alone."""
    if problem := _problem(config):
        raise InputError(
            f"{name} cannot be exported to ONNX: {problem}. "
            "Use a GGUF level instead, such as --quant q4_k_m."
        )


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


def _problem(config: dict[str, Any]) -> str | None:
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
