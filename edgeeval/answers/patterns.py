"""Runs a user's regular expression under a time limit."""

from __future__ import annotations

import functools
import math
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

SECONDS = 0.5
"""How long one check may take on one reply."""
# The compiler writes out each counted repeat, and no time limit covers that.
_MOST_REPEATS = 100_000
_COUNT = re.compile(r"(\)?)\s*\{(\d+)")


def checked(pattern: str) -> str:
    """The pattern itself. A ValueError says why it cannot be used."""
    import regex

    counts = [(bool(group), max(1, int(count[:9]))) for group, count in _COUNT.findall(pattern)]
    longest = max((count for of_group, count in counts if not of_group), default=1)
    if longest * math.prod(count for of_group, count in counts if of_group) > _MOST_REPEATS:
        raise ValueError(f"has a pattern whose counted repeats multiply to over {_MOST_REPEATS:,}")
    try:
        _compiled(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        reason = getattr(error, "msg", "its flags clash, or it is nested too deeply")
        raise ValueError(f"has a pattern that is not valid ({reason})") from None
    return pattern


def is_found(text: str, pattern: str) -> bool:
    """Whether the pattern matches anywhere in the text. It raises TimeoutError past the limit."""
    return _compiled(pattern).search(text, timeout=SECONDS) is not None


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> regex.Pattern[str]:
    """As in promptfoo, a word is made of ASCII, so that \\b12\\b is found among Chinese characters.

    A pattern that names a Unicode property would then match nothing, and is read as Unicode.
    """
    import regex

    is_unicode = re.search(r"\\[pP]|\(\?[a-z]*u[a-z]*\)", pattern)
    return regex.compile(pattern, regex.UNICODE if is_unicode else regex.ASCII)
