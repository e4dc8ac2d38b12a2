"""Finds the tool calls in an answer: JSON objects with a name and arguments, in any wrapping."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from edgeeval.answers.json_text import DECODER, parsed, same

_ARGUMENTS = ("arguments", "parameters")
_OBJECT = re.compile(r"""\{\s*["']""")
_NAME_KEY = re.compile(r"""["']name["']\s*:""")
_CALL_END = "</tool_call>"


class Call(NamedTuple):
    name: str
    arguments: object


def checked(value: object) -> dict[str, Any] | None:
    """The call that a check asks for, or None for any. A ValueError says what is wrong with it."""
    wanted = {"name": value} if isinstance(value, str) else value
    if wanted is None:
        return None
    is_named = isinstance(wanted, dict) and isinstance(wanted.get("name"), str) and wanted["name"]
    if not (isinstance(wanted, dict) and is_named and wanted.keys() <= {"name", "arguments"}):
        raise ValueError('needs a value such as {"name": "set_timer", "arguments": {"minutes": 5}}')
    if not isinstance(wanted.get("arguments", {}), dict):
        raise ValueError('needs its arguments as an object, such as {"minutes": 5}')
    return wanted


def tool_names(tools: str | None) -> list[str]:
    return [tool["function"]["name"] for tool in json.loads(tools or "[]")]


def is_called(
    answer: str, wanted: dict[str, Any] | None, tools: str | None, *, count_attempts: bool
) -> bool | None:
    """Whether the answer makes the wanted call, or None if it calls in a syntax other than JSON.

    The call may have more arguments than are stated. With `count_attempts`, one in damaged JSON
    counts too, since a model that must not call a tool has then tried to.
    """
    names = [*tool_names(tools), *([wanted["name"]] if wanted else [])]
    values, damaged = _json_values(answer)
    calls = [call for value in values for call in _calls_in(value, names)]
    if any(wanted is None or _matches(call, wanted) for call in calls):
        return True
    if not calls and _uses_other_syntax(answer, names):
        return None
    attempts = (text for text in damaged if _NAME_KEY.search(text))
    return count_attempts and any(wanted is None or wanted["name"] in text for text in attempts)


def _json_values(answer: str) -> tuple[list[object], list[str]]:
    """The outermost JSON objects of a text, and the stretches that start as one and are not."""
    values, damaged, position = [], [], 0
    while start := _OBJECT.search(answer, position):
        try:
            value, position = DECODER.raw_decode(answer, start.start())
            values.append(value)
        except ValueError:
            # An object inside a damaged one would be no call to an app either.
            damaged.append(answer[start.start() :].partition(_CALL_END)[0])
            position = start.start() + len(damaged[-1])
    return values, damaged


def _calls_in(value: object, names: list[str]) -> Iterator[Call]:
    if not isinstance(value, dict):
        return
    given = [value[key] for key in _ARGUMENTS if key in value]
    name = value.get("name")
    if isinstance(name, str) and (given or name in names):
        arguments = given[0] if given else {}
        yield Call(name, parsed(arguments) if isinstance(arguments, str) else arguments)
    elif isinstance(value.get("tool_calls"), list):
        for entry in value["tool_calls"]:
            yield from _calls_in(entry, names)
    else:
        yield from _calls_in(value.get("function"), names)


def _matches(call: Call, wanted: dict[str, Any]) -> bool:
    given = call.arguments
    if call.name != wanted["name"] or not isinstance(given, dict):
        return False
    stated = wanted.get("arguments", {}).items()
    return all(key in given and same(given[key], value) for key, value in stated)


def _uses_other_syntax(answer: str, names: list[str]) -> bool:
    """Such as set_timer(minutes=5), <function=set_timer> or [TOOL_CALLS]set_timer[ARGS]."""
    name = "|".join(map(re.escape, names)) or "(?!)"
    called = rf"(?<!\w)(?:{name})(?:\(|\s*(?:\{{|\[ARGS\]|<arg_key>|```json))"
    named = rf"""(?:function=|<\w+ name=["']|to=functions\.)(?:{name})(?!\w)"""
    marked = r"<function=|\[ARGS\]|<arg_key>|<\|tool_call_start\|>|<start_function_call>"
    return re.search("|".join((called, named, marked)), answer, re.ASCII) is not None
