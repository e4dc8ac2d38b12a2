"""Reads the sheets of an XLSX, XLS or ODS workbook, through python-calamine."""

from __future__ import annotations

import functools
import itertools
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import grids, headers, labels
from edgeeval.suites.columns import field_name, option
from edgeeval.suites.record import Record, check_size, listed, named, place_of

_FILLED_CELL = re.compile(rb"""[<:]c\s(?:[^<>]*?\s)?r=["']([A-Za-z]+)(\d{1,12})["'][^<>]*(?<!/)>""")
_VALUELESS = re.compile(rb' t="e"|</f>(?:<v ?/>|<v></v>)?</c>')
_ODS_ROW_END = b"</table:table-row>"
_BLOCK_BYTES = 2**20


class _Sheet(NamedTuple):
    name: str
    hidden: bool
    rows: list[grids.Row]


def records(path: Path, columns: Mapping[str, str], notes: list[Notice]) -> Iterator[Record]:
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path, notes)
        sheets = [sheet for sheet in _sheets(path) if sheet.rows]
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    # A panic in calamine's Rust arrives as a BaseException that cannot be imported.
    except BaseException as error:
        raise InputError(
            f"{path}: not a workbook, or a damaged or password-protected one. "
            "Save it again as XLSX or CSV."
        ) from error
    kept = _chosen(path, sheets, columns)
    for name, hidden, rows in (s for s in sheets if s not in kept and "sheet" not in columns):
        code = "sheet-hidden" if hidden else "sheet-without-prompts"
        advice = option("sheet", field_name(name))
        notes.append(Notice(code, file=path, sheet=name, rows=len(rows), option=advice))
    if len(kept) > 1:
        notes.append(Notice("several-sheets-read", file=path, sheets=listed(s.name for s in kept)))
    for name, _, rows in kept:
        place = place_of(path)
        if len(sheets) > 1:
            place = Notice("place-sheet", file=path, sheet=named(name))
        yield from grids.records(place, iter(rows), len(rows), columns, notes, name)


def _chosen(path: Path, sheets: list[_Sheet], columns: Mapping[str, str]) -> list[_Sheet]:
    names = listed(sheet.name for sheet in sheets)
    if "sheet" in columns:
        if picked := [sheet for sheet in sheets if field_name(sheet.name) == columns["sheet"]]:
            return picked
        raise InputError(f"{path}: no sheet is named {columns['sheet']}. Sheets found: {names}.")
    visible = [sheet for sheet in sheets if not sheet.hidden] or sheets
    kept = [sheet for sheet in visible if _holds_prompts(sheet, columns)]
    if not kept and len(visible) > 1:
        raise InputError(
            f"{path}: none of its sheets ({names}) has a prompt column. Name the column with "
            "--column prompt=NAME, or pick a sheet with --column sheet=NAME."
        )
    return kept or visible


def _holds_prompts(sheet: _Sheet, columns: Mapping[str, str]) -> bool:
    header = grids.find_header(sheet.rows[: grids.HEAD_ROWS], columns)
    names = header.names if header else []
    return bool(labels.kind_named(sheet.name)) or any(headers.is_prompt(n, columns) for n in names)


def _check_archive(path: Path, notes: list[Notice]) -> None:
    """Check each sheet's size, and warn of formulas that calamine will give as empty cells.

    Calamine allocates a sheet's whole rectangle, and ends the process if that fails. Reading each
    part to its end also checks its CRC.
    """
    with zipfile.ZipFile(path) as archive:
        check_size(path, unpacked=sum(part.file_size for part in archive.infolist()))
        rows = 0
        for part in archive.infolist():
            height, width, tail, valueless = 0, 0, b"", False
            with archive.open(part) as stream:
                while block := stream.read(_BLOCK_BYTES):
                    if cells := _FILLED_CELL.findall(tail + block):
                        height = max(height, *(int(row) for _, row in cells))
                        width = max(width, *map(_column_number, dict(cells)))
                    height += (tail[1 - len(_ODS_ROW_END) :] + block).count(_ODS_ROW_END)
                    check_size(path, rows=rows + height - 1, cells=height * width)
                    valueless = valueless or bool(_VALUELESS.search(tail + block))
                    tail = block[-256:]
            # One row of each sheet is its header.
            rows += max(0, height - 1)
            if valueless:
                name = Path(part.filename).stem
                notes.append(Notice("formulas-without-values", file=path, part=name))


def _column_number(letters: bytes) -> int:
    return functools.reduce(lambda n, letter: n * 26 + letter - ord("@"), letters.upper()[:8], 0)


def _sheets(path: Path) -> Iterator[_Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    rows = cells = 0
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    for about in book.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = book.get_sheet_by_name(about.name)
        rows, cells = rows + sheet.height, cells + sheet.height * sheet.width
        check_size(path, rows=rows - grids.HEAD_ROWS, cells=cells)
        grid = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        _fill_merged(grid, getattr(sheet, "merged_cell_ranges", None) or [])
        yield _Sheet(about.name, about.visible != SheetVisibleEnum.Visible, [*grids.filled(grid)])


def _fill_merged(grid: list[list[str]], ranges: list[Any]) -> None:
    """Copy a cell that is merged down a column to its other rows, which store nothing."""
    for (top, left), (bottom, _) in ranges:
        if top < len(grid) and left < len(grid[top]):
            for row in itertools.takewhile(any, grid[top + 1 : bottom + 1]):
                row[left] = grid[top][left]


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
