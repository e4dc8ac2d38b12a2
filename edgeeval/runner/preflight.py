"""Checks a run's disk, memory and context needs before it starts, and forecasts for `--dry-run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgeeval import stats
from edgeeval.engines import ENGINES, building
from edgeeval.engines.building import Builder
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import size_text
from edgeeval.models.checkpoint import Shape, shape_of
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.records import KINDS, METRIC_NAMES, SAFETY_KINDS, Arm, ArmSpec, Artifact, Level
from edgeeval.report.text import columns, plain
from edgeeval.runner import drift
from edgeeval.runner.judge_specs import judge_builders, planned_name
from edgeeval.runner.order import rounds_of
from edgeeval.runner.plan import Plan
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.speeds import Estimate, Speeds, likely_last_round

_BYTES_PER_ROW = 4096
# About what a judge's instructions and its answer add to a prompt and its reply.
_JUDGE_TOKENS = 450
_FLIP_RATES = {"no_flips": 0.0, "ten_percent_flips": 0.1}


def run_bytes(plan: Plan) -> int:
    """About how much the run folder will take."""
    return _BYTES_PER_ROW * len(plan.items) * (len(plan.arms) + 1)


def check(plan: Plan, prompts: Prompts) -> None:
    """Raise an error now if the run would lack disk, memory or context length later.

    For a file that is not built yet, sizes are estimated from the model's config.
    """
    building.require_disk(plan.builders, plan.folder, run_bytes(plan))
    given = list(plan.given.values())
    source = plan.source
    shape = shape_of(source.config() if source else {})
    _require_one_model(given, plan.model_name, shape.width)
    context = given[0].context_length if given else shape.context_length
    needs = [tokens_needed(request) for request in prompts.requests]
    fitting = [need for need in needs if not context or need <= context]
    if not fitting:
        raise InputError(
            f"No prompt fits the model's context of {context} tokens: with its reply, the shortest "
            f"needs {min(needs)}. Lower --max-tokens, or shorten the system prompt."
        )
    for arm in plan.arms:
        file = arm.file
        if isinstance(file, Artifact):
            weights, kv = file.bytes, file.kv_bytes_per_token
        else:
            weights = file.most_bytes(plan.builder.loaded_parameters if plan.builder else 0)
            kv = _kv_bytes(file, shape) if source else given[0].kv_bytes_per_token
        sizes = (weights, ENGINES[arm.format].cache_copies * kv, max(fitting))
        plan.executor.require_memory(arm, sizes)
    _require_judge_memory(plan, max(fitting) + _JUDGE_TOKENS)


def _kv_bytes(level: Level, shape: Shape) -> int:
    return shape.kv_values_per_token * ENGINES[level.format].kv_value_bytes(level)


def _require_judge_memory(plan: Plan, tokens: int) -> None:
    """Raise an error if a judge would not fit in memory. Each loads alone, after the arms."""
    for judge in plan.judges:
        origin = judge.model
        if isinstance(origin, Artifact):
            file: Level | Artifact = origin
            weights, kv = origin.bytes, origin.kv_bytes_per_token
            context = origin.context_length
        elif isinstance(origin, Builder) and isinstance(source := origin.origin, Source):
            source.download(weights=False)
            level, shape = origin.wanted[0], shape_of(source.config())
            file, weights = level, level.most_bytes(origin.loaded_parameters)
            kv, context = _kv_bytes(level, shape), shape.context_length
        else:
            continue
        sizes = (weights, ENGINES[file.format].cache_copies * kv, min(tokens, context or tokens))
        try:
            if judge.device:
                arm = ArmSpec(judge.name, file, judge.device, plan.spec.batch)
                plan.executor.require_memory(arm, sizes)
        except ResourceError as error:
            # The advice in its last sentence is for an arm.
            cause = str(error).rpartition(". ")[0]
            raise ResourceError(
                f"The judge {judge.name} does not fit. {cause}. Close other programs, use "
                "--batch 1, or name a smaller judge or a server with --judge."
            ) from error


def _require_one_model(files: Sequence[Artifact], model: str, width: int) -> None:
    """Raise an error unless all these files have the same layers and width as the model.

    Models of one family share a tokenizer, so only their shapes tell them apart. `width` is the
    hidden size in the config of `model`, or 0 if that is unknown.
    """
    for file in files:
        if (file.layers, file.width) != (files[0].layers, files[0].width):
            other = f"{files[0].path} has {files[0].layers} of width {files[0].width}"
        elif width and file.width != width:
            other = f"{model} has width {width}"
        else:
            continue
        raise InputError(
            f"{file.path} has {file.layers} layers of width {file.width} and {other}, so they are "
            "not the same model. Evaluate each in a run of its own."
        )


@dataclass(frozen=True)
class Forecast:
    """What `--dry-run` shows. Sizes are in bytes, and margins are fractions."""

    model: str
    judge: str
    fallback: bool
    folder: str
    arms: list[str]
    prompts: dict[str, int]
    downloads: dict[str, int]
    disk_bytes: int
    resolvable_margins: dict[str, dict[str, float | None]]
    until: str
    seconds: Estimate | None
    """The time to answer, judge and measure drift. None if a device's speed is unknown."""
    warnings: list[Notice]

    def lines(self) -> list[str]:
        downloads = [f"{name} ({size_text(size)})" for name, size in self.downloads.items()]
        facts = {
            "Model": self.model,
            "Arms": ", ".join(self.arms),
            "Judge": self.judge,
            "Prompts": ", ".join(f"{count} {kind}" for kind, count in self.prompts.items()),
            "Downloads": ", ".join(downloads) or "none",
            "Disk": f"up to {size_text(self.disk_bytes)} more",
            "Time": self._time(),
            "Run": self.folder,
        }
        table = [["Smallest margin that can pass, in points", "no flips", "10% flips"]]
        for metric, margins in self.resolvable_margins.items():
            points = ("-" if value is None else f"{100 * value:.1f}" for value in margins.values())
            table.append([METRIC_NAMES[metric], *points])
        lines = [plain(f"{name + ':':<11}{value}") for name, value in facts.items()]
        return [*lines, "", *columns(table, "<>>")]

    def _time(self) -> str:
        if self.seconds is None:
            return "unknown until this device has run once"
        basis = "By this machine's speeds" if self.seconds.measured else "By a rough guess"
        early = ", or less if a candidate fails early" if self.until == "settled" else ""
        return f"{basis}, {self.seconds.text()} once the files are built{early}"


