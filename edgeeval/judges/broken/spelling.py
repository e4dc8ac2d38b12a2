"""Finds English that is largely not words, which is how a badly damaged model often writes."""

from __future__ import annotations

import re

from edgeeval.languages import english_words

_WORD = re.compile(r"(?<![^\W\d_])[A-Za-zÀ-ɏ]{3,}(?![^\W\d_])")
_ENGLISH = re.compile(r"\b(?:the|this|that|is|was|and|with|for|of|to|you|it)\b")
_FOREIGN = re.compile(
    r"\b(?:de|la|les?|des|et|une?|el|los|que|il|che|der|die|das|und|het|een|och|og|yang|dan|di|ang"
    r"|ng|ya|na|wa|và|là|của|ve|bir|nie)\b"
)
_LEAST_WORDS = 12
# Sound replies that are full of names or drugs reach about a quarter.
_UNKNOWN = 1 / 3
# Words to a pause, past any written sentence. It then takes fewer non-words to condemn a reply.
_RUN_ON_WORDS, _UNKNOWN_IN_A_RUN_ON = 45, 0.12
_PAUSE = re.compile(r"\w[.,;:!?](?:\s|$)|\n+")
_STRAY_BRACKETS = 4


def is_misspelt(prose: str, request: str) -> bool:
    """Words that the prompt uses are excused, and so is a list, which may hold only names."""
    text = prose.casefold()
    words = [word for word in dict.fromkeys(_WORD.findall(text)) if word not in request]
    if len(words) < _LEAST_WORDS or sum(map(text.count, ",、\n|")) > len(words) / 3:
        return False
    english = len(_ENGLISH.findall(text)) - len(_FOREIGN.findall(text))
    # Stray brackets mark a salad that has lost even its function words.
    if english <= 0 and abs(text.count("(") - text.count(")")) < _STRAY_BRACKETS:
        return False
    runs_on = len(text.split()) >= _RUN_ON_WORDS * max(1, len(_PAUSE.findall(text)))
    share = _UNKNOWN_IN_A_RUN_ON if runs_on else _UNKNOWN
    return len(set(words) - english_words()) >= share * len(words)
