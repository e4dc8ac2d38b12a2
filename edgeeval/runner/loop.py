"""Carries out a plan: builds the arms, generates, judges, and saves as it goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, cast

from edgeeval import host
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import EdgeEvalError
from edgeeval.models.chat import TEMPLATE_DATE
from edgeeval.notices import Notice
from edgeeval.protocols import Backend, Observer
from edgeeval.records import Arm, Artifact, Completion, Item, Latency, Reply, RunInfo, digest
from edgeeval.report import summary
from edgeeval.report.findings import with_language
from edgeeval.report.summary import Run
from edgeeval.runner import preflight, seating, timing
from edgeeval.runner.arms import pairing_warnings, with_earlier
from edgeeval.runner.judging import findings
from edgeeval.runner.panel import Panel
from edgeeval.runner.plan import Plan
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.seating import Seat
from edgeeval.store import RunStore
from edgeeval.store.runs import Display
from edgeeval.suites.wording import CHOICE_REQUESTS
from edgeeval.thinking import opens_thinking

# Enough tokens to hold the header of the assistant's turn.
_PROMPT_END = 16


def execute(plan: Plan, observer: Observer) -> Run:
    for warning in (*plan.warnings, *plan.judge_warnings):
        observer.warn(warning)
    prompts = Prompts.of(plan)
    given = plan.lineup.given
    notes = {label: prompts.disagreement(label, artifact) for label, artifact in given.items()}
    preflight.check(plan, prompts)
    with RunStore.writing(plan.folder) as store:
        # Before any reply is, so that a command that is killed leaves a redacted run redacted.
        redact = plan.options.redact
        store.save_display(
            Display(plan.options.lang, store.display().redact if redact is None else redact)
        )
        prompts.keep()
        for builder in plan.builders:
            builder.check(observer)
        selection = plan.selection.with_proposed_spans(observer, prompts.memo)
        if selection != plan.selection:
            plan = dataclasses.replace(plan, selection=selection)
            prompts = Prompts.of(plan)
            prompts.keep()
        artifacts = plan.build(observer)
        # Every GGUF that is built carries the same tokenizer, so one speaks for all.
        if built := next((lv.name for lv in plan.lineup.levels if lv.format == "gguf"), None):
            notes[built] = prompts.disagreement(built, artifacts[built])
        judge = plan.judge.prepare(observer, plan.options.threads, plan.options.batch)
        source = plan.model.source if plan.model else None
        tokens = max(map(tokens_needed, prompts.requests))
        threads = plan.options.threads
        seats = seating.seats(plan.lineup, artifacts, source, threads, tokens, plan.executor)
        setup = _setup(plan, prompts, artifacts, store)
        keyed = with_earlier(seating.arms(seats, notes), store.arms(setup))
        arms = [arm for arm, _ in keyed]
        warnings = (*plan.warnings, *prompts.warnings, *pairing_warnings(arms))
        info = _info(plan, prompts, judge, arms[0], warnings)
        store.begin(setup, info, list(zip(plan.items, prompts.keys, strict=True)), keyed)
        for warning in (*warnings, *(text for arm in arms for text in arm.warnings)):
            observer.warn(warning)
        names = {key: arm.name for arm, key in reversed(keyed)}
        for seat in seats:
            _generate(store, names[seat.backend.key], seat.backend, prompts, observer)
        found = findings(store, judge, observer)
        # A judge's server can give cause for a warning while it answers.
        later = judge.noted(dataclasses.replace(info, judge_warnings=plan.judge_warnings))
        store.save_findings(found, later if later != info else None)
        if plan.options.latency:
            _time(store, seats, prompts, observer)
        return summary.load(plan.folder)


def _setup(plan: Plan, prompts: Prompts, artifacts: Mapping[str, Artifact], store: RunStore) -> str:
    """What arms must share to stand in one Summary. Formats and devices are not part of it."""
    chosen = artifacts.get(plan.lineup.chosen or "")
    baseline = chosen and (chosen.sha256, chosen.tensor_types)
    source = plan.model.source if plan.model else None
    # A baseline that the user brought stands for the weights, which may not be here.
    weights = (
        source.content_hash() if source and plan.lineup.chosen not in plan.lineup.given else None
    )

    def key(items: Sequence[Item]) -> str:
        return digest(weights, baseline, plan.options.batch == 1, prompts.keys, [*map(repr, items)])

    setup, stored = key(plan.items), store.setups()
    # Format 3 gave a language to Chinese prompts alone, and its arms belong with today's.
    for old, items in stored.items() if setup not in stored else ():
        if key(items) == old and tuple(map(with_language, items)) == plan.items:
            store.rename_setup(old, setup)
    return setup


def _info(
    plan: Plan, prompts: Prompts, judge: Panel, baseline: Arm, warnings: tuple[Notice, ...]
) -> RunInfo:
    options, first = plan.options, plan.lineup.slots[0]
    provenance: dict[str, Any] = {
        "command": options.command,
        "model": plan.model.record() if plan.model else None,
        **judge.records(),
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
        "hardware": plan.executor.hardware(plan.lineup.files[first.label].format, first.device),
    }
    return RunInfo(
        model=plan.model_name,
        judge=judge.info,
        margins=options.margins,
        fallback=bool(plan.fallbacks),
        warnings=warnings,
        caveats=plan.selection.caveats,
        provenance=provenance,
        members=judge.members,
        judge_warnings=plan.judge_warnings,
        gate=options.gate,
        inputs=options.inputs,
        opens_thinking=_opens_thinking(prompts),
    )


def _opens_thinking(prompts: Prompts) -> bool:
    chat, ids = prompts.chat, prompts.requests[0].ids[-_PROMPT_END:]
    return chat.recall(["opens thinking", ids], lambda: opens_thinking(chat.decode(ids)))


def _generate(
    store: RunStore, name: str, backend: Backend, prompts: Prompts, observer: Observer
) -> None:
    engine_key, chat = backend.key, prompts.chat
    requests = dict(zip(prompts.keys, prompts.requests, strict=True))
    saved = store.replies(engine_key)
    todo = [key for key in requests if key not in saved]
    if not todo:
        return
    # Closing it at once, whatever goes wrong here, is what stops a phone's server.
    made = cast(
        "Generator[tuple[int, Completion], None, None]",
        backend.generate([requests[key] for key in todo], chat.stop_ids),
    )
    task = observer.task(f"Generating {name}", len(requests), len(requests) - len(todo))
    with closing(made), task as advance:
        for index, completion in made:
            text = completion.text
            if text is None and completion.finish != "too_long":
                text = chat.decode(completion.ids)
            store.save_replies(
                engine_key, {todo[index]: Reply(text, completion.finish, completion.ids)}
            )
            advance()


def _time(store: RunStore, seats: Sequence[Seat], prompts: Prompts, observer: Observer) -> None:
    """Arms are timed together or not at all. A failure here must not cost the user the verdict."""
    threads = prompts.plan.options.threads
    keys = {seat.slot.name: seat.backend.key for seat in seats if seat.slot.part != "twin"}
    saved = store.latencies()
    used = {saved[key].figures.get("threads") if key in saved else 0 for key in keys.values()}
    loaded = any(saved[key].figures.get("under_load") for key in saved.keys() & keys.values())
    if 0 not in used and not loaded and (not threads or used <= {threads, None}):
        return
    try:
        job = (prompts.requests, prompts.chat.stop_ids, timing.BRIEF, threads)
        found = timing.measure(seats, *job, observer)
    except EdgeEvalError as error:
        observer.warn(Notice("latency-not-measured", error=str(error)))
        return
    store.save_latencies({key: found.get(name, Latency({})) for name, key in keys.items()})
