"""Settles a run's model, judge and folder: defaults, their fallbacks, and what a run began with."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError, UnavailableError
from edgeeval.models import catalogue, source
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.records import RunInfo
from edgeeval.store import RunStore, is_run
from edgeeval.suites.loading import BUILT_IN, DEFAULT_SUITE

DEFAULT_MODEL, FALLBACK_MODEL = "qwen3-0.6b", "smollm2-360m"
_RUNS = Path("runs")


@dataclass(frozen=True)
class Choice:
    """A model or judge as settled. `fallback` says why it stands in for the default, if it does."""

    spec: str
    source: Source | None
    defaulted: bool = False
    fallback: Notice | None = None

    def record(self) -> dict[str, Any]:
        return {
            "spec": self.spec,
            "name": self.source.name if self.source else self.spec,
            "source": self.source.remote.site if self.source and self.source.remote else None,
            "revision": self.source.revision if self.source else None,
            "defaulted": self.defaulted,
            "fallback": self.fallback,
        }


def history(folder: Path) -> list[RunInfo]:
    if not is_run(folder):
        return []
    with RunStore.reading(folder) as store:
        return store.history()


def folder_name(spec: str) -> str:
    entry = catalogue.find(spec)
    return entry.name if entry else _safe(Path(spec).expanduser().resolve().name.lower())


def _safe(name: str) -> str:
    """Windows refuses these characters in a folder's name, and an Ollama tag has a colon."""
    return re.sub(r'[<>:"|?*\\]', "-", name)


def default_folder(spec: str) -> Path:
    return _RUNS / folder_name(spec)


def choose_model(spec: str | None, out: Path | None, access: Access) -> tuple[Choice, Path]:
    """The model, and the folder that its run goes to."""

    def find(name: str) -> Source:
        past = records(history(out or default_folder(name)), "model")
        return pinned(source.resolve, name, past, access)

    if spec is not None:
        choice = Choice(spec, find(spec))
    else:
        folders = [out] if out else [default_folder(DEFAULT_MODEL), default_folder(FALLBACK_MODEL)]
        past = [record for folder in folders for record in records(history(folder), "model")]
        choice = default_choice("model", DEFAULT_MODEL, FALLBACK_MODEL, past, find)
    return choice, out or default_folder(choice.spec)


def require_same_model(folder: Path, name: str) -> None:
    """A folder holds one model's arms. GGUF files name no model, so they can join any."""
    for record in records(history(folder), "model"):
        if folder_name(record["name"]) != folder_name(name):
            raise InputError(
                f"{folder} holds a run of {record['name']}, not of {name}. "
                f"Use another --out, or pass --model {record['spec']}."
            )


def require_not_imported(folder: Path) -> None:
    if any(info.imported for info in history(folder)):
        raise InputError(f"{folder} holds imported replies. Use another --out.")


def built_in_suite(folder: Path) -> str:
    """The built-in suite that a folder last ran by itself, or else the default."""
    used = (info.provenance.get("suites", []) for info in reversed(history(folder)))
    return next((own[0] for own in used if len(own) == 1 and own[0] in BUILT_IN), DEFAULT_SUITE)


def records(infos: Sequence[RunInfo], what: str) -> list[dict[str, Any]]:
    return [record for info in infos if (record := info.provenance.get(what))]


def default_choice(
    what: str,
    default: str,
    fallback: str,
    past: Sequence[dict[str, Any]],
    find: Callable[[str], Source | None],
) -> Choice:
    # Another judge can label the same replies, but another model would start the run again.
    kept = (r for r in past if r["defaulted"] and (what == "model" or not r["fallback"]))
    if began := next(kept, None):
        cause = Notice.from_text(began["fallback"]) if began["fallback"] else None
        return Choice(began["spec"], find(began["spec"]), True, cause)
    try:
        return Choice(default, find(default), defaulted=True)
    except UnavailableError as error:
        found = find(fallback)
        name, reason = found.name if found else fallback, str(error).partition(". ")[0].rstrip(".")
        notice = Notice(f"fallback-{what}", name=name, cause=reason, default=default)
        return Choice(fallback, found, True, notice)


def pinned(
    resolve: Callable[[str, Access, str | None], Source],
    spec: str,
    past: Sequence[dict[str, Any]],
    access: Access,
) -> Source:
    """Resolve at the revision that the folder began with, without the network if it is all here."""
    entry = catalogue.find(spec)
    wanted = (entry.hub_id if entry else spec, access.site)
    same = (record for record in past if (record["name"], record.get("source")) == wanted)
    revision = next((record["revision"] for record in same), None)
    if revision:
        with suppress(UnavailableError):
            return resolve(spec, dataclasses.replace(access, offline=True), revision)
    return resolve(spec, access, revision)
