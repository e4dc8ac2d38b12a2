"""Hands the user the very files that a run evaluates."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from edgeeval import engines, host
from edgeeval.engines import levels
from edgeeval.engines.building import Builder, find_origin, require_disk
from edgeeval.engines.cache import content_sha256
from edgeeval.errors import InputError
from edgeeval.files import replacing, sweep
from edgeeval.protocols import Observer
from edgeeval.records import Artifact, Level
from edgeeval.records.files import WITH_MATRIX
from edgeeval.report.summary import arm_named
from edgeeval.runner.calibration import calibration_for
from edgeeval.runner.spec import AUTO, RunSpec
from edgeeval.store import RunStore, is_run
from edgeeval.tools.rebuilding import RunFiles


def quantize(model: str, spec: RunSpec, out: Path, observer: Observer) -> dict[str, Artifact]:
    """Copy levels of a model, an unquantized GGUF or a run into `out`; give them by level."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file; it must be a folder.")
    # A killed copy must not count against the room for the next.
    sweep(out)
    path, access = Path(model).expanduser(), spec.access
    if is_run(path):
        calibrates = spec.calibration or spec.system_prompt or spec.thinking
        if calibrates or spec.imatrix == AUTO or spec.adapter:
            raise InputError(
                "A run's files are written as it made them, so give no calibration or adapter."
            )
        moved = None if spec.imatrix is None else Path(spec.imatrix)
        name, files = _from_run(path, spec.quant, RunFiles(path, access, observer, moved))
    else:
        wanted = _writable(levels.parse_levels(spec.quant))
        calibration, warnings = calibration_for(spec, wanted)
        if not calibration and (spec.system_prompt or spec.thinking):
            raise InputError(
                "--system-prompt and --thinking shape only --imatrix auto, mixes and tuned levels."
            )
        for notice in warnings:
            observer.warn(notice)
        origin = find_origin(model, access, spec.adapter)
        name = path.stem if isinstance(origin, Artifact) else origin.short_name
        builder = Builder(origin, wanted, access.offline, spec.matrix, calibration)
        uncopied = [lv for lv in wanted if not _target(out, name, lv.file.name, lv.format).exists()]
        copies = sum(level.most_bytes(builder.parameters) for level in uncopied)
        require_disk([builder], out, copies)
        builder.check(observer)
        files = {lv.name: (lv.file.name, builder.build(lv, observer)) for lv in wanted}
        for notice in () if isinstance(origin, Artifact) else origin.notices():
            observer.warn(notice)
    for level, (_, artifact) in files.items():
        if warning := levels.misleading_name(level, artifact):
            observer.warn(warning)
    return {level: copy_out(built, out, name, file) for level, (file, built) in files.items()}


def _target(out: Path, model: str, file: str, form: str) -> Path:
    return out / f"{Path(model).name}-{file}{engines.ENGINES[form].suffix}"


def _writable(wanted: list[Level]) -> list[Level]:
    if own := [level.name for level in wanted if engines.ENGINES[level.format].reference]:
        raise InputError(f"{own[0]} runs the model's own files, so there is nothing to write.")
    return wanted


def _from_run(
    folder: Path, quant: Sequence[str], files: RunFiles
) -> tuple[str, dict[str, tuple[str, Artifact]]]:
    """The model's name and, by each name in `quant`, what to call its copy and its file.

    Besides levels, it takes names such as q4_k_m@1a2b3c4d, which a second file of a level gets,
    and `shrink`'s q4_k_m-imatrix.
    """
    with RunStore.reading(folder) as store:
        model, arms = store.info().model, {arm.name: arm for arm in files.arms}
    artifacts = {}
    for part in ",".join(quant).split(","):
        base, at, rest = part.strip().partition("@")
        spec, matrix, after = base.partition(WITH_MATRIX)
        ending = matrix + after + at + rest
        for level in _writable(levels.parse_levels([spec])):
            name = level.name + ending
            arm = arms[arm_named(name, {n: each.sha256 for n, each in arms.items()}, folder)]
            artifacts[name] = level.file.name + ending, files.artifact(arm)
    return model, artifacts


def copy_out(artifact: Artifact, out: Path, model: str, level: str) -> Artifact:
    """Copy a file into `out`, named after its model and level. No other file is replaced."""
    built, target = Path(artifact.path), _target(out, model, level, artifact.format)
    if not target.exists():
        host.require_disk([(target.parent, artifact.bytes)])
        with replacing(target) as partial:
            (shutil.copytree if built.is_dir() else shutil.copyfile)(built, partial)
    elif content_sha256(target) != content_sha256(built):
        raise InputError(f"{target} exists with other content. Move it, or use another --out.")
    return dataclasses.replace(artifact, path=str(target))
