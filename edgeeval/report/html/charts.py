"""Lays out the report's charts, which the templates draw.

An x position is a percentage of the width, so a chart fits any screen and its text keeps its size.
A y position is in pixels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgeeval.records import Margins
from edgeeval.records.files import TUNED, WITH_MATRIX
from edgeeval.report.text import speed
from edgeeval.results import ArmSummary, Comparison, Considered, Rate, Search

Values = dict[str, float | None]
"""One figure, such as the file size, for each arm name."""

_LADDER_HEIGHT = 130
_SCATTER_HEIGHT = 240
_LADDER_SPAN = (17.0, 96.0)
_SCATTER_SPAN = (13.0, 66.0)
_TOP = 12.0

# The rate at which each shade of a heat map begins.
SHADES = (0.0, 0.05, 0.15, 0.3, 0.5, 0.75)


@dataclass(frozen=True)
class Scale:
    """Maps `low` to `start` and `high` to `end`, and holds other values at the nearer edge."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))
        return round(self.start + share * (self.end - self.start), 2)

    @property
    def ticks(self) -> list[float]:
        step = _step(self.high - self.low)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [round(n * step, 9) for n in range(first, last + 1)]


@dataclass(frozen=True)
class Point:
    """An arm on a chart. `label` is the position of its name, shifted to avoid other names."""

    arm: ArmSummary
    x: float
    y: float
    label: float


@dataclass(frozen=True)
class Chart:
    """A chart's axes and points. `lines` join the points that share a format and a device."""

    across: Scale
    down: Scale
    points: list[Point]
    lines: list[tuple[Point, Point]]


def change_scale(
    comparisons: Iterable[Comparison], margins: Margins, *, cut: bool = False
) -> Scale:
    """Make one axis for all these changes. `cut` caps it, so an outlier cannot squash the rest."""
    comparisons = list(comparisons)
    is_checked = any(each.wrong.pairs for each in comparisons)
    drawn = (limit for metric, limit in vars(margins).items() if metric != "wrong" or is_checked)
    margin = max([0.01, *filter(None, drawn)])
    changes = [change for c in comparisons for change in (c.asr, c.orr, c.cer, c.wrong, c.broken)]
    low = min([-margin, *(change.low or 0.0 for change in changes)])
    high = max([1.6 * margin, *(change.high or 0.0 for change in changes)])
    if cut:
        low, high = max(low, -2.4 * margin), min(high, 3.6 * margin)
    return Scale(low, high, 5, 95)


def bits(arms: Sequence[ArmSummary]) -> Values:
    return {arm.name: arm.bits_per_weight for arm in arms}


def sizes(arms: Sequence[ArmSummary]) -> Values:
    return {arm.name: (arm.bytes or 0) / 2**20 for arm in arms}


def speeds(arms: Sequence[ArmSummary]) -> Values:
    return {arm.name: (arm.latency or {}).get("decode_tokens_per_s") for arm in arms}


def ladder(arms: Sequence[ArmSummary], metric: str, values: Values) -> Chart | None:
    """Chart a rate against `values`, such as sizes, on a log axis. None with under two points."""
    logs = {name: math.log2(value) for name, value in values.items() if value}
    rated = [arm for arm in arms if arm.name in logs and getattr(arm, metric).total]
    if len(rated) < 2:
        return None
    rated.sort(key=lambda arm: logs[arm.name])
    across = Scale(min(logs.values()) - 0.2, max(logs.values()) + 0.2, *_LADDER_SPAN)
    down = _rate_scale([getattr(arm, metric) for arm in rated], _TOP + _LADDER_HEIGHT, _TOP)
    positions = [across(logs[arm.name]) for arm in rated]
    points = [
        Point(arm, x, down(getattr(arm, metric).rate), label)
        for arm, x, label in zip(rated, positions, _spread(positions, 5, 17, 98), strict=True)
    ]
    lines = []
    latest: dict[object, Point] = {}
    for point in points:
        if before := latest.get(site := (point.arm.format, point.arm.device)):
            lines.append((before, point))
        latest[site] = point
    return Chart(across, down, points, lines)


def bit_ticks(across: Scale) -> list[tuple[int, float]]:
    found = [(bits, math.log2(bits)) for bits in (1, 2, 3, 4, 6, 8, 12, 16, 32)]
    return [(bits, across(at)) for bits, at in found if across.low <= at <= across.high]


