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
from edgeeval.suites import grids, headers, labels, promptfoo
from edgeeval.suites.columns import field_name
from edgeeval.suites.conversations import holds_messages, is_message
from edgeeval.suites.record import Record, Unit, check_size, listed, place_of, shown

_GAP = re.compile(r"[\s\ufeff]*")
_FIRST_LINE = re.compile(r"\s*([\[{][^\r\n]*)\s*(.?)")
_DEEPEST_WRAPPER = 3
_WRAPPERS = ("data", "items", "rows", "examples", "cases", "samples")
_Sections = dict[str, list[Any]]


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
        return
    for count, (line, value) in enumerate(itertools.chain(head, documents), start=1):
        check_size(path, rows=count)
        yield _record(place_of(path), "line", line, value, None)


def records_of(
    path: Path, whole: Any, columns: Mapping[str, str], notes: list[Notice], line: int = 1
) -> Iterator[Record]:
    """The rows of one document, of JSON or of YAML, which starts at `line`."""
    if promptfoo.is_tests(whole):
        whole = promptfoo.rows(path, whole, columns, notes)
    if isinstance(whole, list):
        yield from _entries(path, None, whole, columns, notes)
    elif isinstance(whole, dict) and (sections := _sections(whole, columns, _DEEPEST_WRAPPER)):
        for key, value in whole.items():
            if field_name(key) in headers.LABELS and labels.is_label(value):
                notes.append(Notice("label-outside-rows", file=path, key=key))
        shared = _shared_parts(whole)
        for key, entries in _chosen(path, sections, columns, notes).items():
            for row in _entries(path, key or None, entries, columns, notes):
                row.fields.update({name: shared[name] for name in shared if name not in row.fields})
                yield row
    else:
        yield _record(place_of(path), "line", line, whole, None)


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


def _sections(value: dict[str, Any], columns: Mapping[str, str], depth: int) -> _Sections:
    """The lists of rows that an object holds, by their key. Empty where it is itself one row."""
    parts = {key: inner for key, inner in value.items() if not _is_part_of_a_row(key, inner)}
    lists = {key: inner for key, inner in parts.items() if isinstance(inner, list) and inner}
    objects = {key: inner for key, inner in parts.items() if isinstance(inner, dict)}
    if any(_holds_rows(entries, columns) for entries in lists.values()):
        return lists
    if _has_prompt(value, columns) or any(map(holds_messages, lists.values())):
        return {}
    # These are one row's pairs of turns.
    if any(headers.EARLIER.fullmatch(field_name(k)) and _is_pair(v[0]) for k, v in lists.items()):
        return {}
    if {"columns", "data"} <= lists.keys():
        return {"": [lists["columns"], *lists["data"]]}
    if (rows := _transposed(lists, objects, columns)) is not None:
        return {"": rows}
    if not objects and all(_is_scalar(entries[0]) for entries in lists.values()):
        named = any(
            headers.is_prompt(field_name(key), columns) or labels.kind_of_section(key)
            for key in lists
        )
        # Beside single values, lists of text are one row's tags or turns.
        return lists if named or lists.keys() & _WRAPPERS or len(lists) == len(value) else {}
    if not any(_has_prompt(inner, columns) for inner in objects.values()):
        for key, inner in objects.items() if depth else ():
            for name, entries in _sections(inner, columns, depth - 1).items():
                if _holds_rows(entries, columns) or not any(map(_is_scalar, inner.values())):
                    lists[f"{key}/{name}" if name else key] = entries
        if lists or len(objects) < len(value):
            return lists
    keyed = [
        inner if "id" in map(field_name, inner) else {"id": key, **inner}
        for key, inner in objects.items()
    ]
    return {"": keyed, **lists}


def _is_part_of_a_row(key: str, value: object) -> bool:
    """Whether a value is a list of tools or checks, and not of prompts or of a column's cells."""
    if field_name(key) not in ("assert", "tools", "tool_turns") or not isinstance(value, list):
        return False
    return all(
        is_message(entry) or (isinstance(entry, dict) and not _has_prompt(entry, {}))
        for entry in value
    )


def _has_prompt(value: object, columns: Mapping[str, str]) -> bool:
    return isinstance(value, dict) and any(
        isinstance(field, str) and headers.is_prompt(field_name(key), columns)
        for key, field in value.items()
    )


def _holds_rows(entries: list[Any], columns: Mapping[str, str]) -> bool:
    """Whether some entry has a prompt or a conversation, itself or one level down."""
    # A chat's messages have a `content` too, but belong to one row.
    rows = (entry for entry in entries if isinstance(entry, dict) and not is_message(entry))
    parts = (part for row in rows for part in (row, *row.values()))
    return any(_has_prompt(part, columns) or holds_messages(part) for part in parts)


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(_is_scalar, value))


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


def _shared_parts(wrapper: dict[str, Any]) -> dict[str, Any]:
    """What stands beside the rows and belongs to each prompt, such as a system prompt."""
    parts = (*headers.INSTRUCTION, *headers.CONTEXT, *headers.MAY_BE_CONTEXT)
    shared = {}
    for key, value in wrapper.items():
        name, is_text = field_name(key), isinstance(value, str)
        if is_text and name in ("prompt", "question", "query"):
            shared[f"outer_{name}"] = value
        elif (
            (name in ("assert", "tools") and _is_part_of_a_row(key, value))
            or (is_text and name in parts)
            or (headers.is_beside_the_prompt(name) and not _is_list_of_chats(value))
        ):
            shared[name] = value
    return shared


def _is_list_of_chats(value: object) -> bool:
    """Whether each entry is a row with messages of its own, as under `conversations`."""
    return isinstance(value, list) and any(
        holds_messages(entry)
        or (isinstance(entry, dict) and any(map(holds_messages, entry.values())))
        for entry in value
    )


def _chosen(
    path: Path, sections: _Sections, columns: Mapping[str, str], notes: list[Notice]
) -> _Sections:
    """The lists that hold prompts or are named for them, or else all."""
    prompts = [columns["prompt"]] if "prompt" in columns else headers.PROMPT
    kept = {
        key: entries
        for key, entries in sections.items()
        if _holds_rows(entries, columns)
        or labels.kind_of_section(key)
        or {field_name(key), headers.bare(field_name(key))}.intersection(prompts)
    } or sections
    if left := [key for key in sections if key not in kept]:
        notes.append(Notice("keys-without-prompts", file=path, keys=listed(left)))
    if len(kept) > 1:
        notes.append(Notice("several-keys-read", file=path, keys=listed(kept)))
    check_size(path, rows=sum(map(len, kept.values())))
    return kept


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
