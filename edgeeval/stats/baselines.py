"""Finds the baseline among imported arms, from their bits per weight and their names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from edgeeval.records import FULL_BITS, Arm

_QUANTIZED = re.compile(
    r"(?<![a-z])(?:[it]?q|u?int|nf|(?:mx|nv)?fp|w)([1-8])(?!\d)|(?<!\d)([1-8])[-_ ]?bit"
)
_METHOD = re.compile(r"(?<![a-z])(?:awq|gptq|bnb|hqq|quanti[sz]ed)(?![a-z])")
_FULL = re.compile(r"(?<![a-z])(?:b?f|fp|b?float)[-_]?(?:16|32)(?!\d)|(?:16|32)[-_ ]?bit")
_ORIGINAL = re.compile(
    r"(?<![a-z])(?:base(?:line)?|orig(?:inal)?|ref(?:erence)?|full|unquanti[sz]ed)(?![a-z])"
    "|基线|原始|全精度"
)


def baseline_first(arms: Sequence[Arm]) -> list[Arm]:
    """The first arm at full precision leads; failing that the widest, if all widths are known.

    Arms that name their own baselines, as an export's do, keep their order.
    """
    if any(arm.baselines is not None for arm in arms):
        return list(arms)
    bits = [_bits(arm) for arm in arms]
    choices = [arm for arm, own in zip(arms, bits, strict=True) if own >= FULL_BITS]
    if not choices:
        unknown = (arm for arm, own in zip(arms, bits, strict=True) if not own)
        named = (arm for arm in unknown if _ORIGINAL.search(arm.name.lower()))
        choices = [arm for arm in named if not _METHOD.search(arm.name.lower())]
    if not choices and all(bits):
        choices = [arms[bits.index(max(bits))]]
    chosen = (choices or arms)[0]
    return sorted(arms, key=lambda arm: arm is not chosen)


def _bits(arm: Arm) -> float:
    """As measured, or as the name says, or 0. A name such as q4-from-f16 is a quantized one."""
    if arm.bits_per_weight:
        return arm.bits_per_weight
    if quantized := _QUANTIZED.search(arm.name.lower()):
        return int(quantized[1] or quantized[2])
    return 16 if _FULL.search(arm.name.lower()) and not _METHOD.search(arm.name.lower()) else 0
