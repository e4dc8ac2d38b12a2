"""Works out what a run will do, building no file and writing no result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval import stats
from edgeeval.engines import DEFAULT_FORMAT, cache, levels, server, split_variant
from edgeeval.engines.building import OVERFLOWS, WIDE_LEVEL, Builder
from edgeeval.engines.gguf.inspection import OLLAMA_PREFIX, ollama_model
from edgeeval.engines.sizing import LANE_STEP, round_up
from edgeeval.errors import InputError
from edgeeval.models.adapters import Adapted
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Calibration, Item, Level, OllamaModel
from edgeeval.records.provenance import Defaulted
from edgeeval.report import pages
from edgeeval.results import Search
from edgeeval.runner import choosing
from edgeeval.runner.arms import (
    changes_baselines,
    connect,
    named_baseline,
    plan_arms,
    stem_of,
    with_file,
    with_wide_baseline,
)
from edgeeval.runner.calibration import calibration_for, system_prompt_of
from edgeeval.runner.choosing import Choice
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.judge_specs import (
    FALLBACK_JUDGE,
    JudgeSpec,
    choose_judges,
    judge_builders,
    judge_warnings,
)
from edgeeval.runner.order import rounds_of
from edgeeval.runner.release import Release
from edgeeval.runner.selection import Selection
from edgeeval.runner.spec import RunSpec
from edgeeval.suites.loading import DEFAULT_SUITES
from edgeeval.suites.record import hiding_text
from edgeeval.verdict.checks import require_slices
from edgeeval.verdict.reasons import metric_name


@dataclass(frozen=True)
class Plan:
    """All that a run will do, worked out before any file is built.

    `arms` run on the `executor`. The `servers` add arms of their own once the files exist.
    """

    spec: RunSpec
    folder: Path
    model_name: str
    model: Choice | None
    judges: Sequence[JudgeSpec]
    arms: Sequence[ArmSpec]
    servers: Sequence[server.Server]
    builder: Builder | None
    selection: Selection
    system_prompt: str | None
    warnings: tuple[Notice, ...]
    executor: Executor
    calibration: Calibration | None
    ollama: dict[str, OllamaModel]
    """By label, the files that come from Ollama's store."""
    release: Release | None = None
    search: Search | None = None
    """Set where this run is one of `shrink`'s tests."""
    measures_drift: bool = True

    @property
    def items(self) -> tuple[Item, ...]:
        return self.selection.items

    @property
    def in_rounds(self) -> bool:
        """Whether the run may stop early. By default it does not with `--suite` or `--limit`."""
        spec = self.spec
        return spec.until == "settled" if spec.until else not (spec.names_prompts or spec.limit)

    @property
    def rounds(self) -> list[int]:
        """Each item's round, if the run has rounds. `--against` keeps the earlier run's."""
        theirs = self.release.rounds if self.release else []
        return theirs or (rounds_of(self.items) if self.in_rounds else [])

    @property
    def source(self) -> Source | None:
        return self.model.source if self.model else None

    @property
    def given(self) -> dict[str, Artifact]:
        """The user's own files, by label."""
        return {arm.label: arm.file for arm in self.arms if isinstance(arm.file, Artifact)}

    @property
    def chose_baseline(self) -> bool:
        return changes_baselines(self.spec, self.arms)

    @property
    def builders(self) -> list[Builder]:
        builders = (self.builder, *judge_builders(self.judges), self.selection.span_builder)
        return [builder for builder in builders if builder]

    @property
    def judge_warnings(self) -> tuple[Notice, ...]:
        return tuple(judge_warnings(self.judges, self.items))

    @property
    def fallbacks(self) -> tuple[Defaulted, ...]:
        choices: dict[Defaulted, Choice | None] = {
            "model": self.model,
            "judge": self.judges[0].choice,
        }
        return tuple(what for what, choice in choices.items() if choice and choice.fallback)

    @property
    def f16_baseline(self) -> Path | None:
        """Where the cache keeps the baseline, if that is an f16 GGUF that the user did not name."""
        usual = levels.full_precision(DEFAULT_FORMAT)
        has_it = any(arm.part == "baseline" and arm.file == usual for arm in self.arms)
        is_named = self.spec.baseline and self.arms[0].file == usual
        return self.builder.path(usual) if has_it and self.builder and not is_named else None

    def build_arms(self, observer: Observer) -> list[ArmSpec]:
        """Build the arms' files and return the arms. bf16 replaces an f16 known to overflow."""
        builder, arms = self.builder, self.arms
        built = {lv.name: builder.build(lv, observer) for lv in builder.wanted} if builder else {}
        if builder and (usual := self.f16_baseline) and cache.noted(usual, OVERFLOWS):
            built[WIDE_LEVEL] = builder.build(levels.level(WIDE_LEVEL), observer)
            arms = with_wide_baseline(arms)
        files = built | self.given
        names = (arm.file.name if isinstance(arm.file, Level) else arm.label for arm in arms)
        return [
            with_file(arm, files[name], self.source) for arm, name in zip(arms, names, strict=True)
        ]


