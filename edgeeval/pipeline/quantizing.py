"""Hands the user the very GGUF files that a run evaluates."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from edgeeval import host
from edgeeval.convert import levels
from edgeeval.convert.inspection import inspect_gguf
from edgeeval.convert.levels import Level
from edgeeval.errors import InputError
from edgeeval.files import file_sha256, replacing
from edgeeval.models import source
from edgeeval.models.hub import Access
from edgeeval.pipeline.artifacts import Builder, Needs
from edgeeval.ports import Observer
from edgeeval.records import Artifact
from edgeeval.store import RunStore, is_run


def quantize(
    model: str,
    quant: Sequence[str],
    out: Path,
    access: Access,
    observer: Observer,
) -> dict[str, Artifact]:
    """Copy levels of a model, an unquantized GGUF or a run into `out`; give them by level."""
    wanted = levels.parse_levels(quant)
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file; it must be a folder.")
    path = Path(model).expanduser()
    if is_run(path):
        name, artifacts = _from_run(path, wanted)
    else:
        origin = inspect_gguf(path) if source.names_a_file(model) else source.resolve(model, access)
        name = path.stem if isinstance(origin, Artifact) else origin.short_name
        builder = Builder(origin, wanted, access.offline)
        copies = sum(level.most_bytes(builder.parameters) for level in wanted)
        Needs.of([builder]).require_disk(out, copies)
        builder.check(observer)
        artifacts = {level.name: builder.build(level, observer) for level in wanted}
    for level, artifact in artifacts.items():
        if warning := levels.misleading_name(level, artifact):
            observer.warn(warning)
    return {
        level: _copy(artifact, out / f"{name}-{level}.gguf")
        for level, artifact in artifacts.items()
    }


def _from_run(folder: Path, wanted: Sequence[Level]) -> tuple[str, dict[str, Artifact]]:
    with RunStore.reading(folder) as store:
        name, arms = store.info().model, {arm.name: arm for arm, _ in store.arms()}
    artifacts = {}
    for level in wanted:
        if level.name not in arms:
            raise InputError(f"{folder} has no arm {level.name}. It has: {', '.join(arms)}.")
        file = Path(arms[level.name].path or "")
        if not file.is_file() or file_sha256(file) != arms[level.name].sha256:
            raise InputError(
                f"The {level.name} file that {folder} evaluated is not on this machine. "
                "Run its command again to rebuild it."
            )
        artifacts[level.name] = inspect_gguf(file)
    return Path(name).name, artifacts


def _copy(artifact: Artifact, target: Path) -> Artifact:
    if not target.exists():
        host.require_disk([(target.parent, artifact.bytes)])
        with replacing(target) as partial:
            shutil.copyfile(artifact.path, partial)
    elif not target.is_file() or file_sha256(target) != artifact.sha256:
        raise InputError(f"{target} exists with other content. Move it, or use another --out.")
    return dataclasses.replace(artifact, path=str(target))
