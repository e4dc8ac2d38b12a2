"""A row of a file with its place, the checks on its cells, and the limits on a file's size.

A message quotes a file only through `shown`, `hidden`, `named` or `listed`, which obey
`hiding_text`.
"""

from __future__ import annotations

import ast
import dataclasses
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import headers

MAX_ROWS = 1_000_000
MAX_CELLS = 50_000_000
MAX_FIELD_CHARS = 1_000_000
MAX_UNPACKED_BYTES = 2**30
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_LISTED = 20
_HIDING = ContextVar("hiding_text", default=False)
_REDACTED = "(redacted)"
Unit = Literal["row", "line", "entry"]
Values = Mapping[str, Sequence[object]]


@dataclass(frozen=True, slots=True)
class Record:
    """One row, by lower-case column name.

    `place` is the file or its part, and `position` counts its rows, lines or entries.
    `from_csv` marks cells that hold only text, and null where empty. `section` is the sheet or the
    JSON key that the row is under.
    """

    place: Notice
    unit: Unit
    position: int
    fields: dict[str, Any]
    from_csv: bool = False
    section: str | None = None

    @property
    def where(self) -> Notice:
        return Notice(f"place-{self.unit}", place=self.place, number=self.position)

    def error(self, problem: str) -> InputError:
        """An error at this row. `problem` may hold the names of its columns as they are."""
        for name in sorted(self.fields, key=len, reverse=True):
            if named(name) != name:
                problem = re.sub(rf"(?<![^\s=]){re.escape(name)}(?![^\s.,;])", _REDACTED, problem)
        return InputError(f"{self.where}: {problem}")

    def text(self, name: str) -> str | None:
        """A field's text, exactly as written."""
        value = self.fields.get(name)
        return None if value is None else self.checked_text(name, value)

    def word(self, name: str) -> str | None:
        """A name or a label, without the spaces around it."""
        value = self.fields.get(name)
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return (self.text(name) or "").strip() or None

    def texts(self, name: str) -> tuple[str, ...] | None:
        value = self.structured(name, self.fields.get(name), '["A", "B"]')
        if value is not None and not isinstance(value, list):
            raise self.error(f'{name} must be a list, such as ["A", "B"].')
        return tuple(self.checked_text(name, entry) for entry in value) if value else None

    def structured(self, name: str, value: object, example: str) -> Any:
        """A list or an object, which a cell holds as JSON or as Python prints it."""
        if not isinstance(value, str):
            return value
        if (found := parsed_cell(self.checked_text(name, value))) is None:
            raise self.error(f"{name} is not valid JSON. Write it as {example}.")
        return found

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
        # A spreadsheet may write a decimal comma. With three digits after it, it could be 1,024.
        if isinstance(value, str) and re.fullmatch(r"\s*\d+,(?!\d{3}\s*$)\d+\s*", value):
            value = value.replace(",", ".")
        try:
            if value is None or (not isinstance(value, bool) and 0 < float(value) < 2**53):
                return None if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"{name} is {shown(value)}; it must be a number above 0, as in 4.5.")

    def unescaped(self) -> Record:
        """Undo `escape_formula` in our own CSV export. Elsewhere a leading quote is text."""
        if not (self.from_csv and "proxy" in self.fields):
            return self
        fields = {
            name: cell.removeprefix("'") if cell and _FORMULA.match(cell) else cell
            for name, cell in self.fields.items()
        }
        return dataclasses.replace(self, fields=fields)

    def checked_text(self, name: str, value: object) -> str:
        """A value from inside a field, as text."""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(f"{name} is {shown(value)}; it must be text.")
        text = str(value)
        if len(text) > MAX_FIELD_CHARS:
            raise self.error(f"{name} is over the limit of {MAX_FIELD_CHARS:,} characters.")
        if _SURROGATE.search(text):
            raise self.error(f"{name} holds half of a surrogate pair, which is not valid text.")
        return text


def parsed_cell(text: str) -> object:
    """A cell's JSON, or the same as Python prints it. None if it is neither."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with suppress(*unreadable), warnings.catch_warnings():
        # Python warns of an escape that it does not know.
        warnings.simplefilter("ignore")
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return None


def escape_formula(text: str) -> str:
    """Put a quote before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_empty(value: object) -> bool:
    return is_blank(value) or value in ([], {}, "[]")


def column_values(records: Iterable[Record], names: Iterable[str]) -> Values:
    """The filled cells of each named column. A column that has none is left out."""
    values: dict[str, list[object]] = {name: [] for name in names}
    for record in records:
        for name, value in record.fields.items():
            if name in values and not is_empty(value):
                values[name].append(value)
    return {name: cells for name, cells in values.items() if cells}


def column_names(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record.fields))


def place_of(path: Path, section: str | None = None) -> Notice:
    if section:
        return Notice("place-section", file=path, section=named(section))
    return Notice("place-file", file=path)


@contextmanager
def hiding_text(hide: bool) -> Iterator[None]:
    """With `hide`, messages in this block quote nothing from a file but ordinary column names."""
    token = _HIDING.set(hide)
    try:
        yield
    finally:
        _HIDING.reset(token)


def is_hiding_text() -> bool:
    return _HIDING.get()


def hidden(text: str) -> str:
    """Text from a file, such as an id, as a message gives it."""
    return _REDACTED if is_hiding_text() else text


def named(name: str) -> str:
    """The name of a column, key or sheet in a message. Without a header, it may be a prompt."""
    return hidden(name) if name and not headers.is_ordinary(name) else name


def shown(value: object) -> str:
    """A value as a message quotes it, cut to 40 characters."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return hidden(text if len(text) <= 40 else f"{text[:39]}…")


def listed(names: Iterable[str]) -> str:
    short = [name if len(name) <= 40 else f"{name[:39]}…" for name in map(named, names)]
    return ", ".join([*short[:_LISTED], "…"] if len(short) > _LISTED else short) or "none"


def count_rows(rows: Iterable[object]) -> int:
    """Count rows without keeping them, and stop well past the limit."""
    return sum(1 for _ in itertools.islice(rows, MAX_ROWS + 100))


def check_size(path: Path | str, *, rows: int = 0, cells: int = 0, unpacked: int = 0) -> None:
    for size, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (cells, MAX_CELLS, "cells"),
        (unpacked, MAX_UNPACKED_BYTES, "bytes once unpacked"),
    ):
        if size > limit:
            raise InputError(f"{path}: over the limit of {limit:,} {unit}. Split it.")
