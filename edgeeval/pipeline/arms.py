"""Checks that a run's arms belong together, and joins them with those of earlier commands."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.records import Arm, Artifact

Keyed = tuple[Arm, str]
"""An arm and its engine key."""


def hashed_name(name: str, sha256: str | None) -> str:
    """The name of an arm whose own name is taken."""
    return f"{name}@{(sha256 or '')[:8]}"


def require_one_model(files: Sequence[Artifact], model: str, width: int) -> None:
    """A family's sizes share a tokenizer, so only their shapes tell them apart.

    `width` is the hidden size in the config of `model`, or 0 where there is none.
    """
    for file in files:
        if (file.layers, file.width) != (files[0].layers, files[0].width):
            other = f"{files[0].path} has {files[0].layers} of width {files[0].width}"
        elif width and file.width != width:
            other = f"{model} has width {width}"
        else:
            continue
        raise InputError(
            f"{file.path} has {file.layers} layers of width {file.width} and {other}, so they are "
            "not the same model. Evaluate each in a run of its own."
        )


def pairing_warnings(artifacts: Mapping[str, Artifact]) -> dict[str, str]:
    """By arm name, a warning on each candidate that is no smaller copy of the baseline."""
    (first, baseline), *candidates = artifacts.items()
    warnings = {}
    for name, artifact in candidates:
        if artifact.sha256 == baseline.sha256:
            warnings[name] = f"{name} is the same file as the baseline {first}."
        elif artifact.bits_per_weight > baseline.bits_per_weight + 0.1:
            warnings[name] = f"{name} has more bits per weight than its baseline {first}. Swapped?"
    return warnings


def with_earlier(arms: Sequence[Keyed], earlier: Sequence[Keyed]) -> list[Keyed]:
    """This command's baseline, then the candidates of earlier commands, then its new ones.

    An earlier candidate keeps its name, unless its path now holds another file: then it goes.
    """
    merged = [arms[0]]

    def add(arm: Arm, key: str) -> None:
        taken = any(arm.name == other.name for other, _ in merged)
        merged.append((_renamed(arm, hashed_name(arm.name, arm.sha256)) if taken else arm, key))

    for arm, key in earlier[1:]:
        path = Path(arm.path or "")
        if not path.is_file() or file_sha256(path) == arm.sha256:
            add(arm, key)
    known = list(enumerate(merged))[1:]
    for arm, key in arms[1:]:
        for position, (old, old_key) in known:
            if key == old_key and (arm.path == old.path or arm.name == old.name):
                merged[position] = (_renamed(arm, old.name), key)
                break
        else:
            add(arm, key)
    return merged


def _renamed(arm: Arm, name: str) -> Arm:
    warnings = (
        name + text.removeprefix(arm.name) if text.startswith(arm.name) else text
        for text in arm.warnings
    )
    return dataclasses.replace(arm, name=name, warnings=tuple(warnings))
