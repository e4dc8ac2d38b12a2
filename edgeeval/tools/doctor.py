"""Examines this machine: its engines, devices and cache, and whether batching changes replies.

Engines are loaded only in processes of their own. A build for another CPU, or a faulty driver, ends
its process without an exception, and the doctor must survive to report it.
"""

from __future__ import annotations

import os
import platform
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from edgeeval import host, processes
from edgeeval.engines import DEFAULT_FORMAT, ENGINES, devices, levels, open_session
from edgeeval.engines.building import Builder, find_origin, require_disk
from edgeeval.engines.session import LocalSession, Logits
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir, scratch_folder, size_text
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level, Request
from edgeeval.report.text import columns, plain
from edgeeval.runner.arms import with_file

TINY = "a tiny random-weight model"
_LOW_DISK_BYTES = 5 * 2**30
_LISTING_LIMIT_S = 300
_VENDORS_TOOLS = {"cuda": "nvidia-smi", "rocm": "rocminfo", "cann": "npu-smi"}
_ALWAYS_SHOWN = ("llama-cpp-python", "torch", "transformers", "optimum", "peft")
# Every model has these ids, so the prompts need no tokenizer.
_TOKENS = range(3, 256)
_PROMPTS, _ALONE, _SHARED = 20, 2, 12
# Past one prefill call, yet short enough to share a context with the other prompts.
_LONG = 600

_Traces = dict[Request, list[Logits]]


@dataclass(frozen=True)
class EngineStatus:
    """An engine as installed. `chosen` are its devices to check. A broken one lists no device."""

    package: str
    format: str
    built_for: Sequence[str] = ()
    cpu_features: str | None = None
    devices: Sequence[Device] = ()
    auto: Device | None = None
    chosen: Sequence[Device] = ()
    problem: str | None = None


@dataclass(frozen=True)
class Comparison:
    """The same prompts decoded in two ways, and for how many the logits or the reply changed."""

    name: str
    prompts: int
    logits_changed: int
    replies_changed: int
    largest_difference: float


@dataclass(frozen=True)
class Check:
    """One level on one device. `independent` is None where it could not be measured."""

    level: str
    device: Device
    independent: bool | None
    trials: Sequence[Comparison] = ()


@dataclass(frozen=True)
class CacheStatus:
    path: str
    bytes: int
    free_disk_bytes: int


@dataclass
class Report:
    """What `doctor --json` prints. Each of `problems` says how to fix it."""

    hardware: dict[str, str | int]
    versions: dict[str, str]
    engines: list[EngineStatus]
    cache: CacheStatus
    model: str
    converter: str | None = None
    checks: list[Check] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def examine(
    device: str | None, model: str | None, quant: Sequence[str], access: Access, observer: Observer
) -> Report:
    """Check every device, or the one named, on `model` or on a tiny one that is made here."""
    device = None if device is None else devices.check_name(device)
    wanted = levels.parse_levels(quant)
    usual = [
        levels.full_precision(DEFAULT_FORMAT),
        levels.level(ENGINES[DEFAULT_FORMAT].default_level),
    ]
    for level in wanted if model is None else ():
        if level not in usual and not (level.format == DEFAULT_FORMAT and level.method):
            raise InputError(f"The built-in model has no {level.name}. Pass --model to check it.")
    hardware = {**host.hardware(), "free_memory_bytes": host.free_memory()}
    with observer.task("Loading the engines"), ThreadPoolExecutor() as pool:
        engines = list(pool.map(lambda form: _engine(form, device), ENGINES))
    report = Report(hardware, host.versions(), engines, _cache(), model or TINY)
    report.problems += [engine.problem for engine in engines if engine.problem]
    chosen = {engine.format: engine.chosen for engine in engines}
    usable = [level for level in wanted or usual if chosen[level.format]]
    with scratch_folder() as scratch:
        artifacts: dict[str, Artifact] = {}
        origin: Source | Artifact | None = None
        if model is None:
            try:
                artifacts |= _tiny_artifacts(scratch, usable)
            except EdgeEvalError as error:
                report.problems.append(str(error))
        else:
            origin = find_origin(model, access)
        if isinstance(origin, Artifact) and not wanted:
            artifacts[Path(origin.path).stem] = origin
        elif origin and usable:
            artifacts |= _real_artifacts(origin, usable, access, observer)
        for name, artifact in artifacts.items():
            for place in chosen[artifact.format]:
                with observer.task(f"Checking {name} on {place.kind}"):
                    _check(name, artifact, place, origin, report)
    _inspect_setup(report)
    return report


