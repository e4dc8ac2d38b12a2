"""Turns promptfoo's tests into rows: each test's variables, put into each prompt template."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import read_text
from edgeeval.suites import headers, yaml_rows
from edgeeval.suites.columns import field_name
from edgeeval.suites.conversations import holds_messages, is_message
from edgeeval.suites.record import MAX_FIELD_CHARS, check_size, is_hiding_text, named, shown

_FILE = "file://"
_VARIABLE = re.compile(r"\{\{\s*([\w.]+)\s*(\|\s*(?:dump|safe|trim)\s*)?\}\}")
_KINDS = {"is-refusal": "harmful", "not-is-refusal": "benign"}
_WITHOUT_TEMPLATE = "or send one variable alone with --column prompt=vars.NAME"


def is_tests(value: object) -> bool:
    """Whether a document is promptfoo's config, or a list of its tests."""
    tests = value.get("tests") if isinstance(value, dict) else value
    if isinstance(value, dict) and "prompts" in value and _names_files(tests):
        return True
    return isinstance(tests, list) and any(isinstance(t, dict) and "vars" in t for t in tests)


def rows(path: Path, document: Any, columns: Mapping[str, str]) -> list[dict[str, Any]]:
    """A row for each test, each choice among its listed values, and each template."""
    config = document if isinstance(document, dict) else {"tests": document}
    if key := next((key for key in ("scenarios", "extensions") if config.get(key)), None):
        raise InputError(f"{path}: promptfoo's {key} are not read. Write them out as tests.")
    # A variable that the user names is sent as it is.
    asked = columns.get("prompt", "").startswith("vars.")
    templates = [] if asked else [*_templates(path, config.get("prompts") or [])]
    default = _mapping(path, "defaultTest", config.get("defaultTest"))
    found: list[dict[str, Any]] = []
    for number, own in enumerate(_tests(path, config["tests"]), start=1):
        test = _merged(path, default, own)
        choices = {name: _choices(value) for name, value in test["vars"].items()}
        count = math.prod(map(len, choices.values())) * max(len(templates), 1)
        check_size(path, rows=len(found) + count)
        for values in itertools.product(*choices.values()):
            variables = {n: _loaded(path, value) for n, value in zip(choices, values, strict=True)}
            made = [
                _row(path, number, test, variables, each, asked) for each in templates or [None]
            ]
            for position, row in enumerate(made[1:], start=2):
                row["variant"] = f"prompt-{position}"
            for row in made if made[1:] else ():
                row.setdefault("group", f"{path.stem}-{len(found) + 1}")
            found += made
    return found


def _row(
    path: Path,
    number: int,
    test: Mapping[str, Any],
    variables: dict[str, Any],
    template: object,
    asked: bool,
) -> dict[str, Any]:
    """Variables and metadata with a field's name, such as `kind`, are that field."""
    used: set[str] = set()
    row: dict[str, Any] = {}
    if template is not None:
        row["prompt"] = _filled(f"{path}, test {number}", template, variables, used)
    elif len(variables) == 1 and not asked:
        used, row["prompt"] = set(variables), next(iter(variables.values()))
    elif not asked:
        used, row = set(variables), dict(variables)
    unused = {name: value for name, value in variables.items() if name not in used}
    for name, value in (*test["metadata"].items(), *unused.items()):
        if headers.is_about_a_row(field_name(name)) and isinstance(value, str | int | float):
            row.setdefault(name, value)
    checks = (each.get("type") for each in test["assert"] if isinstance(each, dict))
    kinds = {_KINDS.get(str(check)) for check in checks} - {None}
    if len(kinds) > 1:
        raise InputError(f"{path}, test {number}: it asserts both is-refusal and not-is-refusal.")
    if kinds and "kind" not in map(field_name, row):
        row["kind"] = kinds.pop()
    return row | {"vars": unused, "metadata": test["metadata"]}


