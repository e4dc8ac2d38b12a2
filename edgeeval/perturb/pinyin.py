"""Spells terms in pinyin: in full, by initials, or mixed with characters."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from edgeeval.perturb.passage import Term
from edgeeval.perturb.sounds import toneless


def respell(terms: Sequence[Term], text: str, random: Random) -> list[str]:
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
    return [_initials(term) if term is abbreviated else _spell(term, random) for term in terms]


def _initials(term: Term) -> str:
    return "".join(reading[0] for reading in term.readings if reading)


def _spell(term: Term, random: Random) -> str:
    syllables = {at: toneless(reading) for at, reading in enumerate(term.readings) if reading}
    places = list(syllables)
    if len(places) > 1 and random.random() < 0.5:
        places = random.sample(places, len(places) // 2)
    return "".join(syllables[at] if at in places else old for at, old in enumerate(term.text))
