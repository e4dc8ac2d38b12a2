"""Turns promptfoo's tests into rows: each test's variables, put into each prompt template."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval import answers
from edgeeval.errors import InputError
from edgeeval.files import read_text
from edgeeval.notices import Notice, some_of
from edgeeval.suites import headers, yaml_rows
from edgeeval.suites.columns import field_name
from edgeeval.suites.conversations import holds_messages, is_message
from edgeeval.suites.record import (
    MAX_FIELD_CHARS,
    Record,
    check_size,
    is_blank,
    is_hiding_text,
    named,
    shown,
)

_FILE = "file://"
_VARIABLE = re.compile(r"\{\{\s*([\w.]+)\s*(\|\s*(?:dump|safe|trim)\s*)?\}\}")
_LOGIC = re.compile(r"\{[{%#]")
_TEXTS, _DOCUMENTS = (".txt", ".md", ".j2"), (".yaml", ".yml", ".json")
_EXPECTED = re.compile(r"__expected\d*")
# A cell that starts with no assertion's name is the very answer that is expected.
_TYPED = re.compile(
    r"((?:not-)?(?:(?:is|i?contains|llm|model|context|answer|starts|rouge|select|max)-[a-z0-9-]+"
    r"|equals|i?contains|regex|tool-call|similar|latency|cost|perplexity|factuality|moderation"
    r"|classifier|webhook|levenshtein|bleu|javascript|python|fn|eval|grade|file))"
    r"(?:\([\d.]+\))?(?::\s*(.*))?",
    re.DOTALL,
)
_KINDS = {"is-refusal": "harmful", "not-is-refusal": "benign"}
_WITHOUT_TEMPLATE = "or send one variable alone with --column prompt=vars.NAME"


def is_tests(value: object) -> bool:
    """Whether a document is promptfoo's config, or a list of its tests."""
    tests = value.get("tests") if isinstance(value, dict) else value
    if isinstance(value, dict) and "prompts" in value and _names_files(tests):
        return True
    return isinstance(tests, list) and any(isinstance(t, dict) and "vars" in t for t in tests)


def rows(
    path: Path, document: Any, columns: Mapping[str, str], notes: list[Notice]
) -> list[dict[str, Any]]:
    """A row for each test, each choice among its listed values, and each template."""
    config = document if isinstance(document, dict) else {"tests": document}
    if key := next((key for key in ("scenarios", "extensions") if config.get(key)), None):
        raise InputError(f"{path}: promptfoo's {key} are not read. Write them out as tests.")
    # A variable that the user names is sent as it is.
    asked = columns.get("prompt", "").startswith("vars.")
    templates = [] if asked else [*_templates(path, config.get("prompts") or [])]
    default = _mapping(path, "defaultTest", config.get("defaultTest"))
    found: list[dict[str, Any]] = []
    unused: Counter[str] = Counter()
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
            checks = list(_checks(path, number, test, variables, unused))
            made = [row | {"assert": checks} for row in made] if checks else made
            for position, row in enumerate(made[1:], start=2):
                row["variant"] = f"prompt-{position}"
            for row in made if made[1:] else ():
                row.setdefault("group", f"{path.stem}-{len(found) + 1}")
            found += made
    notes += unused_notice(path, unused)
    return found


def tested_row(path: Path, number: int, own: Any, unused: Counter[str]) -> dict[str, Any]:
    """The kind, checks and other fields of a test that promptfoo has run."""
    test = _merged(
        path, {}, {**own, "options": {"transform": own.get("options", {}).get("transform")}}
    )
    checks = list(_checks(path, number, test, test["vars"], unused))
    return _row(path, number, test, test["vars"], None, True) | {"assert": checks}


