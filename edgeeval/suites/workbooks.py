"""Reads the sheets of an XLSX, XLS or ODS workbook."""

from __future__ import annotations

import itertools
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import grids, headers, labels
from edgeeval.suites.columns import field_name, option
from edgeeval.suites.grids import Row
from edgeeval.suites.record import Record, check_size, listed, place_of

_FILLED_CELL = re.compile(rb"""[<:]c\s(?:[^<>]*?\s)?r=["']([A-Za-z]+)(\d{1,12})["'][^<>]*(?<!/)>""")
_VALUELESS = re.compile(rb' t="e"|</f>(?:<v ?/>|<v></v>)?</c>')
_ODS_ROW_END = b"</table:table-row>"
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class _Sheet:
    name: str
    hidden: bool
    rows: list[Row]


def records(path: Path, columns: Mapping[str, str], notes: list[Notice]) -> Iterator[Record]:
    with _damage_reported(path):
        if zipfile.is_zipfile(path):
            _check_archive(path, notes)
        sheets = [sheet for sheet in _sheets(path) if sheet.rows]
    kept = _chosen(path, sheets, columns)
    if "sheet" not in columns:
        notes += [
            Notice(
                "sheet-hidden" if sheet.hidden else "sheet-without-prompts",
                file=path,
                sheet=sheet.name,
                rows=len(sheet.rows),
                option=option("sheet", field_name(sheet.name)),
            )
            for sheet in sheets
            if sheet not in kept
        ]
    if len(kept) > 1:
        notes.append(Notice("several-sheets-read", file=path, sheets=listed(s.name for s in kept)))
    for sheet in kept:
        named = Notice("place-sheet", file=path, sheet=sheet.name)
        place = named if len(sheets) > 1 else place_of(path)
        grids.check_rows(path, iter(sheet.rows), columns)
        yield from grids.records(place, iter(sheet.rows), columns, notes, sheet.name)


def _chosen(path: Path, sheets: list[_Sheet], columns: Mapping[str, str]) -> list[_Sheet]:
    names = listed(sheet.name for sheet in sheets)
    if "sheet" in columns:
        if named := [sheet for sheet in sheets if field_name(sheet.name) == columns["sheet"]]:
            return named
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


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    # A panic in calamine's Rust arrives as a BaseException that cannot be imported.
    except BaseException as error:
        raise InputError(
            f"{path}: not a workbook, or a damaged or password-protected one. "
            "Save it again as XLSX or CSV."
        ) from error


def _check_archive(path: Path, notes: list[Notice]) -> None:
    """Calamine allocates a sheet's whole rectangle, and ends the process if that fails.

    Reading each part to its end also checks its CRC.
    """
    with zipfile.ZipFile(path) as archive:
        check_size(path, unpacked=sum(part.file_size for part in archive.infolist()))
        rows = 0
        for part in archive.infolist():
            with archive.open(part) as stream:
                rows, valueless = _scan(path, stream, rows)
            if valueless:
                name = Path(part.filename).stem
                notes.append(Notice("formulas-without-values", file=path, part=name))


def _scan(path: Path, stream: IO[bytes], earlier: int) -> tuple[int, bool]:
    """Check a part's extent, and say whether it has cells that calamine will give as empty.

    Also gives the rows so far: the `earlier` parts' and its own, less one for a header.
    """
    height = width = 0
    tail, valueless, rows = b"", False, earlier
    while block := stream.read(_BLOCK_BYTES):
        if cells := _FILLED_CELL.findall(tail + block):
            height = max(height, *(int(row) for _, row in cells))
            width = max(width, *map(_column_number, {letters for letters, _ in cells}))
        height += (tail[1 - len(_ODS_ROW_END) :] + block).count(_ODS_ROW_END)
        rows = earlier + max(0, height - 1)
        check_size(path, rows=rows, cells=height * width)
        valueless = valueless or bool(_VALUELESS.search(tail + block))
        tail = block[-256:]
    return rows, valueless


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper()[:8]:
        number = number * 26 + letter - ord("A") + 1
    return number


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
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        _fill_merged(grid, getattr(sheet, "merged_cell_ranges", None) or [])
        texts = ([_text(cell) for cell in row] for row in grid)
        yield _Sheet(about.name, about.visible != SheetVisibleEnum.Visible, [*grids.filled(texts)])


def _fill_merged(grid: list[list[Any]], ranges: list[Any]) -> None:
    """A label merged over several rows is stored in the first only, and belongs to all."""
    for (top, left), (bottom, _) in ranges:
        if top < len(grid) and left < len(grid[top]):
            for row in itertools.takewhile(_has_cells, grid[top + 1 : bottom + 1]):
                row[left] = grid[top][left]


def _has_cells(row: list[Any]) -> bool:
    return any(cell != "" for cell in row)


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
