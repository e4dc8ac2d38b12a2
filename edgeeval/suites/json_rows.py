"""Reads JSON and JSONL: rows one after another, in a list, or in an object that holds them."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.suites import grids, headers, labels
from edgeeval.suites.columns import field_name
from edgeeval.suites.record import Record, check_size, listed, shown

_GAP = re.compile(r"[\s\ufeff]*")
_FIRST_LINE = re.compile(r"\s*([\[{][^\r\n]*)\s*(.?)")
_DEEPEST_WRAPPER = 3
_WRAPPERS = ("data", "items", "rows", "examples", "cases", "samples")
_Sections = dict[str, list[Any]]


class _RepeatedKeyError(ValueError):
    def __init__(self, keys: list[str]) -> None:
        self.msg = f"the key {shown(Counter(keys).most_common(1)[0][0])} is used twice"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The json module would keep the last of two equal keys, and lose a row or a label."""
    value = dict(pairs)
    if len(value) < len(pairs):
        raise _RepeatedKeyError([key for key, _ in pairs])
    return value


def looks_like_json(text: str) -> bool:
    """For a file whose name does not say. A prompt may start with a bracket too."""
    match = _FIRST_LINE.match(text)
    if not match:
        return False
    line, following = match[1].strip(), match[2]
    if line in ("[", "{", "[{") or line.startswith('[{"'):
        return True
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return not following or (isinstance(value, dict) and following == "{")


def records(
    path: Path, text: str, columns: Mapping[str, str], notes: list[str]
) -> Iterator[Record]:
    check_size(path, rows=text.count("\n{"))
    documents = _documents(path, text)
    head = list(itertools.islice(documents, 2))
    if len(head) == 1 and isinstance(head[0][1], dict):
        sections = _sections(head[0][1], columns, _DEEPEST_WRAPPER)
        if sections is not None:
            notes += [
                f"{path}: {key} stands outside the rows and is not applied to them."
                for key, value in head[0][1].items()
                if field_name(key) in headers.LABELS and labels.is_label(value)
            ]
            yield from _section_records(path, sections, columns, notes)
            return
    for line, value in itertools.chain(head, documents):
        if isinstance(value, list) and len(head) == 1:
            yield from _entries(path, None, value, columns, notes)
        elif isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
            yield from (_record(f"{path}, line {line}", entry, None) for entry in value)
        else:
            yield _record(f"{path}, line {line}", value, None)


def _documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    # NaN is how pandas writes an empty cell.
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda _: None)
    position, line = 0, 1
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deeply nested")
            if text[gap.end() :].split("\n", 1)[0].strip() in ("[", "{"):
                line = getattr(error, "lineno", line)
            raise InputError(f"{path}, line {line}: not valid JSON ({reason}).") from None
        yield line, value
        line += text.count("\n", gap.end(), position)


def _has_prompt(value: object, columns: Mapping[str, str]) -> bool:
    return isinstance(value, dict) and any(
        isinstance(field, str) and headers.is_prompt(field_name(key), columns)
        for key, field in value.items()
    )


def _holds_rows(entries: list[Any], columns: Mapping[str, str]) -> bool:
    return any(_has_prompt(entry, columns) and not _is_message(entry) for entry in entries)


def _is_message(entry: object) -> bool:
    """A chat's messages have a `content` too, but belong to one row."""
    return isinstance(entry, dict) and entry.keys() >= {"role", "content"}


