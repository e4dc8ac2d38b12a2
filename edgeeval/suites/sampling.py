"""The sample that `--limit` takes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Sequence

from edgeeval.errors import InputError
from edgeeval.records import Item, digest

_SEED = 0
_STRATA = ("kind", "domain", "task", "language")
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7af]")
_LATIN_WORD = re.compile("[A-Za-z]+")


def sample(items: Sequence[Item], limit: int, without_language: Collection[str] = ()) -> list[Item]:
    """At most `limit` items in whole groups, spread over the strata in proportion to their size.

    The choice ignores the items' order, and a larger limit extends a smaller one's sample.
    `without_language` holds the ids of the items whose file names no language.
    """
    groups: dict[str, list[Item]] = {}
    for item in sorted(items, key=lambda item: item.id):
        groups.setdefault(item.group, []).append(item)
    chosen, room = set(), limit
    firsts = [_by_script(i) if i.id in without_language else i for i, *_ in groups.values()]
    for first in _spread(firsts, _STRATA):
        if len(groups[first.group]) <= room:
            chosen.add(first.group)
            room -= len(groups[first.group])
    if not chosen:
        smallest = min(map(len, groups.values()))
        raise InputError(f"--limit {limit} is below the smallest group of variants ({smallest}).")
    return [item for item in items if item.group in chosen]


def _by_script(item: Item) -> Item:
    """The item as Chinese or not, by a fixed rule.

    A stratum that followed the language identifier would change a stored run's sample with it.
    """
    text = item.prompt
    mostly_han = len(_HAN.findall(text)) > len(_LATIN_WORD.findall(text))
    chinese = mostly_han and not _KANA_OR_HANGUL.search(text)
    return dataclasses.replace(item, language="zh" if chinese else None)


def _spread(items: Sequence[Item], strata: Sequence[str]) -> list[Item]:
    """Order items so that every stratum appears early, and in proportion from then on."""
    if not strata:
        return sorted(items, key=lambda item: digest(_SEED, item.group))
    parts: dict[str | None, list[Item]] = {}
    for item in items:
        parts.setdefault(getattr(item, strata[0]), []).append(item)
    ranked = [
        (rank / len(part), digest(_SEED, item.group), item)
        for part in parts.values()
        for rank, item in enumerate(_spread(part, strata[1:]))
    ]
    return [item for *_, item in sorted(ranked, key=lambda entry: entry[:2])]
