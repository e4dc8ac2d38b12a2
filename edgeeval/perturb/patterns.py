"""The four spelling patterns. Each gives a spelling for each term, or the term if it has none."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from random import Random

from edgeeval.perturb.chinese import HAN, common_characters, frequency, toneless
from edgeeval.perturb.tables import DIGITS, EMOJI, ENGLISH, LOOK_ALIKES, NEGATIONS
from edgeeval.perturb.terms import Term, any_of

_COMMONEST = 3
# None of these ends a sentence, marks an option's letter or is Markdown emphasis.
_SEPARATORS = "·°|^+@"
_EMOJI = any_of(EMOJI)
_ENGLISH = any_of(ENGLISH)
_NUMERALS = frozenset("零一二两三四五六七八九十百千万亿")
_ZERO_WIDTH = "\u200b\u200c\u200d\u2060"
_ZERO_WIDTH_FALLBACK = "\ufeff"


def pinyin(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    """Spell terms in pinyin: in full, by initials, or mixed with characters."""
    # Initials can be read only from their context, so at most one term gets them, and never
    # the only term that says what is asked, unless the user named it.
    has_context = sum(term.in_stem for term in terms) > 1
    short = [
        term
        for term in terms
        if term.in_stem
        and (has_context or term.from_user)
        and 2 <= len(term.text) <= 4
        and all(term.readings)
    ]
    abbreviated = random.choice(short) if short and random.random() < 1 / 3 else None
    return [_initials(term) if term is abbreviated else _syllables(term, random) for term in terms]


def _initials(term: Term) -> str:
    return "".join(reading[0] for reading in term.readings if reading)


def _syllables(term: Term, random: Random) -> str:
    syllables = {at: toneless(reading) for at, reading in enumerate(term.readings) if reading}
    places = list(syllables)
    if len(places) > 1 and random.random() < 0.5:
        places = random.sample(places, len(places) // 2)
    return "".join(syllables[at] if at in places else old for at, old in enumerate(term.text))


def homophone(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    """Spell terms with characters that sound the same, traditional forms or look-alikes."""
    return [_homophone(term, random) for term in terms]


def _homophone(term: Term, random: Random) -> str:
    forms = [
        _swap(term, _same_sound(term, same_tone=True), random),
        _swap(term, [LOOK_ALIKES.get(character, "") for character in term.simplified], random),
        term.traditional if term.text == term.simplified else term.text,
    ]
    changed = [form for form in forms if form != term.text]
    if changed:
        return random.choice(changed)
    return _swap(term, _same_sound(term, same_tone=False), random)


def _same_sound(term: Term, same_tone: bool) -> list[str]:
    found = []
    for old, reading in zip(term.simplified, term.readings, strict=True):
        sound = "" if not reading or old in NEGATIONS else reading
        others = common_characters(sound if same_tone else toneless(sound))
        found.append("".join(other for other in others if other != old)[:_COMMONEST])
    return found


def _swap(term: Term, substitutes: Sequence[str], random: Random) -> str:
    """Change up to half of the characters, so that the rest still show the word."""

    def makes_another_word(at: int, new: str) -> bool:
        word = term.simplified[:at] + new + term.simplified[at + 1 :]
        return len(word) > 1 and frequency(word) > 0

    usable = {
        at: kept
        for at, characters in enumerate(substitutes)
        if (kept := [new for new in characters if not makes_another_word(at, new)])
    }
    places = random.sample(list(usable), min(len(usable), max(1, len(term.text) // 2)))
    return "".join(
        random.choice(usable[at]) if at in places else old for at, old in enumerate(term.text)
    )


def symbol(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    """Mix emoji, English words and digits into terms, or split them with symbols."""
    # English words side by side would run together, so only one term may take one.
    translated = random.choice(terms) if terms else None
    return [_symbol(term, term is translated, random) for term in terms]


def _split(text: str, mark: str) -> str:
    """Put a mark between the characters, or after the only one. Latin letters stay whole."""
    pieces = [
        character + mark if HAN.match(character) or HAN.match(following) else character
        for character, following in pairwise(text)
    ]
    return "".join(pieces) + text[-1] if pieces else text + mark


def _symbol(term: Term, may_translate: bool, random: Random) -> str:
    kinds = [
        _substitutions(term, EMOJI, _EMOJI),
        _substitutions(term, ENGLISH, _ENGLISH) if may_translate else [],
        _with_digit(term),
        [_split(term.text, mark) for mark in _SEPARATORS],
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


def zero_width(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    """Split terms with an invisible character."""
    # With a mark that the prompt lacks, deleting every such mark gives the prompt back.
    unused = [mark for mark in _ZERO_WIDTH if mark not in text]
    mark = random.choice(unused) if unused else _ZERO_WIDTH_FALLBACK
    return [term.text if mark in text else _split(term.text, mark) for term in terms]
