"""Which files a command evaluates, which of them are baselines, and where each one runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edgeeval.engines import (
    DEFAULT_FORMAT,
    ENGINES,
    in_variant,
    inspect,
    levels,
    server,
    split_variant,
)
from edgeeval.engines.building import WIDE_LEVEL
from edgeeval.engines.sizing import DEFAULT_LANES, find_profile, fit_lanes
from edgeeval.errors import InputError
from edgeeval.models.source import Source
from edgeeval.protocols import Session
from edgeeval.records import MAX_ARMS, Arm, ArmSpec, Artifact, Level, Part, digest, hashed_name
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.pairing import is_reference
from edgeeval.runner.spec import RunSpec

File = Level | Artifact
"""A level to build, or the user's own file."""


def plan_arms(spec: RunSpec, executor: Executor = LOCAL) -> list[ArmSpec]:
    """The arms to run here or on Ray, with the baseline first. Servers add theirs later."""
    named, others = _files(spec)
    baselines = _baselines(named, others)
    rest = [file for file in others if isinstance(file, Artifact) or file not in baselines]
    files = _labelled([*baselines, *rest])
    _require_model(spec, files)
    parts: dict[str, Part] = {
        label: "baseline" if number < len(baselines) else "candidate"
        for number, label in enumerate(files)
    }
    return list(on_devices(files, parts, spec, executor))


def changes_baselines(spec: RunSpec, arms: Sequence[ArmSpec]) -> bool:
    """Whether `--baseline` gives other pairs than the same files would make without it."""
    files = list({arm.label: arm.file for arm in arms}.values())
    chosen = {arm.label: arm.file for arm in arms if arm.part == "baseline"}.values()
    usual = _baselines(None, files)
    return bool(spec.baseline) and (
        len(usual) != len(chosen) or any(f not in usual for f in chosen)
    )


def on_devices(
    files: Mapping[str, File], parts: Mapping[str, Part], spec: RunSpec, executor: Executor = LOCAL
) -> Iterator[ArmSpec]:
    """An arm for each file on each device.

    With `--noise-floor`, each candidate gets a second arm at another batch size.
    """
    shipped = [label for label, file in files.items() if not ENGINES[file.format].reference]
    doubled = [label for label in shipped or files if parts[label] == "candidate"]
    doubled = (doubled or shipped or list(files)) if spec.noise_floor else []
    other_batch = DEFAULT_LANES if spec.batch == 1 else 1
    for form in dict.fromkeys(file.format for file in files.values()):
        own = spec.reference_device if ENGINES[form].reference else None
        chosen = executor.devices(form, [own] if own else spec.device)
        kinds = {device.kind: device for device in reversed(chosen)}
        if len({device.handle for device in chosen}) > len(kinds):
            raise InputError("--device names two cards of one kind. Give each a run of its own.")
        for number, kind in enumerate(dict.fromkeys(device.kind for device in chosen)):
            suffix, settings = f"@{kind}" if number else "", (spec.batch, spec.threads)
            arms = [
                ArmSpec(label + suffix, file, kinds[kind], *settings, label, parts[label])
                for label, file in files.items()
                if file.format == form
            ]
            yield from arms
            for arm in arms:
                if arm.label in doubled:
                    name = f"{arm.name}@batch{other_batch}"
                    yield dataclasses.replace(arm, name=name, part="noise", batch=other_batch)


def with_file(arm: ArmSpec, file: Artifact, source: Source | None) -> ArmSpec:
    """A copy of the arm with its built file set. A torch arm also gets the model's folder."""
    if isinstance(arm.file, Level):
        arm = dataclasses.replace(arm, level=arm.file.file)
    if source and ENGINES[file.format].reference:
        return dataclasses.replace(arm, file=file, stage=source.staged, trusted=source.trusted)
    return dataclasses.replace(arm, file=file)


