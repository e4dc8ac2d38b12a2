"""Examines this machine: its engines, devices and cache, and whether batching changes replies.

Engines are loaded only in processes of their own. A build for another CPU, or a faulty driver, ends
its process without an exception, and that is just what the doctor is asked about.
"""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeeval import host, processes
from edgeeval.engines import DEFAULT_FORMAT, ENGINES, devices, inspect, levels
from edgeeval.engines.building import Builder, find_origin, require_disk
from edgeeval.engines.gguf import converter
from edgeeval.engines.gguf.tiny import write_tiny_model
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir, scratch_folder, size_text
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import Artifact, Device, Level
from edgeeval.tools.doctor_neighbours import Trial, measure

TINY = "a tiny random-weight model"
_DEFAULT_LEVELS = ("f16", "q4_k_m")
_LOW_DISK_BYTES = 5 * 2**30
_LISTING_LIMIT_S = 300
_VENDORS_TOOLS = {"cuda": "nvidia-smi", "rocm": "rocminfo", "cann": "npu-smi"}


@dataclass(frozen=True)
class Engine:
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
class Check:
    """One level on one device. `independent` is None where it could not be measured."""

    level: str
    device: Device
    independent: bool | None
    trials: Sequence[Trial] = ()


@dataclass(frozen=True)
class Cache:
    path: str
    bytes: int
    free_disk_bytes: int


@dataclass
class Findings:
    """What `doctor --json` prints. Each of `problems` says how to fix it."""

    hardware: dict[str, str | int]
    versions: dict[str, str]
    engines: list[Engine]
    cache: Cache
    model: str
    converter: str | None = None
    checks: list[Check] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def examine(
    device: str | None, model: str | None, quant: Sequence[str], access: Access, observer: Observer
) -> Findings:
    """Check every device, or the one named, on `model` or on a tiny one that is made here."""
    device = None if device is None else devices.check_name(device)
    wanted = levels.parse_levels(quant)
    for level in wanted if model is None else ():
        if level.name != "f16" and not (level.format == DEFAULT_FORMAT and level.method):
            raise InputError(f"The built-in model has no {level.name}. Pass --model to check it.")
    hardware = {**host.hardware(), "free_memory_bytes": host.free_memory()}
    with observer.task("Loading the engines"), ThreadPoolExecutor() as pool:
        engines = list(pool.map(lambda form: _engine(form, device), ENGINES))
    findings = Findings(hardware, host.versions(), engines, _cache(), model or TINY)
    findings.problems += [engine.problem for engine in engines if engine.problem]
    chosen = {engine.format: engine.chosen for engine in engines}
    usable = [lv for lv in wanted or levels.parse_levels(_DEFAULT_LEVELS) if chosen[lv.format]]
    with scratch_folder() as scratch:
        artifacts: dict[str, Artifact] = {}
        origin: Source | Artifact | None = None
        if model is None:
            try:
                artifacts |= _tiny_artifacts(scratch, usable)
            except EdgeEvalError as error:
                findings.problems.append(str(error))
        else:
            origin = find_origin(model, access)
        if isinstance(origin, Artifact) and not wanted:
            artifacts[Path(origin.path).stem] = origin
        elif origin and usable:
            artifacts |= _real_artifacts(origin, usable, access, observer)
        for name, artifact in artifacts.items():
            for place in chosen[artifact.format]:
                with observer.task(f"Checking {name} on {place.kind}"):
                    _check(name, artifact, place, origin, findings)
    _inspect_setup(findings)
    return findings


def _engine(form: str, wanted: str | None) -> Engine:
    package = ENGINES[form].package
    try:
        return processes.call(_load_engine, form, wanted, limit_s=_LISTING_LIMIT_S)
    except processes.CrashError as error:
        fix = f"pip install --force-reinstall --no-cache-dir --no-deps {package}"
        if version := host.versions().get(package):
            fix += f"=={version.partition('+')[0]}"
        return Engine(package, form, problem=f"{package} fails to load ({error}). Try: {fix}")
    except EdgeEvalError as error:
        return Engine(package, form, problem=str(error))


def _load_engine(form: str, wanted: str | None) -> Engine:
    engine, found = ENGINES[form], devices.available(form)
    chosen, problem = [] if wanted else found, None
    try:
        if wanted:
            chosen = [devices.choose(form, wanted)]
        elif len(found) == 1 and (kind := _fitted_accelerator()) in engine.accelerator_kinds:
            devices.choose(form, kind)
    except InputError as error:
        problem = str(error)
    built, auto = ["cpu", *sorted(engine.built_for())], devices.choose(form, "auto")
    return Engine(engine.package, form, built, engine.cpu_features(), found, auto, chosen, problem)


def _fitted_accelerator() -> str:
    """What this machine seems to have, whether or not an engine is built for it."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "metal"
    return next((kind for kind, tool in _VENDORS_TOOLS.items() if shutil.which(tool)), "cpu")


def _tiny_artifacts(folder: Path, wanted: Sequence[Level]) -> Iterator[tuple[str, Artifact]]:
    whole = folder / "tiny.gguf"
    write_tiny_model(whole)
    original = inspect(whole)
    for level in wanted:
        if level == levels.full_precision(DEFAULT_FORMAT):
            yield level.name, original
        else:
            ENGINES[level.format].quantize(whole, level, target := folder / f"{level.name}.gguf")
            yield level.name, inspect(target)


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
    findings: Findings,
) -> None:
    where = f"{name} on {device.kind} ({device.name})"
    try:
        trials = processes.call(
            measure, artifact, device, origin if isinstance(origin, Source) else None
        )
    except EdgeEvalError as error:
        findings.checks.append(Check(name, device, None))
        fix = "Reinstall its engine" if device.kind == "cpu" else "Update the card's driver"
        reason = f"{error}. {fix}." if isinstance(error, processes.CrashError) else str(error)
        findings.problems.append(f"{where} could not be checked: {reason}")
        return
    changed = [trial.name for trial in trials if trial.logits_changed]
    findings.checks.append(Check(name, device, not changed, trials))
    if changed:
        findings.problems.append(
            f"{where}: logits depend on a prompt's neighbours ({', '.join(changed)}), so a reply "
            "can change with the rest of the run. Use --batch 1 to avoid that, or --noise-floor "
            "to see how many labels batching flips."
        )


def _cache() -> Cache:
    folder, size = cache_dir(), 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_size
    return Cache(str(folder), size, shutil.disk_usage(_nearest(folder)).free)


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))


def _inspect_setup(findings: Findings) -> None:
    problems, cache = findings.problems, findings.cache
    try:
        findings.converter = str(converter.folder()) if converter.is_present() else None
    except InputError as error:
        problems.append(f"{error} Correct it or unset it.")
    # Without llama.cpp, or a readable cache, there is no converter, and that is said elsewhere.
    except (ImportError, OSError):
        pass
    if "transformers" not in findings.versions:
        problems.append("Transformers is missing: pip install transformers")
    for engine in findings.engines:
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
