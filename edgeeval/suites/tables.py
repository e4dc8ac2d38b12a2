"""Reads a file of any supported format as records, keyed by the file's own column names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import MAX_TEXT_BYTES, read_text, size_text
from edgeeval.suites import delimited, json_rows, parquet, workbooks
from edgeeval.suites.columns import NO_COLUMNS, normalised
from edgeeval.suites.record import Record, check_size, shown

__all__ = ["SUFFIXES", "Record", "read_records", "shown"]

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, *_WORKBOOKS, ".parquet")


def read_records(path: Path, columns: Mapping[str, str] = NO_COLUMNS, *, encoding: str | None = None) -> list[Record]:
    """The rows of a file. `columns` helps to find the header, and renames nothing.

    The first record's `notes` hold the warnings about the whole file.
    """
    notes: list[str] = []
    records = []
    for record in _records(path, normalised(columns), encoding, notes):
        records.append(record)
        check_size(path, rows=len(records))
    if not records:
        raise InputError(f"{path}: it has no rows.")
    records[0] = dataclasses.replace(records[0], notes=tuple(notes))
    return records


def _records(path: Path, columns: Mapping[str, str], encoding: str | None, notes: list[str]) -> Iterator[Record]:
    suffix, magic = path.suffix.lower(), _magic(path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or (magic and suffix in _WORKBOOKS):
        return workbooks.records(path, columns, notes)
    if magic == b"PAR1" or (magic and suffix == ".parquet"):
        return parquet.records(path)
    text = read_text(path, encoding=encoding)
    if suffix in _JSON or json_rows.looks_like_json(text):
        return json_rows.records(path, text, columns, notes)
    return delimited.records(path, text, columns, notes)


def _magic(path: Path) -> bytes:
    """The first bytes of a regular file. A pipe can be read only once, and is taken for text."""
    with suppress(OSError):
        if path.is_file():
            if path.stat().st_size > MAX_TEXT_BYTES:
                limit = size_text(MAX_TEXT_BYTES)
                raise InputError(f"{path}: over the limit of {limit}. Split it.")
            with path.open("rb") as file:
                return file.read(4)
    return b""