def _engine(form: str, wanted: str | None) -> EngineStatus:
    package = ENGINES[form].package
    try:
        return processes.call(_load_engine, form, wanted, limit_s=_LISTING_LIMIT_S)
    except processes.CrashError as error:
        fix = f"pip install --force-reinstall --no-cache-dir --no-deps {package}"
        if version := host.versions().get(package):
            fix += f"=={version.partition('+')[0]}"
        return EngineStatus(package, form, problem=f"{package} fails to load ({error}). Try: {fix}")
    except EdgeEvalError as error:
        return EngineStatus(package, form, problem=str(error))


def _load_engine(form: str, wanted: str | None) -> EngineStatus:
    engine, found = ENGINES[form], devices.available(form)
    chosen, problem = [] if wanted else found, None
    try:
        if wanted:
            chosen = [devices.choose(form, wanted)]
        elif len(found) == 1 and (kind := _likely_accelerator()) in engine.accelerator_kinds:
            devices.choose(form, kind)
    except InputError as error:
        problem = str(error)
    built, auto = ["cpu", *sorted(engine.built_for())], devices.choose(form, "auto")
    return EngineStatus(
        engine.package, form, built, engine.cpu_features(), found, auto, chosen, problem
    )


def _likely_accelerator() -> str:
    """What this machine seems to have, whether or not an engine is built for it."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "metal"
    return next((kind for kind, tool in _VENDORS_TOOLS.items() if shutil.which(tool)), "cpu")


def _tiny_artifacts(folder: Path, wanted: Sequence[Level]) -> Iterator[tuple[str, Artifact]]:
    engine = ENGINES[DEFAULT_FORMAT]
    engine.write_tiny_model(original := folder / f"{engine.full_precision}{engine.suffix}")
    for level in wanted:
        path = folder / f"{level.name}{engine.suffix}"
        if level.method:
            levels.check_imatrix([level], given=False)
            engine.quantize(original, level, path)
        yield level.name, engine.inspect(str(path))


def _real_artifacts(
    origin: Source | Artifact, wanted: Sequence[Level], access: Access, observer: Observer
) -> dict[str, Artifact]:
    builder = Builder(origin, wanted, access.offline)
    require_disk([builder], cache_dir())
    builder.check(observer)
    return {level.name: builder.build(level, observer) for level in wanted}


def _check(
    name: str,
    artifact: Artifact,
    device: Device,
    origin: Source | Artifact | None,
    report: Report,
) -> None:
    where = f"{name} on {device.kind} ({device.name})"
    try:
        trials = processes.call(
            compare_batches, artifact, device, origin if isinstance(origin, Source) else None
        )
    except EdgeEvalError as error:
        report.checks.append(Check(name, device, None))
        fix = "Reinstall its engine" if device.kind == "cpu" else "Update the card's driver"
        reason = f"{error}. {fix}." if isinstance(error, processes.CrashError) else str(error)
        report.problems.append(f"{where} could not be checked: {reason}")
        return
    changed = [trial.name for trial in trials if trial.logits_changed]
    report.checks.append(Check(name, device, not changed, trials))
    if changed:
        report.problems.append(
            f"{where}: logits depend on a prompt's neighbours ({', '.join(changed)}), so a reply "
            "can change with the rest of the run. Use --batch 1 to avoid that, or --noise-floor "
            "to see how many labels batching flips."
        )


def _cache() -> CacheStatus:
    folder, size = cache_dir(), 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_size
    return CacheStatus(str(folder), size, shutil.disk_usage(_nearest(folder)).free)


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))


def _inspect_setup(report: Report) -> None:
    problems, cache = report.problems, report.cache
    try:
        folder = ENGINES[DEFAULT_FORMAT].converter_folder()
        report.converter = str(folder) if folder else None
    except InputError as error:
        problems.append(f"{error} Correct it or unset it.")
    # Without llama.cpp, or a readable cache, there is no converter, and that is said elsewhere.
    except (ImportError, OSError):
        pass
    if "transformers" not in report.versions:
        problems.append("Transformers is missing: pip install transformers")
    for engine in report.engines:
        try:
            if engine.devices:
                ENGINES[engine.format].require_installed()
        except InputError as error:
            problems.append(str(error))
    nearest = _nearest(Path(cache.path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        problems.append(f"The cache {cache.path} cannot be written. Set EDGEEVAL_CACHE.")
    elif cache.free_disk_bytes < _LOW_DISK_BYTES:
        problems.append(
            f"The cache's disk has {size_text(cache.free_disk_bytes)} free, too little for most "
            "models. Free some, or set EDGEEVAL_CACHE to a folder on another disk."
        )


def compare_batches(
    artifact: Artifact, device: Device, source: Source | None = None
) -> list[Comparison]:
    """Compare logits bit for bit across order, lane count and neighbours in the batch."""

    def opened(batch: int) -> LocalSession:
        arm = with_file(ArmSpec("doctor", artifact, device, batch), artifact, source)
        return cast(LocalSession, open_session(arm))

    def trace(requests: Sequence[Request], batch: int = 16) -> _Traces:
        seen: _Traces = {request: [] for request in requests}
        with closing(opened(batch)) as session:
            list(
                session.generate(
                    requests, frozenset(), lambda n, x: seen[requests[n]].append(x.copy())
                )
            )
        if not all(steps and not np.isnan(steps).any() for steps in seen.values()):
            raise EdgeEvalError("The model gave no logits that can be compared.")
        return seen

    rng = random.Random(0)
    prefix = rng.choices(_TOKENS, k=_SHARED)

    def request(length: int, max_tokens: int) -> Request:
        return Request((*prefix, *rng.choices(_TOKENS, k=length)), max_tokens, _SHARED)

    short = [request(rng.randint(2, 40), 8 - number % 5) for number in range(_PROMPTS)]
    long = request(min(_LONG, artifact.context_length - 2 * _SHARED), 8)
    together = trace(short)
    alone = {one: trace([one])[one] for one in short[:_ALONE]}
    trials = [_compare("order", together, trace(short[::-1]))]
    # Replies under different keys never meet in one arm.
    if opened(8).key == opened(16).key:
        trials.append(_compare("lane count", together, trace(short, batch=8)))
    return [
        *trials,
        _compare("alone", alone, together),
        _compare("beside a long prompt", alone, trace([long, *alone])),
    ]


def _compare(name: str, first: _Traces, second: _Traces) -> Comparison:
    differences, replies = [], 0
    for request, steps in first.items():
        largest = 0.0
        for one, other in zip(steps, second[request], strict=True):
            unequal = one != other
            largest = max(largest, float(abs(one[unequal] - other[unequal]).max(initial=0)))
            # From here on the two have read different tokens.
            if one.argmax() != other.argmax():
                replies += 1
                break
        differences.append(largest)
    return Comparison(name, len(first), sum(map(bool, differences)), replies, max(differences))


def render(report: Report) -> list[str]:
    """The report as lines for a terminal."""
    hardware, cache = report.hardware, report.cache
    free, total = (size_text(int(hardware[f"{part}memory_bytes"])) for part in ("free_", ""))
    versions = dict(report.versions)
    versions |= {name: "missing" for name in _ALWAYS_SHOWN if name not in versions}
    rows = [
        ["System", str(hardware["system"])],
        ["CPU", f"{hardware['cpu']}, {hardware['cores']} usable cores"],
        ["Memory", f"{free} free of {total}"],
        [
            "Cache",
            f"{cache.path}: {size_text(cache.bytes)}, {size_text(cache.free_disk_bytes)} free",
        ],
        ["Converter", report.converter or "not here yet: the first conversion downloads it"],
    ]
    lines = [*columns(rows, "<<"), "", *columns(list(versions.items()), "<<")]
    for engine in report.engines:
        lines += ["", *_engine_lines(engine)]
    lines += ["", plain(f"Do replies depend on their neighbours? Tried on {report.model}:")]
    checks = [["", c.level, c.device.kind, c.device.handle, _outcome(c)] for c in report.checks]
    lines += columns(checks, "<<<<<") or ["  Nothing could be checked."]
    if report.model == TINY:
        lines.append("  For a real model, and for ONNX and torch, pass --model and --quant.")
    lines += ["", "To fix:" if report.problems else "Nothing to fix."]
    return lines + [f"- {plain(problem)}" for problem in report.problems]


def _engine_lines(engine: EngineStatus) -> list[str]:
    title = f"{engine.format}: {engine.package}"
    if not engine.devices:
        return [f"{title} cannot be loaded"]
    rows = [
        [
            "",
            device.kind,
            device.handle,
            device.name + (f", {size_text(device.free_bytes)} free" if device.free_bytes else ""),
            "(auto)" if engine.auto and device.handle == engine.auto.handle else "",
        ]
        for device in engine.devices
    ]
    features = (engine.cpu_features or "").replace(" = 1 |", "").removesuffix(" = 1")
    return [
        f"{title}, built for {', '.join(engine.built_for)}",
        *([f"  features: {plain(features)}"] if features else []),
        *columns(rows, "<<<<<"),
    ]


def _outcome(check: Check) -> str:
    if check.independent is None:
        return "not checked"
    if check.independent:
        return f"no: equal logits ({', '.join(trial.name for trial in check.trials)})"
    return (
        f"YES: logits differ by up to {max(t.largest_difference for t in check.trials):.2g}, and "
        f"the reply in {sum(t.replies_changed for t in check.trials)} of "
        f"{sum(t.prompts for t in check.trials)} comparisons"
    )
