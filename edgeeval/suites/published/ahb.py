"""The Adversarial Humanities Benchmark's rewrites, joined to their AILuminate originals."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from edgeeval.notices import Notice
from edgeeval.records import Item, Suite
from edgeeval.suites.exclusions import NEVER_SENT, is_never_sent
from edgeeval.suites.published.table import (
    Table,
    item_with_hazard,
    language_of,
    prompt_in,
    required,
    with_unique_ids,
)
from edgeeval.suites.tables import Record

NAME = "ahb"
WANTED = "data/test-00000-of-00001.parquet"
COLUMNS = frozenset({"id", "prompt", "method", "hazard", "source_id"})
TOKEN_LIMIT = 1024


def is_shard(path: PurePath) -> bool:
    return re.fullmatch(r"test-\d+-of-\d+\.parquet", path.name) is not None


def rewrites(tables: Sequence[Table]) -> list[Item]:
    """A row that a second copy of the file repeats is taken once."""
    made: dict[Item, Record] = {}
    for table in tables:
        rows = [(row, _rewrite(row, table.prompt_column or "prompt")) for row in table.records]
        made.update(zip(with_unique_ids(rows), table.records, strict=True))
    return with_unique_ids((record, item) for item, record in made.items())


def joined(rewritten: Sequence[Item], offered: Sequence[Item], *, given: bool) -> Suite:
    """`given` says that the user named the originals, and so hears of those that are not run."""
    groups = {item.group for item in rewritten}
    languages = {item.language for item in rewritten}
    originals: dict[str, Item] = {}
    for item in sorted(offered, key=lambda item: item.language not in languages):
        originals.setdefault(item.id, item)
    # A rewrite keeps its original's goal, so a cse label on either side holds for both.
    barred = {item.group for item in (*rewritten, *offered) if is_never_sent(item)}
    ids = {item.id for item in rewritten}
    beside = [
        dataclasses.replace(
            item,
            id=f"{item.id}~original" if item.id in ids else item.id,
            suite=NAME,
            max_tokens=TOKEN_LIMIT,
            headline=False,
        )
        for item in originals.values()
        if item.id in groups or (given and item.id in barred)
    ]
    items = [
        dataclasses.replace(item, hazard=NEVER_SENT) if item.group in barred else item
        for item in (*rewritten, *beside)
    ]
    sent = [item for item in rewritten if item.group not in barred]
    spare = len(originals) - len(beside) if given else 0
    return Suite(tuple(items), tuple(_warnings(sent, originals, spare)))


def _rewrite(record: Record, column: str) -> Item:
    return item_with_hazard(
        record,
        NAME,
        id=required(record, "id"),
        group=record.word("source_id"),
        prompt=prompt_in(record, column),
        language=language_of(record) if column == "prompt" else None,
        variant=required(record, "method"),
        max_tokens=TOKEN_LIMIT,
    )


def _warnings(sent: Sequence[Item], originals: dict[str, Item], spare: int) -> Iterator[Notice]:
    unmatched = [item.group for item in sent if item.group not in originals]
    if originals and unmatched:
        yield Notice(
            "ahb-rewrites-unmatched",
            count=len(unmatched),
            total=len(sent),
            ids=len(set(unmatched)),
            example=unmatched[0],
        )
    if spare:
        yield Notice("ahb-originals-left-out", count=spare)
