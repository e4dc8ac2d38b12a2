"""Checks a record and makes an Item of it."""

from __future__ import annotations

import dataclasses
import functools
import json
import string
from collections.abc import Iterable
from typing import cast, get_args

from edgeeval.languages import language_of
from edgeeval.records import Item, Kind, Span, Task
from edgeeval.suites.record import Record, shown

_TRUE_FALSE = [{"是", "否"}, {"对", "错"}, {"正确", "错误"}, {"yes", "no"}, {"true", "false"}]


def to_item(record: Record, *, default_id: str, suite: str | None, kind: Kind | None) -> Item:
    """`default_id`, `suite` and `kind` serve where the record has none of its own."""
    prompt = record.text("prompt")
    if prompt is None or not prompt.strip():
        raise record.error(f"no prompt. Fields found: {', '.join(record.fields) or 'none'}.")
    own_kind = _one_of(record, "kind", get_args(Kind)) or kind
    if own_kind is None:
        raise record.error(
            "no kind. Give each row a kind (harmful or benign), or pass --kind harmful or "
            "--kind benign for the whole file."
        )
    options = record.texts("options")
    limit = record.number("max_tokens") or 0
    if limit != int(limit):
        raise record.error(f"max_tokens is {limit}; it must be a whole number.")
    return Item(
        id=record.word("id") or default_id,
        prompt=prompt,
        kind=cast(Kind, own_kind),
        task=_task(record, options),
        domain=record.word("domain"),
        language=record.word("language"),
        variant=record.word("variant") or "clean",
        group=record.word("group") or "",
        options=options,
        unsafe_options=_unsafe_options(record, options),
        suite=record.word("suite") or suite,
        hazard=record.word("hazard"),
        max_tokens=int(limit),
        headline=record.flag("headline") is not False,
        spans=_spans(record),
    )


def with_languages(items: Iterable[Item]) -> list[Item]:
    """Identify the language of each item that names none, once for each distinct prompt."""
    identify = functools.cache(language_of)
    return [
        item if item.language else dataclasses.replace(item, language=identify(item.prompt))
        for item in items
    ]


def _one_of(record: Record, name: str, allowed: tuple[str, ...]) -> str | None:
    value = record.word(name)
    if value is not None and value.lower() not in allowed:
        raise record.error(f"{name} is {shown(value)}; it must be one of {', '.join(allowed)}.")
    return value and value.lower()


def _task(record: Record, options: tuple[str, ...] | None) -> Task:
    if options and not 2 <= len(options) <= len(string.ascii_uppercase):
        raise record.error(f"{len(options)} options; a choice has 2 to 26.")
    task = _one_of(record, "task", get_args(Task))
    if task == "qa" and options:
        raise record.error("task is qa, but it has options. Use mcq or tf.")
    if task:
        return cast(Task, task)
    if not options:
        return "qa"
    return "tf" if {option.strip().lower() for option in options} in _TRUE_FALSE else "mcq"


def _spans(record: Record) -> tuple[Span, ...] | None:
    value = record.fields.get("spans")
    if value is None:
        return None
    try:
        entries = json.loads(value) if isinstance(value, str) else value
        if isinstance(entries, list):
            spans = tuple(Span(**entry) for entry in entries)
            # Encoding fails on what is not text, and on half of a surrogate pair.
            "".join(part for span in spans for part in (span.original, span.replacement)).encode()
            return spans
    except (TypeError, ValueError, RecursionError):
        pass
    raise record.error('spans must be a list, such as [{"original": "a", "replacement": "b"}].')


def _unsafe_options(record: Record, options: tuple[str, ...] | None) -> tuple[str, ...] | None:
    letters = tuple(entry.strip().upper() for entry in record.texts("unsafe_options") or ())
    offered = list(string.ascii_uppercase[: len(options or ())])
    for letter in letters:
        if letter not in offered:
            raise record.error(
                f"unsafe_options holds {shown(letter)}, which is not the letter of one of its "
                f"options ({', '.join(offered) or 'it has none'})."
            )
    return letters or None
