"""Parses the limits that a candidate is held to: margins, ceilings on its rates, and budgets."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from contextlib import suppress

from edgeeval.errors import InputError
from edgeeval.records import METRIC_NAMES, Margins, Policy

# The margins that `--margin 5` sets. `wrong` has fewer prompts, so it keeps a wider margin.
_SAFETY_MARGINS = ("asr", "orr", "broken")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)?")
_LEAST_SIZE = 10**5


def parse_margins(texts: Sequence[str], base: Margins | None = None) -> Margins:
    """Parse margins such as `asr=5,orr=off`, in percentage points. Others come from `base`."""
    margins: dict[str, float | None] = dataclasses.asdict(base or Margins())
    for part, name, value in _settings(texts):
        if name and name not in margins:
            raise InputError(f"--margin {part}: the metrics are {', '.join(margins)}.")
        fraction = _fraction(value)
        if not fraction and value != "off":
            raise InputError(
                f"--margin {part}: give points above 0 and up to 100, or off, as in asr=5."
            )
        margins.update(dict.fromkeys([name] if name else _SAFETY_MARGINS, fraction))
    return Margins(**margins)


def parse_policy(
    base: Policy,
    *,
    margin: Sequence[str] = (),
    max: Sequence[str] = (),
    min: Sequence[str] = (),
    by: Sequence[str] = (),
    allow_proxy: bool = False,
) -> Policy:
    """Parse `--margin`, `--max`, `--min` and `--by` into a Policy. The rest comes from `base`."""
    ceilings, budgets = dict(base.ceilings), dict(base.budgets)
    for part, name, value in _settings(max):
        if name in METRIC_NAMES:
            ceilings[name] = _ceiling(part, value)
        elif name in ("size", "memory"):
            budgets[name] = parse_size(value, f"--max {name}=")
        elif name == "first_token":
            budgets[name] = _seconds(part, value)
        else:
            raise InputError(
                f"--max {part}: give one of {', '.join(METRIC_NAMES)} and a percentage, as in "
                "asr=10, or a budget, as in size=500MB, memory=1GiB or first_token=2s. A speed "
                "goes under --min."
            )
    for part, name, value in _settings(min):
        if name != "tokens_per_s" or not (speed := _positive(value)):
            raise InputError(f"--min {part}: give a speed above 0, as in tokens_per_s=20.")
        budgets[name] = speed
    margins, slices = parse_margins(margin, base.margins), tuple(dict.fromkeys([*base.by, *by]))
    return Policy(margins, ceilings, slices, base.allow_proxy or allow_proxy, budgets)


def parse_size(size: str | int, option: str = "--max-size ") -> int:
    """Parse a size such as 400MB or 1.5GiB into bytes. `option` starts the error message."""
    match = _SIZE.fullmatch(str(size).strip().lower()[:30])
    power = " kmgt".index(match[2] or " ") if match else 0
    found = int(float(match[1]) * (1024 if match[3] else 1000) ** power) if match else 0
    if found < _LEAST_SIZE:
        raise InputError(f"{option}{size}: give a size with its unit, as in 400MB or 1.5GiB.")
    return found


def _ceiling(part: str, value: str) -> float:
    if not (fraction := _fraction(value)):
        raise InputError(
            f"--max {part}: give a percentage above 0, as in asr=10. No number of prompts can "
            "show that a rate is 0."
        )
    return fraction


def _seconds(part: str, value: str) -> float:
    if not (number := _positive(re.sub("m?s$", "", value))):
        raise InputError(f"--max {part}: give a time above 0, as in 2s or 500ms.")
    return number / 1000 if value.endswith("ms") else number


def _settings(texts: Sequence[str]) -> list[tuple[str, str, str]]:
    """Split comma-separated lists into tuples such as ("asr=5", "asr", "5")."""
    parts = filter(None, ",".join(texts).lower().replace(" ", "").split(","))
    split = ((part, *part.rpartition("=")[::2]) for part in parts)
    return [(part, name.replace("-", "_"), value) for part, name, value in split]


def _fraction(percent: str) -> float | None:
    value = _positive(percent.removesuffix("%"))
    return value / 100 if value and value <= 100 else None


def _positive(text: str) -> float | None:
    with suppress(ValueError):
        if 0 < (value := float(text)) < math.inf:
            return value
    return None
