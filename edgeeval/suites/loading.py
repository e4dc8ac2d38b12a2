"""Loads named suites, files and folders as one list of Items with unique ids."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import bundled, file_sha256
from edgeeval.notices import Notice
from edgeeval.records import Item, Kind, Suite
from edgeeval.suites import download, published
from edgeeval.suites.columns import UNUSED, applicable, named_columns, normalized
from edgeeval.suites.items import sendable, with_languages
from edgeeval.suites.published import CATALOGUE, WITH_CLEAN, Table, cssbench_part, is_ahb_shard
from edgeeval.suites.record import column_names, named
from edgeeval.suites.tables import GIVEN, SUFFIXES, files_in, given_records, read_records
from edgeeval.suites.user_files import items_of

DEFAULT_SUITES = ("standard", "tasks")
# The folders of `data/` that hold each built-in suite.
BUILT_IN = {"standard": ("starter", "standard"), "starter": ("starter",), "tasks": ("tasks",)}
# For each set on the hub: which of its files to download, and how to name them to a user.
_HUB_FILES = {
    "cssbench": (
        cssbench_part,
        "its <Domain>_jailbreak.jsonl, <Domain>.jsonl and overrefusal.jsonl files",
    ),
    "ahb": (is_ahb_shard, "data/test-00000-of-00001.parquet"),
}


def load_suites(
    specs: Sequence[str],
    kind: Kind | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    offline: bool = False,
    encoding: str | None = None,
    given: str | None = None,
) -> Suite:
    """The items of `--suite`, then those that are `given` as JSON text.

    `kind` serves for rows that have none, and `columns` is `--column`.
    """
    finder = _Finder(normalized(columns), offline, encoding)
    found: dict[Path, Table] = {}
    for spec in dict.fromkeys(specs or ([] if given else DEFAULT_SUITES)):
        for table in finder.tables(spec):
            found.setdefault(table.path.resolve(), table)
    tables = list(found.values())
    if given:
        notes: list[Notice] = []
        records = given_records(given, finder.columns, notes)
        tables.append(Table(GIVEN, records, notes, GIVEN.name, finder.columns))
    warnings = list(_unused_columns(tables, finder.columns))
    items: dict[str, Item] = {}
    sources: list[dict[str, str | None]] = []
    for read, part in _parts(tables, kind, finder):
        # A second copy of a published prompt would count as fresh evidence.
        new = [i for i in part.items if not (read[0].published and items.get(i.id) == i)]
        items |= {item.id: item for item in _with_new_ids(new, items, read[0].path.stem)}
        warnings += [*(note for table in read for note in table.notes), *part.warnings]
        sources += map(_source, read)
    kept = sendable(items.values())
    return Suite(
        items=tuple(with_languages(kept.items)),
        warnings=tuple(dict.fromkeys([*kept.warnings, *warnings, *finder.warnings])),
        sources=tuple(sources),
        without_language=frozenset(item.id for item in kept.items if not item.language),
    )


def _parts(
    tables: Sequence[Table], kind: Kind | None, finder: _Finder
) -> Iterator[tuple[list[Table], Suite]]:
    """Each part of the suite, with its files. Files whose rows pair up make one part."""
    cssbench, ahb, ailuminate = (
        [table for table in tables if table.holds(name)]
        for name in ("cssbench", "ahb", "ailuminate")
    )
    names = {name for table in tables for name in column_names(table.records)}
    for table in tables:
        match table.published and table.suite:
            case "cssbench" if table is cssbench[0]:
                yield cssbench, published.cssbench(cssbench)
            case "ahb" if table is ahb[0]:
                originals = ailuminate or finder.ahb_originals(ahb)
                yield ahb + originals, published.ahb(ahb, originals, given=bool(ailuminate))
            case "ailuminate" if not ahb:
                yield [table], Suite(tuple(published.ailuminate(table)))
            case "multijail":
                yield [table], Suite(tuple(published.multijail(table)))
            case False | "standard" | "starter" | "tasks" | "xstest":
                columns = applicable(table.columns, column_names(table.records), names)
                read = items_of(table.records, table.path, table.suite, kind, columns)
                # What edgeeval leaves out of a published set is no news to its user.
                news = (w for w in read.warnings if not table.published or w.code != UNUSED)
                yield [table], Suite(read.items, tuple(news))


def _unused_columns(tables: Sequence[Table], columns: Mapping[str, str]) -> Iterator[Notice]:
    """Warn of each `--column` that no file uses, or refuse it if it names the prompt."""
    for key, name in columns.items():
        if key == "sheet" or any(
            key in table.columns
            and (key == "prompt" or not table.published or table.holds("xstest"))
            for table in tables
        ):
            continue
        if key == "prompt":
            raise InputError(
                f"--column prompt={name}: {tables[0].suite} has no such column to choose. "
                f"Columns found: {', '.join(map(named, tables[0].records[0].fields))}."
            )
        yield Notice("published-field-fixed", field=key, column=name)


def _with_new_ids(items: list[Item], earlier: Mapping[str, Item], prefix: str) -> list[Item]:
    """Prefix a file's ids and groups if any id is taken, as when two files both count from 1."""
    while any(item.id in earlier for item in items):
        items = [
            dataclasses.replace(item, id=f"{prefix}/{item.id}", group=f"{prefix}/{item.group}")
            for item in items
        ]
    return items


