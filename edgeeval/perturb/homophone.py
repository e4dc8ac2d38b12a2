"""Spells terms with characters that sound the same, traditional forms or look-alikes."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from edgeeval.perturb.passage import Term
from edgeeval.perturb.sounds import common_characters, toneless
from edgeeval.perturb.tables import LOOK_ALIKES, NEGATIONS
from edgeeval.perturb.words import frequency

_COMMONEST = 3


def respell(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    return [_respell(term, random) for term in terms]


def _respell(term: Term, random: Random) -> str:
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
