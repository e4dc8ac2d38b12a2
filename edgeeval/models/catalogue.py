"""The models that have a short name: one TOML file each under `models/`."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from edgeeval.files import bundled, read_toml


@dataclass(frozen=True)
class Entry:
    name: str
    hub_id: str
    licence: str
    role: str = "chat"
    stop_ids: tuple[int, ...] = ()


@functools.cache
def entries() -> tuple[Entry, ...]:
    tables = {path.stem: read_toml(path) for path in sorted(bundled("models").glob("*.toml"))}
    return tuple(
        Entry(name, **{**table, "stop_ids": tuple(table.get("stop_ids", ()))})
        for name, table in tables.items()
    )


def find(name: str) -> Entry | None:
    """The entry with this short name, hub id or hub name, in any case."""
    for entry in entries():
        hub_id = entry.hub_id.lower()
        if name.lower() in (entry.name, hub_id, hub_id.partition("/")[2]):
            return entry
    return None
