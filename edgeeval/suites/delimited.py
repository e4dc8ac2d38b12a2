"""Reads text as a table with a separator, or as one prompt a line."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import MAX_TEXT_BYTES
from edgeeval.notices import Notice
from edgeeval.suites import grids, headers, labels
from edgeeval.suites.columns import field_name
from edgeeval.suites.grids import Row
from edgeeval.suites.record import Record, check_size, count_rows, place_of, shown

_SEPARATORS = "\t,;|"
_SEPARATORS_OF_HEADERS = f"{_SEPARATORS}，；"
# A noncharacter, so that the csv module undoes quotes and splits nothing.
_ONE_COLUMN = "\ufdd0"
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEAD_CHARS = 2**18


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
    count = count_rows(_rows(path, text, dialect))
    return grids.records(place_of(path), _rows(path, text, dialect), count, columns, notes)


def _lines(text: str) -> Iterator[str]:
    """Split at CR and LF only. `str.splitlines` also splits at U+2028, which a prompt may hold."""
    return (match[0] for match in _LINE.finditer(text))


def _head(text: str, separator: str) -> list[Row]:
    rows = csv.reader(_lines(text[:_HEAD_CHARS]), delimiter=separator)
    return list(islice(grids.filled(rows), grids.HEAD_ROWS))


def _separator(text: str, columns: Mapping[str, str], is_table: bool) -> str | None:
    """The separator that gives a header of known names, or else that splits the rows evenly.

    `csv.Sniffer` has no answer of "none", and would split a list of prompts at their commas.
    """
    heads = {separator: _head(text, separator) for separator in _SEPARATORS_OF_HEADERS}
    named = {
        separator: (header.score, len(header.names))
        for separator, head in heads.items()
        if (header := grids.find_header(head, columns)) and len(header.names) > 1
        if header.score > (0 if is_table or separator == "\t" or _is_compact(head) else 1)
    }
    if named:
        return max(named, key=named.__getitem__)
    lone = grids.find_header(_head(text, _ONE_COLUMN), columns)
    bodies = {each: heads[each][lone.index + 1 if lone else 0 :] for each in _SEPARATORS}
    best = max(bodies, key=lambda separator: _even_share(bodies[separator]))
    share, rows = _even_share(bodies[best]), [cells for _, cells in bodies[best]]
    if is_table and not lone:
        return best if share > 0.5 else None
    if share < 1 or len(rows) < 2:
        return None
    # The first of several rows may be a header of unknown names.
    labelled = any(
        all(labels.kind_named(cell) or labels.is_bare_digit(cell) for cell in column)
        for column in zip(*(rows[1:] if len(rows) > 2 else rows), strict=True)
    )
    return best if labelled or (best == "\t" and all(row[0] for row in rows)) else None


def _is_compact(head: list[Row]) -> bool:
    """Whether the rows are even and the first has no spaces, unlike "Question, please"."""
    return _even_share(head) == 1 and all(cell.isascii() and " " not in cell for cell in head[0][1])


def _even_share(head: list[Row]) -> float:
    """The share of the rows that have the commonest width above one cell."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    return max(widths.values()) / len(head) if widths else 0


def _dialect(path: Path, text: str, separator: str, columns: Mapping[str, str]) -> dict[str, Any]:
    """The arguments for `csv.reader`."""
    head = _head(text, separator)
    header = grids.find_header(head, columns)
    cells = head[header.index][1] if header else []
    padded = len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:])
    quoted = {"delimiter": separator, "skipinitialspace": padded}
    if separator != "\t" or '"' not in text:
        return quoted

    def widths(dialect: dict[str, Any]) -> Counter[int]:
        rows = islice(_rows(path, text, dialect), header.index if header else 0, None)
        return Counter(len(cells) for _, cells in rows)

    # Many programs write TSV with no quoting, where a prompt's own quotes would join rows.
    plain = {**quoted, "quoting": csv.QUOTE_NONE}
    plain_widths = widths(plain)
    with suppress(InputError):
        if len(plain_widths) > 1 or widths(quoted) == plain_widths:
            return quoted
    return plain


def _rows(path: Path, text: str, dialect: dict[str, Any]) -> Iterator[Row]:
    number = 0
    try:
        for number, cells in enumerate(csv.reader(_lines(text), strict=True, **dialect), start=1):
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
    check_size(path, rows=count_rows(line for line in _lines(text) if line.strip()) - titled)
    lines = ((n, line.rstrip("\r\n")) for n, line in enumerate(_lines(text), 1) if line.strip())
    place = place_of(path)
    for number, line in islice(lines, titled, None):
        yield Record(place, "line", number, {name: line}, from_csv=True)
