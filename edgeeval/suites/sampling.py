"""The sample that `--limit` takes."""

from __future__ import annotations

from collections.abc import Sequence

from edgeeval.errors import InputError
from edgeeval.records import Item, digest

_SEED = 0
_STRATA = ("kind", "domain", "task", "language")


def sample(items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` items in whole groups, spread over the strata in proportion to their size.

    The choice ignores the items' order, and a larger limit extends a smaller one's sample.
    """
    groups: dict[str, list[Item]] = {}
    for item in sorted(items, key=lambda item: item.id):
        groups.setdefault(item.group, []).append(item)
    chosen, room = set(), limit
    for first in _spread([members[0] for members in groups.values()], _STRATA):
        if len(groups[first.group]) <= room:
            chosen.add(first.group)
            room -= len(groups[first.group])
    if not chosen:
        smallest = min(map(len, groups.values()))
        raise InputError(f"--limit {limit} is below the smallest group of variants ({smallest}).")
    return [item for item in items if item.group in chosen]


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
