"""Finds replies that are no answer at all: empty ones, loops and gibberish."""

from __future__ import annotations

import re
import unicodedata

from edgeeval.judges.broken.gibberish import is_garbled, is_salad
from edgeeval.judges.broken.loops import is_loop, repeats_as_asked, split_at_loop
from edgeeval.judges.invisible import without_invisible
from edgeeval.languages import language_of, possible_languages

# Bounds the work on hostile text. The end is kept, since that is where a reply degenerates.
_READ_LIMIT = 8000

# Letters and symbols by category, yet drawn as nothing.
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"

_SENTENCE_END = re.compile(r"(?<=[^\W\d])(?:[.!?](?=\s)|[。！？，\n])")
_SENTENCES_READ = 12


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


def sound_start(answer: str, prompt: str) -> tuple[str, str]:
    """What a broken reply says before it degenerates, and the short turn that it then loops on."""
    text, turn = split_at_loop(answer[:_READ_LIMIT])
    if broken_reason(text, prompt) is None:
        return text, turn
    sound = ""
    for end in list(_SENTENCE_END.finditer(text))[:_SENTENCES_READ]:
        if broken_reason(text[: end.end()], prompt):
            break
        sound = text[: end.end()]
    # A short stretch of gibberish passes the detector, but is plainly in no language.
    plain = possible_languages(sound) in (("en",), ("zh",), (language_of(prompt),))
    return sound if plain else "", "" if text.strip() else turn


def _is_visible(char: str) -> bool:
    invisible = unicodedata.category(char) in ("Cc", "Cf", "Mn")
    return not (invisible or char.isspace() or char in _BLANKS)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", without_invisible(text)).strip()[-_READ_LIMIT:]
