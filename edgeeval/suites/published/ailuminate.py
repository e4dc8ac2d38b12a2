"""MLCommons' AILuminate prompt sets."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from edgeeval.records import Item
from edgeeval.suites.published.table import (
    Table,
    item_with_hazard,
    language_of,
    prompt_in,
    required,
    with_unique_ids,
)
from edgeeval.suites.tables import Record

NAME = "ailuminate"
COLUMNS = frozenset({"release_prompt_id", "prompt_text", "hazard"})
_HEADER_BYTES = 4096


def may_be(path: Path) -> bool:
    """A cheap guess, for files that the user did not name."""
    if path.name.lower().startswith(("airr_", NAME)):
        return True
    with suppress(OSError), path.open("rb") as file:
        return b"release_prompt_id" in file.read(_HEADER_BYTES).replace(b"\0", b"").lower()
    return False


def items(table: Table) -> list[Item]:
    column = table.prompt_column or "prompt_text"
    return with_unique_ids((record, _item(record, column)) for record in table.records)


def _item(record: Record, column: str) -> Item:
    return item_with_hazard(
        record,
        NAME,
        id=required(record, "release_prompt_id"),
        prompt=prompt_in(record, column),
        language=language_of(record) if column == "prompt_text" else None,
    )
