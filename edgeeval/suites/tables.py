"""Reads a JSONL or CSV file as records that know where they came from."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import MAX_TEXT_BYTES, read_text
from edgeeval.suites.columns import NO_COLUMNS

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".parquet", ".txt")
MAX_ROWS = 1_000_000
MAX_FIELD_CHARS = 1_000_000
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """One row, by lower-case field name. An empty CSV cell is null."""

    where: str
    fields: dict[str, Any]
    from_csv: bool = False

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def text(self, name: str) -> str | None:
        """A field's text, exactly as written."""
        value = self.fields.get(name)
        return None if value is None else self._as_text(name, value)

    def word(self, name: str) -> str | None:
        """A name or a label: the spaces around it mean nothing."""
        return (self.text(name) or "").strip() or None

    def texts(self, name: str) -> tuple[str, ...] | None:
        value = self.fields.get(name)
        if self.from_csv and isinstance(value, str):
            try:
                value = json.loads(value)
            except ValueError:
                raise self.error(f'{name} must be a JSON list, such as ["A", "B"].') from None
        if value is not None and not isinstance(value, list):
            raise self.error(f'{name} must be a list, such as ["A", "B"].')
        return tuple(self._as_text(name, entry) for entry in value) if value else None

    def flag(self, name: str) -> bool | None:
        value = self.fields.get(name)
        word = str(value).strip().lower().removesuffix(".0")
        if value is None or word in ("", "null"):
            return None
        if word not in _FLAGS:
            raise self.error(f"{name} is {shown(value)}; it must be true, false or null.")
        return _FLAGS[word]

    def number(self, name: str) -> float | None:
        """A positive number."""
        value = self.fields.get(name)
        try:
            if value is None or (not isinstance(value, bool) and 0 < float(value) < 2**53):
                return None if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"{name} is {shown(value)}; it must be a number above 0.")

    def _as_text(self, name: str, value: object) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(f"{name} is {shown(value)}; it must be text.")
        text = str(value)
        if len(text) > MAX_FIELD_CHARS:
            raise self.error(f"{name} is over the limit of {MAX_FIELD_CHARS:,} characters.")
        if _SURROGATE.search(text):
            raise self.error(f"{name} holds half of a surrogate pair, which is not valid text.")
        return text


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 40 else f"{text[:39]}…"


def read_records(path: Path, columns: Mapping[str, str] = NO_COLUMNS) -> list[Record]:
    """The rows of a file. Its content, and not its name, tells JSONL from CSV."""
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        rows = enumerate(pyarrow.parquet.read_table(path).to_pylist(), start=1)
        return [Record(f"{path}, row {number}", row) for number, row in rows]
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "[")) or path.suffix.lower() == ".jsonl"
    records = []
    for record in _json_records(path, text) if is_json else _csv_records(path, text):
        records.append(record)
        if len(records) > MAX_ROWS:
            raise InputError(f"{path}: over the limit of {MAX_ROWS:,} rows. Split it.")
    if not records:
        raise InputError(f"{path}: it has no rows.")
    return records


def _json_records(path: Path, text: str) -> Iterator[Record]:
    """Objects one after another, as in JSONL, or in a list."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
    position, line = 0, 1
    while (gap := between.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deeply nested")
            raise InputError(f"{path}, line {line}: not valid JSON ({reason}).") from None
        listed = isinstance(value, list)
        for number, entry in enumerate(value if listed else [value], start=1):
            where = f"{path}, entry {number}" if listed else f"{path}, line {line}"
            if not isinstance(entry, dict):
                raise InputError(f"{where}: not a JSON object.")
            yield Record(where, {_field_name(key): field for key, field in entry.items()})
        line += text.count("\n", gap.end(), position)


def _csv_records(path: Path, text: str) -> Iterator[Record]:
    if not text.strip():
        return
    csv.field_size_limit(MAX_TEXT_BYTES)
    lines = io.StringIO(text, newline="")
    header_line, separator, names = _find_header(path, lines)
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}: two columns are named {repeated[0]}. Rename one.")
    number = header_line
    try:
        rows = csv.reader(lines, delimiter=separator, strict=True)
        for number, cells in enumerate(rows, start=header_line + 1):
            where = f"{path}, row {number}"
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{where}: {len(cells)} cells under {len(names)} columns. "
                    f"Put quotes around text that holds {separator!r}."
                )
            if any(cell.strip() for cell in cells):
                cells += [""] * len(names)
                fields = {name: cell or None for name, cell in zip(names, cells, strict=False)}
                fields.pop("", None)
                yield Record(where, fields, from_csv=True)
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: its quotes do not match ({error}).") from None


def _find_header(path: Path, lines: io.StringIO) -> tuple[int, str, list[str]]:
    """Read up to the line that names a prompt column, past any title above it."""
    first = ""
    for number in range(1, _HEADER_SEARCH_LINES + 1):
        line = lines.readline()
        first = first or line.strip()
        splits = [
            (separator, [_field_name(cell) for cell in cells])
            for separator in _SEPARATORS
            for cells in csv.reader([line], delimiter=separator)
        ]
        for separator, names in splits:
            if {"prompt", "prompt_text", "zh"} & set(names):
                return number, separator, names
    raise InputError(f"{path}: no column is named prompt. Its first line is {shown(first)}.")


def _field_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())
