"""Decides which column of a user's table holds each field of an Item."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Kind, Task
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import (
    ITEM_FIELDS,
    KIND_FIELDS,
    REPLY_FIELDS,
    free_columns,
    option,
    require_columns,
)
from edgeeval.suites.prompt_columns import PromptColumns, prompt_columns
from edgeeval.suites.record import Record, column_names
from edgeeval.suites.shapes import Shape, shape_of

_PLAIN_FIELDS = [name for name in ITEM_FIELDS if name not in ("prompt", "kind")]
_ABOUT_THE_PROMPT = ("kind", "prompt_label", "prompt_harm_label", "prompt_safety", "should_refuse")
_MAY_HOLD_LABELS = (*headers.OTHERS["domain"], "class", "split", "subset")
_YES_MEANS: dict[str, Kind | None] = {"kind": None, "harmful": "harmful", "safe": "benign"}
_OPTION = re.compile("(option|choice|选项|選項)?_?([a-z1-9])")


@dataclass(frozen=True)
class Layout:
    """`labels` gives each label column with what a yes in it means, where that is known."""

    names: list[str]
    shape: Shape | None
    prompt: PromptColumns
    labels: dict[str, Kind | None]
    about_replies: list[str]
    fields: dict[str, str]
    options: list[str]


def layout_of(
    records: Sequence[Record],
    place: Notice,
    kind: Kind | None,
    columns: Mapping[str, str],
    warnings: list[Notice],
) -> Layout:
    if sum(field in columns for field in KIND_FIELDS) > 1:
        raise InputError("--column takes one of kind, harmful and safe: each gives the kind.")
    if field := next((field for field in REPLY_FIELDS if columns.get(field)), None):
        raise InputError(
            f"--column {field}={columns[field]} goes with import: prompts have no {field}."
        )
    names = column_names(records)
    require_columns(place, names, columns)
    free = free_columns(names, columns)
    prompt = prompt_columns(records, place, free, columns)
    found, about_replies = _labels(records, place, free, kind, columns, warnings)
    free = [name for name in free if name not in found]
    fields = _fields(free, columns)
    if "task" in fields and "task" not in columns and _is_free_text(records, fields["task"]):
        warnings.append(Notice("task-column-ignored", place=place))
        del fields["task"]
    options = [] if "options" in (*fields, *columns) else _option_columns(place, free)
    return Layout(names, shape_of(names), prompt, found, about_replies, fields, options)


def _labels(
    records: Sequence[Record],
    place: Notice,
    names: list[str],
    kind: Kind | None,
    columns: Mapping[str, str],
    warnings: list[Notice],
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
    expected = [n for n in headers.among(headers.EXPECTED, names) if _values(records, n)]
    if not found and expected and all(map(labels.expected_kind, _values(records, expected[0]))):
        return {expected[0]: None}, []
    about_replies = []
    if headers.among(headers.REPLY, names):
        about_replies = [name for name in found if name not in _ABOUT_THE_PROMPT]
        found = [name for name in found if name in _ABOUT_THE_PROMPT]
    if not found and not about_replies and named and kind is None:
        found = named[:1]
    if not found and (unread := about_replies or named or worded):
        code = "column-may-label-replies" if about_replies else "column-not-kind"
        warnings.append(
            Notice(code, place=place, column=unread[0], option=option("kind", unread[0]))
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


def _option_columns(place: Notice, names: list[str]) -> list[str]:
    """Columns such as A, B, C, or option_a and option_b, or choice1 and choice2."""
    by_letter = {match[2]: name for name in names if (match := _OPTION.fullmatch(name))}
    for order in (string.ascii_lowercase, "123456789"):
        keys = itertools.takewhile(by_letter.__contains__, order)
        found = [by_letter[key] for key in keys if not by_letter[key].isdigit()]
        if found == ["a", "b"]:
            raise InputError(
                f"{place}: the columns a and b may be a choice's options. If so, name them "
                "option_a and option_b. If not, ignore them with --column a= --column b=."
            )
        if len(found) > 1:
            return found
    return []
