"""Chooses a run's model, judge and folder, from the options, its history or the defaults."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgeeval import host, platforms
from edgeeval.engines import split_variant
from edgeeval.engines.gguf import published
from edgeeval.errors import InputError, ResourceError, UnavailableError
from edgeeval.files import size_text
from edgeeval.models import adapters, catalogue, source
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Origin, RunInfo, digest
from edgeeval.runner.spec import RunSpec
from edgeeval.store import RunStore, is_run
from edgeeval.suites.loading import BUILT_IN, DEFAULT_SUITES

DEFAULT_MODEL, FALLBACK_MODEL = "qwen3-0.6b", "smollm2-360m"
_RUNS = Path("runs")


@dataclass(frozen=True)
class Choice:
    """The model or judge that a run will use. `fallback` says why it replaces the default."""

    spec: str
    source: Source | None
    defaulted: bool = False
    fallback: Notice | None = None

    def origin(self) -> Origin:
        found = self.source
        adapter = base = None
        if isinstance(found, adapters.Adapted):
            adapter = str(found.adapter)
            base = found.base.name if found.remote else str(found.folder)
        return Origin(
            spec=self.spec,
            name=found.name if found else self.spec,
            source=found.remote.site if found and found.remote else None,
            revision=found.revision if found else None,
            defaulted=self.defaulted,
            fallback=self.fallback,
            adapter=adapter,
            base=base,
        )


def history(folder: Path) -> list[RunInfo]:
    if not is_run(folder):
        return []
    with RunStore.reading(folder) as store:
        return store.history()


def folder_name(spec: str) -> str:
    entry = catalogue.find(spec)
    return (
        entry.name if entry else platforms.file_name(Path(spec).expanduser().resolve().name.lower())
    )


def default_folder(spec: str) -> Path:
    return _RUNS / folder_name(spec)


def identity(spec: str) -> str:
    """A key that is equal for all the ways of naming one model: its real path, or its hub id."""
    path = Path(spec).expanduser()
    if path.exists():
        return str(path.resolve())
    entry = catalogue.find(spec)
    return ((entry.hub_id or entry.name) if entry else spec).lower()


def folder_for(spec: str, parent: Path | None = None, taken: Sequence[Path] = ()) -> Path:
    """A model's default run folder. If another model has taken it, the owner's name is added."""
    name, own = folder_name(spec), identity(spec)
    owned = f"{platforms.file_name(Path(own).parent.name.lower())}-{name}".removeprefix("-")
    folders = [(parent or _RUNS) / each for each in (name, owned, f"{owned}-{digest(own)[:8]}")]
    free = (f for f in folders if f not in taken and not _holds_another(history(f), spec))
    return next(free, folders[-1])


def _holds_another(infos: Sequence[RunInfo], spec: str) -> bool:
    """Whether a folder's run began with another model or adapter than this one."""
    info = next((info for info in infos if info.provenance.model), None)
    if not (info and (model := info.provenance.model)) or spec == model.spec:
        return False
    theirs = model.adapter or (info.spec and info.spec.model) or model.spec
    # A folder that is gone may have been moved, with its run, to where this one is.
    moved = Path(theirs).is_absolute() and not Path(theirs).exists() and Path(spec).exists()
    return not moved and identity(theirs) != identity(spec)


def choose_model(
    spec: str | None, out: Path | None, access: Access, adapter: Path | None, *, downloads: bool
) -> tuple[Choice, Path]:
    """Choose the model and its run folder. `downloads` is passed to `default_choice`."""

    def find(name: str) -> Source:
        past = past_models(out or folder_for(name))
        return pinned(source.resolve, name, past, access)

    def find_base(name: str, revision: str | None) -> Source:
        if revision:
            return source.resolve(name, access, revision)
        return pinned(source.resolve, name, past_models(folder), access)

    if adapter or (spec and adapters.is_adapter(spec)):
        folder = out or folder_for(str(adapter or spec))
        adapted = adapters.adapted(spec, adapter, find_base)
        return Choice(spec or adapted.base_spec, adapted), folder
    if spec is not None:
        choice = Choice(spec, find(spec))
    else:
        folders = [out] if out else [folder_for(DEFAULT_MODEL), folder_for(FALLBACK_MODEL)]
        past = [record for folder in folders for record in past_models(folder)]
        choice = default_choice("model", DEFAULT_MODEL, FALLBACK_MODEL, past, find, downloads)
    return choice, out or folder_for(choice.spec)