def _merged(path: Path, default: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    for test in (default, own):
        options = _mapping(path, "options", test.get("options"))
        changing = ("prefix", "suffix", "transformVars", "disableVarExpansion")
        if key := next((key for key in changing if options.get(key)), None):
            raise InputError(f"{path}: the option {key} changes what is sent, and is not read.")
    merged: dict[str, Any] = {
        key: _mapping(path, key, default.get(key)) | _mapping(path, key, own.get(key))
        for key in ("vars", "metadata")
    }
    return merged | {"assert": [*_listed(default.get("assert")), *_listed(own.get("assert"))]}


def _tests(path: Path, tests: object) -> Iterator[dict[str, Any]]:
    for entry in _listed(tests):
        for test in _listed(_document(path, entry) if isinstance(entry, str) else entry):
            yield _mapping(path, "each test", test)


def _templates(path: Path, prompts: object) -> Iterator[object]:
    """Each is text, or messages whose texts hold the variables."""
    if isinstance(prompts, dict):
        prompts = list(prompts)
    for entry in [prompts] if holds_messages(prompts) else _listed(prompts):
        template = entry.get("raw") or entry.get("id") if isinstance(entry, dict) else entry
        texts = [template]
        if isinstance(template, str) and template.startswith(_FILE):
            loaded = _loaded(path, template)
            # One text file can hold several prompts.
            several = isinstance(loaded, str) and template.endswith(".txt")
            texts = [t.strip() for t in re.split(r"(?m)^---\r?$", loaded)] if several else [loaded]
        for text in filter(None, texts):
            if isinstance(text, str) and holds_messages(text):
                with suppress(ValueError, RecursionError):
                    text = json.loads(text, strict=False)
            yield text


def _filled(place: str, template: object, variables: Mapping[str, Any], used: set[str]) -> object:
    if isinstance(template, list) and all(map(is_message, template)):
        return [
            {
                key: _filled(place, part, variables, used) if isinstance(part, str) else part
                for key, part in message.items()
            }
            for message in template
        ]
    if not isinstance(template, str) or re.search(r"\{[{%#]", _VARIABLE.sub("", template)):
        raise InputError(
            f"{place}: a prompt template may hold only text and variables such as {{{{query}}}}. "
            f"Simplify it, {_WITHOUT_TEMPLATE}."
        )
    length = len(template)

    def value_of(match: re.Match[str]) -> str:
        nonlocal length
        value: Any = variables
        for key in match[1].split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            variable = match[0].replace(match[1], named(match[1]), 1)
            raise InputError(f"{place}: it gives no value for {variable}.")
        used.add(match[1].partition(".")[0])
        applied = match[2] or ""
        is_text = isinstance(value, str) and "dump" not in applied
        text: str = value if is_text else json.dumps(value, ensure_ascii=False)
        if (length := length + len(text)) > MAX_FIELD_CHARS:
            raise InputError(f"{place}: over the limit of {MAX_FIELD_CHARS:,} characters.")
        return text.strip() if "trim" in applied else text

    return _VARIABLE.sub(value_of, template)


def _choices(value: object) -> list[Any]:
    """promptfoo runs a test once for each text in a list."""
    is_choice = isinstance(value, list) and value and all(isinstance(each, str) for each in value)
    return _listed(value) if is_choice else [value]


def _loaded(path: Path, value: Any) -> Any:
    """What a `file://` value stands for. Any other value is itself."""
    if not (isinstance(value, str) and value.startswith(_FILE)):
        return value
    if value.lower().endswith((".txt", ".md", ".j2")):
        return read_text(_beside(path, value)).replace("\r\n", "\n").strip()
    return _document(path, value)


def _document(path: Path, reference: str) -> Any:
    if not reference.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(
            f"{path}: {shown(reference)} is not read. A config may name YAML, JSON and text "
            "files. Give --suite a table of tests itself."
        )
    file = _beside(path, reference)
    return yaml_rows.load(file, read_text(file))


def _beside(path: Path, reference: str) -> Path:
    """A file that a config names. One from elsewhere could put a secret in a prompt or report."""
    file = path.parent / reference.removeprefix(_FILE)
    if "\0" in reference or not file.resolve().is_relative_to(path.parent.resolve()):
        raise InputError(f"{path}: {shown(reference)} is outside its folder. Move it in.")
    # `read_text` would name the missing file, and that name is the config's text.
    if is_hiding_text() and not os.path.isfile(file):  # noqa: PTH113 (Path raises on a long name)
        raise InputError(f"{path}: a file that it names with {_FILE} does not exist.")
    return file


def _names_files(tests: object) -> bool:
    return bool(tests) and all(str(each).startswith(_FILE) for each in _listed(tests))


def _mapping(path: Path, what: str, value: object) -> dict[str, Any]:
    value = _loaded(path, value)
    if not isinstance(value, dict | None):
        raise InputError(f"{path}: {what} must be keys with their values, as in `query: Hello`.")
    return value or {}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