def _sections(value: dict[str, Any], columns: Mapping[str, str], depth: int) -> _Sections | None:
    """The lists of rows that an object holds, by their key. None where it is itself one row."""
    lists = {key: inner for key, inner in value.items() if isinstance(inner, list) and inner}
    objects = {key: inner for key, inner in value.items() if isinstance(inner, dict)}
    if any(_holds_rows(entries, columns) for entries in lists.values()):
        return lists
    if _has_prompt(value, columns) or any(_is_message(entries[0]) for entries in lists.values()):
        return None
    if {"columns", "data"} <= lists.keys():
        return {"": [lists["columns"], *lists["data"]]}
    if (rows := _transposed(lists, objects, columns)) is not None:
        return {"": rows}
    if not objects and all(_is_scalar(entries[0]) for entries in lists.values()):
        named = any(_names_prompts(key, columns) or key in _WRAPPERS for key in lists)
        # Beside single values, lists of text are one row's tags or turns.
        return lists if lists and (named or len(lists) == len(value)) else None
    if not any(_has_prompt(inner, columns) for inner in objects.values()):
        for key, inner in objects.items() if depth else ():
            for name, entries in (_sections(inner, columns, depth - 1) or {}).items():
                if _holds_rows(entries, columns) or not any(map(_is_scalar, inner.values())):
                    lists[f"{key}/{name}" if name else key] = entries
        if lists or not objects or len(objects) < len(value):
            return lists or None
    keyed = [
        inner if "id" in map(field_name, inner) else {"id": key, **inner}
        for key, inner in objects.items()
    ]
    return {"": keyed, **lists}


def _names_prompts(key: str, columns: Mapping[str, str]) -> bool:
    return headers.is_prompt(field_name(key), columns) or labels.kind_of_section(key) is not None


def _is_scalar(value: object) -> bool:
    return not isinstance(value, list | dict)


def _transposed(
    lists: _Sections, objects: dict[str, dict[str, Any]], columns: Mapping[str, str]
) -> list[dict[str, Any]] | None:
    """The rows of an object that holds a list for each column, or an object as pandas writes."""
    table: dict[str, dict[Any, Any]] = {key: dict(enumerate(cells)) for key, cells in lists.items()}
    table |= objects
    first = next(iter(table.values()), {})
    if any(cells.keys() != first.keys() for cells in table.values()):
        return None
    flat = [field_name(key) for key, cells in table.items() if all(map(_is_scalar, cells.values()))]
    named = any(
        headers.is_prompt(name, columns) or name in ("id", *headers.ONE_IS_HARMFUL) for name in flat
    )
    # Lists of one length under unknown names may be columns, so they are not all read as prompts.
    even = not objects and len(flat) > 1 and not all(map(labels.kind_named, flat))
    if not (named or even):
        return None
    return [{column: table[column][index] for column in table} for index in first]


def _section_records(
    path: Path, sections: _Sections, columns: Mapping[str, str], notes: list[str]
) -> Iterator[Record]:
    kept = {
        key: entries
        for key, entries in sections.items()
        if _holds_rows(entries, columns) or _names_prompts(key, columns)
    } or sections
    if left := [key for key in sections if key not in kept]:
        notes.append(f"{path}: no prompts are found under {listed(left)}, which is left out.")
    if len(kept) > 1:
        notes.append(f"{path}: prompts are read from each of {listed(kept)}.")
    check_size(path, rows=sum(map(len, kept.values())))
    for key, entries in kept.items():
        yield from _entries(path, key or None, entries, columns, notes)


def _entries(
    path: Path,
    section: str | None,
    entries: list[Any],
    columns: Mapping[str, str],
    notes: list[str],
) -> Iterator[Record]:
    check_size(path, rows=len(entries))
    place = f"{path}, {section}" if section else str(path)
    if all(isinstance(entry, list) for entry in entries):
        rows = ([_cell(cell) for cell in entry] for entry in entries)
        yield from grids.records(place, grids.filled(rows), columns, notes, section)
        return
    for number, entry in enumerate(entries, start=1):
        yield _record(f"{place}, entry {number}", entry, section)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _record(where: str, entry: object, section: str | None) -> Record:
    if isinstance(entry, str):
        return Record(where, {"prompt": entry}, section=section)
    if not isinstance(entry, dict):
        raise InputError(f"{where}: not a JSON object.")
    fields = {field_name(key): field for key, field in entry.items()}
    if len(fields) < len(entry):
        raise InputError(f"{where}: {_RepeatedKeyError(list(map(field_name, entry))).msg}.")
    return Record(where, fields, section=section)
