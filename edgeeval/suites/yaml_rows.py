"""Reads YAML as the values that JSON could hold, with every scalar as the text that was typed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from edgeeval.errors import InputError
from edgeeval.suites.record import shown

MAX_DEPTH = 32
# YAML takes some twenty times as long to read as JSON.
MAX_ROWS, MAX_VALUES = 100_000, 2_000_000
_LITERAL = re.compile(
    r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d\d?)?|true|false|True|False|TRUE|FALSE", re.ASCII
)
_MERGE = "tag:yaml.org,2002:merge"
# An alias may repeat a part of a file, but not blow the file up.
_MOST_GROWTH, _FREE_VALUES = 100, 100_000


class _Unquoted(str):
    """A number or a flag that was typed without quotes. It is text until `typed` reads it."""


class _Loader(yaml.CSafeLoader):
    """Leaves `no`, `1.10` and `12:30` as text, and refuses a key that is used twice."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return _Unquoted(text) if not node.style and _LITERAL.fullmatch(node.value) else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in (pair for pair in node.value if pair[0].tag != _MERGE):
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                # `{{query}}` without quotes is a mapping whose key is a mapping.
                problem = "a value that starts with { needs quotes"
                if isinstance(key, yaml.ScalarNode):
                    problem = f"the key {shown(key.value)} is used twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def load(path: Path, text: str) -> Any:
    """The file's one document, or the list of them."""
    try:
        _check_size(path, text)
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = problem or getattr(error, "reason", "it cannot be read")
        raise InputError(f"{path}{line}: not valid YAML ({cause}).") from None
    return documents[0] if len(documents) == 1 else documents


def typed(value: Any) -> Any:
    """The value with YAML's unquoted numbers and flags as such, as a schema or a tool needs."""
    if isinstance(value, dict):
        return {key: typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    return json.loads(value.lower()) if isinstance(value, _Unquoted) else value


@dataclass
class _Collection:
    """A list or a mapping that is being read. `start` counts the values before it."""

    anchor: str | None
    start: int
    height: int = 0
    entries: int = 0


def _check_size(path: Path, text: str) -> None:
    """Count the values with every alias spelled out, before any is built."""
    anchors: dict[str | None, tuple[int, int]] = {}
    opened = [_Collection(None, 0)]
    written = total = 0
    for event in yaml.parse(text, _Loader):
        anchor, size, height = getattr(event, "anchor", None), 1, 0
        if getattr(event, "tag", None) not in (None, "!", "tag:yaml.org,2002:str"):
            raise InputError(f"{path}: YAML's tags, such as !!binary, are not read.")
        opened[-1].entries += isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Collection(anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = opened.pop()
            size, height = 0, closed.height + 1
            anchors[closed.anchor] = total - closed.start, height
        elif isinstance(event, yaml.AliasEvent):
            # An alias inside its own anchor would nest without end.
            is_open = any(anchor == each.anchor for each in opened)
            size, height = (0, MAX_DEPTH) if is_open else anchors.get(anchor, (1, 0))
        opened[-1].height = max(opened[-1].height, height)
        written, total = written + 1, total + size
        if len(opened) - 1 + height > MAX_DEPTH:
            raise InputError(f"{path}: over the limit of {MAX_DEPTH} levels of nesting.")
        if total > _FREE_VALUES + _MOST_GROWTH * written:
            raise InputError(f"{path}: with its aliases spelled out, it has too many values.")
        if opened[-1].entries > MAX_ROWS or total > MAX_VALUES:
            limits = f"{MAX_ROWS:,} rows or {MAX_VALUES:,} values"
            raise InputError(f"{path}: over YAML's limit of {limits}. Split it, or use JSONL.")
