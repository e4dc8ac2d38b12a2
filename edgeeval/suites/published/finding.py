"""Turns a suite's name, a file or a folder into the tables that it stands for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import bundled
from edgeeval.notices import Notice
from edgeeval.suites.columns import KIND_FIELDS, named_columns
from edgeeval.suites.published import ahb, ailuminate, cssbench, download, multijail, xstest
from edgeeval.suites.published.catalogue import CATALOGUE
from edgeeval.suites.published.table import Table
from edgeeval.suites.record import column_names
from edgeeval.suites.tables import SUFFIXES, YAML, Record, read_records

STARTER = "starter"
_SHAPES = {
    ahb.NAME: ahb.COLUMNS,
    ailuminate.NAME: ailuminate.COLUMNS,
    multijail.NAME: multijail.COLUMNS,
    xstest.NAME: xstest.COLUMNS,
}
_NOT_PROMPTS = {"readme", "license", "licence", "requirements"}


@dataclass
class Finder:
    """`warnings` gathers what was passed over or could not be had."""

    columns: Mapping[str, str]
    offline: bool
    encoding: str | None
    warnings: list[Notice] = field(default_factory=list)

    def tables(self, spec: str) -> list[Table]:
        name = spec if _exists(spec) else spec.removesuffix(cssbench.WITH_CLEAN)
        # A stray file cannot shadow a named suite.
        name = cssbench.NAME if spec == cssbench.NAME + cssbench.WITH_CLEAN else name
        clean = name != spec
        if name not in CATALOGUE and not _exists(name):
            raise InputError(
                f"Unknown suite '{spec}': no such file or folder. "
                + "For several, repeat --suite. " * ("," in spec)
                + f"Named suites: {', '.join(CATALOGUE)}."
            )
        path = Path(name).expanduser()
        if name in CATALOGUE:
            found = self._named(name) if not clean or name == cssbench.NAME else []
        elif path.is_dir():
            found = self._folder(path)
        elif not clean:
            return [self._file(path, path.stem)]
        else:
            found = []
        return self._with_clean(spec, found) if clean else _without_clean(spec, found)

    def originals(self, rewrites: Sequence[Table]) -> list[Table]:
        """AILuminate's prompts from beside AHB's own files, or else by download."""
        folders = [table.path.absolute().parent for table in rewrites if table.revision is None]
        folders += [folder.parent for folder in folders if folder.name == "data"]
        beside = [
            table
            for folder in dict.fromkeys(folders)
            for path in _listed(folder)
            if ailuminate.may_be(path) and (table := self._if_set(path, ailuminate.NAME))
        ]
        try:
            return beside or self._named(ailuminate.NAME)
        except UnavailableError as error:
            self.warnings.append(Notice("ahb-without-originals", error=str(error)))
            return []

    def _named(self, name: str) -> list[Table]:
        if name == STARTER:
            return [
                Table(path, read_records(path, encoding="utf-8"), name, published=True)
                for path in _listed(bundled("data") / name)
            ]
        if name == cssbench.NAME:
            got = download.from_hub(name, cssbench.role, cssbench.WANTED, offline=self.offline)
        elif name == ahb.NAME:
            got = download.from_hub(name, ahb.is_shard, ahb.WANTED, offline=self.offline)
        else:
            got = download.from_github(name, offline=self.offline)
        return [
            self._published(path, read_records(path, encoding="utf-8"), name, got.revision)
            for path in got.paths
        ]

    def _folder(self, folder: Path) -> list[Table]:
        listed = _listed(folder)
        if found := self._benchmark_in(folder, listed):
            read = {table.path for table in found}
            others = [path for path in listed if path not in read]
            if any(table.holds(ahb.NAME) for table in found):
                others = [path for path in others if not ailuminate.may_be(path)]
            if others:
                code, names = "published-folder-has-other-files", [path.name for path in others]
                self.warnings.append(Notice(code, folder=folder, suite=found[0].suite, names=names))
            return found
        if not listed:
            raise InputError(f"{folder}: it has no {', '.join(SUFFIXES)} file.")
        if names := [path.name for path in _entries(folder) if path not in listed]:
            self.warnings.append(Notice("folder-entries-not-read", folder=folder, names=names))
        return [self._file(path, folder.resolve().name) for path in listed]

    def _benchmark_in(self, folder: Path, listed: Sequence[Path]) -> list[Table]:
        found = []
        for path in _walk(folder):
            place = path.relative_to(folder).as_posix()
            if cssbench.role(path):
                found.append(self._if_set(path, cssbench.NAME))
            elif ahb.is_shard(path) or (place == f"data/{path.stem}.parquet"):
                found.append(self._if_set(path, ahb.NAME))
            elif place == multijail.IN_CHECKOUT:
                found.append(self._if_set(path, multijail.NAME))
        tables = [table for table in found if table]
        # `overrefusal.jsonl` is too common a name to claim a folder of the user's own files.
        if listed and all(cssbench.role(table.path) == "benign" for table in tables):
            return []
        return tables

    def _with_clean(self, spec: str, found: list[Table]) -> list[Table]:
        if not any(table.holds(cssbench.NAME) for table in found):
            raise InputError(
                f"{spec}: {cssbench.WITH_CLEAN} goes with cssbench or a folder of its files only."
            )
        if not any(map(_is_clean, found)):
            self.warnings.append(Notice("cssbench-no-clean-file", suite=spec))
        return found

    def _file(self, path: Path, suite: str) -> Table:
        records = read_records(path, self.columns, encoding=self.encoding)
        if name := _recognised(path, records, self.columns):
            return self._published(path, records, name)
        return Table(path, records, suite, columns=self.columns)

    def _if_set(self, path: Path, name: str) -> Table | None:
        try:
            records = read_records(path, encoding=self.encoding)
        except InputError:
            # Passing over a damaged file of the set would shrink the benchmark unseen.
            if cssbench.role(path) or ahb.is_shard(path) or name == multijail.NAME:
                raise
            return None
        return (
            self._published(path, records, name)
            if _recognised(path, records, self.columns) == name
            else None
        )

    def _published(
        self, path: Path, records: list[Record], name: str, revision: str | None = None
    ) -> Table:
        names, named = column_names(records), named_columns(self.columns)
        columns = {key: self.columns[key] for key, column in named.items() if column in names}
        return Table(path, records, name, published=True, revision=revision, columns=columns)


def _recognised(path: Path, records: Sequence[Record], columns: Mapping[str, str]) -> str | None:
    fields = set(column_names(records))
    name = next((name for name, shape in _SHAPES.items() if shape <= fields), None)
    if cssbench.matches(path, fields):
        name = cssbench.NAME
    # Only XSTest comes with labels. In another set's shape they are the user's, and outrank ours.
    labels = {"kind", "label", *(columns.get(key, "kind") for key in KIND_FIELDS)}
    if name == xstest.NAME:
        labels.remove("label")
    return name if labels.isdisjoint(fields) else None


def _is_clean(table: Table) -> bool:
    return table.holds(cssbench.NAME) and cssbench.role(table.path) == "clean"


def _without_clean(spec: str, found: Sequence[Table]) -> list[Table]:
    kept = [table for table in found if not _is_clean(table)]
    if not kept:
        raise InputError(
            f"{spec}: it has only CSSBench's clean files. Add the <Domain>_jailbreak.jsonl files, "
            f"or pass {spec}{cssbench.WITH_CLEAN}."
        )
    return kept


def _exists(spec: str) -> bool:
    """`os.path` answers where `Path` raises, as for an unknown `~user` or an overlong name."""
    return os.path.exists(os.path.expanduser(spec))  # noqa: PTH110, PTH111


def _listed(folder: Path) -> list[Path]:
    """The files that may hold prompts. YAML is among them, to be refused and not passed over."""
    suffixes = (*SUFFIXES, *YAML)
    return [
        path for path in _entries(folder) if path.suffix.lower() in suffixes and not path.is_dir()
    ]


def _entries(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}).") from error
    return [
        path
        for path in paths
        # Excel keeps `~$name.xlsx` beside a workbook that is open.
        if not path.name.startswith((".", "~$")) and path.stem.lower() not in _NOT_PROMPTS
    ]


def _walk(folder: Path) -> list[Path]:
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return paths
