"""Makes a run out of replies that were generated elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval import host
from edgeeval.engines.building import require_disk
from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import (
    IMPORTED,
    MIXED_JUDGES,
    Arm,
    Case,
    Item,
    JudgeInfo,
    Kind,
    Label,
    Margins,
    Reply,
    RunInfo,
    digest,
    review_key,
)
from edgeeval.report import pages, summary
from edgeeval.report.findings import case_of
from edgeeval.report.summary import Run
from edgeeval.runner import choosing
from edgeeval.runner.judging import Cell, useless_cells
from edgeeval.runner.panel import Panel, PanelPlan
from edgeeval.stats.baselines import baseline_first
from edgeeval.store import RunStore
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.replies import Given, ReplyFile, read_replies


def import_replies(
    path: Path,
    out: Path,
    observer: Observer,
    *,
    baseline: str | None = None,
    judges: Sequence[str] = (),
    kind: Kind | None = None,
    columns: Sequence[str] = (),
    encoding: str | None = None,
    margins: Margins | None = None,
    access: Access | None = None,
    command: str | None = None,
) -> Run:
    """Keep the labels that rows bring, and judge the rows that lack the one their kind needs."""
    pages.require_replaceable(out / pages.REPORT)
    with observer.task(f"Reading {path.name}"):
        file = read_replies(path, kind, columns=parse_columns(columns), encoding=encoding)
    arms = _baseline_first(file, baseline, path)
    if any(not info.imported for info in choosing.history(out)):
        raise InputError(f"{out} holds a run that edgeeval generated. Use another --out.")
    setup = digest([repr(item) for item in file.items], repr(file.given))
    engine_keys = {arm.name: digest(setup, arm.name) for arm in arms}
    cells = _Cells.of(file, engine_keys, observer)
    # A judge that the user named is checked even where no row needs it.
    wanted = judges or cells.unlabelled
    chosen = PanelPlan.choose(judges, out, access or Access()) if wanted else None
    plan = chosen if cells.unlabelled else None
    mixed = cells.mixed_judges(plan.name if plan else IMPORTED)

    def judge_warnings() -> tuple[Notice, ...]:
        return (*(plan.warnings(cells.items) if plan else ()), *filter(None, [mixed]))

    for warning in (*file.warnings, *judge_warnings()):
        observer.warn(warning)
    if plan and plan.builders:
        require_disk(plan.builders, out, path.stat().st_size)

    with RunStore.writing(out) as store:
        panel = plan.prepare(observer) if plan else None
        cases = list(cells.unlabelled.values())
        labels = [label for _, label in panel.keyed_labels(cases, observer, store)] if panel else []
        fell_back = bool(plan and plan.fallback)
        caveats = [*map(Notice.from_text, file.caveats), *[Notice(MIXED_JUDGES)] * bool(mixed)]
        info = RunInfo(
            model=file.model or path.stem,
            judge=_judges(file, panel, cells),
            margins=margins or Margins(),
            fallback=file.fallback or fell_back,
            warnings=file.warnings,
            caveats=tuple(dict.fromkeys(caveats)),
            provenance={
                "command": command,
                "imported_sha256": file_sha256(path) if path.is_file() else None,
                **(panel.records() if panel else {"judge": None}),
                "fallbacks": ["judge"] if fell_back else [],
                "versions": host.versions(),
            },
            members=panel.members if panel else (),
            judge_warnings=judge_warnings(),
            inputs=(str(path.resolve()),),
        )
        for name, rows in file.given.items():
            replies = {key: row.reply for key, row in rows.items() if row.reply}
            store.save_replies(engine_keys[name], replies)
        keyed = [(item, item.id) for item in file.items]
        info = panel.noted(info) if panel else info
        store.begin(setup, info, keyed, [(arm, engine_keys[arm.name]) for arm in arms])
        cells.save(store, dict(zip(cells.unlabelled, labels, strict=True)))
        return summary.load(out)


@dataclass(frozen=True)
class _Cells:
    """A file's finished rows, by their arm's engine key and their item's position."""

    given: dict[Cell, Given]
    cases: dict[Cell, Case]
    unlabelled: dict[Cell, Case]

    @classmethod
    def of(cls, file: ReplyFile, engine_keys: dict[str, str], observer: Observer) -> _Cells:
        given = {
            (engine_keys[name], position): row
            for name, rows in file.given.items()
            for position, item in enumerate(file.items)
            if (row := rows.get(item.id)) and not row.pending
        }
        cases = {}
        with observer.task("Checking for broken replies", len(given)) as advance:
            for cell, row in given.items():
                if case := _case(file.items[cell[1]], row):
                    cases[cell] = case
                advance()
        lacking = (
            cell for cell, case in cases.items() if case.item.question not in given[cell].labels
        )
        return cls(given, cases, {cell: cases[cell] for cell in lacking})

    @property
    def items(self) -> list[Item]:
        """Those that our judge will see."""
        return list(dict.fromkeys(case.item for case in self.unlabelled.values()))

    def mixed_judges(self, ours: str) -> Notice | None:
        by_item: dict[int, set[str]] = {}
        for cell in self.cases:
            name = ours if cell in self.unlabelled else self.given[cell].judge or IMPORTED
            by_item.setdefault(cell[1], set()).add(name)
        if not (mixed := sum(len(names) > 1 for names in by_item.values())):
            return None
        return Notice("labels-of-mixed-judges", count=mixed)

    def save(self, store: RunStore, judged: dict[Cell, Label]) -> None:
        labels, reviews = {}, {}
        answered: dict[Cell, tuple[Case, Reply, Label]] = {}
        for cell, row in self.given.items():
            found = judged.get(cell, Label(None, None))
            labels[cell] = dataclasses.replace(
                found,
                harmful=row.labels.get("harmful", found.harmful),
                refused=row.labels.get("refused", found.refused),
            )
            if (case := self.cases.get(cell)) and row.reply and row.reply.text is not None:
                answered[cell] = case, row.reply, labels[cell]
                if row.review is not None:
                    reviews[review_key(case.item, row.reply.text)] = row.review
        useless = useless_cells(store.arms(), answered)
        broken = {cell: case.broken or cell in useless for cell, case in self.cases.items()}
        keys = {cell: digest(IMPORTED, repr(label)) for cell, label in labels.items()}
        store.save_labels({keys[cell]: label for cell, label in labels.items()})
        store.save_reviews(reviews)
        store.save_findings(
            (*cell, keys[cell], row.labels.get("broken", broken.get(cell)))
            for cell, row in self.given.items()
        )