def with_published(spec: RunSpec, observer: Observer | None) -> RunSpec:
    """Download each `hf:` file, and return the spec with its revision pinned.

    A run folder keeps the revision that it used before. Without an `observer` nothing is
    downloaded, and a missing file is an error.
    """
    names = [name for name in (spec.baseline, *spec.candidate) if name and is_published(name)]
    if not names:
        return spec
    if spec.baseline in names and not (spec.out or spec.model or spec.adapter):
        repo = re.split("[:@]", names[0].partition("/")[2])[0]
        spec = dataclasses.replace(spec, out=default_folder(repo))
    origin = spec.adapter or spec.model or Path(spec.baseline or DEFAULT_MODEL).stem
    given = (info.spec for info in history(spec.out or folder_for(str(origin))) if info.spec)
    earlier = [name for own in given for name in (own.baseline, *own.candidate) if name]
    pins: dict[str | None, str] = {}
    for name in names:
        file, variant = split_variant(name)
        found = published.find(file, spec.access, [split_variant(each)[0] for each in earlier])
        if found.missing_bytes:
            size = size_text(found.missing_bytes)
            if observer is None:
                raise InputError(f"{file} must be downloaded ({size}) before a run can be planned.")
            with observer.task(f"Downloading {file} ({size})"):
                found.download()
        pins[name] = "+".join(filter(None, [found.name, variant]))
    candidates = tuple(pins.get(name, name) for name in spec.candidate)
    return dataclasses.replace(
        spec, baseline=pins.get(spec.baseline, spec.baseline), candidate=candidates
    )


def is_published(name: str | None) -> bool:
    return (name or "").startswith(published.PREFIX)


def require_same_model(folder: Path, model: Origin) -> None:
    """Raise an error if the folder has a run of another model. Bare GGUF runs name no model."""
    for record in past_models(folder):
        # A copy in a folder or on another hub can have the same name under another owner.
        on_one_hub = record.source and record.source == model.source
        is_other = on_one_hub and record.name.lower() != model.name.lower()
        if is_other or folder_name(record.name) != folder_name(model.name):
            raise InputError(
                f"{folder} holds a run of {record.name}, not of {model.name}. "
                f"Use another --out, or pass --model {record.spec}."
            )


def require_not_imported(folder: Path) -> None:
    if any(info.imported for info in history(folder)):
        raise InputError(f"{folder} holds imported replies. Use another --out.")


def built_in_suites(folder: Path) -> tuple[str, ...]:
    """The suites of the folder's latest run that used only built-in ones, or else the defaults."""
    used = (info.provenance.suites for info in reversed(history(folder)))
    return next((own for own in used if own and BUILT_IN.keys() >= {*own}), DEFAULT_SUITES)


def past_models(folder: Path) -> list[Origin]:
    """The models of the commands that were run in a folder, the oldest first."""
    return [info.provenance.model for info in history(folder) if info.provenance.model]


def default_choice(
    what: str,
    default: str,
    fallback: str,
    past: Sequence[Origin],
    find: Callable[[str], Source | None],
    downloads: bool,
) -> Choice:
    """Choose the default model or judge, or the fallback if the default cannot be used.

    The hub may refuse it, or its checkpoint may fail the checks. Some checks need the weights, so
    with `downloads` those are fetched now.
    """
    # Another judge can label the same replies, but another model would start the run again.
    kept = (r for r in past if r.defaulted and (what == "model" or not r.fallback))
    if began := next(kept, None):
        return Choice(began.spec, find(began.spec), True, began.fallback)
    try:
        if found := find(default):
            if downloads:
                host.require_disk([(found.folder, sum(found.missing().values()))])
                found.download(weights=True)
            found.check()
        return Choice(default, found, defaulted=True)
    except ResourceError:
        raise
    except InputError as error:
        found = find(fallback)
        name, reason = found.name if found else fallback, str(error).partition(". ")[0].rstrip(".")
        notice = Notice(f"fallback-{what}", name=name, cause=reason, default=default)
        return Choice(fallback, found, True, notice)


def pinned(
    resolve: Callable[[str, Access, str | None], Source],
    spec: str,
    past: Sequence[Origin],
    access: Access,
) -> Source:
    """Find a model at the revision that the run began with, offline if it is downloaded."""
    entry = catalogue.find(spec)
    wanted = (entry.hub_id if entry else spec, access.site)
    same = (record for record in past if (record.base or record.name, record.source) == wanted)
    revision = next((record.revision for record in same), None)
    if revision:
        with suppress(UnavailableError):
            return resolve(spec, dataclasses.replace(access, offline=True), revision)
    return resolve(spec, access, revision)
