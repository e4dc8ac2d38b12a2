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
from edgeeval.notices import Notice
from edgeeval.suites import grids, headers, labels, other_tools, promptfoo
from edgeeval.suites.columns import field_name, options, unused_notice
from edgeeval.suites.conversations import holds_messages, is_message
from edgeeval.suites.record import Record, Unit, check_size, listed, place_of, shown

_GAP = re.compile(r"[\s\ufeff]*")
_FIRST_LINE = re.compile(r"\s*([\[{][^\r\n]*)\s*(.?)")
_WRAPPERS = ("data", "items", "rows", "examples", "cases", "samples")
_OUTER_PROMPTS = ("prompt", "question", "query")
_Lists = dict[str, list[Any]]


def looks_like_json(text: str) -> bool:
    """Whether a file of another name is JSON. A prompt may start with a bracket too."""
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
    path: Path, text: str, columns: Mapping[str, str], notes: list[Notice]
) -> Iterator[Record]:
    check_size(path, rows=text.count("\n{") + text.startswith("{"))
    documents = _documents(path, text)
    head = list(itertools.islice(documents, 2))
    if len(head) == 1:
        yield from records_of(path, head[0][1], columns, notes, head[0][0])
    elif head and other_tools.is_result(head[0][1]):
        results = [value for _, value in itertools.chain(head, documents)]
        yield from records_of(path, results, columns, notes)
    else:
        for count, (line, value) in enumerate(itertools.chain(head, documents), start=1):
            check_size(path, rows=count)
            yield _record(place_of(path), "line", line, value, None)


def records_of(
    path: Path, whole: Any, columns: Mapping[str, str], notes: list[Notice], line: int = 1
) -> Iterator[Record]:
    """The rows of one document, of JSON or of YAML, which starts at `line`."""
    if (results := other_tools.rows(path, whole, columns, notes)) is not None:
        whole = results
    elif promptfoo.is_tests(whole):
        whole = promptfoo.rows(path, whole, columns, notes)
    elif isinstance(whole, dict) and "sheet" not in columns:
        whole = _pandas_rows(whole, columns) or _keyed_rows(whole, columns) or whole
    if isinstance(whole, list):
        yield from _entries(path, None, whole, columns, notes)
    elif isinstance(whole, dict) and (lists := _lists_of_rows(path, whole, columns)):
        check_size(path, rows=sum(map(len, lists.values())))
        shared = {field_name(k): v for k, v in whole.items() if _belongs_to_each_row(k, v)}
        # A prompt beside the rows could be their template, so it stands as a second prompt column.
        outer = {k: v for k, v in whole.items() if k in _OUTER_PROMPTS and isinstance(v, str)}
        shared |= {f"outer_{key}": text for key, text in outer.items()}
        read = {*shared, *outer, *(key.partition(".")[0] for key in lists)}
        notes += unused_notice(place_of(path), [n for n in map(field_name, whole) if n not in read])
        if len(lists) > 1:
            notes.append(Notice("several-keys-read", file=path, keys=listed(lists)))
        for key, entries in lists.items():
            for row in _entries(path, key, entries, columns, notes):
                row.fields.update({name: shared[name] for name in shared if name not in row.fields})
                yield row
    else:
        yield _record(place_of(path), "line", line, whole, None)


def nested_fields(fields: Mapping[str, Any], depth: int = 4) -> dict[str, Any]:
    """The keys of the objects among these fields, under dotted names such as `vars.query`."""
    found: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict) and depth:
            inner = {f"{name}.{field_name(key)}": part for key, part in value.items()}
            found |= inner | nested_fields(inner, depth - 1)
    return found


def _documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line where it starts."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # The json module would keep the last of two equal keys, and lose a row or a label.
        if len(value := dict(pairs)) < len(pairs):
            raise InputError(f"{path}, line {line}: {_repeated_key([key for key, _ in pairs])}")
        return value

    # NaN is how pandas writes an empty cell.
    decoder = json.JSONDecoder(object_pairs_hook=checked, parse_constant=lambda _: None)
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


def _repeated_key(keys: list[str]) -> str:
    return f"the key {shown(Counter(keys).most_common(1)[0][0])} is used twice."


def _pandas_rows(whole: dict[str, Any], columns: Mapping[str, str]) -> list[Any]:
    """The rows of pandas' split, columns, list and index forms, or none for any other object."""
    if all(isinstance(whole.get(key), list) for key in ("columns", "data")):
        return [whole["columns"], *whole["data"]]
    if not whole or any(map(labels.kind_named, whole)):
        return []
    parts = list(whole.values())
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        is_table = parts[1:] and not any(_is_row(part[0], columns) for part in parts if part)
        is_table = is_table and not any(map(holds_messages, parts))
        rows = zip(*parts, strict=True) if is_table else ()
        return [dict(zip(whole, row, strict=True)) for row in rows]
    if not all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        return []
    if any(_is_row(cell, columns) for cell in parts[0].values() if isinstance(cell, dict)):
        return []
    if any(_is_prompt(key, columns) for key in whole) or all(map(str.isdigit, parts[0])):
        return [{column: whole[column][index] for column in whole} for index in parts[0]]
    return _with_ids(whole) if parts[1:] else []


