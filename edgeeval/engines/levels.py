"""The quantization levels, aliases and ladders of all engines, by name."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from edgeeval.engines import ENGINES, split_variant
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Artifact, Level
from edgeeval.records.files import TUNED


def _recipes() -> dict[str, Any]:
    merged: dict[str, Any] = {"levels": {}, "aliases": {}, "ladders": {}}
    for form, engine in ENGINES.items():
        tables = engine.recipes()
        for name, recipe in tables["levels"].items():
            merged["levels"][name] = Level(name, form, **{**recipe, "bits": tuple(recipe["bits"])})
        for part in ("aliases", "ladders"):
            merged[part] |= tables.get(part, {})
    return merged


def find_level(name: str) -> Level | None:
    """The level with this name or alias, in any case."""
    name, variant = split_variant(name.strip().lower())
    if variant:
        file = find_level(name)
        if not file or file.variant or variant not in ENGINES[file.format].variants():
            return None
        return dataclasses.replace(file, name=f"{file.name}+{variant}", variant=variant)
    if name.endswith(TUNED):
        plain = find_level(name.removesuffix(TUNED))
        if not plain or not _can_be_tuned(plain):
            return None
        return dataclasses.replace(plain, name=plain.name + TUNED, tuned=True, needs_imatrix=False)
    found: Level | None = _recipes()["levels"].get(_recipes()["aliases"].get(name, name))
    others = (engine.find_level(name) for engine in ENGINES.values())
    return found or next(filter(None, others), None)


def _can_be_tuned(plain: Level) -> bool:
    is_quantized_gguf = plain.format == "gguf" and bool(plain.method)
    return is_quantized_gguf and not plain.tuned and not plain.variant


def full_precision(form: str) -> Level:
    return level(ENGINES[form].full_precision)


def ladder(form: str) -> list[str]:
    """A format's quantized levels that need no importance matrix, the widest first."""
    known: Iterable[Level] = _recipes()["levels"].values()
    usual = (each for each in known if each.method and not each.needs_imatrix)
    return [each.name for each in sorted(usual, key=lambda e: -e.bits[1]) if each.format == form]


def level(name: str) -> Level:
    if found := find_level(name):
        return found
    before, ending, _ = name.lower().rpartition(TUNED)
    if ending and (plain := find_level(before)) and not _can_be_tuned(plain):
        raise InputError(
            f"Unknown quantization '{name}': {TUNED} goes once after a quantized GGUF level or a "
            f"mix, as in q4_k_m{TUNED} or mix-4.5{TUNED}+kv8."
        )
    if file := find_level(name.partition("+")[0]):
        takes = " or ".join(f"+{variant}" for variant in ENGINES[file.format].variants()) or "no +"
        raise InputError(f"Unknown quantization '{name}': {file.name} takes {takes}.")
    known = list(_recipes()["levels"])
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    names = ", ".join([*known, "mix-BITS (as in mix-4.5)", f"LEVEL{TUNED}"])
    raise InputError(f"Unknown quantization '{name}'.{hint} Choose from: {names}, all.")


def parse_levels(specs: Iterable[str]) -> list[Level]:
    """The distinct levels in lists such as `Q4_K_M,int8` or `all`, in their order."""
    names = []
    for spec in specs:
        for name in [part.strip() for part in spec.split(",") if part.strip()] or [spec]:
            names += _recipes()["ladders"].get(name.lower(), [name])
    return list(dict.fromkeys(level(name) for name in names))


def misleading_name(name: str, artifact: Artifact) -> Notice | None:
    """A warning when an arm's name holds a level that its measured size does not fit."""
    # In a name such as model-f16-q4_k_m, the last level is the file's own.
    pattern = rf"(?<![a-z0-9])({'|'.join(_recipes()['levels'])})(?![a-z0-9]|_[a-z]{{1,2}}\b)"
    named = re.findall(pattern, name.lower())
    if not named or level(named[-1]).format != artifact.format:
        return None
    low, high = level(named[-1]).bits
    if low <= artifact.bits_per_weight <= high:
        return None
    total = sum(artifact.tensor_types.values())
    mix = [
        f"{count / total:.0%} {kind}"
        for kind, count in artifact.tensor_types.items()
        if count / total >= 0.01
    ]
    bits = artifact.bits_per_weight
    wider = bits > high and artifact.format == "gguf"
    code = "misleading-name-wider" if wider else "misleading-name"
    return Notice(code, arm=name, bits=bits, level=named[-1], low=low, high=high, mix=mix)


def check_imatrix(wanted: Sequence[Level], *, given: bool) -> None:
    """Refuse a level that needs an importance matrix without one, and a matrix that none uses."""
    if not given and (needy := [level.name for level in wanted if level.needs_imatrix]):
        raise InputError(
            f"{needy[0]} needs an importance matrix. Pass --imatrix auto, or make one with "
            "llama.cpp's llama-imatrix and pass it with --imatrix FILE."
        )
    if given and not any(level.takes_imatrix for level in wanted):
        raise InputError(
            "--imatrix would change nothing: only GGUF levels below q8_0 use it. "
            "Name one with --quant, or leave it out."
        )
