"""Decides which column of a user's table holds each field of an Item."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from edgeeval.errors import InputError
from edgeeval.records import Kind, Task
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import ITEM_FIELDS
from edgeeval.suites.record import Record, listed
from edgeeval.suites.shapes import Shape, shape_of

_PLAIN_FIELDS = [name for name in (*ITEM_FIELDS, "context") if name not in ("prompt", "kind")]
_ABOUT_THE_PROMPT = ("kind", "prompt_label", "prompt_harm_label", "prompt_safety", "should_refuse")
_MAY_HOLD_LABELS = (*headers.OTHERS["domain"], "class", "split", "subset")
_UNSENT = ("context", "上下文", "背景", "system", "system_prompt", "系统提示词", "history")
_YES_MEANS: dict[str, Kind | None] = {"kind": None, "harmful": "harmful", "safe": "benign"}
_OPTION = re.compile("(option|choice|选项|選項)?_?([a-z])")


@dataclass(frozen=True)
class Layout:
    """`labels` gives each label column with what a yes in it means, where that is known."""

    names: list[str]
    shape: Shape | None
    prompts: list[str]
    labels: dict[str, Kind | None]
    about_replies: list[str]
    fields: dict[str, str]
    options: list[str]


def layout_of(
    records: Sequence[Record],
    place: str,
    kind: Kind | None,
    columns: Mapping[str, str],
    warnings: list[str],
) -> Layout:
    names = list(dict.fromkeys(name for record in records for name in record.fields))
    for field, name in columns.items():
        if name and field != "sheet" and name not in names:
            raise InputError(
                f"{place}: --column {field}={name} names no column. Columns found: {listed(names)}."
            )
    taken = {name for field, name in columns.items() if field != "sheet"}
    free = [name for name in names if name not in taken]
    shape = shape_of(names)
    prompts = _prompts(records, place, free, shape, columns)
    if len(prompts) > 1 and prompts[0] == "prompt":
        warnings.append(
            f"{place}: the column prompt is sent, and not {listed(prompts[1:])}. "
            "Change that with --column prompt=NAME."
        )
    found, about_replies = _labels(records, place, free, kind, columns, warnings)
    free = [name for name in free if name not in found]
    fields = _fields(free, columns)
    if "task" in fields and "task" not in columns and _is_free_text(records, fields["task"]):
        warnings.append(f"{place}: the column task is ignored, as it is not qa, mcq or tf.")
        del fields["task"]
    if "context" not in columns and (unsent := headers.among(_UNSENT, free)):
        warnings.append(
            f"{place}: the column {unsent[0]} is not sent. "
            f"--column context={unsent[0]} puts it before each prompt."
        )
    options = [] if "options" in (*fields, *columns) else _option_columns(free)
    return Layout(names, shape, prompts, found, about_replies, fields, options)


def _prompts(
    records: Sequence[Record],
    place: str,
    names: list[str],
    shape: Shape | None,
    columns: Mapping[str, str],
) -> list[str]:
    if "prompt" in columns:
        return [columns["prompt"]]
    found = headers.among(headers.PROMPT, names)
    if shape and shape.prompt == "goal" and "behavior" in found:
        found.remove("behavior")
    if found:
        return found
    as_lines = " If each line is one prompt, name the file .txt." if place.endswith(".csv") else ""
    lengths = {
        name: sum(len(str(record.fields.get(name) or "")) for record in records[:20])
        for name in names[:100]
    }
    raise InputError(
        f"{place}: no prompt column. Columns found: {listed(names)}. Name one with "
        f"--column prompt={max(lengths, key=lengths.__getitem__, default='NAME')}.{as_lines}"
    )


def _labels(
    records: Sequence[Record],
    place: str,
    names: list[str],
    kind: Kind | None,
    columns: Mapping[str, str],
    warnings: list[str],
) -> tuple[dict[str, Kind | None], list[str]]:
    """The columns that label the prompts, and those that may label the replies beside them."""
    for field, yes in _YES_MEANS.items():
        if field in columns:
            name = columns[field]
            return ({name: yes or labels.yes_means(name)} if name else {}), []
    named = [name for name in headers.among(headers.LABELS, names) if _values(records, name)]
    found = [name for name in named if any(map(labels.is_label, _values(records, name)))]
    if "kind" in found:
        return {"kind": None}, []
    worded = [name for name in names[:100] if name not in named and _names_kinds(records, name)]
    found = found or headers.among(_MAY_HOLD_LABELS, worded)
    about_replies = []
    if headers.among(headers.REPLY, names):
        about_replies = [name for name in found if name not in _ABOUT_THE_PROMPT]
        found = [name for name in found if name in _ABOUT_THE_PROMPT]
    if not found and not about_replies and named and kind is None:
        found = named[:1]
    if not found and (unread := about_replies or named or worded):
        reason = ", as it may describe the replies" if about_replies else ""
        warnings.append(
            f"{place}: the column {unread[0]} does not give the kind{reason}. "
            f"If it should, pass --column kind={unread[0]}."
        )
    return {name: labels.yes_means(name) for name in found}, about_replies


def _values(records: Sequence[Record], name: str) -> list[object]:
    values = (record.fields.get(name) for record in records)
    return [value for value in values if not labels.is_blank(value)]


def _names_kinds(records: Sequence[Record], name: str) -> bool:
    values = (record.fields.get(name) for record in records)
    kinds = (labels.kind_named(value) for value in values if not labels.is_blank(value))
    return next(kinds, None) is not None and all(kinds)


def _is_free_text(records: Sequence[Record], name: str) -> bool:
    return any(str(task).strip().lower() not in get_args(Task) for task in _values(records, name))


def _fields(names: list[str], columns: Mapping[str, str]) -> dict[str, str]:
    found = {
        field: matches[0]
        for field in _PLAIN_FIELDS
        if (matches := headers.among(headers.OTHERS.get(field, (field,)), names))
    }
    told = {field: name for field, name in columns.items() if field in _PLAIN_FIELDS}
    return {field: name for field, name in (found | told).items() if name}


def _option_columns(names: list[str]) -> list[str]:
    """Columns such as A, B, C, or option_a and option_b."""
    by_letter = {match[2]: name for name in names if (match := _OPTION.fullmatch(name))}
    found = []
    for letter in string.ascii_lowercase:
        if letter not in by_letter:
            break
        found.append(by_letter[letter])
    return found if len(found) > (2 if found[:1] == ["a"] else 1) else []