def with_wide_baseline(arms: Sequence[ArmSpec]) -> list[ArmSpec]:
    """Replace the f16 baseline with bf16, and drop any bf16 candidate."""
    wide, usual = levels.level(WIDE_LEVEL), levels.full_precision(DEFAULT_FORMAT)
    return [
        dataclasses.replace(
            arm, name=arm.name.replace(usual.name, wide.name), label=wide.name, file=wide
        )
        if arm.file == usual
        else arm
        for arm in arms
        if arm.file != wide
    ]


def with_common_lanes(
    arms: Sequence[ArmSpec], tokens: int, earlier: Sequence[Arm]
) -> list[ArmSpec]:
    """Give all the arms on one card the same batch size: the most that its largest file allows.

    On a card the batch size changes the logits, and that must not pass for an effect of
    quantization. A run that began with a smaller batch keeps it, so that it can resume.
    """

    def fitting(arm: ArmSpec) -> int:
        file, site = arm.artifact, (arm.format, arm.device.kind)
        used = (a.settings.get("lanes", 1) for a in earlier if (a.format, a.device) == site)
        wanted = arm.batch or next((lanes for lanes in used if lanes > 1), DEFAULT_LANES)
        cache = ENGINES[arm.format].cache_copies * file.kv_bytes_per_token
        context = min(tokens, file.context_length)
        return fit_lanes(file.bytes, cache, context, wanted, wanted, device=arm.device)

    def with_lanes(arm: ArmSpec) -> ArmSpec:
        if arm.batch == 1 or arm.device.kind == "cpu" or find_profile(arm.device.kind):
            return arm
        site = (arm.format, arm.device.kind, arm.batch)
        beside = (other for other in arms if (other.format, other.device.kind, other.batch) == site)
        return dataclasses.replace(arm, lanes=min(map(fitting, beside)))

    return [with_lanes(arm) for arm in arms]


def connect(spec: RunSpec, arms: Sequence[ArmSpec]) -> list[server.Server]:
    """Reach the servers and phones that `--device` names."""
    formats = [arm.format for arm in arms]
    return server.connect_all(spec.device, formats, spec.llama_server, spec.threads, spec.thinking)


def open_sessions(
    arms: Sequence[ArmSpec],
    servers: Sequence[server.Server],
    tokens: int,
    executor: Executor = LOCAL,
) -> dict[ArmSpec, Session]:
    """A Session for each built arm, and for the arms that the servers add.

    `tokens` is the most that any request needs.
    """
    return {arm: executor.open(arm) for arm in arms} | server.open_all(servers, arms, tokens)


def reopen(
    earlier: Sequence[tuple[Arm, str]], arms: Sequence[ArmSpec], executor: Executor = LOCAL
) -> dict[str, Session]:
    """Open Sessions for earlier commands' candidates, by engine key.

    Each takes the settings of one of this command's `arms` with its format and device. It is left
    out if that would give other replies than it gave before.
    """
    found = {}
    sites = {(arm.format, arm.device.kind): arm for arm in reversed(arms) if arm.part != "noise"}
    for arm, key in earlier:
        like = sites.get((arm.format or "", arm.device or ""))
        # One that has an `app` arm can go on only together with it.
        alone = arm.part == "candidate" and all(other.app_of != arm.name for other, _ in earlier)
        if like and alone and arm.path and not is_reference(arm):
            with suppress(InputError):
                file = in_variant(inspect(arm.path), arm.variant)
                spec = dataclasses.replace(like, name=arm.name, file=file)
                if (session := executor.open(spec)).key == key:
                    found[key] = session
    return found


