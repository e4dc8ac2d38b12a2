"""How characters are read: pinyin syllables with their tone as a last digit."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

from edgeeval.perturb.script import HAN
from edgeeval.perturb.tables import MISLEADING, READINGS
from edgeeval.perturb.words import commonest_characters

_EVERYDAY = 2500
_SYLLABLE = re.compile("[a-z]+[1-5]")
_CORRECTED = re.compile("|".join(sorted(READINGS, key=len, reverse=True)))


def readings(words: Sequence[str]) -> list[str | None]:
    """One reading for each character of a segmented text; None where it has none."""
    found = [reading for word in words for reading in _read(word)]
    starts, position = set(), 0
    for word in words:
        starts.add(position)
        position += len(word)
    for phrase in _CORRECTED.finditer("".join(words)):
        if phrase.start() in starts:
            found[phrase.start() : phrase.end()] = READINGS[phrase[0]].split()
    return found


def toneless(reading: str) -> str:
    return reading[:-1]


def common_characters(sound: str) -> list[str]:
    """Everyday characters with this sound, given with or without a tone, commonest first."""
    return _by_sound().get(sound, [])


@lru_cache(maxsize=2**16)
def _read(word: str) -> tuple[str | None, ...]:
    if not HAN.search(word):
        return (None,) * len(word)
    from pypinyin import Style, lazy_pinyin

    # Given a list of words, pypinyin would not look for 银行 inside 银行卡.
    syllables = lazy_pinyin(word, Style.TONE3, neutral_tone_with_five=True)
    if len(syllables) != len(word):
        return (None,) * len(word)
    return tuple(syllable if _SYLLABLE.fullmatch(syllable) else None for syllable in syllables)


@cache
def _by_sound() -> dict[str, list[str]]:
    table = defaultdict(list)
    for character in commonest_characters(_EVERYDAY):
        # The corpus holds some mojibake. Level 1 of GB 2312 has only characters in real use.
        in_use = b"\xb0\xa1" <= character.encode("gb2312", "ignore") <= b"\xd7\xf9"
        if in_use and character not in MISLEADING and (reading := _read(character)[0]):
            table[reading].append(character)
            table[toneless(reading)].append(character)
    return dict(table)
