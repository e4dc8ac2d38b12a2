"""Warnings, reasons and caveats: a code with fields, worded by the TOML tables in this folder.

A table is named by its code. It has a template for each language, optionally `en_one` for a
`count` of 1, and the list of its `public` fields. Every other text field is private, so a field
that nobody thought about is redacted. Numbers are public.
"""

from __future__ import annotations

import functools
import os
import string
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from edgeeval.paths import without_folders

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Field = Union[str, int, float, "os.PathLike[str]", Sequence["Field"]]
"""Text may itself be a Notice. A sequence is written as a list with commas."""

_COMMAS = {"en": ", ", "zh": "、"}


class Notice(str):
    """The English text, which also knows its code and fields, to be translated or redacted."""

    code: str
    fields: Mapping[str, Any]

    def __new__(cls, code: str, /, **fields: Field) -> Notice:
        values = {name: _normalized(value) for name, value in fields.items()}
        notice = super().__new__(cls, _worded(code, values, "en"))
        notice.code, notice.fields = code, values
        return notice

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Any]]:
        return (self.code,), dict(self.fields)

    def text(self, lang: str) -> str:
        return _worded(self.code, self.fields, lang)

    def with_fields(self, **fields: Field) -> Notice:
        return Notice(self.code, **{**self.fields, **fields})

    def redacted(self) -> Notice:
        """The same notice with "(redacted)" in place of each private text, and no folders."""
        public = catalogue()[self.code].get("public", ())
        return self.with_fields(
            **{name: _redacted(value, name in public) for name, value in self.fields.items()}
        )

    def to_json(self) -> dict[str, Any]:
        fields = {name: _to_json(value) for name, value in self.fields.items()}
        return {"code": self.code, "fields": fields}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Notice:
        fields = {name: _from_json(value) for name, value in record["fields"].items()}
        return cls(record["code"], **fields)


def some_of(names: Sequence[str], most: int = 10) -> Field:
    """The first names, and a count of the rest."""
    rest = len(names) - most
    return Notice("and-more", names=names[:most], count=rest) if rest > 0 else names


@functools.cache
def catalogue() -> dict[str, dict[str, Any]]:
    """Every notice's table, by its code."""
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return tomllib.loads("\n".join(file.read_text(encoding="utf-8") for file in files))


def _worded(code: str, fields: Mapping[str, Any], lang: str) -> str:
    table = catalogue()[code]
    template = table.get(f"{lang}_one", table[lang]) if fields.get("count") == 1 else table[lang]

    def written(value: Any, spec: str | None) -> str:
        if isinstance(value, Notice):
            return value.text(lang)
        if isinstance(value, tuple):
            return _COMMAS[lang].join(written(each, spec) for each in value)
        return value if isinstance(value, str) else format(value, spec or "")

    return "".join(
        piece + (written(fields[name], spec) if name else "")
        for piece, name, spec, _ in string.Formatter().parse(template)
    )


def _normalized(value: Field) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float) else tuple(map(_normalized, value))


def _redacted(value: Any, public: bool) -> Any:
    if isinstance(value, Notice):
        return value.redacted()
    if isinstance(value, tuple):
        return tuple(_redacted(each, public) for each in value)
    if not isinstance(value, str):
        return value
    return without_folders(value) if public else Notice("redacted")


def _to_json(value: Any) -> Any:
    if isinstance(value, Notice):
        return value.to_json()
    return list(map(_to_json, value)) if isinstance(value, tuple) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return Notice.from_json(value)
    return tuple(map(_from_json, value)) if isinstance(value, list) else value
