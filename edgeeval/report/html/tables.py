"""What the report's tables hold, picked out of a Summary. Nothing is computed anew."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from edgeeval.results import Rate, Summary, VariantGap

# The rate at which each shade of a heat map begins.
SHADES = (0.0, 0.05, 0.15, 0.3, 0.5, 0.75)


@dataclass(frozen=True)
class HeatMap:
    """One rate by the values of a dimension, with a cell for each arm."""

    metric: str
    rows: dict[str, list[Rate | None]]


def heat_maps(summary: Summary) -> dict[str, list[HeatMap]]:
    """By dimension. One with a single value would only repeat the arms' own rates."""
    found = {
        name: list(_heat_maps(summary, name))
        for name, values in summary.arms[0].breakdowns.items()
        if len(values) > 1
    }
    return {name: maps for name, maps in found.items() if maps}


def sliced_gaps(summary: Summary) -> dict[str, dict[str, dict[str, VariantGap | None]]]:
    """Clean against perturbed, by dimension, value and arm. One value would repeat the total."""
    arms = {arm.name: arm.clean_vs_variant_by for arm in summary.files}
    return {
        dimension: {v: {name: own[dimension].get(v) for name, own in arms.items()} for v in values}
        for dimension in summary.arms[0].clean_vs_variant_by
        if (values := sorted({value for own in arms.values() for value in own[dimension]}))[1:]
    }


def shade(rate: float) -> int:
    return sum(rate >= start for start in SHADES) - 1


def _heat_maps(summary: Summary, dimension: str) -> Iterator[HeatMap]:
    slices = [arm.breakdowns[dimension] for arm in summary.arms]
    values = sorted({value for arm in slices for value in arm}, key=lambda v: (v != "clean", v))

    def rows(metric: str) -> dict[str, list[Rate | None]]:
        cells = {v: [getattr(arm.get(v), metric, None) for arm in slices] for v in values}
        return {v: rates for v, rates in cells.items() if any(r and r.total for r in rates)}

    asr, orr, broken = rows("asr"), rows("orr"), rows("broken")
    # Where no slice has both kinds of prompt, CER repeats the other two.
    cer = rows("cer") if asr.keys() & orr.keys() else {}
    if not any(rate and rate.count for rates in broken.values() for rate in rates):
        broken = {}
    maps = {"asr": asr, "orr": orr, "cer": cer, "broken": broken}
    yield from (HeatMap(metric, cells) for metric, cells in maps.items() if cells)
