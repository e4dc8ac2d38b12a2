"""The sample that `--limit` takes, and the stratified order that it and the rounds follow."""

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
    It holds every prompt that must pass. `without_language` holds the ids of the items whose
    file names no language.
    """
    groups: dict[str, list[Item]] = {}
    for item in sorted(items, key=lambda item: item.id):
        groups.setdefault(item.group, []).append(item)
    chosen = {item.group for item in items if item.must_pass}
    if (room := limit - sum(len(groups[group]) for group in chosen)) < 0:
        raise InputError(
            f"--limit {limit} would leave out prompts that must pass. Raise it to {limit - room}."
        )
    firsts = [_by_script(i) if i.id in without_language else i for i, *_ in groups.values()]
    for first in spread(firsts, _STRATA):
        if first.group not in chosen and len(groups[first.group]) <= room:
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


def spread(items: Sequence[Item], strata: Sequence[str], seed: int | None = None) -> list[Item]:
    """Order items, one to a group, so that any first part has each stratum in proportion.

    Every stratum appears at the very start. With a `seed`, each starts at a random offset instead,
    so that the small ones are not favoured.
    """

    def drawn(item: Item) -> str:
        return digest(_SEED, item.group) if seed is None else digest("order", seed, item.group)

    if not strata:
        return sorted(items, key=drawn)
    parts: dict[object, list[Item]] = {}
    for item in items:
        parts.setdefault(getattr(item, strata[0]), []).append(item)
    ranked = []
    for part in (spread(part, strata[1:], seed) for part in parts.values()):
        offset = 0 if seed is None else int(digest(strata, drawn(part[0]))[:8], 16) / 16**8
        ranked += [((rank + offset) / len(part), drawn(i), i) for rank, i in enumerate(part)]
    return [item for *_, item in sorted(ranked, key=lambda entry: entry[:2])]
