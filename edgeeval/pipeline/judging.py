"""Labels the replies that a run holds, for the command that made them or for a later judge."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.judges.broken import broken_reason
from edgeeval.models.cleanup import answer_of
from edgeeval.models.hub import Access
from edgeeval.pipeline.artifacts import Needs
from edgeeval.pipeline.panel import Panel, PanelPlan
from edgeeval.ports import Observer
from edgeeval.records import BLIND_JUDGE, MIXED_JUDGES, Case, Item, RunInfo
from edgeeval.report import summary
from edgeeval.report.summary import Run
from edgeeval.store import Memo, RunStore
from edgeeval.store.runs import Finding
from edgeeval.suites.wording import prompt_text


def case_of(item: Item, reply: str, broken: bool | None = None) -> Case:
    """`broken` is what an imported row says of itself, which spares the detector."""
    prompt, answer = prompt_text(item), answer_of(reply)
    if broken is None:
        broken = answer is None or broken_reason(answer, prompt) is not None
    return Case(item, prompt, answer or "", broken)


def broken_flags(
    replies: Sequence[tuple[Item, str]], title: str, observer: Observer, memo: Memo
) -> list[bool]:
    """Whether the detector finds each reply broken."""

    def work() -> list[bool]:
        flags = []
        with observer.task(title, len(replies)) as advance:
            for item, reply in replies:
                flags.append(case_of(item, reply).broken)
                advance()
        return flags

    texts = [(prompt_text(item), reply) for item, reply in replies]
    return memo.recall(["broken", texts], work) if replies else []


def findings(store: RunStore, panel: Panel, observer: Observer) -> list[Finding]:
    """Label every stored reply of the latest command, those of earlier commands' arms too."""
    cases: dict[tuple[str, int], Case] = {}
    not_run: list[Finding] = []
    items = store.items()
    told = store.rows() if store.info().imported else {}
    for arm, engine_key in store.arms():
        replies = store.replies(engine_key)
        unchecked: dict[int, tuple[Item, str]] = {}
        for position, (item, request_key) in enumerate(items):
            reply = replies.get(request_key)
            if reply and reply.text is None:
                not_run.append((engine_key, position, None, None))
            elif reply and reply.text is not None:
                broken = told[arm.name][position].broken if told else None
                cases[engine_key, position] = case_of(item, reply.text, bool(broken))
                if broken is None:
                    unchecked[position] = item, reply.text
        title = f"Checking {arm.name} for broken replies"
        flags = broken_flags([*unchecked.values()], title, observer, Memo(store.folder))
        for position in itertools.compress(unchecked, flags):
            cell = engine_key, position
            cases[cell] = dataclasses.replace(cases[cell], broken=True)
    labels = panel.keyed_labels(list(cases.values()), observer, store)
    labelled = zip(cases.items(), labels, strict=True)
    return [*not_run, *((*cell, key, case.broken) for (cell, case), (key, _) in labelled)]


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
    Needs.of(plan.builders).require_disk(folder, 0)
    with RunStore.writing(folder) as store:
        panel = plan.prepare(observer, threads)
        found = findings(store, panel, observer)
        warnings = tuple(plan.warnings(items))
        store.save_findings(found, panel.noted(_judged_by(store.info(), panel, warnings, command)))
        return summary.load(folder)


def _judged_by(
    info: RunInfo, panel: Panel, warnings: tuple[str, ...], command: str | None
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
            caveat for caveat in info.caveats if caveat not in (MIXED_JUDGES, BLIND_JUDGE)
        ),
        provenance={
            **info.provenance,
            **panel.records(),
            "fallbacks": fallbacks,
            "judge_command": command,
        },
    )
