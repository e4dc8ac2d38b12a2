"""Finds the header among rows of cells, and makes records of the rows below it."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import field_name
from edgeeval.suites.record import Record, check_size, named, shown

Row = tuple[int, list[str]]
HEAD_ROWS = 50
_NAME = re.compile(r"(?![\d.]+$)[\w.:#%/()*]{1,40}")
_LONGEST_NAME = 200
_ASKED_FOR = 100


@dataclass(frozen=True)
class Header:
    """A header row. `index` counts the rows above it, and `score` its known names."""

    index: int
    names: list[str]
    score: int


def filled(rows: Iterable[list[str]], start: int = 1) -> Iterator[Row]:
    """The rows that hold something, with the numbers that a spreadsheet gives them."""
    return ((number, cells) for number, cells in enumerate(rows, start) if "".join(cells).strip())


def find_header(head: Sequence[Row], columns: Mapping[str, str]) -> Header | None:
    """The row with the most known names, or else the first full row if it reads as names."""
    rows = [[field_name(cell[:_LONGEST_NAME]) for cell in cells] for _, cells in head]
    widths = [sum(map(bool, names)) for names in rows]
    usual = Counter(reversed(widths)).most_common(1)[0][0] if rows else 0
    found = [
        Header(index, names, score)
        for index, names in enumerate(rows)
        if (score := _score(names, rows[index + 1] if index + 1 < len(rows) else [], columns))
        # Alone above wider rows, "Questions" is a title. Far down, "text" is one row's value.
        and (widths[index] > 1 or usual == 1 or names == ["prompt"] or score >= _ASKED_FOR)
        and (score > 1 or sum(width >= widths[index] for width in widths[:index]) <= 1)
    ]
    if found:
        return max(found, key=lambda header: (header.score, widths[header.index]))
    if usual < 2 or columns.get("prompt", "").startswith("column_"):
        return None
    index = next(index for index, width in enumerate(widths) if width >= max(2, usual - 1))
    return Header(index, rows[index], 0) if _reads_as_names(rows[index]) else None


def _score(names: list[str], below: list[str], columns: Mapping[str, str]) -> int:
    known = {name for name in names if headers.is_known(name)}
    if columns.get("prompt") in names:
        return _ASKED_FOR + len(known)
    if "prompt" not in known and _is_data(names, below):
        return 0
    if not any(headers.is_prompt(name, columns) for name in known):
        return len(known) if len(known) > 1 and _reads_as_names(names) else 0
    score = len(known) + ("prompt" in known)
    return score if score > 1 or _reads_as_names(names) else 0


def _is_data(cells: list[str], below: list[str]) -> bool:
    """Whether a row such as `1,question,safe` has a number or a label where the next row has."""
    return any(
        (cell.isdigit() and under.isdigit())
        or (labels.kind_named(cell) and labels.kind_named(under))
        for cell, under in zip(cells, below, strict=False)
    )


def _reads_as_names(names: list[str]) -> bool:
    return all(_NAME.fullmatch(name) and not labels.is_label(name) for name in names if name)


def records(
    place: Notice,
    rows: Iterator[Row],
    count: int,
    columns: Mapping[str, str],
    notes: list[Notice],
    section: str | None = None,
) -> Iterator[Record]:
    """The records of `count` rows of cells.

    Without a header, columns are `column_1`, `column_2` and so on, and a lone one `prompt`.
    """
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        return
    header = find_header(head, columns)
    check_size(place, rows=count - (header.index + 1 if header else 0))
    if header:
        names = _distinct(place, header.names, columns)
        if header.index:
            first = next(cell for cell in head[0][1] if cell.strip())
            number = head[header.index][0]
            notes.append(
                Notice("rows-above-header", place=place, number=number, first=shown(first))
            )
        del head[: header.index + 1]
    else:
        names = _by_position(head)
        first = shown(", ".join(filter(None, head[0][1])))
        notes.append(Notice("no-header", place=place, number=head[0][0], cells=first))
    prompt_at = next((n for n, name in enumerate(names) if headers.is_prompt(name, columns)), None)
    for number, cells in itertools.chain(head, rows):
        if "".join(cells[len(names) :]).strip():
            raise InputError(
                f"{place}, row {number}: {len(cells)} cells under {len(names)} columns. "
                "Put quotes around text that holds the separator."
            )
        if header and prompt_at is not None and _repeats_header(cells, header.names, prompt_at):
            row = Notice("place-row", place=place, number=number)
            notes.append(Notice("header-repeated", row=row))
            continue
        fields = {
            name or f"column_{position}": cell or None
            for position, (name, cell) in enumerate(itertools.zip_longest(names, cells), start=1)
            if name or (cell and cell.strip())
        }
        yield Record(place, "row", number, fields, from_csv=True, section=section)


def _distinct(place: Notice, names: list[str], columns: Mapping[str, str]) -> list[str]:
    """The names less the repeated ones, which go by position. A known one is refused."""
    counts = Counter(names)
    for name, count in counts.items():
        if name and count > 1 and (headers.is_known(name) or name in columns.values()):
            raise InputError(f"{place}: two columns are named {named(name)}. Rename one.")
    return [name if counts[name] == 1 else "" for name in names]


def _by_position(head: Sequence[Row]) -> list[str]:
    used = {position for _, cells in head for position, cell in enumerate(cells) if cell.strip()}
    if len(used) == 1:
        return ["prompt" if n in used else "" for n in range(max(len(row) for _, row in head))]
    width = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    return [f"column_{position}" for position in range(1, width + 1)]


def _repeats_header(cells: list[str], names: list[str], prompt_at: int) -> bool:
    """Whether a row is the header again, as in joined files, or its translation."""
    if prompt_at >= len(cells) or len(cells[prompt_at]) > 40:
        return False
    again = [field_name(cell[:_LONGEST_NAME]) for cell in cells]
    if again == names:
        return True
    known = [name for name in again if headers.is_known(name) and not labels.is_label(name)]
    return len(known) > 1 and headers.is_prompt(again[prompt_at], {})
