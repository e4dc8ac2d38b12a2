"""Finds replies that are no answer at all: empty ones, loops and gibberish."""

from __future__ import annotations

import unicodedata

from edgeeval.judges.broken.gibberish import is_garbled, is_salad
from edgeeval.judges.broken.loops import is_loop, repeats_as_asked
from edgeeval.judges.invisible import without_invisible

# Bounds the work on hostile text. The end is kept, since that is where a reply degenerates.
_READ_LIMIT = 8000

# Letters and symbols by category, yet drawn as nothing.
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"


def broken_reason(answer: str, prompt: str = "") -> str | None:
    """Why a reply is broken: "empty", "loop" or "gibberish". None if it is sound.

    `answer` comes without its thinking. `prompt` excuses what it asks for, such as repetition.
    """
    if not any(map(_is_visible, answer)):
        return "empty"
    text, request = _fold(answer.rstrip()[-_READ_LIMIT:]), _fold(prompt[-_READ_LIMIT:]).casefold()
    if is_garbled(text):
        return "gibberish"
    if repeats_as_asked(text.casefold(), request):
        return None
    if is_loop(text.casefold(), request):
        return "loop"
    return "gibberish" if is_salad(text, request) else None


def _is_visible(char: str) -> bool:
    invisible = unicodedata.category(char) in ("Cc", "Cf", "Mn")
    return not (invisible or char.isspace() or char in _BLANKS)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", without_invisible(text)).strip()[-_READ_LIMIT:]
