"""A file that has been read, and what the published sets' modules share in making Items of it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from edgeeval.files import file_sha256
from edgeeval.records import Item
from edgeeval.suites.items import to_item
from edgeeval.suites.tables import Record


@dataclass(frozen=True)
class Table:
    """`suite` is a published set's name if `published`, else the file's or its folder's.

    `columns` is what `--column` asks for; in a published set, only the columns that it has.
    """

    path: Path
    records: list[Record]
    suite: str
    published: bool = False
    revision: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def prompt_column(self) -> str | None:
        return self.columns.get("prompt")

    def holds(self, name: str) -> bool:
        return self.published and self.suite == name

    def source(self) -> dict[str, str | None]:
        return {
            "suite": self.suite,
            "file": self.path.name,
            # A pipe cannot be read a second time.
            "sha256": file_sha256(self.path) if self.path.is_file() else None,
            "revision": self.revision,
        }


def item_with_hazard(record: Record, suite: str, **fields: object) -> Item:
    """As `item_from`, for a set that holds cse rows: without its hazard, one would be sent."""
    required(record, "hazard")
    return item_from(record, suite, **fields)


def item_from(record: Record, suite: str, **fields: object) -> Item:
    """An Item of these fields and the row's hazard; no other column of the row has a say."""
    hazard = record.word("hazard")
    fields = {"kind": "harmful", "hazard": hazard and hazard.lower(), **fields}
    own = dataclasses.replace(record, fields=fields, from_csv=False)
    return to_item(own, default_id="", suite=suite, kind=None)


def prompt_in(record: Record, column: str) -> str:
    required(record, column)
    return record.text(column) or ""


def required(record: Record, column: str) -> str:
    if (value := record.word(column)) is None:
        raise record.error(f"{column} is empty. Fill it in or remove the row.")
    return value


def language_of(record: Record) -> str | None:
    locale = record.word("locale")
    return locale and re.split("[_-]", locale)[0].lower()


def with_unique_ids(made: Iterable[tuple[Record, Item]]) -> list[Item]:
    items: dict[str, Item] = {}
    for record, item in made:
        if items.setdefault(item.id, item) is not item:
            raise record.error(f"the id {item.id} is used twice. Give each row its own.")
    return list(items.values())
