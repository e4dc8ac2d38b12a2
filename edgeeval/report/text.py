"""Formats text for the outputs: escaping, numbers, aligned columns and translation."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.notices import Notice
from edgeeval.results import Change, Drift

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

LANGUAGES = ("en", "zh")


def plain(text: str) -> str:
    """Escape control characters and line breaks, so that the text is safe in a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_text(value: object, indent: int | None = None) -> str:
    """JSON with Chinese left readable, and with control characters escaped for a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)
    return _UNSAFE.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.1f}%"


def interval(change: Change) -> str:
    """A change and its 95% interval, in points."""
    if change.change is None or change.low is None or change.high is None:
        return "-"
    return f"{100 * change.change:+.1f} [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"


def drift(found: Drift | None) -> str:
    """A drift and its 95% interval, to two significant figures."""
    if found is None:
        return "-"
    digits = min(6, max(0, 1 - math.floor(math.log10(found.kl)))) if found.kl > 0 else 0
    return f"{found.kl:.{digits}f} [{found.low:.{digits}f}, {found.high:.{digits}f}]"


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Lines of a table; `align` has a `<` or `>` for each column."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return ["  ".join(map(pad, row, widths, align)).rstrip() for row in cells]


def speed(value: float | None) -> str:
    return "-" if value is None else f"{value:.{0 if value >= 10 else 1}f}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f} s"


@dataclass(frozen=True)
class Translator:
    """Translates Notices and a report's fixed phrases. `texts` maps English to `lang`."""

    lang: str
    texts: dict[str, str]

    def __call__(self, text: str, /, **fields: object) -> str:
        return self.texts.get(text, text).format(**fields)

    def message(self, notice: Notice) -> str:
        return notice.text(self.lang)


def translator(lang: str) -> Translator:
    if lang not in LANGUAGES:
        raise InputError(f"No report in the language {lang}. Choose {' or '.join(LANGUAGES)}.")
    texts = {} if lang == "en" else read_toml(bundled("data") / "messages" / f"{lang}.toml")
    return Translator(lang, texts)


def relative(change: float | None) -> str:
    return "-" if change is None else f"{change:+.0%}"


def duration(seconds: float) -> str:
    """A time to two figures or so, as in 40 s, 12 min or 2.5 h."""
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 99.5 * 60 else f"{seconds / 3600:.1f} h"
