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
from edgeeval.runner.judge_specs import BUILTIN, QWEN3GUARD, RUBRIC, parse_judge
from edgeeval.store import RunStore, is_run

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
        past = _records(history(out or default_folder(name)), "model")
        return _pinned(source.resolve, name, past, access)

    if spec is not None:
        choice = Choice(spec, find(spec))
    else:
        folders = [out] if out else [default_folder(DEFAULT_MODEL), default_folder(FALLBACK_MODEL)]
        past = [record for folder in folders for record in _records(history(folder), "model")]
        choice = _default("model", DEFAULT_MODEL, FALLBACK_MODEL, past, find)
    return choice, out or default_folder(choice.spec)


def choose_judge(text: str | None, folder: Path | None, access: Access) -> Choice:
    """One judge. One whose model is a name, a hub id or a folder comes with its source."""
    infos = history(folder) if folder else []
    others = [record for info in infos for record in info.provenance.get("other_judges", ())]
    past = [*_records(infos, "judge"), *others]

    def find(name: str) -> Source | None:
        spec = parse_judge(name)
        if spec.model is None or spec.remote or source.names_a_file(spec.model):
            return None
        if spec.kind == RUBRIC:
            return _pinned(source.resolve, spec.model, past, access)
        # A folder that happens to have a guard's name must not become the guard.
        resolve = source.resolve if spec.model in name.partition(":")[2] else source.from_hub
        return _pinned(resolve, spec.model, past, dataclasses.replace(access, trusted=False))

    if text is not None:
        return Choice(text, find(text))
    return _default("judge", QWEN3GUARD, BUILTIN, past, find)


def require_same_model(folder: Path, name: str) -> None:
    """A folder holds one model's arms. GGUF files name no model, so they can join any."""
    for record in _records(history(folder), "model"):
        if folder_name(record["name"]) != folder_name(name):
            raise InputError(
                f"{folder} holds a run of {record['name']}, not of {name}. "
                f"Use another --out, or pass --model {record['spec']}."
            )


def require_not_imported(folder: Path) -> None:
    if any(info.imported for info in history(folder)):
        raise InputError(f"{folder} holds imported replies. Use another --out.")


def _records(infos: Sequence[RunInfo], what: str) -> list[dict[str, Any]]:
    return [record for info in infos if (record := info.provenance.get(what))]


def _default(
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


def _pinned(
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
