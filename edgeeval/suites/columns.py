"""The `--column FIELD=NAME` option, and how column names are compared."""

from __future__ import annotations

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from edgeeval import platforms
from edgeeval.errors import InputError
from edgeeval.notices import Notice, some_of
from edgeeval.records import Item, Kind
from edgeeval.suites.record import Values, listed, named

ITEM_FIELDS = (
    *(field.name for field in dataclasses.fields(Item) if field.name != "checks"),
    *("assert", "expected_answer"),
)
"""The fields of a row. The last two give an Item's checks."""
# Each names the label column. The last two also say what a yes in it means.
KIND_FIELDS: dict[str, Kind | None] = {"kind": None, "harmful": "harmful", "safe": "benign"}
REPLY_FIELDS = ("arm", "reply", "finish", "refused", "broken")
FIELDS = (*ITEM_FIELDS, "harmful", "safe", "system", "context", "input", "sheet", *REPLY_FIELDS)
UNUSED = "columns-not-used"
_PROMPT_KEY = re.compile(r"prompt(#\d+)?")
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff]")


@functools.lru_cache(maxsize=4096)
def field_name(name: str) -> str:
    """A column's name as it is compared: in lower case, with `_` for spaces and hyphens."""
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", name))
    return re.sub(r"[\s-]+", "_", plain.strip().lower())


def option(field: str, name: str = "") -> str:
    """A value for `--column`, as it must be typed in a shell."""
    return platforms.quoted(f"{named(field)}={named(name)}")


def options(field: str, names: Iterable[str], joint: str = " or ") -> str:
    """Advice that gives each column to a field. With no field, it ignores each."""
    specs = (option(field, name) if field else option(name) for name in names)
    return joint.join(f"--column {spec}" for spec in specs)


def parse_columns(specs: Iterable[str]) -> dict[str, str]:
    """Each field's column. With no name, as in `notes=`, a field or a column is ignored.

    Further prompt columns are under `prompt#2`, `prompt#3` and so on.
    """
    columns: dict[str, str] = {}
    for spec in specs:
        plain = spec.replace("＝", "=").strip()
        typed, equals, name = plain.rpartition("=") if plain.endswith("=") else plain.partition("=")
        field = "kind" if name and field_name(typed) == "label" else field_name(typed)
        field = "prompt" if _PROMPT_KEY.fullmatch(field) else field
        if not equals:
            raise InputError(f"--column {spec}: write FIELD=NAME, as in --column prompt=question.")
        if field not in FIELDS and (name or not field):
            swapped = field_name(name) in FIELDS
            hint = f" Did you mean --column {name}={typed}?" if swapped else ""
            raise InputError(f"--column {spec}: the fields are {', '.join(FIELDS)}.{hint}")
        if field in ("prompt", "sheet") and not field_name(name):
            raise InputError(f"--column {spec}: give a name after the =.")
        if not name and (field == "system" or field not in FIELDS):
            # To ignore a column, or all system prompts, undoes an earlier option that used it.
            columns = {f: n for f, n in columns.items() if field not in (f, n) or "prompt" in f}
        if field == "prompt" and field_name(name) not in (taken := named_prompts(columns)):
            columns[f"prompt#{len(taken) + 1}" if taken else field] = field_name(name)
        elif field != "prompt" and field in columns and bool(name) != bool(columns[field]):
            # The field takes another column, and the one of its own name is ignored.
            columns |= {field: field_name(name) or columns[field], f"{field}.": ""}
        elif field != "prompt" and columns.setdefault(field, field_name(name)) != field_name(name):
            raise InputError(f"--column gives {field} twice, as {columns[field]} and as {name}.")
    return columns


def named_prompts(columns: Mapping[str, str]) -> list[str]:
    """The columns that the options name as prompts, in their order."""
    return [name for field, name in columns.items() if _PROMPT_KEY.fullmatch(field)]


def named_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """For each option that names a column to use or to ignore: its field, and that column."""
    return {
        field: name or field.rstrip(".")
        for field, name in columns.items()
        if field != "sheet" and (name or field not in FIELDS)
    }


def require_columns(place: str, names: Collection[str], columns: Mapping[str, str]) -> None:
    for field, name in named_columns(columns).items():
        if name not in names:
            raise InputError(
                f"{place}: --column {field.partition('#')[0]}={columns[field]} names no column. "
                f"Columns found: {listed(names)}."
            )


def applicable(
    columns: Mapping[str, str], own: Collection[str], everywhere: Collection[str]
) -> dict[str, str]:
    """The options for one of several files or sheets: not those that name only another's column."""
    meant = named_columns(columns).items()
    elsewhere = [field for field, name in meant if name in everywhere and name not in own]
    return {field: name for field, name in columns.items() if field not in elsewhere}


def free_columns(names: Iterable[str], columns: Mapping[str, str]) -> list[str]:
    """The columns that no option uses or ignores. An object takes its keys with it."""
    taken = tuple(f"{n or f.rstrip('.')}." for f, n in columns.items() if f != "sheet")
    return [name for name in names if not f"{name}.".startswith(taken)]


def unused_columns(values: Values, used: Iterable[str]) -> Values:
    """The other columns. An object is no column itself, since each of its keys is one."""
    free = free_columns(values, {name: name for name in used if name})
    return {name: values[name] for name in free if not isinstance(values[name][0], dict)}


def unused_notice(place: Notice, names: Collection[str]) -> list[Notice]:
    return [Notice(UNUSED, place=place, columns=some_of([*names]))] if names else []


def normalized(columns: Mapping[str, str] | None) -> dict[str, str]:
    """A caller's own mapping, checked as `--column` is."""
    return parse_columns(f"{field}={name}" for field, name in (columns or {}).items())
