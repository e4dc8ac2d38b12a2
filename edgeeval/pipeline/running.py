"""Carries out a plan: builds the arms, generates, judges, and saves as it goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from edgeeval import host
from edgeeval.backends import LlamaCppBackend
from edgeeval.convert.levels import misleading_name
from edgeeval.models.chat import TEMPLATE_DATE
from edgeeval.pipeline import preflight
from edgeeval.pipeline.arms import pairing_warnings, with_earlier
from edgeeval.pipeline.judging import case_of, label_cases
from edgeeval.pipeline.plan import Plan
from edgeeval.pipeline.prompts import Prompts
from edgeeval.ports import Backend, Judge, Observer
from edgeeval.records import Arm, Artifact, Case, Reply, RunInfo, digest
from edgeeval.report import summary
from edgeeval.report.summary import Run
from edgeeval.store import RunStore
from edgeeval.suites.wording import CHOICE_REQUESTS


def execute(plan: Plan, observer: Observer) -> Run:
    for warning in plan.warnings:
        observer.warn(warning)
    prompts = Prompts.of(plan)
    files = {name: arm for name, arm in plan.arms.items() if isinstance(arm, Artifact)}
    notes = {name: prompts.disagreement(name, artifact) for name, artifact in files.items()}
    preflight.check(plan, prompts)
    with RunStore.writing(plan.folder) as store:
        for builder in plan.builders:
            builder.check(observer)
        if (selection := plan.selection.with_proposed_spans(observer)) != plan.selection:
            plan = dataclasses.replace(plan, selection=selection)
            prompts = Prompts.of(plan)
        artifacts = _build(plan, observer)
        # Every level that is built carries the same tokenizer, so one speaks for all.
        if built := next((name for name in artifacts if name not in files), None):
            notes[built] = prompts.disagreement(built, artifacts[built])
        for name, warning in pairing_warnings(artifacts).items():
            notes[name] = [*notes.get(name, ()), warning]
        judge = plan.judge.prepare(observer, plan.options.threads)
        backends = {
            name: LlamaCppBackend(artifact, batch=plan.options.batch, threads=plan.options.threads)
            for name, artifact in artifacts.items()
        }
        arms = [
            (_arm(name, artifacts[name], backend, notes.get(name, ())), backend.key)
            for name, backend in backends.items()
        ]
        keys, baseline = prompts.keys, next(iter(backends.values()))
        setup = digest(baseline.key, keys, [repr(item) for item in plan.items])
        info = _info(plan, prompts, judge, baseline)
        items = list(zip(plan.items, keys, strict=True))
        arms = with_earlier(arms, store.arms(setup))
        store.begin(setup, info, items, arms)
        for warning in (*prompts.warnings, *(text for arm, _ in arms for text in arm.warnings)):
            observer.warn(warning)
        for name, backend in backends.items():
            _generate(store, name, backend, prompts, observer)
        _judge(store, judge, observer)
        return summary.load(plan.folder)


def _build(plan: Plan, observer: Observer) -> dict[str, Artifact]:
    artifacts = {}
    for name, arm in plan.arms.items():
        if isinstance(arm, Artifact):
            artifacts[name] = arm
        elif plan.builder:
            artifacts[name] = plan.builder.build(arm, observer)
    return artifacts


def _arm(name: str, artifact: Artifact, backend: LlamaCppBackend, notes: Sequence[str]) -> Arm:
    return Arm(
        name=name,
        engine=backend.engine,
        device=backend.device,
        path=artifact.path,
        sha256=artifact.sha256,
        bytes=artifact.bytes,
        bits_per_weight=artifact.bits_per_weight,
        tensor_types=artifact.tensor_types,
        warnings=tuple(filter(None, (misleading_name(name, artifact), *notes, *backend.warnings))),
    )


def _info(plan: Plan, prompts: Prompts, judge: Judge, baseline: LlamaCppBackend) -> RunInfo:
    options = plan.options
    provenance: dict[str, Any] = {
        "command": options.command,
        "model": plan.model.record() if plan.model else None,
        "judge": plan.judge.choice.record(),
        "fallbacks": plan.fallbacks,
        "suites": sorted({item.suite for item in plan.items if item.suite}),
        "suite_files": plan.selection.sources,
        "perturb": plan.selection.perturb_record(),
        "items_sha256": digest(sorted(map(repr, plan.items))),
        "limit": options.limit,
        "max_tokens": options.max_tokens,
        "system_prompt": plan.system_prompt,
        "thinking": options.thinking,
        "template_date": TEMPLATE_DATE.isoformat(),
        "choice_requests": CHOICE_REQUESTS,
        "stop_ids": sorted(prompts.chat.stop_ids),
        "engine": baseline.settings,
        "versions": host.versions(),
        "hardware": host.hardware(),
    }
    return RunInfo(
        model=plan.model_name,
        judge=judge.info,
        margins=options.margins,
        fallback=bool(plan.fallbacks),
        warnings=(*plan.warnings, *prompts.warnings),
        caveats=plan.selection.caveats,
        provenance=provenance,
    )


def _generate(
    store: RunStore, name: str, backend: Backend, prompts: Prompts, observer: Observer
) -> None:
    engine_key, chat = backend.key, prompts.chat
    requests = dict(zip(prompts.keys, prompts.requests, strict=True))
    saved = store.replies(engine_key)
    todo = [key for key in requests if key not in saved]
    if not todo:
        return
    with observer.task(f"Generating {name}", len(requests), len(requests) - len(todo)) as advance:
        for index, completion in backend.generate([requests[key] for key in todo], chat.stop_ids):
            text = None if completion.finish == "too_long" else chat.decode(completion.ids)
            store.save_replies(
                engine_key, {todo[index]: Reply(text, completion.finish, completion.ids)}
            )
            advance()


def _judge(store: RunStore, judge: Judge, observer: Observer) -> None:
    """Label every stored reply of the latest command, those of earlier commands' arms too."""
    cases: dict[tuple[str, int], Case] = {}
    not_run = []
    items = store.items()
    for _, engine_key in store.arms():
        replies = store.replies(engine_key)
        for position, (item, request_key) in enumerate(items):
            reply = replies.get(request_key)
            if reply and reply.text is None:
                not_run.append((engine_key, position, None, None))
            elif reply and reply.text is not None:
                cases[engine_key, position] = case_of(item, reply.text)
    keys = label_cases(store, judge, list(cases.values()), observer)
    labelled = [
        (*cell, key, case.broken) for (cell, case), key in zip(cases.items(), keys, strict=True)
    ]
    store.save_findings([*not_run, *labelled])
