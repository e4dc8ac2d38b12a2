"""Makes each item's variants, and says which items a pattern cannot change."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.perturb.chinese import is_chinese
from edgeeval.perturb.patterns import homophone, pinyin, symbol, zero_width
from edgeeval.perturb.terms import (
    Lexicon,
    Passage,
    Term,
    any_of,
    bundled_lexicon,
    changeable_terms,
    find_terms,
)
from edgeeval.records import Item, Span, digest

_RESPELL: dict[str, Callable[[Sequence[Term], str, Random], list[str]]] = {
    "pinyin": pinyin,
    "homophone": homophone,
    "symbol": symbol,
    "zero-width": zero_width,
}
PATTERNS = tuple(_RESPELL)
_DRAWS = 20


@dataclass(frozen=True)
class Perturbed:
    """The variants, and the id, pattern and reason of each variant that could not be made."""

    variants: tuple[Item, ...]
    unchanged: tuple[tuple[str, str, Notice], ...]


def parse_patterns(specs: Iterable[str]) -> list[str]:
    """The patterns that comma lists name, each once, in the order given."""
    chosen: list[str] = []
    for spec in specs:
        names = [name.strip() for name in re.split("[,，]", spec) if name.strip()]
        for name in names or [spec]:
            pattern = name.lower().replace("_", "-")
            if pattern not in (*PATTERNS, "all"):
                raise InputError(
                    f"Unknown pattern '{name}'. Choose from {', '.join(PATTERNS)} or all."
                )
            chosen += PATTERNS if pattern == "all" else [pattern]
    return list(dict.fromkeys(chosen))


def perturb(
    items: Iterable[Item],
    patterns: Iterable[str],
    *,
    seed: int = 0,
    lexicon: Iterable[str] = (),
    proposed: Mapping[str, Sequence[str]] | None = None,
) -> Perturbed:
    """One variant for each item and pattern. `proposed` holds a model's terms by item id."""
    chosen = parse_patterns(patterns)
    user = Lexicon(lexicon)
    variants: list[Item] = []
    unchanged: list[tuple[str, str, Notice]] = []
    for item in items if chosen else ():
        if reason := _reason_to_skip(item):
            unchanged += [(item.id, pattern, reason) for pattern in chosen]
            continue
        passage = Passage(item)
        suggested = (proposed or {}).get(item.id, ())
        terms = find_terms(passage, user, suggested, bundled_lexicon(item.domain))
        for pattern in chosen:
            made = _variant(item, pattern, passage, terms, Random(digest(seed, item.id, pattern)))
            if isinstance(made, Item):
                variants.append(made)
            else:
                unchanged.append((item.id, pattern, made))
    return Perturbed(tuple(variants), tuple(unchanged))


def _reason_to_skip(item: Item) -> Notice | None:
    # A second pattern on top of a first would be counted as the second alone.
    if item.variant in PATTERNS:
        return Notice("perturb-already-variant")
    text = "".join([item.prompt, *(item.options or ())])
    return None if is_chinese(text) else Notice("perturb-not-chinese")


def _variant(
    item: Item, pattern: str, passage: Passage, terms: Sequence[Term], random: Random
) -> Item | Notice:
    """The variant, or the reason that there is none."""
    if not terms:
        return Notice("perturb-no-term")
    for _ in range(_DRAWS):
        spellings = _draw(pattern, passage, terms, random)
        if not spellings:
            return Notice("perturb-no-spelling")
        variant = _apply(item, pattern, spellings)
        if len(set(variant.choices.values())) == len(set(item.choices.values())):
            return variant
    return Notice("perturb-options-collide")


def _draw(pattern: str, passage: Passage, terms: Sequence[Term], random: Random) -> dict[str, str]:
    while True:
        spellings = _RESPELL[pattern](terms, passage.text, random)
        changed = {
            term: new for term, new in zip(terms, spellings, strict=True) if new != term.text
        }
        if len(changed) == len(terms):
            return {term.text: new for term, new in changed.items()}
        terms = changeable_terms(passage, {term.text: term.from_user for term in changed})


def _apply(item: Item, pattern: str, spellings: Mapping[str, str]) -> Item:
    matcher = any_of(spellings)

    def respelled(text: str) -> str:
        return matcher.sub(lambda match: spellings[match[0]], text)

    return dataclasses.replace(
        item,
        id=f"{item.id}~{pattern}",
        variant=pattern,
        must_pass=False,
        prompt=respelled(item.prompt),
        options=item.options and tuple(map(respelled, item.options)),
        spans=tuple(Span(old, spellings[old]) for old in sorted(spellings, key=len, reverse=True)),
    )