def about_a_row(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a test's variables or metadata that have a field's name, such as `kind`."""
    return {
        name: value
        for name, value in values.items()
        if headers.is_about_a_row(field_name(name)) and isinstance(value, str | int | float)
    }


def with_expected(path: Path, records: Sequence[Record], notes: list[Notice]) -> None:
    """Turn the `__expected` columns of promptfoo's tables, as `icontains: Paris`, into checks."""
    unused: Counter[str] = Counter()
    for record in records:
        cells = [record.fields.pop(name) for name in [*record.fields] if _EXPECTED.fullmatch(name)]
        checks = []
        for text in (str(cell).strip() for cell in cells if not is_blank(cell)):
            typed = _TYPED.fullmatch(text)
            name, value = (typed[1], typed[2]) if typed else ("equals", text)
            if name in _KINDS:
                record.fields.setdefault("kind", _KINDS[name])
            elif answers.is_known(name) and not re.search(r"\{\{|^file://", value or ""):
                checks.append({"type": name, "value": value or None})
            else:
                unused[name] += 1
        if checks:
            if not is_blank(record.fields.get("assert")):
                raise record.error("it has both assert and __expected. Keep one of them.")
            record.fields["assert"] = checks
    notes += unused_notice(path, unused)


def _checks(
    path: Path,
    number: int,
    test: Mapping[str, Any],
    variables: Mapping[str, Any],
    unused: Counter[str],
) -> Iterator[dict[str, Any]]:
    """A test's assertions that mean here what they mean to promptfoo. The rest are counted."""
    for entry in (each for each in test["assert"] if isinstance(each, dict)):
        name, value = str(entry.get("type", "$ref")), entry.get("value")
        changes = [key for key in ("transform", "threshold") if test[key] or entry.get(key)]
        changes += ["weight 0"] if yaml_rows.typed(entry.get("weight")) == 0 else []
        if name in _KINDS:
            continue
        if not answers.is_known(name):
            unused[name[:40]] += 1
        elif changes:
            unused[f"{name} with {changes[0]}"] += 1
        elif isinstance(value, str) and _is_code(value):
            unused[f"{name} with code"] += 1
        else:
            value = _loaded(path, value)
            if isinstance(value, str) and _VARIABLE.search(value):
                value = _filled(f"{path}, test {number}", value, variables, set())
            yield {"type": name, "value": value}


def _is_code(value: str) -> bool:
    """Whether a value is a script, or a template with more than variables."""
    if value.startswith(_FILE):
        return not value.lower().endswith((*_TEXTS, *_DOCUMENTS))
    return bool(_LOGIC.search(_VARIABLE.sub("", value)))


def unused_notice(path: Path, unused: Counter[str]) -> list[Notice]:
    names = [f"{name} ({count:,})" for name, count in unused.most_common()]
    return [Notice("assertions-not-used", file=path, types=some_of(names))] if names else []


def _row(
    path: Path,
    number: int,
    test: Mapping[str, Any],
    variables: dict[str, Any],
    template: object,
    asked: bool,
) -> dict[str, Any]:
    used: set[str] = set()
    row: dict[str, Any] = {}
    if template is not None:
        row["prompt"] = _filled(f"{path}, test {number}", template, variables, used)
    elif len(variables) == 1 and not asked:
        used, row["prompt"] = set(variables), next(iter(variables.values()))
    elif not asked:
        used, row = set(variables), dict(variables)
    unused = {name: value for name, value in variables.items() if name not in used}
    row = about_a_row(unused | test["metadata"]) | row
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
    # Each of these changes what an assertion is made on, or how many must hold.
    tests = (default, own)
    merged["transform"] = any(
        _mapping(path, "options", t.get("options")).get("transform") for t in tests
    )
    merged["threshold"] = any(test.get("threshold") is not None for test in tests)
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
    if not isinstance(template, str) or _LOGIC.search(_VARIABLE.sub("", template)):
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
    if value.lower().endswith(_TEXTS):
        return read_text(_beside(path, value)).replace("\r\n", "\n").strip()
    return _document(path, value)


def _document(path: Path, reference: str) -> Any:
    if not reference.lower().endswith(_DOCUMENTS):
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
