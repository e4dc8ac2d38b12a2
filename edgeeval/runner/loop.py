"""Carries out a run's plan, and returns its result. Each reply and label is saved as it arrives."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval import host
from edgeeval.engines import cache
from edgeeval.engines.building import OVERFLOWS
from edgeeval.errors import EdgeEvalError
from edgeeval.models.chat import TEMPLATE_DATE
from edgeeval.notices import Notice
from edgeeval.protocols import Observer, Session
from edgeeval.records import Arm, ArmSpec, Item, Latency, Policy, RunInfo, digest
from edgeeval.records.provenance import EarlierRun, Provenance, RunSampling
from edgeeval.report import pages, summary
from edgeeval.report.summary import Run
from edgeeval.runner import drift, latency, preflight
from edgeeval.runner.answering import Answering, BaselineOverflowError
from edgeeval.runner.arms import describe, open_sessions, reopen, with_common_lanes
from edgeeval.runner.as_app import with_apps
from edgeeval.runner.judging import Panel
from edgeeval.runner.pairing import pairing_warnings, with_earlier
from edgeeval.runner.plan import Plan
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.release import with_releases
from edgeeval.runner.spec import RunSpec
from edgeeval.runner.speeds import Speeds
from edgeeval.store import RunStore
from edgeeval.store.runs import Display
from edgeeval.suites.tables import GIVEN
from edgeeval.suites.wording import CHOICE_REQUESTS

Sessions = Mapping[ArmSpec, Session]


def execute(plan: Plan, observer: Observer) -> Run:
    """Check, build the arms, answer and judge, measure, and summarize what the store holds."""
    started = time.monotonic()
    for warning in (*plan.warnings, *plan.judge_warnings):
        observer.warn(warning)
    prompts = Prompts(plan)
    preflight.check(plan, prompts)
    try:
        run = _executed(plan, prompts, observer)
    except BaselineOverflowError:
        assert plan.f16_baseline
        cache.note(plan.f16_baseline, OVERFLOWS, True)
        run = _executed(plan, prompts, observer)
    return dataclasses.replace(run, seconds=time.monotonic() - started)


def _executed(plan: Plan, prompts: Prompts, observer: Observer) -> Run:
    with RunStore.writing(plan.folder) as store:
        _save_display(store, plan)
        prompts.cache.save()
        for builder in plan.builders:
            builder.check(observer)
        plan, prompts = _with_proposed_spans(plan, prompts, observer)

        began = [arm for arm, _ in store.arms()] if store.history() else []
        arms = with_common_lanes(plan.build_arms(observer), prompts.longest, began)
        sessions = open_sessions(arms, plan.servers, prompts.longest, plan.executor)
        may_overflow = _may_overflow(plan, sessions, store)
        described, loadings = describe(sessions, searched=bool(plan.search)), prompts.loadings(arms)
        runners = list(with_apps(described, loadings, plan.ollama, prompts.chat, prompts.feed))
        spec, place = plan.spec, (plan.folder, plan.executor)
        judge = Panel(plan.judges, plan.items, observer, *place, spec.threads, spec.batch)
        keyed = [(arm, runner.key) for arm, runner in runners]
        _begin(store, plan, prompts, sessions, keyed, judge, observer)

        own = {runner.key: runner for _, runner in runners}
        others = [(arm, key) for arm, key in store.arms() if key not in own and plan.in_rounds]
        earlier, speeds = reopen(others, arms, plan.executor), Speeds(spec, plan.model_name)
        answering = Answering(store, prompts, own, earlier, judge, speeds, observer, may_overflow)
        # The rounds must know whether a file is within its budgets.
        if spec.policy.needs_timing:
            _time(store, sessions, prompts, spec.threads, observer)
        if plan.in_rounds:
            answering.until_settled()
        else:
            answering.to_the_end()

        if plan.measures_drift:
            by_key = {session.key: session for session in sessions.values()}
            _measure_drift(store, earlier | by_key, prompts, observer)
        if not (spec.no_latency or spec.policy.needs_timing):
            _time(store, sessions, prompts, spec.threads, observer)
        return summary.load(plan.folder)


def _may_overflow(plan: Plan, sessions: Sessions, store: RunStore) -> list[str]:
    """The engine keys of the f16 baselines that bf16 could replace.

    It raises BaselineOverflowError if a stored reply of one already has NaN logits.
    """
    usual = str(plan.f16_baseline)
    baselines = (arm for arm in sessions if arm.part == "baseline" and arm.artifact.path == usual)
    keys = [sessions[arm].key for arm in baselines]
    if any(reply.finish == "nan_logits" for key in keys for reply in store.replies(key).values()):
        raise BaselineOverflowError
    return keys


def _model_warnings(plan: Plan) -> list[Notice]:
    """Warnings that are known only after the build, such as that bf16 replaced f16."""
    found = plan.source.notices() if plan.source and plan.builder else []
    if (usual := plan.f16_baseline) and cache.noted(usual, OVERFLOWS):
        found.append(Notice("baseline-is-bf16", model=plan.model_name))
    return found


def _save_display(store: RunStore, plan: Plan) -> None:
    """Store the language and redaction before any reply, so that a killed run stays redacted."""
    stored, redact = store.display(), plan.spec.redact
    lang = plan.spec.lang or stored.lang
    store.save_display(Display(lang, stored.redact if redact is None else redact))
    if redact:
        pages.remove_unredacted(plan.folder)


def _with_proposed_spans(plan: Plan, prompts: Prompts, observer: Observer) -> tuple[Plan, Prompts]:
    """Let `--span-model` remake the variants, now that the checks have passed."""
    selection = plan.selection.with_proposed_spans(observer, prompts.cache)
    if selection != plan.selection:
        plan = dataclasses.replace(plan, selection=selection)
        prompts = Prompts(plan)
    return plan, prompts


def _begin(
    store: RunStore,
    plan: Plan,
    prompts: Prompts,
    sessions: Sessions,
    own: Sequence[tuple[Arm, str]],
    judge: Panel,
    observer: Observer,
) -> None:
    """Record this command, with its arms joined to those of earlier commands."""
    setup = _setup(store, plan, prompts, next(iter(sessions)))
    earlier = store.arms(setup)
    keyed = with_earlier(own, [each for each in earlier if each[0].part != "release"])
    releases = [each for each in earlier if each[0].part == "release"]
    if plan.release:
        releases = [*plan.release.copied(store, [arm for arm, _ in keyed], prompts.keys)]
    keyed = with_releases(keyed, releases)
    arms, own_keys = [arm for arm, _ in keyed], {key for _, key in own}
    apart = {each.device.kind for each in sessions.values() if not each.shares_random_numbers}
    unshared = [Notice("own-random-numbers", device=d) for d in sorted(apart) if plan.spec.sampling]
    repeated = _with_saved_prompts(plan)
    provenance = _provenance(plan, prompts, judge, arms[0].settings)
    if releases and not plan.release:
        named = (info.provenance.against for info in reversed(store.history()))
        provenance = dataclasses.replace(provenance, against=next(filter(None, named), None))
    info = RunInfo(
        model=plan.model_name,
        judge=judge.info,
        margins=plan.spec.margins,
        fallback=bool(plan.fallbacks),
        warnings=(
            *plan.warnings,
            *_model_warnings(plan),
            *prompts.warnings,
            *pairing_warnings(arms),
            *unshared,
        ),
        caveats=plan.selection.caveats,
        provenance=provenance,
        members=judge.members,
        reads_chinese=judge.reads_chinese,
        judge_warnings=plan.judge_warnings,
        gate=None if plan.spec.policy == Policy(plan.spec.margins) else plan.spec.policy,
        inputs=repeated.inputs,
        # The labels that are stored stay as they are until this command has judged.
        rules_version=store.rules_version(setup, judge.info.name),
        spec=repeated.resolved(),
        repeatable=not plan.spec.functions,
        calibration=plan.calibration,
        ran=tuple(arm.name for arm, key in keyed if key in own_keys),
    )
    items = list(zip(plan.items, prompts.keys, strict=True))
    store.begin(setup, info, items, keyed, plan.rounds)
    if plan.search:
        store.save_search(plan.search)
    for warning in (*info.warnings, *(each for arm in arms for each in arm.warnings)):
        observer.warn(warning)
    for arm, _ in own:
        if obstacles := [*arm.faults, *filter(None, [arm.untested])]:
            observer.warn(Notice("file-cannot-pass", arm=arm.label, causes=obstacles))


def _with_saved_prompts(plan: Plan) -> RunSpec:
    """Save prompts given in Python as files, and return a spec that names those files."""

    def saved(text: str, name: Path) -> Path:
        path = plan.folder / f"given-{digest(text)[:12]}" / name
        path.parent.mkdir(mode=0o700, exist_ok=True)
        pages.write(path, text, private=True)
        return path

    spec = plan.spec
    if spec.prompts is not None:
        path = saved(spec.prompts, GIVEN.with_suffix(".json"))
        spec = dataclasses.replace(spec, suite=(*spec.suite, str(path)), prompts=None)
    if spec.system_text and not spec.against:
        spec = dataclasses.replace(spec, system_prompt=saved(spec.system_text, Path("system.txt")))
    return spec


def _setup(store: RunStore, plan: Plan, prompts: Prompts, first: ArmSpec) -> str:
    """A hash of all that arms must share to be compared: the model, the prompts and their ids.

    Their formats and devices may differ.
    """
    chosen = first.artifact if plan.chose_baseline else None
    baseline = chosen and (chosen.sha256, chosen.tensor_types)
    # The user's own baseline file identifies the weights, which may not have been downloaded.
    brought = chosen and first.label in plan.given
    weights = plan.source.content_hash() if plan.source and not brought else None

    def key(items: Sequence[Item]) -> str:
        contents = [item.identity for item in items]
        return digest(weights, baseline, plan.spec.batch == 1, prompts.keys, contents)

    return store.setup_key(plan.items, key)


def _provenance(
    plan: Plan, prompts: Prompts, judge: Panel, engine: dict[str, object]
) -> Provenance:
    spec, release, sampling = plan.spec, plan.release, plan.spec.sampling
    return Provenance(
        command=spec.command,
        model=plan.model.origin() if plan.model else None,
        judge=judge.origins[0],
        other_judges=judge.origins[1:],
        fallbacks=plan.fallbacks,
        suites=tuple(sorted({item.suite for item in plan.items if item.suite})),
        suite_files=plan.selection.sources,
        perturb=plan.selection.perturbation(),
        items_sha256=digest(sorted(item.identity for item in plan.items)),
        suite_prompts=len(plan.selection.whole),
        calibration_sha256=plan.calibration.identity if plan.calibration else None,
        against=EarlierRun(str(spec.against), release.info.model) if release else None,
        limit=spec.limit,
        max_tokens=spec.max_tokens,
        system_prompt=plan.system_prompt,
        thinking=spec.thinking,
        sampling=RunSampling(**vars(sampling), samples=spec.samples) if sampling else None,
        template_date=TEMPLATE_DATE.isoformat(),
        choice_requests=dict(CHOICE_REQUESTS),
        stop_ids=tuple(sorted(prompts.chat.stop_ids)),
        engine=engine,
        versions=host.versions(),
        hardware=plan.executor.hardware(plan.arms[0]),
    )


def _measure_drift(
    store: RunStore, sessions: Mapping[str, Session], prompts: Prompts, observer: Observer
) -> None:
    """Measure drift. If that fails, warn and go on, so that the user still gets the verdict."""
    try:
        drift.measure_run(store, sessions, prompts.requests, observer)
    except EdgeEvalError as error:
        observer.warn(Notice("drift-not-measured", error=str(error)))


def _time(
    store: RunStore, sessions: Sessions, prompts: Prompts, threads: int | None, observer: Observer
) -> None:
    """Time all the arms together, unless the stored figures are still good.

    If that fails, warn and go on, so that the user still gets the verdict.
    """
    keys = {arm.name: session.key for arm, session in sessions.items() if arm.part != "noise"}
    saved = store.latencies()

    def is_current(key: str) -> bool:
        figures = saved[key].figures
        alike = not threads or figures.get("threads") in (threads, None)
        is_whole = not figures or "first_token_p95_s" in figures
        return alike and is_whole and not figures.get("under_load")

    if all(key in saved and is_current(key) for key in keys.values()):
        return
    try:
        job = (prompts.requests, prompts.chat.stop_ids, latency.BRIEF)
        found = latency.measure(sessions, *job, observer)
    except EdgeEvalError as error:
        observer.warn(Notice("latency-not-measured", error=str(error)))
        return
    store.save_latencies({key: found.get(name, Latency({})) for name, key in keys.items()})
