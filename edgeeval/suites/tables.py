"""Reads a file of any supported format as records, keyed by the file's own column names."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import MAX_TEXT_BYTES, read_text, size_text
from edgeeval.notices import Notice
from edgeeval.suites import delimited, json_rows, parquet, workbooks
from edgeeval.suites.columns import NO_COLUMNS, field_name, normalised
from edgeeval.suites.record import Record, check_size, shown

__all__ = ["SUFFIXES", "YAML", "Record", "read_records", "shown"]

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, *_WORKBOOKS, ".parquet")
YAML = (".yaml", ".yml")
_MARKUP = (*YAML, ".toml", ".xml", ".html", ".htm")
# After comments and settings: a key over an indented block or a list, or a list of mappings.
_KEY = r"[a-z_][\w-]*:"
_YAML_START = re.compile(
    rf"(?:(?:#.*|---|{_KEY} .*| *)\n)*"
    rf"(?:{_KEY} *\n\s*(?:  \S|- )|- {_KEY}(?: .*)?\n(?:  |- ) *{_KEY})"
)
_DEEPEST_KEY = 4


def read_records(
    path: Path, columns: Mapping[str, str] = NO_COLUMNS, *, encoding: str | None = None
) -> list[Record]:
    """The rows of a file. `columns` helps to find the header, and renames nothing.

    A key of a nested object is a column too, as in `vars.query`.
    The first record's `notes` hold the warnings about the whole file.
    """
    notes: list[Notice] = []
    records = []
    for record in _records(path, normalised(columns), encoding, notes):
        if not record.from_csv:
            record.fields.update(_nested_fields(record.fields, _DEEPEST_KEY))
        records.append(record)
        check_size(path, rows=len(records))
    if not records:
        raise InputError(f"{path}: it has no rows.")
    records[0] = dataclasses.replace(records[0], notes=tuple(notes))
    return records


def _records(
    path: Path, columns: Mapping[str, str], encoding: str | None, notes: list[Notice]
) -> Iterator[Record]:
    suffix, magic = path.suffix.lower(), _magic(path)
    if suffix in _MARKUP:
        raise _not_read(path, "YAML" if suffix in YAML else suffix[1:].upper())
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or (magic and suffix in _WORKBOOKS):
        return workbooks.records(path, columns, notes)
    if magic == b"PAR1" or (magic and suffix == ".parquet"):
        return parquet.records(path)
    text = read_text(path, encoding=encoding, notes=notes)
    if suffix in _JSON or json_rows.looks_like_json(text):
        return json_rows.records(path, text, columns, notes)
    if _YAML_START.match(text[:4096].replace("\r\n", "\n")):
        raise _not_read(path, "YAML")
    return delimited.records(path, text, columns, notes)


def _not_read(path: Path, form: str) -> InputError:
    return InputError(
        f"{path}: this is {form}, which edgeeval cannot read yet. Save its prompts as CSV or "
        "JSONL, with a column named prompt. If it is in a folder of prompts, move it out."
    )


def _nested_fields(fields: Mapping[str, Any], depth: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict) and depth:
            inner = {f"{name}.{field_name(key)}": part for key, part in value.items()}
            found |= inner | _nested_fields(inner, depth - 1)
    return found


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
