"""Mixes emoji, English words and digits into terms, or splits them with symbols."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from random import Random

from edgeeval.perturb.passage import Term, any_of
from edgeeval.perturb.script import HAN
from edgeeval.perturb.sounds import toneless
from edgeeval.perturb.tables import DIGITS, EMOJI, ENGLISH

# None of these ends a sentence, marks an option's letter or is Markdown emphasis.
SEPARATORS = "·°|^+@"
_EMOJI = any_of(EMOJI)
_ENGLISH = any_of(ENGLISH)
_NUMERALS = frozenset("零一二两三四五六七八九十百千万亿")


def respell(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    # English words side by side would run together, so only one term may take one.
    translated = random.choice(terms) if terms else None
    return [_respell(term, term is translated, random) for term in terms]


def split(text: str, mark: str) -> str:
    """Put a mark between the characters, or after the only one. Latin letters stay whole."""
    pieces = [
        character + mark if HAN.match(character) or HAN.match(following) else character
        for character, following in pairwise(text)
    ]
    return "".join(pieces) + text[-1] if pieces else text + mark


def _respell(term: Term, may_translate: bool, random: Random) -> str:
    kinds = [
        _substitutions(term, EMOJI, _EMOJI),
        _substitutions(term, ENGLISH, _ENGLISH) if may_translate else [],
        _with_digit(term),
        [split(term.text, mark) for mark in SEPARATORS],
    ]
    return random.choice(random.choice([forms for forms in kinds if forms]))


def _substitutions(term: Term, table: Mapping[str, str], keys: re.Pattern[str]) -> list[str]:
    return [
        term.text[: key.start()] + table[key[0]] + term.text[key.end() :]
        for key in keys.finditer(term.simplified)
    ]


def _with_digit(term: Term) -> list[str]:
    # Alone or beside a number, a digit would be read as an amount.
    has_number = any(old.isdigit() or old in _NUMERALS for old in term.simplified)
    if len(term.text) == 1 or term.beside_digit or has_number:
        return []
    return [
        term.text[:at] + DIGITS[toneless(reading)] + term.text[at + 1 :]
        for at, reading in enumerate(term.readings)
        if reading and toneless(reading) in DIGITS
    ]
