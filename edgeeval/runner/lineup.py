"""Which files a command evaluates, which of them are baselines, and where each one runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.engines import levels, onnx, server
from edgeeval.engines.gguf import ollama
from edgeeval.engines.gguf.inspection import inspect_gguf
from edgeeval.engines.levels import Level
from edgeeval.engines.sizing import DEFAULT_LANES
from edgeeval.errors import InputError
from edgeeval.records import Artifact, Device, Format, Part
from edgeeval.runner.arms import hashed_name
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.spec import RunSpec

DEFAULT_QUANT = "q4_k_m"

File = Level | Artifact
"""A level to build, or the user's own file."""


@dataclass(frozen=True)
class Slot:
    """An arm to be: the file called `label`, on a device, `batch` replies at a time."""

    name: str
    label: str
    device: Device
    part: Part
    batch: int | None


@dataclass(frozen=True)
class Lineup:
    """`files` are by label. `chosen` is the baseline's, if the user's choice changed the pairs.

    `slots` are on this machine. What each of the `targets` runs is known once the files are built.
    """

    files: dict[str, File]
    slots: tuple[Slot, ...]
    chosen: str | None
    targets: tuple[server.Target, ...] = ()

    @classmethod
    def of(cls, options: RunSpec, executor: Executor = LOCAL) -> Lineup:
        named = named_baseline(options.baseline)
        others = _others(options, named)
        baselines = _baselines(named, others)
        rest = [file for file in others if isinstance(file, Artifact) or file not in baselines]
        files = _labelled([*baselines, *rest])
        _require_model(options, files, baselines)
        parts: dict[str, Part] = {
            label: "baseline" if number < len(baselines) else "candidate"
            for number, label in enumerate(files)
        }
        unnamed = _baselines(None, [*others, *filter(None, [named])])
        usual = len(unnamed) == len(baselines) and all(file in unnamed for file in baselines)
        slots = tuple(slots_for(files, parts, options, executor))
        targets = connect(options, [file.format for file in files.values()])
        return cls(files, slots, None if usual else next(iter(files)), targets)

    @property
    def levels(self) -> list[Level]:
        return [file for file in self.files.values() if isinstance(file, Level)]

    @property
    def given(self) -> dict[str, Artifact]:
        return {label: file for label, file in self.files.items() if isinstance(file, Artifact)}


def connect(options: RunSpec, formats: Sequence[Format | None]) -> tuple[server.Target, ...]:
    specs = [spec for spec in options.devices if server.is_external(spec)]
    if specs and "gguf" not in formats:
        raise InputError("A server or a phone runs GGUF files, and this command has none.")
    binary, threads = options.llama_server, options.threads
    return tuple(server.connect(spec, server=binary, threads=threads) for spec in specs)


def named_baseline(spec: str | None) -> File | None:
    if spec is None:
        return None
    path = Path(spec).expanduser()
    if spec.startswith(ollama.PREFIX):
        return _given(spec)
    if levels.find_level(spec) or not (path.exists() or path.suffix or path.name != spec):
        return levels.level(spec)
    return inspect(path)


def inspect(path: Path) -> Artifact:
    """A GGUF file or an ONNX export."""
    return onnx.inspect_onnx(path) if onnx.is_onnx(path) else inspect_gguf(path)


def _given(spec: str) -> Artifact:
    if not spec.startswith(ollama.PREFIX):
        return inspect(Path(spec).expanduser())
    name = spec.removeprefix(ollama.PREFIX)
    return dataclasses.replace(inspect_gguf(ollama.find(name)), name=name)


def _others(options: RunSpec, named: File | None) -> list[File]:
    default = "onnx-int4" if named and named.format == "onnx" else DEFAULT_QUANT
    quant = options.quant or (() if options.candidates else (default,))
    reference = [levels.FULL_PRECISION["torch"]] if options.reference else []
    if named and named.format == "torch":
        reference = []
    built = [level for level in levels.parse_levels([*quant, *reference]) if level != named]
    given = [_given(spec) for spec in dict.fromkeys(options.candidates)]
    return [*built, *given]


def _baselines(named: File | None, others: Sequence[File]) -> list[File]:
    """One for each format, with the named one first and the reference last."""
    formats = dict.fromkeys(file.format for file in others)
    found: dict[Format, File] = {named.format: named} if named else {}
    for form in formats:
        if form != "torch":
            found.setdefault(form, levels.full_precision(form))
    if "torch" in formats and "torch" not in found:
        own = [file for file in others if isinstance(file, Level) and file.format == "torch"]
        # Beside other engines any precision can be the reference; alone it needs one itself.
        choices = own if found else [levels.full_precision("torch")]
        found["torch"] = max(choices, key=lambda level: level.most_bits)
    return list(found.values())


def stem_of(file: Artifact) -> str:
    path = Path(file.path)
    return file.name or (path.name if path.is_dir() else path.stem)


def _labelled(files: Sequence[File]) -> dict[str, File]:
    reserved = {file.name for file in files if isinstance(file, Level)}
    labelled: dict[str, File] = {}
    for file in files:
        if isinstance(file, Level):
            labelled[file.name] = file
        else:
            stem = stem_of(file)
            taken = stem in {*reserved, *labelled}
            labelled[hashed_name(stem, file.sha256) if taken else stem] = file
    return labelled


def _require_model(options: RunSpec, files: dict[str, File], baselines: list[File]) -> None:
    given = [file for file in files.values() if isinstance(file, Artifact)]
    if options.model is not None or not given:
        return
    if other := next((label for label, file in files.items() if file.format != "gguf"), None):
        raise InputError(f"{other} needs the model's own files: add --model.")
    if isinstance(baselines[0], Level):
        raise InputError(
            "--candidate needs its own model to be compared with: "
            "add --baseline FILE, or --model with the model that it was made from."
        )


def slots_for(
    files: dict[str, File], parts: dict[str, Part], options: RunSpec, executor: Executor = LOCAL
) -> Iterator[Slot]:
    shipped = [label for label, file in files.items() if file.format != "torch"] or list(files)
    doubled = [label for label in shipped if parts[label] == "candidate"] or shipped
    twin = DEFAULT_LANES if options.batch == 1 else 1
    for form in dict.fromkeys(file.format for file in files.values()):
        own = options.reference_device if form == "torch" else None
        chosen = executor.devices(form, [own] if own else options.devices)
        kinds = {device.kind: device for device in reversed(chosen)}
        if len({device.handle for device in chosen}) > len(kinds):
            raise InputError("--device names two cards of one kind. Give each a run of its own.")
        labels = [label for label, file in files.items() if file.format == form]
        for number, kind in enumerate(dict.fromkeys(device.kind for device in chosen)):
            suffix = f"@{kind}" if number else ""
            for label in labels:
                yield Slot(label + suffix, label, kinds[kind], parts[label], options.batch)
            for label in doubled if options.noise_floor else ():
                if label in labels:
                    yield Slot(f"{label}{suffix}@batch{twin}", label, kinds[kind], "twin", twin)
