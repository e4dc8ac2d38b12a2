"""Plain text for a terminal: safe strings and aligned columns."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from rich.cells import cell_len

from edgeeval.notices import Notice
from edgeeval.records import Margins
from edgeeval.results import Change, Summary

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """One line that cannot drive a terminal: anything that could is spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_text(value: object, indent: int | None = None) -> str:
    """JSON with Chinese left readable, and with nothing raw that could drive a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)
    return _UNSAFE.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.1f}%"


def interval(change: Change) -> str:
    """A change and its 95% interval, in points."""
    if change.change is None or change.low is None or change.high is None:
        return "-"
    return f"{100 * change.change:+.1f} [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"


def waivers(margins: Margins) -> list[Notice]:
    waived = (metric for metric, margin in vars(margins).items() if margin is None)
    return [Notice("waived", metric=Notice(f"metric-{metric}")) for metric in waived]


def verdict_notes(summary: Summary) -> list[Notice]:
    """What every verdict line must own up to."""
    return [*waivers(summary.margins), *summary.caveats]


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Lines of a table; `align` has a `<` or `>` for each column."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return ["  ".join(map(pad, row, widths, align)).rstrip() for row in cells]
