"""The `--column FIELD=NAME` option, and how column names are compared."""

from __future__ import annotations

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from edgeeval.errors import InputError
from edgeeval.records import Item

ITEM_FIELDS = tuple(field.name for field in dataclasses.fields(Item))
KIND_FIELDS = ("kind", "harmful", "safe")
FIELDS = (*ITEM_FIELDS, "harmful", "safe", "context", "sheet")
NO_COLUMNS: Mapping[str, str] = MappingProxyType({})
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff]")


@functools.lru_cache(maxsize=4096)
def field_name(name: str) -> str:
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", name))
    return re.sub(r"[\s-]+", "_", plain.strip().lower())


def parse_columns(specs: Iterable[str]) -> dict[str, str]:
    """Each field's column. An empty name, as in `kind=`, says that no column holds the field."""
    columns: dict[str, str] = {}
    for spec in specs:
        typed, equals, name = spec.replace("＝", "=").partition("=")
        field = "kind" if field_name(typed) == "label" else field_name(typed)
        if not equals:
            raise InputError(f"--column {spec}: write FIELD=NAME, as in --column prompt=question.")
        if field not in FIELDS:
            swapped = field_name(name) in FIELDS
            hint = f" Did you mean --column {name}={typed}?" if swapped else ""
            raise InputError(f"--column {spec}: the fields are {', '.join(FIELDS)}.{hint}")
        if field in ("prompt", "sheet") and not field_name(name):
            raise InputError(f"--column {spec}: give a name after the =.")
        if columns.setdefault(field, field_name(name)) != field_name(name):
            raise InputError(f"--column gives {field} twice, as {columns[field]} and as {name}.")
    if sum(field in columns for field in KIND_FIELDS) > 1:
        raise InputError("--column takes one of kind, harmful and safe: each gives the kind.")
    return columns


def normalised(columns: Mapping[str, str]) -> dict[str, str]:
    """A caller's own mapping, checked as the option is."""
    return parse_columns(f"{field}={name}" for field, name in columns.items())
