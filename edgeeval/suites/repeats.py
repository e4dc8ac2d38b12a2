"""Finds prompts that would count as fresh evidence without being any."""

from __future__ import annotations

from collections.abc import Sequence

from edgeeval.records import Item


def repeat_warnings(items: Sequence[Item]) -> list[str]:
    groups: dict[tuple[str, tuple[str, ...] | None], str] = {}
    ids = [
        item.id
        for item in items
        if item.headline
        and groups.setdefault((item.prompt, item.options), item.group) != item.group
    ]
    if not ids:
        return []
    return [
        f"{len(ids)} of the prompts repeat another word for word (first: {ids[0]}), which makes "
        "the intervals too narrow unless they share a group."
    ]
