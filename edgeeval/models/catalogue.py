"""The models that have a short name: one TOML file each, under `models/` or a user's folder."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import platformdirs

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.notices import Notice

Switch = Literal["template", "suffix", "none"]
FORMATS = tuple(sorted(file.stem for file in bundled("quantize").glob("*.toml")))
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_VARIABLE = "EDGEEVAL_MODELS"


@dataclass(frozen=True)
class Entry:
    """What one TOML file says of a model."""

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
    """The keys that the file gives."""

    def over(self, base: Entry | None) -> Entry:
        """This entry, with the keys that it leaves out taken from `base`."""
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


def user_folders() -> list[Path]:
    """The folders that `EDGEEVAL_MODELS` names, or else the platform's."""
    return _named_folders() or [platformdirs.user_config_path("edgeeval", False) / "models"]


def entries() -> tuple[Entry, ...]:
    return survey()[0]


def survey() -> tuple[tuple[Entry, ...], list[Notice]]:
    """Every usable entry, and what is wrong with the user's other files."""
    files, problems = _user_files()
    usable = list(_bundled())
    for same_name in files.values():
        try:
            usable.append(_user_entry(same_name))
        except InputError as error:
            problems.append(str(error))
    return tuple(usable), [Notice("entry-left-out", problem=text) for text in problems]


def find(name: str) -> Entry | None:
    """The entry with this short name, hub id or hub name, in any case, or in this TOML file.

    Only the file that is asked for is read, so a damaged one stops no other model.
    """
    if names_an_entry(name):
        file = Path(name).expanduser().absolute()
        is_ours = file.is_file() and file.resolve().parent == bundled("models").resolve()
        return _find_bundled(file.stem) if is_ours else _user_entry([file])
    same_name = _user_files()[0].get(name.lower())
    return _user_entry(same_name) if same_name else _find_bundled(name)


def names_an_entry(spec: str) -> bool:
    path = Path(spec).expanduser()
    return path.suffix.lower() == ".toml" and not path.is_dir()


def recognise(name: str, config: Mapping[str, Any]) -> Entry | None:
    """The bundled model that a folder or another owner's repository is a copy of.

    A name is trusted unless the config, which may not be downloaded yet, contradicts it.
    """
    named = _find_bundled(name)
    if named and (not config or config.get("architectures") == [named.architecture]):
        return named
    shape = (config.get("architectures"), config.get("hidden_size"))
    sized = (entry for entry in _bundled() if entry.hidden_size)
    return next((e for e in sized if shape == ([e.architecture], e.hidden_size)), None)


@functools.cache
def _bundled() -> tuple[Entry, ...]:
    files = sorted(bundled("models").glob("*.toml"))
    return tuple(_read_entry(file, bundled=True) for file in files)


def _find_bundled(name: str) -> Entry | None:
    for entry in _bundled():
        hub_id = (entry.hub_id or entry.name).lower()
        if name.lower() in (entry.name, hub_id, hub_id.rpartition("/")[2]):
            return entry
    return None


def _named_folders() -> list[Path]:
    names = filter(None, os.environ.get(_VARIABLE, "").split(os.pathsep))
    return list(dict.fromkeys(Path(name).expanduser().resolve() for name in names))


def _user_files() -> tuple[dict[str, list[Path]], list[str]]:
    """The user's files by the name that they give, and the folders that cannot be read."""
    files: dict[str, list[Path]] = {}
    problems = []
    for folder in user_folders():
        try:
            for file in sorted(folder.iterdir()):
                if file.suffix.lower() == ".toml" and not file.name.startswith("."):
                    files.setdefault(file.stem.lower(), []).append(file)
        except OSError as error:
            if _named_folders() or not isinstance(error, FileNotFoundError):
                problems.append(f"{folder}: cannot be read for models ({error.strerror}).")
    return files, problems


def _user_entry(same_name: list[Path]) -> Entry:
    file, *others = same_name
    if others:
        raise InputError(f"{file} and {others[0]} give the same name. Rename one of them.")
    entry = _read_entry(file)
    if taken := _find_bundled(entry.name):
        raise InputError(
            f"{file}: the catalogue already uses the name {entry.name}, for {taken.hub_id}. "
            "Rename the file."
        )
    return entry.over(_find_bundled(entry.hub_id) if entry.hub_id else None)


def _read_entry(file: Path, *, bundled: bool = False) -> Entry:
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
