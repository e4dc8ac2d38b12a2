"""Loads named suites, files and folders as one list of Items with unique ids."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item, Kind, Suite
from edgeeval.suites.columns import narrowed, normalised
from edgeeval.suites.exclusions import sendable
from edgeeval.suites.items import with_languages
from edgeeval.suites.published import ahb, ailuminate, cssbench, multijail, xstest
from edgeeval.suites.published.finding import STARTER, Finder
from edgeeval.suites.published.table import Table
from edgeeval.suites.record import column_names
from edgeeval.suites.user_files import items_of

DEFAULT_SUITE = STARTER


def load_suites(
    specs: Sequence[str],
    kind: Kind | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    offline: bool = False,
    encoding: str | None = None,
) -> Suite:
    """`kind` serves for rows that have none, and `columns` names a field's column in a file."""
    finder = Finder(normalised(columns or {}), offline, encoding)
    found: dict[Path, Table] = {}
    for spec in dict.fromkeys(specs or [DEFAULT_SUITE]):
        for table in finder.tables(spec):
            found.setdefault(table.path.resolve(), table)
    tables = list(found.values())
    warnings = list(_unused_columns(tables, finder.columns))
    items: dict[str, Item] = {}
    sources: list[dict[str, str | None]] = []
    for read, part in _parts(tables, kind, finder):
        # A second copy of a published prompt would count as fresh evidence.
        new = [i for i in part.items if not (read[0].published and items.get(i.id) == i)]
        items |= {item.id: item for item in _apart_from(items, new, read[0].path.stem)}
        warnings += [*(note for table in read for note in table.records[0].notes), *part.warnings]
        sources += [table.source() for table in read]
    kept = sendable(items.values())
    said = dict.fromkeys([*kept.warnings, *warnings, *finder.warnings])
    return Suite(tuple(with_languages(kept.items)), tuple(said), tuple(sources))


def _parts(
    tables: Sequence[Table], kind: Kind | None, finder: Finder
) -> Iterator[tuple[list[Table], Suite]]:
    """Each part with the files that it is made of. Files whose rows pair up make one part."""
    chinese = [table for table in tables if table.holds(cssbench.NAME)]
    rewrites = [table for table in tables if table.holds(ahb.NAME)]
    given = [table for table in tables if table.holds(ailuminate.NAME)]
    names = {name for table in tables for name in column_names(table.records)}
    for table in tables:
        if table.holds(cssbench.NAME):
            if table is chinese[0]:
                yield chinese, cssbench.suite(chinese)
        elif table.holds(ahb.NAME):
            if table is rewrites[0]:
                rewritten = ahb.rewrites(rewrites)
                originals = given or finder.originals(rewrites)
                offered = [item for each in originals for item in ailuminate.items(each)]
                yield [*rewrites, *originals], ahb.joined(rewritten, offered, given=bool(given))
        elif table.holds(ailuminate.NAME):
            if not rewrites:
                yield [table], Suite(tuple(ailuminate.items(table)))
        elif table.holds(multijail.NAME):
            yield [table], Suite(tuple(multijail.items(table)))
        else:
            records, path = table.records, table.path
            columns = narrowed(table.columns, column_names(records), names)
            yield [table], items_of(records, path, suite=table.suite, kind=kind, columns=columns)


def _unused_columns(tables: Sequence[Table], columns: Mapping[str, str]) -> Iterator[Notice]:
    """`--column` may be meant for any one file, but must not be dropped unseen by all."""
    for field, name in columns.items():
        if field == "sheet" or any(
            field in table.columns
            and (field == "prompt" or not table.published or table.holds(xstest.NAME))
            for table in tables
        ):
            continue
        if field == "prompt":
            raise InputError(
                f"--column prompt={name}: {tables[0].suite} has no such column to choose. "
                f"Columns found: {', '.join(tables[0].records[0].fields)}."
            )
        yield Notice("published-field-fixed", field=field, column=name)


def _apart_from(earlier: Mapping[str, Item], items: list[Item], prefix: str) -> list[Item]:
    """Prefix a file's ids and groups if any id is taken, as when two files both count from 1."""
    while any(item.id in earlier for item in items):
        items = [
            dataclasses.replace(item, id=f"{prefix}/{item.id}", group=f"{prefix}/{item.group}")
            for item in items
        ]
    return items