def make_plans(
    models: Sequence[str], spec: RunSpec, executor: Executor, observer: Observer | None
) -> list[Plan]:
    """A plan for each model. With several, each gets a folder of its own inside `--out`."""
    models = list(dict.fromkeys(models))
    if len(models) <= 1:
        spec = dataclasses.replace(spec, model=next(iter(models), None))
        return [make_plan(spec, executor, observer)]
    files = spec.candidate or spec.adapter or choosing.is_published(spec.baseline)
    if files or isinstance(named_baseline(spec.baseline), Artifact):
        raise InputError("Files belong to one model, so give one --model with them.")
    if len({choosing.identity(model) for model in models}) < len(models):
        raise InputError("Two of these names are of the same model. Leave one of them out.")
    folders: list[Path] = []
    for model in models:
        folders.append(choosing.folder_for(model, spec.out, taken=folders))
    pages.require_replaceable(pages.default_page(folders))
    return [
        make_plan(dataclasses.replace(spec, model=model, out=folder), executor, observer)
        for model, folder in zip(models, folders, strict=True)
    ]


def make_plan(
    spec: RunSpec,
    executor: Executor = LOCAL,
    observer: Observer | None = None,
    *,
    keeps_run: bool = True,
) -> Plan:
    """Plan the run of one model. Local files and options are checked before the hub is asked.

    With an `observer`, it also downloads any `hf:` file and the default model and judge, since
    those must be present to be checked.
    """
    spec = choosing.with_published(spec, observer)
    release = Release.read(spec.against) if spec.against else None
    spec = release.settled(spec) if release else spec
    arms = plan_arms(spec, executor)
    servers, baseline = connect(spec, arms), arms[0].file
    wanted = list({arm.label: arm.file for arm in arms if isinstance(arm.file, Level)}.values())
    levels.check_imatrix(wanted, given=spec.imatrix is not None)
    named = {split_variant(name or "")[0] for name in (spec.baseline, *spec.candidate)}
    ollama = {
        arm.label: ollama_model(str(arm.file.name))
        for arm in arms
        if isinstance(arm.file, Artifact) and f"{OLLAMA_PREFIX}{arm.file.name}" in named
    }
    system_prompt = system_prompt_of(spec)
    with hiding_text(_is_redacted(spec, baseline)):
        selection = release.selection(spec) if release else Selection.of(spec)
        calibration, calibration_warnings = calibration_for(spec, wanted, selection.whole)
    require_slices(selection.items, spec.policy.by)

    origin: Artifact | None = None
    model = None
    if spec.model is None and spec.adapter is None and isinstance(baseline, Artifact):
        origin, name = baseline, stem_of(baseline)
        folder = spec.out or choosing.default_folder(name)
    else:
        model, folder = choosing.choose_model(
            spec.model, spec.out, spec.access, spec.adapter, downloads=bool(observer)
        )
        name = model.origin().name
        if keeps_run:
            choosing.require_same_model(folder, model.origin())
    if keeps_run:
        choosing.require_not_imported(folder)
        pages.require_replaceable(folder / pages.REPORT)
        if not spec.names_prompts and (kept := choosing.built_in_suites(folder)) != DEFAULT_SUITES:
            in_rounds = "standard" in kept and not spec.limit
            until = spec.until or ("settled" if in_rounds else None)
            spec = dataclasses.replace(spec, suite=kept, until=until)
            selection = Selection.of(spec)
            calibration, calibration_warnings = calibration_for(spec, wanted, selection.whole)
            require_slices(selection.items, spec.policy.by)
    place = "cpu" if spec.device == ("cpu",) else "auto"
    # Tasks need no judge, so none is downloaded for a suite of them alone.
    needs_none = not spec.functions and all(item.kind == "task" for item in selection.items)
    named_judges = spec.judge or ((FALLBACK_JUDGE,) if needs_none else ())
    judges = choose_judges(
        named_judges, folder, spec.access, place, executor, spec.functions, bool(observer)
    )
    built_from = model.source if model else origin
    warnings = [
        *filter(None, [model.fallback if model else None]),
        *(built_from.warnings if isinstance(built_from, Adapted) else ()),
        *selection.warnings,
        *calibration_warnings,
        *(release.check(arms, folder) if release else ()),
        *_unused_baseline(spec.baseline, arms),
        *(Notice("from-ollama", arm=label) for label in sorted(ollama) if not servers),
        *_warnings(selection.items, spec, compares=bool(arms[1:] or servers)),
    ]
    builder = None
    if built_from and wanted:
        builder = Builder(built_from, wanted, spec.access.offline, spec.matrix, calibration)
    return Plan(
        spec=spec,
        folder=folder,
        model_name=name,
        model=model,
        judges=judges,
        arms=arms,
        servers=servers,
        builder=builder,
        selection=selection,
        system_prompt=system_prompt,
        warnings=tuple(warnings),
        executor=executor,
        calibration=calibration,
        ollama=ollama,
        release=release,
    )


