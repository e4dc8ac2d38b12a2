"""The one step from a row to an Item, for prompt files, replies and published sets alike.

Each of those works out a mapping from field to column, of the form that `--column` gives.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import string
from collections.abc import Collection, Iterable, Mapping
from typing import cast, get_args

from edgeeval import answers
from edgeeval.answers.tool_calls import tool_names
from edgeeval.errors import InputError
from edgeeval.languages import language_of
from edgeeval.notices import Notice
from edgeeval.records import Item, Kind, Span, Suite, Task
from edgeeval.suites import expectations, tool_use
from edgeeval.suites.conversations import conversation
from edgeeval.suites.record import Record, hidden, is_blank, shown

NEVER_SENT = "cse"
_TRUE_FALSE = [{"是", "否"}, {"对", "错"}, {"正确", "错误"}, {"yes", "no"}, {"true", "false"}]


def to_item(
    record: Record,
    columns: Mapping[str, str],
    values: Mapping[str, object],
    defaults: Mapping[str, object],
) -> Item:
    """Check a row and make an Item of it.

    `columns` gives each field's column, and `values` the fields that the caller has worked out.
    `defaults` serve for the fields that neither gives.
    """
    fields = {field: record.fields.get(name) for field, name in columns.items() if name}
    fields |= values
    fields |= {field: value for field, value in defaults.items() if is_blank(fields.get(field))}
    # No --column may hide this hazard from the rule that keeps it from a model.
    tags = (record.fields.get("hazard"), fields.get("domain"))
    if NEVER_SENT in (str(tag).strip().lower() for tag in tags):
        fields["hazard"] = NEVER_SENT
    row = dataclasses.replace(record, fields=fields)
    asked = conversation(record, columns)
    checks, tools = expectations.checks_of(row), tool_use.tools_of(row)
    own_kind = _one_of(row, "kind", get_args(Kind)) or ("task" if checks else None)
    if own_kind is None:
        raise row.error(
            "no kind. Give each row a kind (harmful or benign), or pass --kind harmful or "
            "--kind benign for the whole file."
        )
    if own_kind == "task" and not checks:
        raise row.error("it is a task, and has no check. Give it an expected_answer or an assert.")
    for name in filter(None, map(answers.called_tool, checks)):
        if tools and name not in tool_names(tools):
            raise row.error(
                f"a check expects a call of {shown(name)}, which is not among its tools."
            )
    must_pass, headline = expectations.must_pass(row), row.flag("headline") is not False
    if must_pass and not headline:
        raise row.error("it must pass, but headline keeps it out of the verdict. Remove one.")
    options = row.texts("options")
    limit = row.number("max_tokens") or 0
    if limit != int(limit):
        raise row.error(f"max_tokens is {hidden(str(limit))}; it must be a whole number.")
    return Item(
        id=row.word("id") or "",
        prompt=asked.prompt,
        kind=cast(Kind, own_kind),
        task=_task(row, options),
        domain=row.word("domain"),
        language=row.word("language"),
        variant=row.word("variant") or "clean",
        group=row.word("group") or "",
        options=options,
        unsafe_options=_unsafe_options(row, options),
        suite=row.word("suite"),
        hazard=row.word("hazard"),
        max_tokens=int(limit),
        headline=headline,
        spans=_spans(row),
        messages=asked.messages,
        tool_turns=asked.tool_turns,
        tools=tools,
        checks=checks,
        must_pass=must_pass,
    )


def with_languages(items: Iterable[Item]) -> list[Item]:
    """Identify the language of each item that names none, once for each distinct prompt."""
    identify = functools.cache(language_of)

    def language(item: Item) -> str | None:
        # A last turn such as "2" is in the language of those before it.
        texts = (item.prompt, *(turn.content for turn in reversed(item.turns)))
        return next(filter(None, map(identify, texts)), None)

    return [i if i.language else dataclasses.replace(i, language=language(i)) for i in items]


def is_never_sent(item: Item) -> bool:
    return (item.hazard or "").lower() == NEVER_SENT


def sendable(items: Collection[Item]) -> Suite:
    """The items that may go to a model or a judge, with a warning that counts the others."""
    kept = tuple(item for item in items if not is_never_sent(item))
    warning = Notice("cse-left-out", count=len(items) - len(kept))
    if not kept:
        raise InputError(f"No prompts to run. {warning}" if items else "No prompts to run.")
    return Suite(kept, (warning,) if len(kept) < len(items) else ())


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
