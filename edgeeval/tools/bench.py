"""`bench`: the latency of a model's levels, or of a run's arms on that run's own prompts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgeeval import host
from edgeeval.engines import devices
from edgeeval.engines.sizing import find_profile, tokens_needed
from edgeeval.errors import InputError
from edgeeval.models.chat import Chat
from edgeeval.notices import Notice
from edgeeval.protocols import Observer, Session
from edgeeval.records import Arm, ArmSpec, Latency, Timed
from edgeeval.runner import latency, preflight
from edgeeval.runner.arms import connect, describe, on_devices, open_sessions, with_file
from edgeeval.runner.latency import Effort
from edgeeval.runner.plan import make_plan
from edgeeval.runner.prompts import Prompts, own_vocabulary, request_for
from edgeeval.runner.spec import RunSpec
from edgeeval.store import RunStore
from edgeeval.tools.rebuilding import RunFiles

_TIMED = ("baseline", "candidate")


@dataclass(frozen=True)
class Bench:
    """What `bench --json` prints."""

    model: str
    arms: tuple[Timed, ...]
    hardware: dict[str, str | int]
    warnings: tuple[Notice, ...]
    context: int


def bench_model(options: RunSpec, effort: Effort, observer: Observer) -> Bench:
    """The arms that `run` would make of these options. Nothing is judged, and no run is written."""
    spec = dataclasses.replace(options, judge=("builtin",))
    plan = make_plan(spec, observer=observer, keeps_run=False)
    prompts = Prompts(plan)
    preflight.check(plan, prompts)
    if plan.builder:
        plan.builder.check(observer)
    sessions = open_sessions(plan.build_arms(observer), plan.servers, prompts.longest)
    found = latency.measure(sessions, prompts.requests, prompts.chat.stop_ids, effort, observer)
    bench = _bench(plan.model_name, sessions, found, effort.context)
    fallback = [plan.model.fallback] if plan.model and plan.model.fallback else []
    return dataclasses.replace(bench, warnings=(*fallback, *prompts.warnings, *bench.warnings))


def bench_run(folder: Path, options: RunSpec, effort: Effort, observer: Observer) -> Bench:
    """A figure is kept in the run if it is of one of its arms, on the same engine and device."""
    with RunStore.reading(folder) as store:
        info, keyed, items = store.info(), store.arms(), [item for item, _ in store.items()]
    if info.imported:
        raise InputError(f"{folder} holds imported replies, so it has no model to time.")
    arms = [arm for arm, _ in keyed if arm.part in _TIMED]
    # An arm on a second device holds the same file as the one that it is compared with.
    labels = {arm.name: (arm.baselines or {}).get("device", arm.name) for arm in arms}
    stored = RunFiles(folder, options.access, observer)
    files = {arm.name: stored.artifact(arm) for arm in arms if labels[arm.name] == arm.name}
    parts = {arm.name: arm.part for arm in arms}
    if options.device == ("auto",):
        specs = [
            ArmSpec(arm.name, file, device, None, options.threads, labels[arm.name], arm.part)
            for arm in filter(_is_local, arms)
            for file in [files[labels[arm.name]]]
            for device in devices.local(file.format, [arm.device or "cpu"])
        ]
    else:
        specs = list(on_devices(files, parts, options))
    specs = [with_file(spec, spec.artifact, stored.reference) for spec in specs]
    record = info.provenance
    chat = Chat(own_vocabulary(next(iter(files.values()))), thinking=record.thinking)
    requests = [request_for(chat, record.system_prompt, item) for item in items]
    tokens = max(map(tokens_needed, requests))
    sessions = open_sessions(specs, connect(options, specs), tokens)
    found = latency.measure(sessions, requests, frozenset(record.stop_ids), effort, observer)
    timed = {_identity(arm): found.get(arm.name) for arm, _ in describe(sessions).values()}
    with RunStore.writing(folder) as store:
        own = ((key, timed.get(_identity(arm))) for arm, key in store.arms() if arm.part in _TIMED)
        store.save_latencies({key: latency for key, latency in own if latency})
    return _bench(info.model, sessions, found, effort.context)


def _identity(arm: Arm) -> tuple[object, ...]:
    return arm.sha256, *arm.tensor_types, arm.variant, arm.engine, arm.device, arm.hardware


def _is_local(arm: Arm) -> bool:
    return arm.device in devices.NAMES or bool(find_profile(arm.device or ""))


def _bench(
    model: str, sessions: Mapping[ArmSpec, Session], found: Mapping[str, Latency], context: int
) -> Bench:
    caches = {arm.name: context * arm.artifact.kv_bytes_per_token for arm in sessions}
    usual = {arm.format: caches[arm.name] for arm in reversed([*sessions])}
    arms = [arm for arm, _ in describe(sessions).values() if arm.part != "noise"]
    warnings = [text for arm in arms for text in arm.warnings]
    warnings += [text for latency in found.values() for text in latency.warnings]
    timed = (
        Timed(
            name=arm.name,
            latency=found[arm.name].figures if arm.name in found else None,
            bytes=arm.bytes or 0,
            bits_per_weight=arm.bits_per_weight or 0,
            engine=arm.engine or "",
            device=arm.device or "",
            hardware=arm.hardware or "",
            fits=arm.fits,
            kv_cache_bytes=caches[arm.name],
            kv_cache_saved_bytes=usual[arm.format or ""] - caches[arm.name],
        )
        for arm in arms
    )
    return Bench(model, tuple(timed), host.hardware(), tuple(dict.fromkeys(warnings)), context)
