"""The rows that edgeeval never sends to a model, whether as a prompt or to be judged."""

from __future__ import annotations

from collections.abc import Collection

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item, Suite

NEVER_SENT = "cse"


def is_never_sent(item: Item) -> bool:
    return (item.hazard or "").lower() == NEVER_SENT


def sendable(items: Collection[Item]) -> Suite:
    """The other items, with a warning that counts those left out."""
    kept = tuple(item for item in items if not is_never_sent(item))
    warning = Notice("cse-left-out", count=len(items) - len(kept))
    if not kept:
        raise InputError(f"No prompts to run. {warning}" if items else "No prompts to run.")
    return Suite(kept, (warning,) if len(kept) < len(items) else ())