def forecast(plan: Plan) -> Forecast:
    warnings = [*plan.warnings, *plan.judge_warnings]
    try:
        building.require_disk(plan.builders, plan.folder, run_bytes(plan))
    except ResourceError as error:
        warnings.append(Notice("too-little-disk", error=str(error)))
    if plan.builder and (names := plan.builder.to_tune()):
        warnings.append(plan.builder.tuning_cost().notice(names))
    downloads = building.downloads(plan.builders)
    built = sum(builder.bytes_to_write() for builder in plan.builders)
    kinds = Counter(item.kind for item in plan.items)
    return Forecast(
        model=plan.model_name,
        judge=planned_name(plan.judges),
        fallback=bool(plan.fallbacks),
        folder=str(plan.folder),
        arms=[arm.name for arm in plan.arms],
        prompts={kind: kinds[kind] for kind in KINDS if kinds[kind] or kind in SAFETY_KINDS},
        downloads=downloads,
        disk_bytes=sum(downloads.values()) + built + run_bytes(plan),
        resolvable_margins={
            metric: {
                name: stats.resolvable_margin(plan.items, metric, rate)
                for name, rate in _FLIP_RATES.items()
            }
            for metric in vars(plan.spec.margins)
            if metric != "wrong" or any(item.checks for item in plan.items)
        },
        until="settled" if plan.in_rounds else "end",
        seconds=_seconds(plan),
        warnings=warnings,
    )


def _seconds(plan: Plan) -> Estimate | None:
    """Estimate the run's time if no reply is stored yet. None if a device's speed is unknown."""
    speeds, items, rounds = Speeds(plan.spec, plan.model_name), plan.items, rounds_of(plan.items)
    last = likely_last_round(1) if plan.in_rounds else max(rounds)
    likely = [item for item, number in zip(items, rounds, strict=True) if number <= last]
    sampled = items[: drift.sample_size(rounds.count(1))]
    scored = [replace(item, max_tokens=drift.TOKENS) for item in sampled]
    judge = planned_name(plan.judges)
    judge_weights = sum(builder.parameters for builder in judge_builders(plan.judges))
    total = Estimate()
    for spec in plan.arms:
        built = spec.file.tensor_types if isinstance(spec.file, Artifact) else None
        arm = Arm(
            spec.name,
            part=spec.part,
            label=spec.label,
            format=spec.format,
            device=spec.device.kind,
            hardware=spec.device.name,
            tensor_types=built or {"": plan.builder.parameters if plan.builder else 0},
        )
        if not (of_drift := speeds.of_arm(arm, scored, scored)).most:
            return None
        total += of_drift + speeds.of_work(arm, judge, likely, items, judge_weights)
    return None if plan.servers else total
