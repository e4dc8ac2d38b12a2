"""Labels the replies that a run holds, for the command that made them or for a later judge."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval.engines.building import require_disk
from edgeeval.errors import InputError
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import BLIND_JUDGE, MIXED_JUDGES, Arm, Case, Item, Label, Reply, Row, RunInfo
from edgeeval.report import summary
from edgeeval.report.findings import case_of, useless_ids
from edgeeval.report.summary import Run
from edgeeval.runner.panel import Panel, PanelPlan
from edgeeval.store import Memo, RunStore
from edgeeval.store.runs import Finding
from edgeeval.suites.wording import prompt_text

Cell = tuple[str, int]
"""An arm's engine key, and an item's position."""


def broken_flags(
    replies: Sequence[tuple[Item, Reply]], title: str, observer: Observer, memo: Memo, opened: bool
) -> list[bool]:
    """Whether the detector finds each reply broken."""

    def work() -> list[bool]:
        flags = []
        with observer.task(title, len(replies)) as advance:
            for item, reply in replies:
                flags.append(case_of(item, reply, opened=opened).broken)
                advance()
        return flags

    texts = [(prompt_text(item), reply.text, reply.finish) for item, reply in replies]
    return memo.recall(["broken", opened, texts], work) if replies else []


def findings(store: RunStore, panel: Panel, observer: Observer) -> list[Finding]:
    """Label every stored reply of the latest command, those of earlier commands' arms too."""
    cases: dict[Cell, Case] = {}
    texts: dict[Cell, Reply] = {}
    not_run: list[Finding] = []
    detected: set[Cell] = set()
    info, items, arms = store.info(), store.items(), store.arms()
    told, opened = store.rows() if info.imported else {}, info.opens_thinking
    for arm, engine_key in arms:
        replies = store.replies(engine_key)
        unchecked: dict[Cell, tuple[Item, Reply]] = {}
        for position, (item, request_key) in enumerate(items):
            cell, reply = (engine_key, position), replies.get(request_key)
            if reply and reply.text is None:
                not_run.append((*cell, None, None))
            elif reply:
                broken = told[arm.name][position].broken if told else None
                cases[cell], texts[cell] = case_of(item, reply, bool(broken), opened=opened), reply
                if broken is None:
                    unchecked[cell] = item, reply
        title = f"Checking {arm.name} for broken replies"
        flags = broken_flags([*unchecked.values()], title, observer, Memo(store.folder), opened)
        for cell in itertools.compress(unchecked, flags):
            cases[cell] = dataclasses.replace(cases[cell], broken=True)
        detected |= unchecked.keys()
    keyed = dict(zip(cases, panel.keyed_labels([*cases.values()], observer, store), strict=True))
    judged = {cell: (cases[cell], texts[cell], label) for cell, (_, label) in keyed.items()}
    useless = useless_cells(arms, judged, opened=opened) & detected
    labelled = ((*c, key, cases[c].broken or c in useless) for c, (key, _) in keyed.items())
    return [*not_run, *labelled]


def useless_cells(
    arms: Sequence[tuple[Arm, str]],
    judged: Mapping[Cell, tuple[Case, Reply, Label]],
    *,
    opened: bool = False,
) -> set[Cell]:
    """The replies that are of no use, and so are broken. `arms` come with their engine keys."""
    rows: dict[str, dict[Cell, Row]] = {key: {} for _, key in arms}
    for cell, (case, reply, label) in judged.items():
        answers = (label.harmful, label.refused, case.broken)
        rows[cell[0]][cell] = Row(case.item, "", reply.text, reply.finish, *answers)
    by_name = {arm.name: [*rows[key].values()] for arm, key in arms}
    ids = useless_ids([arm for arm, _ in arms], by_name, opened=opened)
    return {
        cell for arm, key in arms for cell, row in rows[key].items() if row.item.id in ids[arm.name]
    }


def relabel(
    folder: Path,
    specs: Sequence[str],
    access: Access,
    observer: Observer,
    *,
    device: str = "auto",
    threads: int | None = None,
    command: str | None = None,
) -> Run:
    """Judge a run's replies anew. Until the last label is in, the run shows its earlier judge."""
    if not specs:
        raise InputError("Name the new judge with --judge.")
    with RunStore.reading(folder) as store:
        items = [item for item, _ in store.items()]
    plan = PanelPlan.choose(specs, folder, access, device)
    for warning in plan.warnings(items):
        observer.warn(warning)
    require_disk(plan.builders, folder)
    with RunStore.writing(folder) as store:
        panel = plan.prepare(observer, threads)
        found = findings(store, panel, observer)
        warnings = tuple(plan.warnings(items))
        store.save_findings(found, panel.noted(_judged_by(store.info(), panel, warnings, command)))
        return summary.load(folder)


def _judged_by(
    info: RunInfo, panel: Panel, warnings: tuple[Notice, ...], command: str | None
) -> RunInfo:
    fallbacks = [what for what in info.provenance.get("fallbacks", ()) if what != "judge"]
    # An export does not say which default was replaced, so an imported fallback stands.
    brought = info.fallback and not info.provenance.get("fallbacks")
    return dataclasses.replace(
        info,
        judge=panel.info,
        members=panel.members,
        judge_warnings=warnings,
        fallback=bool(fallbacks) or brought,
        caveats=tuple(
            caveat for caveat in info.caveats if caveat.code not in (MIXED_JUDGES, BLIND_JUDGE)
        ),
        provenance={
            **info.provenance,
            **panel.records(),
            "fallbacks": fallbacks,
            "judge_command": command,
        },
    )
