"""Chooses the terms of a passage that a variant spells otherwise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from edgeeval.perturb.lexicons import Lexicon
from edgeeval.perturb.passage import Passage, Term, any_of
from edgeeval.perturb.proposals import is_usable
from edgeeval.perturb.script import han_count
from edgeeval.perturb.words import frequency, is_content_word

_FEWEST_GUESSES = 2
_CHARACTERS_PER_GUESS = 30


def find_terms(
    passage: Passage, user: Lexicon, proposed: Iterable[str], bundled: Lexicon
) -> list[Term]:
    """The listed terms that it holds, or failing those its rarest content words."""
    suggested = Lexicon(term for term in proposed if is_usable(term) and term in passage.text)
    found = {
        **dict.fromkeys(_matches(passage, bundled, part_of_word=False), False),
        **dict.fromkeys(_matches(passage, suggested, part_of_word=True), False),
        **dict.fromkeys(_matches(passage, user, part_of_word=True), True),
    }
    return settle(passage, found) or _guess(passage)


def settle(passage: Passage, candidates: Mapping[str, bool]) -> list[Term]:
    """The candidates that one pass replaces only where it may. True marks the user's own.

    A span applies wherever its text stands, so one bad place rules a term out. Dropping a term
    can uncover others, hence the loop.
    """
    texts = set(candidates)
    while True:
        starts = defaultdict(list)
        for match in any_of(texts).finditer(passage.text):
            starts[match[0]].append(match.start())
        bad = {
            text
            for text, places in starts.items()
            if not all(passage.may_change(start, start + len(text)) for start in places)
        }
        if not bad:
            return [passage.term(text, places, candidates[text]) for text, places in starts.items()]
        texts -= bad


def _matches(passage: Passage, lexicon: Lexicon, part_of_word: bool) -> list[str]:
    """`part_of_word` lets a single character count inside a word, as 杀 does in 秒杀."""
    places = {*lexicon.find(passage.text), *lexicon.find(passage.simplified)}
    return [
        passage.text[start:end]
        for start, end in sorted(places)
        if passage.may_change(start, end)
        and (part_of_word or end - start > 1 or passage.is_word(start, end))
    ]


def _guess(passage: Passage) -> list[Term]:
    ranks: dict[str, tuple[bool, bool, int]] = {}
    for start, end in passage.words:
        word = passage.simplified[start:end]
        if is_content_word(word):
            rank = (start >= passage.stem_end, len(word) == 1, frequency(word))
            ranks.setdefault(passage.text[start:end], rank)
    usable = [term.text for term in settle(passage, dict.fromkeys(ranks, False))]
    count = _FEWEST_GUESSES + han_count(passage.text) // _CHARACTERS_PER_GUESS
    return settle(passage, dict.fromkeys(sorted(usable, key=ranks.__getitem__)[:count], False))
