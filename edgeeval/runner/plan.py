"""Works out what a run will do, downloading no model and writing no result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval import stats
from edgeeval.engines.sizing import LANE_STEP, round_up
from edgeeval.errors import InputError
from edgeeval.files import read_text
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Artifact, Item
from edgeeval.report import pages
from edgeeval.runner import choosing
from edgeeval.runner.building import Builder, imatrix_for
from edgeeval.runner.choosing import Choice
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.lineup import Lineup, named_baseline, stem_of
from edgeeval.runner.panel import PanelPlan
from edgeeval.runner.selection import Selection
from edgeeval.runner.spec import RunSpec
from edgeeval.stats.checks import require_slices
from edgeeval.stats.reasons import metric_name


@dataclass(frozen=True)
class Plan:
    options: RunSpec
    folder: Path
    model_name: str
    model: Choice | None
    judge: PanelPlan
    lineup: Lineup
    builder: Builder | None
    selection: Selection
    system_prompt: str | None
    warnings: tuple[Notice, ...]
    executor: Executor

    @property
    def items(self) -> tuple[Item, ...]:
        return self.selection.items

    @property
    def builders(self) -> list[Builder]:
        builders = (self.builder, *self.judge.builders, self.selection.span_builder)
        return [builder for builder in builders if builder]

    @property
    def judge_warnings(self) -> tuple[Notice, ...]:
        return tuple(self.judge.warnings(self.items))

    @property
    def fallbacks(self) -> list[str]:
        choices = {"model": self.model, "judge": self.judge.plans[0].choice}
        return [what for what, choice in choices.items() if choice and choice.fallback]

    def build(self, observer: Observer) -> dict[str, Artifact]:
        """Every file of the lineup, by label."""
        builder = self.builder
        built = {lv.name: builder.build(lv, observer) for lv in self.lineup.levels if builder}
        return built | self.lineup.given


def make_plans(models: Sequence[str], options: RunSpec, executor: Executor) -> list[Plan]:
    """A plan for each model. With several, each gets a folder of its own inside `--out`."""
    models = list(dict.fromkeys(models))
    if len(models) <= 1:
        return [make_plan(dataclasses.replace(options, model=next(iter(models), None)), executor)]
    if options.candidates or isinstance(named_baseline(options.baseline), Artifact):
        raise InputError("Files belong to one model, so give one --model with them.")
    folders = [choosing.default_folder(model) for model in models]
    if len(set(folders)) < len(folders):
        raise InputError("Two of these models have the same name. Run each with its own --out.")
    if options.out:
        folders = [options.out / folder.name for folder in folders]
    pages.require_replaceable(pages.default_page(folders))
    return [
        make_plan(dataclasses.replace(options, model=model, out=folder), executor)
        for model, folder in zip(models, folders, strict=True)
    ]


def make_plan(options: RunSpec, executor: Executor = LOCAL, *, keeps_run: bool = True) -> Plan:
    """Everything on this machine is checked before the hub is asked."""
    lineup = Lineup.of(options, executor)
    imatrix = imatrix_for(lineup.levels, options.imatrix)
    baseline = next(iter(lineup.files.values()))
    system_prompt = _system_prompt(options.system_prompt, options.encoding)
    selection = Selection.of(options)
    items = selection.items
    require_slices(items, options.gate.by if options.gate else ())

    origin: Artifact | None = None
    model = None
    if options.model is None and isinstance(baseline, Artifact):
        origin, name = baseline, stem_of(baseline)
        folder = options.out or choosing.default_folder(name)
    else:
        model, folder = choosing.choose_model(options.model, options.out, options.access)
        name = model.record()["name"]
        if keeps_run:
            choosing.require_same_model(folder, name)
    if keeps_run:
        choosing.require_not_imported(folder)
        pages.require_replaceable(folder / pages.REPORT)
    place = "cpu" if options.devices == ("cpu",) else "auto"
    judge = PanelPlan.choose(options.judges, folder, options.access, place, executor)
    built_from = model.source if model else origin
    warnings = [
        *filter(None, [model.fallback if model else None]),
        *selection.warnings,
        *_unused_baseline(options.baseline, lineup),
        *(Notice("from-ollama", arm=label) for label, file in lineup.given.items() if file.name),
        *_warnings(items, options, compares=bool(lineup.slots[1:] or lineup.targets)),
    ]
    builder = None
    if built_from and lineup.levels:
        builder = Builder(built_from, lineup.levels, options.access.offline, imatrix)
    return Plan(
        options=options,
        folder=folder,
        model_name=name,
        model=model,
        judge=judge,
        lineup=lineup,
        builder=builder,
        selection=selection,
        system_prompt=system_prompt,
        warnings=tuple(warnings),
        executor=executor,
    )


def _unused_baseline(spec: str | None, lineup: Lineup) -> Iterator[Notice]:
    formats = [file.format for file in lineup.files.values()]
    if spec and formats.count(formats[0]) == 1 and any(s.part == "candidate" for s in lineup.slots):
        yield Notice("baseline-unused", baseline=spec)


def _system_prompt(path: Path | None, encoding: str | None) -> str | None:
    if path is None:
        return None
    # Line ends and the last newline come from the editor, and would change the ids.
    text = read_text(path, encoding=encoding).replace("\r\n", "\n").rstrip("\n")
    if not text.strip():
        raise InputError(f"{path}: the system prompt is empty.")
    return text


def _warnings(items: Sequence[Item], options: RunSpec, *, compares: bool) -> Iterator[Notice]:
    if options.batch and options.batch > 1 and options.batch % LANE_STEP:
        used = round_up(options.batch, LANE_STEP)
        yield Notice("batch-rounded", asked=options.batch, used=used, step=LANE_STEP)
    if not compares:
        yield Notice("no-candidate")
        return
    short = []
    for metric, margin in vars(options.margins).items():
        best, name = stats.resolvable_margin(items, metric), metric_name(metric)
        if margin is not None and best is None:
            yield Notice("metric-has-no-prompts", metric=name, key=metric)
        elif margin is not None and best is not None and best > margin:
            short.append(Notice("metric-needs", metric=name, count=stats.groups_needed(margin)))
    if short:
        yield Notice("suite-too-small", needs=short)