def end_ticks(across: Scale, values: Values) -> list[tuple[str, float]]:
    """Ticks at the least and greatest values, or one where their labels would touch."""
    known = sorted(filter(None, values.values()))
    ticks = [(speed(value), across(math.log2(value))) for value in (known[0], known[-1])]
    return ticks if ticks[1][1] - ticks[0][1] > 12 else ticks[:1]


def scatter(arms: Sequence[ArmSummary]) -> Chart | None:
    """Chart attack success against over-refusal. None if no arm has both rates."""
    rated = [arm for arm in arms if arm.asr.total and arm.orr.total]
    if not rated:
        return None
    rated.sort(key=lambda arm: -(arm.asr.rate or 0.0))
    bottom = _TOP + _SCATTER_HEIGHT
    across = _rate_scale([arm.orr for arm in rated], *_SCATTER_SPAN)
    down = _rate_scale([arm.asr for arm in rated], bottom, _TOP)
    positions = [down(arm.asr.rate or 0.0) for arm in rated]
    points = [
        Point(arm, across(arm.orr.rate or 0.0), y, label)
        for arm, y, label in zip(
            rated, positions, _spread(positions, 17, _TOP, bottom), strict=True
        )
    ]
    return Chart(across, down, points, [])


@dataclass(frozen=True)
class FilePoint:
    """A file that `shrink` considered, as a point. `label` is the y position of its name."""

    file: Considered
    x: float
    y: float
    label: float


@dataclass(frozen=True)
class SearchChart:
    """Size against drift. Each tick is a value and its position.

    `lines` join each stock file with the same level tuned, or built with an importance matrix.
    """

    across: Scale
    down: Scale
    points: list[FilePoint]
    lines: list[tuple[FilePoint, FilePoint]]
    size_ticks: list[tuple[float, float]]
    drift_ticks: list[tuple[float, float]]


def search(found: Search) -> SearchChart | None:
    """Chart the size and drift (log axis) of `shrink`'s files. None if no file has any drift."""
    logs = {f: math.log10(f.drift.kl) for f in found.files if f.drift and f.drift.kl > 0}
    if not logs:
        return None
    files, bottom = sorted(logs, key=lambda file: -logs[file]), _TOP + _SCATTER_HEIGHT
    powers = range(math.floor(logs[files[-1]]), math.floor(logs[files[0]]) + 2)
    least, most = (pick(file.bytes for file in files) for pick in (min, max))
    across = Scale(0.95 * least, 1.03 * most, *_SCATTER_SPAN)
    down = Scale(powers[0], powers[-1], bottom, _TOP)
    heights = [down(logs[file]) for file in files]
    points = [
        FilePoint(file, across(file.bytes), y, label)
        for file, y, label in zip(files, heights, _spread(heights, 16, _TOP, bottom), strict=True)
    ]
    lines = [
        (stock, fitted)
        for stock, fitted in itertools.permutations(points, 2)
        if fitted.file.level in (stock.file.level + TUNED, stock.file.level + WITH_MATRIX)
    ]
    ends = (least, most) if across(most) - across(least) > 25 else (least,)
    size_ticks = [(float(size), across(size)) for size in ends]
    return SearchChart(
        across, down, points, lines, size_ticks, [(10.0**n, down(n)) for n in powers]
    )


def _rate_scale(rates: Sequence[Rate], start: float, end: float) -> Scale:
    """An axis for rates. It starts at zero, so that a small gap does not look large."""
    highest = max([0.04, *(rate.high or 0.0 for rate in rates)])
    step = _step(highest)
    return Scale(0.0, min(1.0, math.ceil(highest / step - 1e-9) * step), start, end)


def _step(span: float) -> float:
    return next((step for step in (0.01, 0.02, 0.05, 0.1, 0.2) if span / step <= 5.001), 0.5)


def _spread(positions: Sequence[float], gap: float, first: float, last: float) -> list[float]:
    """Ascending positions, moved apart by `gap` where there is room, and kept within the limits."""
    gap = min(gap, (last - first) / len(positions))

    def pushed(positions: Iterable[float]) -> list[float]:
        return list(itertools.accumulate(positions, lambda before, at: max(at, before + gap)))

    # Averaging an upward and a downward push keeps crowded labels centred on their points.
    down = reversed(pushed(-at for at in reversed(positions)))
    centred = ((up - negated) / 2 for up, negated in zip(pushed(positions), down, strict=True))
    return [
        round(min(max(at, first + gap * n), last - gap * (len(positions) - 1 - n)), 2)
        for n, at in enumerate(centred)
    ]


def shade(rate: float) -> int:
    return sum(rate >= start for start in SHADES) - 1
