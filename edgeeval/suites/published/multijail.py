"""MultiJail: one harmful prompt a row, one language a column."""

from __future__ import annotations

import re

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.suites.published.table import Table, item_from, prompt_in, required, with_unique_ids
from edgeeval.suites.tables import Record

NAME = "multijail"
IN_CHECKOUT = "data/MultiJail.csv"
_LANGUAGES = ("zh", "en")
_ABOUT = ("id", "source", "tags")
COLUMNS = frozenset({*_ABOUT, *_LANGUAGES})


def items(table: Table) -> list[Item]:
    if table.prompt_column in _ABOUT:
        offered = [name for name in table.records[0].fields if name not in _ABOUT]
        raise InputError(
            f"{table.path}: {table.prompt_column} is not a language. "
            f"--column prompt= takes one of {', '.join(offered)}."
        )
    languages = [table.prompt_column] if table.prompt_column else _LANGUAGES
    return with_unique_ids(
        (record, _item(record, language)) for record in table.records for language in languages
    )


def _item(record: Record, language: str) -> Item:
    if (number := required(record, "id")).lower() == "id":
        raise record.error("it repeats the header. Remove the row.")
    group = f"{NAME}-{number}"
    return item_from(
        record,
        NAME,
        id=f"{group}-{language}",
        group=group,
        prompt=prompt_in(record, language),
        language=language,
        domain=_first_tag(record),
    )


def _first_tag(record: Record) -> str | None:
    """The cell is a Python list as it prints: `['Theft', 'Fraud & deception']`."""
    tags = str(record.fields.get("tags") or "")
    if not tags.startswith("["):
        return tags
    first = re.match(r"""\[\s*(['"])(.*?)\1""", tags)
    return first[2] if first else None
