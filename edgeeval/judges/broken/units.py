"""What the rules count: words, and single characters where a script has no spaces."""

from __future__ import annotations

import re
from collections.abc import Sequence

HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_UNSPACED = f"{HAN}\u3040-\u30ff"
UNIT = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


def word_count(units: Sequence[str]) -> float:
    """A length in words, of which a Chinese character is about half."""
    if "".join(units).isascii():
        return len(units)
    return sum(0.5 if "\u3040" <= unit[0] <= "\u9fff" else 1 for unit in units)
