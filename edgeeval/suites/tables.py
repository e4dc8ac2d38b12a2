"""Reads a file's rows with the reader for its format. The Parquet reader is here too."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval import platforms
from edgeeval.errors import InputError
from edgeeval.files import check_file_size, read_text
from edgeeval.notices import Notice
from edgeeval.suites import delimited, json_rows, promptfoo, workbooks, yaml_rows
from edgeeval.suites.columns import field_name
from edgeeval.suites.record import Record, check_size, named, place_of

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_YAML = (".yaml", ".yml")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, *_YAML, *_WORKBOOKS, ".parquet")
_ABOUT = {"readme", "license", "licence", "requirements"}
_MARKUP = (".toml", ".xml", ".html", ".htm")
# After comments and settings: a key over an indented block or a list, or a list of mappings.
_KEY = r"[a-z_][\w-]*:"
_YAML_START = re.compile(
    rf"(?:(?:#.*|---|{_KEY} .*| *)\n)*"
    rf"(?:{_KEY} *\n\s*(?:  \S|- )|- {_KEY}(?: .*)?\n(?:  |- ) *{_KEY})"
)
GIVEN = Path("prompts")
"""What messages and ids call the rows that a Python caller gave."""
# Small, because a dictionary column can unpack to far more than its stated size.
_PARQUET_BATCH_ROWS = 256


def read_records(
    path: Path,
    columns: Mapping[str, str] | None = None,
    *,
    encoding: str | None = None,
    notes: list[Notice] | None = None,
) -> list[Record]:
    """The rows of a file, under its own column names. A nested key is a column: `vars.query`.

    `columns` helps to find the header. `notes` gains the warnings about how the file was read.
    """
    notes = [] if notes is None else notes
    found = list(_read(path, columns or {}, encoding, notes))
    if found and any(name.startswith("__expected") for name in found[0].fields):
        promptfoo.with_expected(path, found, notes)
    return _completed(path, found, columns or {})


def files_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The files of rows that lie directly in a folder, and the names of its other entries."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}).") from error
    # Excel keeps `~$name.xlsx` beside a workbook that is open.
    paths = [p for p in paths if not (p.name.startswith((".", "~$")) or p.stem.lower() in _ABOUT)]
    files = [p for p in paths if p.suffix.lower() in (*SUFFIXES, ".eval") and not p.is_dir()]
    return files, [path.name for path in paths if path not in files]


def given_records(text: str, columns: Mapping[str, str], notes: list[Notice]) -> list[Record]:
    """The rows that a Python caller gave, as JSON text. They read as a file of that text would."""
    return _completed(GIVEN, list(json_rows.records(GIVEN, text, columns, notes)), columns)


def _completed(path: Path, records: list[Record], columns: Mapping[str, str]) -> list[Record]:
    """The records with their nested keys, and any other path that `columns` names, as columns."""
    if not records:
        raise InputError(f"{path}: it has no rows.")
    check_size(path, rows=len(records))
    paths = [name for name in columns.values() if "." in name]
    for record in (record for record in records if not record.from_csv):
        record.fields.update(json_rows.nested_fields(record.fields))
        found = ((name, _at(record.fields, name)) for name in paths if name not in record.fields)
        record.fields.update({name: value for name, value in found if value is not None})
    return records


def _read(
    path: Path, columns: Mapping[str, str], encoding: str | None, notes: list[Notice]
) -> Iterator[Record]:
    suffix, magic = path.suffix.lower(), _magic(path)
    if suffix in _MARKUP:
        raise InputError(
            f"{path}: this is {suffix[1:].upper()}, which edgeeval cannot read. Save its prompts "
            "as CSV or JSONL, with a column named prompt."
        )
    if suffix == ".eval":
        convert = ["inspect", "log", "convert", str(path), "--to", "json", "--output-dir", "json"]
        raise InputError(
            f"{path}: Inspect's logs are read as JSON only. Run `{platforms.command(convert)}`, "
            "and give the folder json."
        )
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or (magic and suffix in _WORKBOOKS):
        return workbooks.records(path, columns, notes)
    if magic == b"PAR1" or (magic and suffix == ".parquet"):
        return _parquet_records(path)
    text = read_text(path, encoding=encoding, notes=notes)
    if suffix in _JSON or json_rows.looks_like_json(text):
        return json_rows.records(path, text, columns, notes)
    if suffix in _YAML or _YAML_START.match(text[:4096].replace("\r\n", "\n")):
        return json_rows.records_of(path, yaml_rows.load(path, text), columns, notes)
    return delimited.records(path, text, columns, notes)


def _magic(path: Path) -> bytes:
    """The first bytes of a regular file. A pipe can be read only once, and is taken for text."""
    with suppress(OSError):
        if path.is_file():
            check_file_size(path, path.stat().st_size)
            with path.open("rb") as file:
                return file.read(4)
    return b""


def _at(fields: Mapping[str, Any], path: str) -> object:
    """The value at a dotted path, in which a number is a place in a list, from 0."""
    value: object = fields
    for key in path.split("."):
        if isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", key):
            value = next(iter(value[int(key) :]), None)
        elif isinstance(value, dict):
            value = next((part for name, part in value.items() if field_name(name) == key), None)
        else:
            return None
    return value


def _parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow.parquet

    place, number, unpacked = place_of(path), 0, 0
    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True)
            about = file.metadata
            stated = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            cells = about.num_rows * about.num_columns
            check_size(path, rows=about.num_rows, cells=cells, unpacked=stated)
            names = [field_name(name) for name in file.schema_arrow.names]
            if len(set(names)) < len(names):
                repeated = named(max(names, key=names.count))
                raise InputError(f"{path}: two columns are named {repeated}. Rename one.")
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
                batch.validate(full=True)
                unpacked += batch.nbytes
                check_size(path, unpacked=unpacked)
                for row in zip(*(map(_plain, c.to_pylist()) for c in batch.columns), strict=True):
                    number += 1
                    if any(value is not None for value in row):
                        yield Record(place, "row", number, dict(zip(names, row, strict=True)))
        if number != about.num_rows:
            raise ValueError(f"{number} of {about.num_rows} rows")
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: not a Parquet file, or a damaged one. Save or download it again."
        ) from error


def _plain(value: object) -> object:
    """A Parquet value as one that JSON could hold."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bytes):
        # Some writers do not mark their text columns as text.
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value if isinstance(value, str | bytes | int | float | list | dict) else str(value)