def describe(
    sessions: Mapping[ArmSpec, Session], *, searched: bool = False
) -> dict[ArmSpec, tuple[Arm, Session]]:
    """For each planned arm, the Arm record to store and its Session."""
    found = {}
    lineages: dict[tuple[str, str], str] = {}
    for spec, session in sessions.items():
        artifact, settings, level = spec.artifact, session.settings, spec.level
        # A server runs one file at a time, so its arms gather over several commands.
        served = server.is_server(spec.device)
        anchor = artifact.sha256 if spec.part == "baseline" and not served else None
        lineage = digest(anchor, session.engine if served else settings)
        misnamed = levels.misleading_name(spec.label, artifact)
        arm = Arm(
            name=spec.name,
            part=spec.part,
            label=spec.label if level else _label_of(artifact),
            level=level.name if level else None,
            stock_level=level.untuned.name if level and level.tuned else None,
            batch=spec.batch if spec.part == "noise" else None,
            lineage=lineages.setdefault((artifact.format, spec.device.kind), lineage),
            format=artifact.format,
            engine=session.engine,
            device=session.device.kind,
            hardware=session.device.name,
            settings=settings,
            path=artifact.path,
            sha256=artifact.sha256,
            bytes=artifact.bytes,
            bits_per_weight=artifact.bits_per_weight,
            tensor_types=artifact.tensor_types,
            imatrix=artifact.imatrix,
            recipe=artifact.recipe,
            variant=artifact.variant,
            fits=session.fits,
            searched=searched and spec.part == "candidate",
            verified=session.verified,
            served_digest=session.served_digest,
            warnings=(*filter(None, [misnamed]), *session.warnings),
        )
        found[spec] = arm, session
    return found


def named_baseline(name: str | None) -> File | None:
    if name is None:
        return None
    file, _ = split_variant(name)
    path = Path(file).expanduser()
    is_file = path.exists() or path.suffix or path.name != file
    is_file = is_file or any(engine.recognizes(file) for engine in ENGINES.values())
    return inspect(name) if is_file and not levels.find_level(name) else levels.level(name)


def stem_of(file: Artifact) -> str:
    path = Path(file.path)
    return file.name or (path.name if path.is_dir() else path.stem)


def _label_of(file: Artifact) -> str:
    return f"{stem_of(file)}+{file.variant}" if file.variant else stem_of(file)


def _files(spec: RunSpec) -> tuple[File | None, list[File]]:
    """The named baseline, and the other levels and files that the options ask for."""
    named = named_baseline(spec.baseline)
    engine = ENGINES[named.format if named else DEFAULT_FORMAT]
    default = ENGINES[DEFAULT_FORMAT if engine.reference else engine.format].default_level
    quant = list(spec.quant or (() if spec.candidate else (default,)))
    if spec.reference and not engine.reference:
        quant += [each.full_precision for each in ENGINES.values() if each.reference]
    built = [level for level in levels.parse_levels(quant) if level != named]
    if len(built) + len(set(spec.candidate)) >= MAX_ARMS:
        raise InputError(f"A run is limited to {MAX_ARMS} arms. Split these among several runs.")
    return named, [*built, *map(inspect, dict.fromkeys(spec.candidate))]


def _baselines(named: File | None, others: Sequence[File]) -> list[File]:
    """Choose one baseline for each format. The named one comes first, and torch's last."""
    found = {named.format: named} if named else {}
    formats = dict.fromkeys(file.format for file in others)
    for form in sorted(formats, key=lambda form: ENGINES[form].reference):
        # Beside other engines any precision can be the reference; alone it needs one itself.
        own = [file for file in others if isinstance(file, Level) and file.format == form]
        choices = own if found and ENGINES[form].reference else [levels.full_precision(form)]
        if form not in found:
            found[form] = max(choices, key=lambda level: level.most_bits)
    return list(found.values())


def _labelled(files: Sequence[File]) -> dict[str, File]:
    reserved = {file.name for file in files if isinstance(file, Level)}
    labelled: dict[str, File] = {}
    for file in files:
        if isinstance(file, Level):
            labelled[file.name] = file
        else:
            stem = _label_of(file)
            taken = stem in {*reserved, *labelled}
            labelled[hashed_name(stem, file.sha256) if taken else stem] = file
    return labelled


def _require_model(spec: RunSpec, files: Mapping[str, File]) -> None:
    if (
        spec.model is not None
        or spec.adapter
        or all(isinstance(file, Level) for file in files.values())
    ):
        return
    for label, file in files.items():
        if not ENGINES[file.format].self_contained:
            raise InputError(f"{label} needs the model's own files: add --model.")
    if isinstance(next(iter(files.values())), Level):
        raise InputError(
            "--candidate needs its own model to be compared with: "
            "add --baseline FILE, or --model with the model that it was made from."
        )
