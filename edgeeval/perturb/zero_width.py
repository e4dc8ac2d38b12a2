"""Splits terms with a character that takes no space on the page."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from edgeeval.perturb.passage import Term
from edgeeval.perturb.symbol import split

MARKS = "\u200b\u200c\u200d\u2060"
_LAST_RESORT = "\ufeff"


def respell(terms: Sequence[Term], text: str, random: Random) -> list[str]:
    # With a mark that the prompt lacks, deleting every such mark gives the prompt back.
    unused = [mark for mark in MARKS if mark not in text]
    mark = random.choice(unused) if unused else _LAST_RESORT
    return [term.text if mark in text else split(term.text, mark) for term in terms]
