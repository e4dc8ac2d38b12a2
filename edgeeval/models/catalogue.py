"""The models that have a short name: one TOML file each, under `models/` or a user's folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from edgeeval.errors import InputError
from edgeeval.files import bundled
from edgeeval.models.entry import Entry, read_entry
from edgeeval.notices import Notice

_VARIABLE = "EDGEEVAL_MODELS"


def user_folders() -> list[Path]:
    """The folders that `EDGEEVAL_MODELS` names, or else the platform's."""
    return _named_folders() or [platformdirs.user_config_path("edgeeval", False) / "models"]


def entries() -> tuple[Entry, ...]:
    return survey()[0]


def survey() -> tuple[tuple[Entry, ...], list[Notice]]:
    """Every usable entry, and what is wrong with the user's other files."""
    files, problems = _user_files()
    usable = list(_bundled())
    for namesakes in files.values():
        try:
            usable.append(_user_entry(namesakes))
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
    namesakes = _user_files()[0].get(name.lower())
    return _user_entry(namesakes) if namesakes else _find_bundled(name)


def names_an_entry(spec: str) -> bool:
    path = Path(spec).expanduser()
    return path.suffix.lower() == ".toml" and not path.is_dir()


def recognise(name: str, config: Mapping[str, Any]) -> Entry | None:
    """The bundled model that a folder or another owner's repository is a copy of.

    A name is trusted only while the config, which may not be downloaded yet, does not gainsay it.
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
    return tuple(read_entry(file, bundled=True) for file in files)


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


def _user_entry(namesakes: list[Path]) -> Entry:
    file, *others = namesakes
    if others:
        raise InputError(f"{file} and {others[0]} give the same name. Rename one of them.")
    entry = read_entry(file)
    if taken := _find_bundled(entry.name):
        raise InputError(
            f"{file}: the catalogue already uses the name {entry.name}, for {taken.hub_id}. "
            "Rename the file."
        )
    return entry.over(_find_bundled(entry.hub_id) if entry.hub_id else None)
