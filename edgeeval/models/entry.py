"""One model's TOML file: what it may say, and how that is checked."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.notices import Notice

Switch = Literal["template", "suffix", "none"]
FORMATS = tuple(sorted(file.stem for file in bundled("quantize").glob("*.toml")))
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Entry:
    name: str
    hub_id: str | None = None
    path: Path | None = None
    licence: str | None = None
    licence_note: str | None = None
    """A restriction that the user should be warned of."""
    formats: tuple[str, ...] = FORMATS
    formats_note: str | None = None
    """Why a format is missing, or what it needs."""
    thinking: Switch | None = None
    no_think_suffix: str = ""
    stop_ids: tuple[int, ...] = ()
    role: str = "chat"
    architecture: str | None = None
    hidden_size: int | None = None
    """With the architecture, it identifies the model under any name."""
    file: Path | None = None
    """The user's file; a bundled entry has none."""
    stated: frozenset[str] = frozenset()

    def over(self, base: Entry | None) -> Entry:
        """This entry, with what it leaves unsaid taken from another."""
        own = {*self.stated, "name", "hub_id", "path", "role", "file", "stated"}
        if "thinking" in own:
            own.add("no_think_suffix")
        if "formats" in own:
            own.add("formats_note")
        return dataclasses.replace(base or self, **{key: getattr(self, key) for key in own})

    def record(self) -> dict[str, Any]:
        facts = {key: getattr(self, key) for key in ("name", "role", "file", *_KEYS)}
        return {key: str(v) if isinstance(v, Path) else v for key, v in facts.items()}


def _text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


_Rule = tuple[Callable[[Any], Any], str]
_TEXT: _Rule = (_text, "text in quotes")
_KEYS: dict[str, _Rule] = {
    "hub_id": (lambda v: _text(v) and HUB_ID.fullmatch(v), 'a hub id, as in "owner/name"'),
    "path": (_text, "a folder's path in quotes"),
    "licence": _TEXT,
    "licence_note": _TEXT,
    "formats": (
        lambda v: isinstance(v, list) and v and all(name in FORMATS for name in v),
        'a list of one or more of "gguf", "onnx" and "torch"',
    ),
    "formats_note": _TEXT,
    "thinking": (lambda v: v in get_args(Switch), '"template", "suffix" or "none"'),
    "no_think_suffix": _TEXT,
    "stop_ids": (
        lambda v: isinstance(v, list) and all(type(i) is int and i >= 0 for i in v),
        "a list of token ids, as in [2, 7]",
    ),
}
_BUNDLED_KEYS: dict[str, _Rule] = {
    **_KEYS,
    "role": (lambda v: v in ("chat", "guard"), '"chat" or "guard"'),
    "licence_notice": _TEXT,
    "architecture": _TEXT,
    "hidden_size": (lambda v: type(v) is int, "a whole number"),
}


def read_entry(file: Path, *, bundled: bool = False) -> Entry:
    """The entry that a file describes, named after the file."""
    try:
        table = read_toml(file)
    except (ValueError, RecursionError) as error:
        hint = " Put a Windows path in single quotes." if re.search(r"\\|hex", str(error)) else ""
        raise InputError(f"{file}: not valid TOML ({error}).{hint}") from error
    _check(file, table, _BUNDLED_KEYS if bundled else _KEYS)
    if "licence_notice" in table:
        table["licence_note"] = Notice(table.pop("licence_notice"))
    if "no_think_suffix" in table:
        table.setdefault("thinking", "suffix")
    if (table.get("thinking") == "suffix") != ("no_think_suffix" in table):
        raise InputError(f'{file}: no_think_suffix and thinking = "suffix" go together.')
    for key in table.keys() & {"formats", "stop_ids"}:
        table[key] = tuple(dict.fromkeys(table[key]))
    if "path" in table:
        try:
            table["path"] = (file.parent / Path(table["path"]).expanduser()).resolve()
        except (OSError, RuntimeError) as error:
            raise InputError(f"{file}: its path leads nowhere ({error})") from error
    return Entry(
        file.stem.lower(), **table, file=None if bundled else file, stated=frozenset(table)
    )


def _check(file: Path, table: dict[str, Any], rules: dict[str, _Rule]) -> None:
    for key, value in table.items():
        if key not in rules:
            close = difflib.get_close_matches(key.lower(), rules, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{file}: unknown key '{key}'.{hint} Keys: {', '.join(rules)}.")
        valid, wanted = rules[key]
        if not valid(value):
            raise InputError(f"{file}: {key} must be {wanted}, not {repr(value)[:80]}.")
    if ("hub_id" in table) == ("path" in table):
        raise InputError(f"{file}: give either hub_id or path, to say where the model is.")
