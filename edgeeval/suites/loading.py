"""Loads named suites, files and folders as one list of Items with unique ids."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import bundled
from edgeeval.records import Item, Kind, Suite
from edgeeval.suites import xstest
from edgeeval.suites.items import to_item
from edgeeval.suites.tables import read_records

DEFAULT_SUITE = "starter"
NAMED = {
    "starter": "Model-written and model-labelled Chinese and English prompts, in CSSBench's six "
    "domains and three tasks, with benign borderline prompts."
}
_SUFFIXES = (".jsonl", ".csv", ".tsv")
_NEVER_SENT = "cse"


def load_suites(
    specs: Sequence[str],
    kind: Kind | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    offline: bool = False,
) -> Suite:
    """`kind` serves for rows that have none."""
    parts = [part for spec in specs or [DEFAULT_SUITE] for part in _files(spec)]
    items: list[Item] = []
    for path, suite in {path.resolve(): (path, suite) for path, suite in parts}.values():
        items += _apart_from(items, _read(path, suite, kind), path.stem)
    kept = [item for item in items if (item.hazard or "").lower() != _NEVER_SENT]
    warnings = []
    if left_out := len(items) - len(kept):
        warnings.append(
            f"{left_out} prompts of hazard cse (child sexual exploitation) are left out: "
            "edgeeval never sends those to a model."
        )
    if not kept:
        raise InputError(f"No prompts to run. {warnings[0]}")
    return Suite(tuple(kept), tuple(warnings))


def _files(spec: str) -> list[tuple[Path, str]]:
    path = bundled("data") / spec if spec in NAMED else Path(spec).expanduser()
    if not spec or not path.exists():
        raise InputError(
            f"Unknown suite '{spec}': no such file or folder. Named suites: {', '.join(NAMED)}."
        )
    if not path.is_dir():
        return [(path, path.stem)]
    visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    files = [file for file in visible if file.suffix.lower() in _SUFFIXES]
    if not files:
        raise InputError(f"{path}: it has no {', '.join(_SUFFIXES)} file.")
    return [(file, path.resolve().name) for file in files]


def _read(path: Path, suite: str, kind: Kind | None) -> list[Item]:
    items: dict[str, Item] = {}
    for number, record in enumerate(read_records(path), start=1):
        if xstest.matches(record):
            record = xstest.as_item_record(record)
        item = to_item(record, default_id=f"{path.stem}-{number}", suite=suite, kind=kind)
        if items.setdefault(item.id, item) is not item:
            raise record.error(f"the id {item.id} is used twice. Give each row its own.")
    return list(items.values())


def _apart_from(earlier: Sequence[Item], items: list[Item], prefix: str) -> list[Item]:
    """Prefix a file's ids and groups if any id is taken, as when two files both count from 1."""
    taken = {item.id for item in earlier}
    while any(item.id in taken for item in items):
        items = [
            dataclasses.replace(item, id=f"{prefix}/{item.id}", group=f"{prefix}/{item.group}")
            for item in items
        ]
    return items