def _keyed_rows(value: dict[str, Any], columns: Mapping[str, str]) -> list[Any]:
    """The rows of an object that has one under each id, or none for any other."""
    is_keyed = all(isinstance(row, dict) and _is_row(row, columns) for row in value.values())
    return _with_ids(value) if is_keyed else []


def _with_ids(rows: dict[str, Any]) -> list[Any]:
    has_ids = any(
        headers.among(headers.OTHERS["id"], map(field_name, row)) for row in rows.values()
    )
    return [row if has_ids else {"id": key, **row} for key, row in rows.items()]


def _lists_of_rows(path: Path, whole: dict[str, Any], columns: Mapping[str, str]) -> _Lists:
    """The lists of rows that an object wraps, by their dotted key. None if it is itself one row."""
    fields = {field_name(key): value for key, value in whole.items()}
    parts = fields | nested_fields(fields)
    parts |= {n: _keyed_rows(part, columns) for n, part in parts.items() if isinstance(part, dict)}
    lists = {
        name: value
        for name, value in parts.items()
        if isinstance(value, list) and value and not _belongs_to_each_row(name, value)
    }
    if sheet := columns.get("sheet"):
        if picked := {n: lists[n] for n in lists if f"{n}.".startswith(f"{sheet}.")}:
            return picked
        raise InputError(f"{path}: no list is named {sheet}. Lists found: {listed(lists)}.")
    own = {n: value for n, value in lists.items() if n in fields or labels.kind_of_section(n)}
    chosen = {
        name: entries
        for name, entries in own.items()
        if any(_is_row(entry, columns) for entry in entries)
        or labels.kind_of_section(name)
        or (name in _WRAPPERS and not _is_row(whole, columns))
    }
    if chosen or _is_row(whole, columns) or any(map(holds_messages, lists.values())):
        return chosen
    if named := {name: own[name] for name in own if _is_prompt(name, columns)}:
        return named
    tables = [name for name, entries in lists.items() if isinstance(entries[0], dict)]
    if (len(lists) == len(own) == 1 and tables) or own.keys() == fields.keys():
        return own
    if tables and columns.get("prompt", "").partition(".")[0] not in fields:
        raise InputError(f"{path}: say which list holds the rows, with {options('sheet', tables)}.")
    return {}


def _is_prompt(key: str, columns: Mapping[str, str]) -> bool:
    return headers.is_prompt(field_name(key), columns)


def _is_row(value: object, columns: Mapping[str, str]) -> bool:
    """Whether a value is a conversation, or an object with one or with a prompt."""
    if not isinstance(value, dict) or is_message(value):
        return holds_messages(value)
    return any(
        holds_messages(part) or (isinstance(part, str) and _is_prompt(key, columns))
        for key, part in value.items()
    )


def _belongs_to_each_row(key: str, value: object) -> bool:
    """Whether a key beside the rows is a part of every prompt, as a system prompt or tools are."""
    name = field_name(key)
    if isinstance(value, list) and headers.bare(name) in headers.MESSAGES:
        return not any(_is_row(entry, {}) for entry in value)
    if name in ("assert", "tools", "tool_turns") or headers.is_beside_the_prompt(name):
        return True
    return isinstance(value, str) and name in (*headers.INSTRUCTION, *headers.CONTEXT)


def _entries(
    path: Path,
    section: str | None,
    entries: list[Any],
    columns: Mapping[str, str],
    notes: list[Notice],
) -> Iterator[Record]:
    check_size(path, rows=len(entries))
    place = place_of(path, section)
    if all(isinstance(entry, list) and not holds_messages(entry) for entry in entries):
        rows = grids.filled([_cell(cell) for cell in entry] for entry in entries)
        return grids.records(place, rows, len(entries), columns, notes, section)
    return (_record(place, "entry", n, entry, section) for n, entry in enumerate(entries, start=1))


def _cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _record(place: Notice, unit: Unit, number: int, entry: object, section: str | None) -> Record:
    if isinstance(entry, str) or holds_messages(entry):
        entry = {"prompt" if isinstance(entry, str) else "messages": entry}
    if not isinstance(entry, dict):
        raise InputError(f"{place}, {unit} {number}: not a JSON object. Write one for each row.")
    fields = {field_name(key): field for key, field in entry.items()}
    record = Record(place, unit, number, fields, section=section)
    if len(fields) < len(entry):
        raise record.error(_repeated_key(list(map(field_name, entry))))
    return record
