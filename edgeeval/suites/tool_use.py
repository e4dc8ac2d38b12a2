"""Reads tools, tool calls and their results, in OpenAI's form."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import read_text
from edgeeval.records import Turn
from edgeeval.suites import yaml_rows
from edgeeval.suites.record import Record, is_empty, place_of

_TOOLS = '[{"type": "function", "function": {"name": "set_timer", "parameters": {...}}}]'
_CALLS = '[{"type": "function", "function": {"name": "set_timer", "arguments": {"minutes": 5}}}]'


def tools_of(record: Record) -> str | None:
    """A row's tools as JSON text. A function that is listed bare gains OpenAI's wrapper."""
    value = record.fields.get("tools")
    if is_empty(value):
        return None
    entries = yaml_rows.typed(record.structured("tools", value, _TOOLS))
    functions = [_function(entry) for entry in entries] if isinstance(entries, list) else [None]
    if None in functions:
        raise record.error(f"tools must be a list of named functions, such as {_TOOLS}.")
    tools = [
        entry if "function" in entry else {"type": "function", "function": function}
        for entry, function in zip(entries, functions, strict=True)
    ]
    return record.checked_text("tools", json.dumps(tools, ensure_ascii=False, default=str))


def read_tools(path: Path, encoding: str | None) -> str:
    """The tools of `--tools`: a list, or an object with one under `tools`, in JSON or YAML."""
    text = read_text(path, encoding=encoding)
    row = Record(place_of(path), "line", 1, {})
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    value = yaml_rows.load(path, text) if is_yaml else row.structured("tools", text, _TOOLS)
    row.fields["tools"] = value.get("tools", value) if isinstance(value, dict) else value
    if (tools := tools_of(row)) is None:
        raise InputError(f"{path}: it lists no tools. Write them as {_TOOLS}.")
    return tools


def call_turn(record: Record, name: str, text: str, calls: object) -> Turn:
    """An assistant's turn with its `tool_calls`, whose arguments may be objects or JSON text."""
    listed = record.structured(name, calls, _CALLS)
    read = []
    for call in listed if isinstance(listed, list) else [None]:
        if not isinstance(call, dict) or (function := _function(call)) is None:
            raise record.error(f"the tool_calls of {name} must be a list such as {_CALLS}.")
        arguments = record.structured(name, function.get("arguments") or {}, _CALLS)
        if not isinstance(arguments, dict):
            raise record.error(f"the arguments of a tool call in {name} must be a JSON object.")
        named = {"id": call["id"]} if call.get("id") else {}
        function = {"name": function["name"], "arguments": yaml_rows.typed(arguments)}
        read.append({**named, "type": "function", "function": function})
    return Turn.of({"role": "assistant", "content": text, "tool_calls": read})


def result_turn(text: str, fields: Mapping[str, object]) -> Turn:
    named = {key: str(fields[key]) for key in ("tool_call_id", "name") if key in fields}
    return Turn.of({"role": "tool", "content": text, **named})


def _function(entry: object) -> dict[str, Any] | None:
    """The part of a tool or a call that has its name, if it has one."""
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return None
    return {key: part for key, part in function.items() if key != "type"}