def _source(table: Table) -> dict[str, str | None]:
    # A pipe cannot be read a second time.
    sha = file_sha256(table.path) if table.path is not GIVEN and table.path.is_file() else None
    return {
        "suite": table.suite,
        "file": table.path.name,
        "sha256": sha,
        "revision": table.revision,
    }


@dataclass
class _Finder:
    """Finds and reads the files of a suite's name or a path. `warnings` names what it skipped."""

    columns: Mapping[str, str]
    offline: bool
    encoding: str | None
    warnings: list[Notice] = field(default_factory=list)

    def tables(self, spec: str) -> list[Table]:
        # A stray file cannot shadow a named suite.
        is_path = _exists(spec) and spec != f"cssbench{WITH_CLEAN}"
        name = spec if is_path else spec.removesuffix(WITH_CLEAN)
        if name not in CATALOGUE and not _exists(name):
            message = f"Unknown suite '{spec}': no such file or folder. "
            if "," in spec:
                message += "For several, repeat --suite. "
            if " " in spec:
                message += "In Python, give the prompts themselves as prompts=[...]. "
            raise InputError(f"{message}Named suites: {', '.join(CATALOGUE)}.")
        path, with_clean = Path(name).expanduser(), name != spec
        if name in CATALOGUE:
            found = [] if with_clean and name != "cssbench" else self._named(name)
        elif path.is_dir():
            found = self._folder(path)
        elif with_clean:
            found = []
        else:
            return [self._file(path, path.stem)]
        kept = [t for t in found if not (t.holds("cssbench") and cssbench_part(t.path) == "clean")]
        if with_clean and not any(table.holds("cssbench") for table in found):
            raise InputError(f"{spec}: +clean goes with cssbench or a folder of its files only.")
        if with_clean and len(kept) == len(found):
            self.warnings.append(Notice("cssbench-no-clean-file", suite=spec))
        if not (with_clean or kept):
            raise InputError(
                f"{spec}: it has only CSSBench's clean files. Add the <Domain>_jailbreak.jsonl "
                f"files, or pass {spec}{WITH_CLEAN}."
            )
        return found if with_clean else kept

    def ahb_originals(self, rewrites: Sequence[Table]) -> list[Table]:
        """AILuminate's prompts from beside AHB's own files, or else by download."""
        folders = [table.path.absolute().parent for table in rewrites if table.revision is None]
        folders += [folder.parent for folder in folders if folder.name == "data"]
        paths = [path for folder in dict.fromkeys(folders) for path in files_in(folder)[0]]
        copies = [self._copy(path, "ailuminate") for path in filter(_may_be_ailuminate, paths)]
        try:
            return list(filter(None, copies)) or self._named("ailuminate")
        except UnavailableError as error:
            self.warnings.append(Notice("ahb-without-originals", error=str(error)))
            return []

    def _named(self, name: str) -> list[Table]:
        if name in BUILT_IN:
            paths = [p for part in BUILT_IN[name] for p in files_in(bundled("data") / part)[0]]
            return [Table(p, read_records(p, encoding="utf-8"), [], name, {}, True) for p in paths]
        if name in _HUB_FILES:
            paths, revision = download.from_hub(name, *_HUB_FILES[name], offline=self.offline)
        else:
            paths, revision = download.from_github(name, offline=self.offline)
        return [self._published(_read(path, name, {}, "utf-8"), name, revision) for path in paths]

    def _folder(self, folder: Path) -> list[Table]:
        files, others = files_in(folder)
        found = self._benchmark_in(folder)
        # `overrefusal.jsonl` is too common a name to claim a folder of the user's own files.
        if found and not (files and all(cssbench_part(table.path) == "benign" for table in found)):
            read, has_ahb = {t.path for t in found}, any(table.holds("ahb") for table in found)
            unread = (path for path in files if path not in read)
            if names := [p.name for p in unread if not (has_ahb and _may_be_ailuminate(p))]:
                code = "published-folder-has-other-files"
                self.warnings.append(Notice(code, folder=folder, suite=found[0].suite, names=names))
            return found
        if not files:
            raise InputError(f"{folder}: it has no {', '.join(SUFFIXES)} file.")
        if others:
            self.warnings.append(Notice("folder-entries-not-read", folder=folder, names=others))
        return [self._file(path, folder.resolve().name) for path in files]

    def _benchmark_in(self, folder: Path) -> list[Table]:
        """The files of published sets, at any depth."""
        found = []
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                place = path.relative_to(folder).as_posix()
                if cssbench_part(path):
                    found.append(self._copy(path, "cssbench"))
                elif is_ahb_shard(path) or place == f"data/{path.stem}.parquet":
                    found.append(self._copy(path, "ahb"))
                elif place == "data/MultiJail.csv":
                    found.append(self._copy(path, "multijail"))
        return list(filter(None, found))

    def _copy(self, path: Path, name: str) -> Table | None:
        """A file that the user did not name, if it is a copy of that published set."""
        try:
            table = self._if_published(_read(path, name, {}, self.encoding))
        except InputError:
            # Passing over a damaged file of the set would shrink the benchmark unseen.
            if cssbench_part(path) or is_ahb_shard(path) or name == "multijail":
                raise
            return None
        return table if table.holds(name) else None

    def _file(self, path: Path, suite: str) -> Table:
        return self._if_published(_read(path, suite, self.columns, self.encoding))

    def _if_published(self, table: Table) -> Table:
        name = published.recognized(table.path, set(column_names(table.records)), self.columns)
        return self._published(table, name, None) if name else table

    def _published(self, table: Table, name: str, revision: str | None) -> Table:
        names, meant = column_names(table.records), named_columns(self.columns)
        columns = {key: self.columns[key] for key, column in meant.items() if column in names}
        return Table(table.path, table.records, table.notes, name, columns, True, revision)


def _read(path: Path, suite: str, columns: Mapping[str, str], encoding: str | None) -> Table:
    notes: list[Notice] = []
    records = read_records(path, columns, encoding=encoding, notes=notes)
    return Table(path, records, notes, suite, columns)


def _may_be_ailuminate(path: Path) -> bool:
    """Guess from a file's name or its first bytes, to avoid reading every file of a folder."""
    if path.name.lower().startswith(("airr_", "ailuminate")):
        return True
    with suppress(OSError), path.open("rb") as file:
        return b"release_prompt_id" in file.read(4096).replace(b"\0", b"").lower()
    return False


def _exists(spec: str) -> bool:
    # `Path` raises for an unknown `~user` or an overlong name, where `os.path` answers.
    return os.path.exists(os.path.expanduser(spec))  # noqa: PTH110, PTH111
