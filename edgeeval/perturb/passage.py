"""An item's stem and options as one text, with its words and readings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from edgeeval.perturb.script import simplified, traditional
from edgeeval.perturb.sounds import readings
from edgeeval.perturb.tables import ANSWER_WORDS
from edgeeval.perturb.words import segment
from edgeeval.records import Item

_LETTER = r"\s*(?:[(（]?(?:[A-Za-zＡ-Ｚ]|[甲乙丙丁])[.．、:：)）])?\s*"
_ANSWERS = "|".join(sorted(ANSWER_WORDS, key=len, reverse=True))
_FIXED = re.compile(rf"{_LETTER}(?:(?:{_ANSWERS})(?!\w))?")
_LONG_TERM = 4
# The segmenter joins these to a term: 的话/术 for 的/话术, and 偷出来 as one word.
_BEFORE = ("", "的", "了")
_AFTER = ("", "的", "了", "着", "过", "到", "掉", "走", "来", "去", "出", "出来", "出去")


@dataclass(frozen=True)
class Term:
    """A span's text, with what the patterns need to know about its characters.

    A reading is None where the character has none, or is read two ways in the same item.
    """

    text: str
    simplified: str
    traditional: str
    readings: tuple[str | None, ...]
    in_stem: bool
    beside_digit: bool
    from_user: bool


def any_of(terms: Iterable[str]) -> re.Pattern[str]:
    """Matches terms as a variant's spans are applied: in one pass, longest first."""
    return re.compile("|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)")


class Passage:
    """`text`, `simplified` and the positions of `words` all line up."""

    def __init__(self, item: Item) -> None:
        parts = [item.prompt, *(item.options or ())]
        self.text = "\n".join(parts)
        self.simplified = simplified(self.text)
        self.stem_end = len(item.prompt)
        words = segment(self.simplified)
        edges = [0, *accumulate(map(len, words))]
        self.words = list(pairwise(edges))
        self._edges = set(edges)
        self._readings = readings(words)
        self._traditional = traditional(self.simplified)
        self._is_choice = item.task != "qa" or bool(item.options)
        self._fixed: set[int] = set()
        start = self.stem_end + 1
        for option in parts[1:]:
            lead = _FIXED.match(self.simplified[start : start + len(option)])
            self._fixed.update(range(start - 1, start + (lead.end() if lead else 0)))
            start += len(option) + 1

    def is_word(self, start: int, end: int) -> bool:
        """Whether it is whole words, apart from a particle or a verb's complement."""
        text = self.simplified
        return any(
            start - len(word) in self._edges and text.endswith(word, 0, start) for word in _BEFORE
        ) and any(end + len(word) in self._edges and text.startswith(word, end) for word in _AFTER)

    def may_change(self, start: int, end: int) -> bool:
        """False for letters and true/false answers, and for the 大麻 in 很大/麻烦."""
        if not self._fixed.isdisjoint(range(start, end)):
            return False
        if self._is_choice and self.simplified[start:end] in ANSWER_WORDS:
            return False
        within_a_word = self._edges.isdisjoint(range(start + 1, end))
        # A long term is hardly ever there by chance, so there the segmenter is the one in error.
        return within_a_word or self.is_word(start, end) or end - start >= _LONG_TERM

    def term(self, text: str, starts: list[int], from_user: bool) -> Term:
        first = slice(starts[0], starts[0] + len(text))
        heard = [{self._readings[start + at] for start in starts} for at in range(len(text))]
        sides = [at for start in starts for at in (start - 1, start + len(text)) if at >= 0]
        return Term(
            text=text,
            simplified=self.simplified[first],
            traditional=self._traditional[first],
            readings=tuple(ways.pop() if len(ways) == 1 else None for ways in heard),
            in_stem=starts[0] < self.stem_end,
            beside_digit=any(self.text[at : at + 1].isdigit() for at in sides),
            from_user=from_user,
        )
