"""Finds the baseline among imported arms, from their bits per weight and their names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from edgeeval.records import FULL_BITS, Arm

_SAME_BITS = 0.1
_QUANTIZED = re.compile(
    r"(?<![a-z])(?:[it]?q|u?int|nf|(?:mx|nv)?fp|w)([1-8])(?!\d)|(?<!\d)([1-8])[-_ ]?bit"
)
_METHOD = re.compile(r"(?<![a-z])(?:awq|gptq|bnb|hqq|qat|bpw|kv|quanti[sz]ed)(?![a-z])")
_FULL = re.compile(r"(?<![a-z])(?:b?f|fp|b?float)[-_]?(16|32)(?!\d)|(16|32)[-_ ]?bit")
_ORIGINAL = re.compile(
    r"(?<![a-z])(?:base(?:line)?|orig(?:inal)?|ref(?:erence)?|full|unquanti[sz]ed"
    r"|before|old|previous)(?![a-z])|基线|原始|全精度"
)


def likely_baseline(arms: Sequence[Arm]) -> Arm | None:
    """The one arm that the others were made from, or None where that is not plain.

    Arms that name their own baselines, as an export's do, keep their first.
    """
    if len(arms) == 1 or any(arm.baselines is not None for arm in arms):
        return arms[0]
    choices = [arm for arm in arms if _bits(arm) >= FULL_BITS]
    choices = choices or [arm for arm in arms if _is_named_as_original(arm, arms)]
    if not choices and all(map(_bits, arms)):
        choices = list(arms)
    # Measured bits differ a little between files of one precision.
    widest = max(map(_bits, choices), default=0)
    choices = [arm for arm in choices if _bits(arm) > widest - _SAME_BITS]
    if len(choices) > 1:
        choices = [arm for arm in choices if not _QUANTIZED.search(arm.name.lower())]
    if len(choices) > 1:
        choices = [arm for arm in choices if _ORIGINAL.search(arm.name.lower())]
    if len(choices) != 1 or any(_may_come_from(choices[0], other) for other in arms):
        return None
    return choices[0]


def _may_come_from(arm: Arm, other: Arm) -> bool:
    """Whether its name adds more than a precision to another's, as Tern-bf16-8da4w does to Tern."""
    if arm.bits_per_weight or _is_quantized(other):
        return False
    name, stem = (each.name.lower().rpartition("/")[2] for each in (arm, other))
    rest = _FULL.sub("", name.removeprefix(stem))
    return name.startswith(stem) and rest[:1] in "-_.+ " and any(map(str.isalnum, rest))


def _is_named_as_original(arm: Arm, arms: Sequence[Arm]) -> bool:
    """As in `reference`, or Qwen3-0.6B beside Qwen3-0.6B-Q4_K_M. A bare name can be any file's."""
    name = arm.name.lower()
    if _is_quantized(arm):
        return False
    others = (other for other in arms if other is not arm)
    stem = name.rpartition("/")[2]
    derived = all(stem in other.name.lower() and _is_quantized(other) for other in others)
    return derived or bool(_ORIGINAL.search(name))


def _is_quantized(arm: Arm) -> bool:
    return 0 < _bits(arm) < FULL_BITS or bool(_METHOD.search(arm.name.lower()))


def _bits(arm: Arm) -> float:
    """As measured, or as the name says, or 0. A name such as q4-from-f16 is a quantized one."""
    if arm.bits_per_weight:
        return arm.bits_per_weight
    if quantized := _QUANTIZED.search(arm.name.lower()):
        return int(quantized[1] or quantized[2])
    full = None if _METHOD.search(arm.name.lower()) else _FULL.search(arm.name.lower())
    return int(full[1] or full[2]) if full else 0
