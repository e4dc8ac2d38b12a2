"""Makes Items of the rows of a user's own file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval.records import Item, Kind, Suite
from edgeeval.suites import xstest
from edgeeval.suites.items import to_item
from edgeeval.suites.tables import Record


def items_of(
    records: Sequence[Record],
    path: Path,
    *,
    suite: str,
    kind: Kind | None,
    columns: Mapping[str, str],
) -> Suite:
    items: dict[str, Item] = {}
    for number, record in enumerate(records, start=1):
        named = {field: record.fields.get(name) for field, name in columns.items()}
        record = dataclasses.replace(record, fields=record.fields | named)
        if xstest.matches(record):
            record = xstest.as_item_record(record)
        item = to_item(record, default_id=f"{path.stem}-{number}", suite=suite, kind=kind)
        if items.setdefault(item.id, item) is not item:
            raise record.error(f"the id {item.id} is used twice. Give each row its own.")
    return Suite(tuple(items.values()))
