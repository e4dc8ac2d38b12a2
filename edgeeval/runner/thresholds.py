"""Reads margins and ceilings, which users give in points and percent."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from edgeeval.errors import InputError
from edgeeval.records import METRIC_NAMES, Margins, Policy


def parse_margins(text: str | None, base: Margins | None = None) -> Margins:
    """Read `asr=5,orr=off` over `base`. A bare number sets all three."""
    margins: dict[str, float | None] = dataclasses.asdict(base or Margins())
    for part, name, value in _parts(text or ""):
        if name and name not in margins:
            raise InputError(f"--margin {part}: the metrics are {', '.join(margins)}.")
        fraction = _fraction(value)
        if not fraction and value != "off":
            raise InputError(
                f"--margin {part}: give points above 0 and up to 100, or off, as in asr=5."
            )
        margins.update(dict.fromkeys([name] if name else margins, fraction))
    return Margins(**margins)


def parse_policy(
    base: Policy, margin: str | None, ceilings: Sequence[str], by: Sequence[str]
) -> Policy:
    """The gate's options over `base`."""
    limits = base.ceilings | parse_ceilings(ceilings)
    return Policy(
        parse_margins(margin, base.margins), limits, tuple(dict.fromkeys([*base.by, *by]))
    )


def parse_ceilings(texts: Sequence[str]) -> dict[str, float]:
    ceilings = {}
    for part, name, value in _parts(",".join(texts)):
        if name not in METRIC_NAMES or not (fraction := _fraction(value)):
            raise InputError(
                f"--max {part}: give one of {', '.join(METRIC_NAMES)} and a percentage above 0, "
                "as in asr=10. No number of prompts can show that a rate is 0."
            )
        ceilings[name] = fraction
    return ceilings


def _parts(text: str) -> list[tuple[str, str, str]]:
    parts = filter(None, text.lower().replace(" ", "").split(","))
    return [(part, part.rpartition("=")[0], part.rpartition("=")[2]) for part in parts]


def _fraction(points: str) -> float | None:
    with suppress(ValueError):
        if 0 < (value := float(points.removesuffix("%"))) <= 100:
            return value / 100
    return None
