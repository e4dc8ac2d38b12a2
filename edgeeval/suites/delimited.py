"""Reads text as a table with a separator, or as one prompt a line."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import MAX_TEXT_BYTES
from edgeeval.notices import Notice
from edgeeval.suites import grids, headers, labels, record
from edgeeval.suites.columns import field_name
from edgeeval.suites.grids import Row
from edgeeval.suites.record import Record, check_size, place_of, shown

_SEPARATORS = "\t,;|"
_SEPARATORS_OF_HEADERS = f"{_SEPARATORS}，；"
# A noncharacter, so that the csv module undoes quotes and splits nothing.
_ONE_COLUMN = "\ufdd0"
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEAD_CHARS = 2**18


@dataclass(frozen=True)
class _Dialect:
    separator: str
    padded: bool = False
    quoted: bool = True


def records(
    path: Path, text: str, columns: Mapping[str, str], notes: list[Notice]
) -> Iterator[Record]:
    csv.field_size_limit(MAX_TEXT_BYTES)
    is_table = path.suffix.lower() in (".csv", ".tsv")
    if declared := _DECLARED.match(text):
        text = text[declared.end() :]
    separator = declared[1] if declared else _separator(text, columns, is_table)
    if separator is None and not is_table:
        return _prompt_lines(path, text, columns, notes)
    dialect = _dialect(path, text, separator or _ONE_COLUMN, columns)
    if _may_be_too_long(text):
        grids.check_rows(path, _rows(path, text, dialect), columns)
    return grids.records(place_of(path), _rows(path, text, dialect), columns, notes)


def _lines(text: str) -> Iterator[str]:
    """`str.splitlines` would also break at U+2028 and the like, which belong to a prompt."""
    return (match[0] for match in _LINE.finditer(text))


def _may_be_too_long(text: str) -> bool:
    return max(text.count("\n"), text.count("\r")) >= record.MAX_ROWS


def _head(text: str, separator: str) -> list[Row]:
    rows = csv.reader(_lines(text[:_HEAD_CHARS]), delimiter=separator)
    return list(itertools.islice(grids.filled(rows), grids.HEAD_ROWS))


def _separator(text: str, columns: Mapping[str, str], is_table: bool) -> str | None:
    """The one that shows a header of known names, or else that splits the rows evenly."""
    heads = {separator: _head(text, separator) for separator in _SEPARATORS_OF_HEADERS}
    named = {
        separator: (header.score, len(header.names))
        for separator, head in heads.items()
        if (header := grids.find_header(head, columns)) and len(header.names) > 1
        if header.score > (0 if is_table or separator == "\t" or _is_tight(head) else 1)
    }
    if named:
        return max(named, key=named.__getitem__)
    lone = grids.find_header(_head(text, _ONE_COLUMN), columns)
    shares = {
        separator: _even_share(heads[separator][lone.index + 1 if lone else 0 :])
        for separator in _SEPARATORS
    }
    best = max(shares, key=shares.__getitem__)
    if is_table and not lone:
        return best if shares[best] > 0.5 else None
    rows = [cells for _, cells in heads[best][lone.index + 1 if lone else 0 :]]
    if shares[best] < 1 or len(rows) < 2:
        return None
    # The first of several rows may be a header of unknown names.
    labelled = any(
        all(labels.kind_named(cell) or labels.is_bare_digit(cell) for cell in column)
        for column in zip(*(rows[1:] if len(rows) > 2 else rows), strict=True)
    )
    return best if labelled or (best == "\t" and all(row[0] for row in rows)) else None


def _is_tight(head: list[Row]) -> bool:
    """A sentence such as "Question, please" must not turn lines of text into a table."""
    return _even_share(head) == 1 and all(cell.isascii() and " " not in cell for cell in head[0][1])


def _even_share(head: list[Row]) -> float:
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    return max(widths.values()) / len(head) if widths else 0


def _dialect(path: Path, text: str, separator: str, columns: Mapping[str, str]) -> _Dialect:
    head = _head(text, separator)
    header = grids.find_header(head, columns)
    cells = head[header.index][1] if header else []
    dialect = _Dialect(separator, len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:]))
    if separator != "\t" or '"' not in text:
        return dialect
    # Many programs write TSV with no quoting, where a prompt's own quotes would join rows.
    plain = _Dialect(separator, dialect.padded, quoted=False)
    skipped = header.index if header else 0
    widths = Counter(
        len(row) for _, row in itertools.islice(_rows(path, text, plain), skipped, record.MAX_ROWS)
    )
    if len(widths) > 1:
        return dialect
    try:
        quoted = itertools.islice(_rows(path, text, dialect), skipped, record.MAX_ROWS)
        return dialect if Counter(len(row) for _, row in quoted) == widths else plain
    except InputError:
        return plain


def _rows(path: Path, text: str, dialect: _Dialect) -> Iterator[Row]:
    reader = csv.reader(
        _lines(text),
        delimiter=dialect.separator,
        skipinitialspace=dialect.padded,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=True,
    )
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: its quotes do not match. Put quotes around the whole "
            'cell, and write a quote inside it as "".'
        ) from error


def _prompt_lines(
    path: Path, text: str, columns: Mapping[str, str], notes: list[Notice]
) -> Iterator[Record]:
    name, first = "prompt", next(filter(str.strip, _lines(text)), "").rstrip("\r\n")
    if titled := headers.is_prompt(field_name(first[:200]), columns):
        name = field_name(first)
        notes.append(Notice("first-line-is-header", file=path, line=shown(first)))
    if _may_be_too_long(text):
        filled = itertools.islice(filter(str.strip, _lines(text)), record.MAX_ROWS + 2)
        check_size(path, rows=sum(1 for _ in filled) - titled)
    lines = ((n, line.rstrip("\r\n")) for n, line in enumerate(_lines(text), 1) if line.strip())
    place = place_of(path)
    for number, line in itertools.islice(lines, titled, None):
        yield Record(place, "line", number, {name: line}, from_csv=True)
