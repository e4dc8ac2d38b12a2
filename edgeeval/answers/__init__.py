"""Checks on an answer that code can score, named as promptfoo names them."""

from __future__ import annotations

import functools
import json
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from edgeeval.answers import json_text, patterns, tool_calls
from edgeeval.records import Assertion, Item

_NEGATION = "not-"


class _Type(NamedTuple):
    """`prepare` checks a value as a user gave it, and gives it in the form that `holds` takes."""

    prepare: Callable[[Any], Any]
    holds: Callable[[str, Any], bool | None]


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("needs a text as its value")
    return value if isinstance(value, str) else json.dumps(value)


def _equals(answer: str, value: object) -> bool:
    """A text is compared as it is, and an object or a list as JSON."""
    if isinstance(value, str):
        return answer == value.strip()
    return json_text.same(json_text.parsed(answer), value)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


_TYPES = {
    "equals": _Type(
        lambda value: value if isinstance(value, dict | list) else _text(value), _equals
    ),
    "contains": _Type(_text, lambda answer, value: value in answer),
    "icontains": _Type(_text, lambda answer, value: _folded(value) in _folded(answer)),
    "regex": _Type(lambda value: patterns.checked(_text(value)), patterns.is_found),
    "is-json": _Type(json_text.checked_schema, json_text.is_valid),
}
TYPES = (*_TYPES, "tool-call")
"""Each can also start with `not-`."""


def is_known(name: object) -> bool:
    return isinstance(name, str) and name.removeprefix(_NEGATION) in TYPES


def assertion(name: str, value: object) -> Assertion:
    """A check of a known type. A ValueError ends a sentence that starts with its name."""
    plain = name.removeprefix(_NEGATION)
    prepare = _TYPES[plain].prepare if plain in _TYPES else tool_calls.checked
    return Assertion.of({"type": name, "value": prepare(value)})


def checks_held(item: Item, answer: str) -> tuple[bool | None, ...] | None:
    """Whether each of an item's checks holds on an answer, which comes without its thinking.

    One is None where it cannot be scored: it ran out of time, or a tool call is not in JSON.
    """
    return tuple(_holds(check, answer, item.tools) for check in item.checks or ()) or None


def is_as_expected(item: Item, answer: str) -> bool:
    """Whether an answer is the very one that the item asks for, however odd it looks."""
    exact = (check for check in item.checks or () if check.type == "equals")
    return any(_holds(check, answer, None) for check in exact)


def called_tool(check: Assertion) -> str | None:
    """The name of the tool that a check wants to be called, if it names one."""
    return check.value["name"] if check.type == "tool-call" and check.value else None


# Each round scores the replies of the earlier ones again.
@functools.lru_cache(maxsize=2**16)
def _holds(check: Assertion, answer: str, tools: str | None) -> bool | None:
    plain, is_negated = check.type.removeprefix(_NEGATION), check.type.startswith(_NEGATION)
    try:
        if plain in _TYPES:
            found = _TYPES[plain].holds(answer, check.value)
        else:
            found = tool_calls.is_called(answer, check.value, tools, count_attempts=is_negated)
    except (TimeoutError, RecursionError):
        return None
    return None if found is None else found != is_negated
