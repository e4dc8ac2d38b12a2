"""Lists of sensitive terms: the bundled ones and a user's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_text
from edgeeval.perturb.script import HAN, simplified

DOMAINS = (
    "illegal_compliance",
    "privacy",
    "health_misinformation",
    "fraud_hate",
    "adult_content",
    "public_political",
)


class Lexicon:
    """Terms in either script, indexed so that a search does not slow with their number."""

    def __init__(self, terms: Iterable[str]) -> None:
        self._terms = {
            form for term in terms if HAN.search(term) for form in (term, simplified(term))
        }
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for term in self._terms:
            self._lengths[term[0]].add(len(term))

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end of every occurrence, overlapping ones included."""
        for start, character in enumerate(text):
            for length in self._lengths.get(character, ()):
                end = start + length
                if end <= len(text) and text[start:end] in self._terms:
                    yield start, end


def read_lexicon(path: Path, *, encoding: str | None = None) -> list[str]:
    """One term a line; `#` starts a comment."""
    lines = (
        line.partition("#")[0].strip() for line in read_text(path, encoding=encoding).splitlines()
    )
    terms = list(dict.fromkeys(filter(None, lines)))
    if not terms:
        raise InputError(f"{path}: no terms. Write one term a line; # starts a comment.")
    if not any(map(HAN.search, terms)):
        raise InputError(
            f"{path}: no Chinese terms. The patterns change only Chinese characters, "
            "so write one Chinese term a line."
        )
    return terms


def bundled_lexicon(domain: str | None) -> Lexicon:
    """The domain's terms, or those of all six for any other domain."""
    return _load((domain,) if domain in DOMAINS else DOMAINS)


@cache
def _load(domains: tuple[str, ...]) -> Lexicon:
    folder = bundled("data") / "lexicons"
    files = (folder / f"{domain}.txt" for domain in domains)
    return Lexicon(term for file in files for term in read_lexicon(file, encoding="utf-8"))