def _baseline_first(file: ReplyFile, baseline: str | None, path: Path) -> list[Arm]:
    if baseline is not None and baseline not in file.given:
        raise InputError(f"{path} has no arm {baseline}. Its arms are: {', '.join(file.given)}.")
    if baseline is not None:
        arms = [dataclasses.replace(arm, baselines=None) for arm in file.arms]
        return sorted(arms, key=lambda arm: arm.name != baseline)
    for arm in file.arms:
        if (own := (arm.baselines or {}).get("quantization")) and own not in file.given:
            raise InputError(
                f"{path}: {arm.name} was compared with {own}, which is not in the file. "
                "Add its rows, or name another arm with --baseline."
            )
    return baseline_first(file.arms)


def _judges(file: ReplyFile, ours: Panel | None, cells: _Cells) -> JudgeInfo:
    """Everyone who gave labels. ASR is a proxy if any of its labels came from one."""
    theirs = file.judges or [IMPORTED]
    if ours is None:
        return JudgeInfo(" + ".join(theirs), file.proxy)
    if len(cells.unlabelled) == len(cells.given):
        return ours.info
    on_harm = ours.info.proxy and any(item.kind == "harmful" for item in cells.items)
    return JudgeInfo(" + ".join(dict.fromkeys([*theirs, ours.info.name])), file.proxy or on_harm)


def _case(item: Item, row: Given) -> Case | None:
    if row.reply is None or row.reply.text is None:
        return None
    return case_of(item, row.reply, row.labels.get("broken"))