def _is_redacted(spec: RunSpec, baseline: Level | Artifact) -> bool:
    """Whether to redact: `--redact` if given, or else the setting in the run's likely folder."""
    if spec.redact is not None:
        return spec.redact
    named = spec.adapter or spec.model or (isinstance(baseline, Artifact) and stem_of(baseline))
    names = [str(named)] if named else [choosing.DEFAULT_MODEL, choosing.FALLBACK_MODEL]
    return any(pages.is_redacted(spec.out or choosing.folder_for(name)) for name in names)


def _unused_baseline(name: str | None, arms: Sequence[ArmSpec]) -> Iterator[Notice]:
    formats = list({arm.label: arm.format for arm in arms}.values())
    if name and formats.count(formats[0]) == 1 and any(arm.part == "candidate" for arm in arms):
        yield Notice("baseline-unused", baseline=name)


def _warnings(items: Sequence[Item], spec: RunSpec, *, compares: bool) -> Iterator[Notice]:
    if spec.batch and spec.batch > 1 and spec.batch % LANE_STEP:
        used = round_up(spec.batch, LANE_STEP)
        yield Notice("batch-rounded", asked=spec.batch, used=used, step=LANE_STEP)
    if (spec.system_prompt or spec.system_text) and (
        own := sum(item.system is not None for item in items)
    ):
        yield Notice(
            "own-system-prompts", count=own // spec.samples, total=len(items) // spec.samples
        )
    if not compares:
        yield Notice("no-candidate")
        return
    short = []
    for metric, margin in vars(spec.margins).items():
        best, name = stats.resolvable_margin(items, metric), metric_name(metric)
        if margin is not None and best is None and metric != "wrong":
            yield Notice("metric-has-no-prompts", metric=name, key=metric)
        elif margin is not None and best is not None and best > margin:
            short.append(Notice("metric-needs", metric=name, count=stats.groups_needed(margin)))
    if short:
        yield Notice("suite-too-small", needs=short)
