"""Searches for the smallest GGUF file that is shown to be as safe, and hands it over."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from edgeeval.engines import DEFAULT_FORMAT, ENGINES, cache, levels, server
from edgeeval.engines.building import Builder, require_disk
from edgeeval.errors import InputError
from edgeeval.files import size_text
from edgeeval.models.source import names_a_file
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Level, digest
from edgeeval.report import summary
from edgeeval.report.summary import Run
from edgeeval.results import Considered, Search
from edgeeval.runner import drift, preflight
from edgeeval.runner.arms import with_file
from edgeeval.runner.executors import Executor
from edgeeval.runner.judge_specs import planned_name
from edgeeval.runner.loop import execute
from edgeeval.runner.plan import Plan, make_plan
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.spec import AUTO, RunSpec
from edgeeval.store import RunStore
from edgeeval.store.codec import decode, encode
from edgeeval.tools.quantize import copy_out
from edgeeval.tools.rebuilding import RunFiles
from edgeeval.verdict import assess
from edgeeval.verdict import search as rules

_MIXES, _NARROWEST_MIX, _WIDEST_MIX = 7, 3.0, 8.0
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)?")
_LEAST_SIZE = 10**5
# A built file's metadata can be a little longer than its original's.
_SLACK_BYTES = 4096


def parse_size(size: str | int | None) -> int | None:
    """A number of bytes, or a size such as 400MB or 1.5GiB."""
    if size is None:
        return None
    match = _SIZE.fullmatch(str(size).strip().lower())
    power = " kmgt".index(match[2] or " ") if match else 0
    found = int(float(match[1]) * (1024 if match[3] else 1000) ** power) if match else 0
    if found < _LEAST_SIZE:
        raise InputError(f"--max-size {size}: give a size with its unit, as in 400MB or 1.5GiB.")
    return found


def shrink(plan: Plan, max_bytes: int | None, observer: Observer) -> Run:
    """Calibrate, build and rank, then test a few by bisection. Each step is saved as it ends."""
    started = time.monotonic()
    searching = _Searching(plan, max_bytes, observer)
    search = searching.resumed() or searching.ranked()
    while (number := _next_test(search)) is not None:
        count = sum(each.arm is not None for each in search.files) + 1
        with observer.task(f"Test {count} of at most {search.tests}: {search.files[number].level}"):
            search = searching.tested(search, number)
    return dataclasses.replace(searching.handed_over(search), seconds=time.monotonic() - started)


def plan_search(spec: RunSpec, executor: Executor) -> Plan:
    """The plan of a run of the default level with a matrix, of which each test is a variation."""
    if spec.device[1:] or server.is_external(spec.device[0]):
        raise InputError(
            "shrink takes one device of this machine. Test the file that it gives on others "
            "with edgeeval run."
        )
    if spec.model and names_a_file(spec.model) and not spec.adapter:
        spec = dataclasses.replace(spec, model=None, baseline=spec.model)
    plan = make_plan(
        dataclasses.replace(spec, imatrix=AUTO, until=spec.until or "settled"), executor
    )
    if plan.arms[0].format != DEFAULT_FORMAT:
        raise InputError("shrink makes GGUF files, from a model or from its unquantized GGUF.")
    return plan


def _next_test(search: Search) -> int | None:
    """A position in `search.files`. No file is worth a test unless it would be the smallest."""
    listed = [number for number, each in enumerate(search.files) if each.shortlisted]
    files, bound = [search.files[number] for number in listed], search.passing_bytes or math.inf
    cleared = {rank: each.cleared for rank, each in enumerate(files) if each.arm}
    cleared |= {rank: True for rank, each in enumerate(files) if each.bytes >= bound}
    rank = rules.next_test(len(listed), cleared)
    return None if rank is None else listed[rank]


def _clears(run: Run, arm: str) -> bool:
    """Whether a candidate would be recommended, were there no smaller one."""
    return bool(assess(run.stored, arms=[arm]).recommendation.best)


class _Searching:
    """One command's search. It removes from the cache only the files that it put there."""

    def __init__(self, plan: Plan, max_bytes: int | None, observer: Observer) -> None:
        assert plan.builder and plan.calibration
        self._plan, self._max_bytes, self._observer = plan, max_bytes, observer
        self._builder: Builder = plan.builder
        for warning in (*plan.warnings, *plan.judge_warnings):
            observer.warn(warning)
        self._prompts = Prompts(plan)
        preflight.check(plan, self._prompts)
        self._require_disk()
        # The run's cache is kept only beside a run.
        with RunStore.writing(plan.folder):
            self._prompts.cache.save()
        for builder in plan.builders:
            builder.check(observer)
        self._baseline = self._builder.original(DEFAULT_FORMAT, observer)
        self._fitting = self._builder.fitting(observer)
        self._levels = {level.name: level for level in self._levels_to_consider()}
        # A file's path in the cache covers all that decides its bytes.
        self._paths = {name: self._builder.path(level) for name, level in self._levels.items()}
        keys = {name: path.parent.name for name, path in self._paths.items()}
        self._keys = {name: [key, plan.calibration.identity] for name, key in keys.items()}
        self._kept: list[str] = self._prompts.cache.cached(
            ["built before", keys], lambda: [name for name in keys if self._paths[name].exists()]
        )
        spec = plan.spec
        settings = (spec.margins, spec.gate, spec.until, spec.device, spec.batch == 1, max_bytes)
        prompts = (self._prompts.keys, [i.identity for i in plan.items], planned_name(plan.judges))
        self._key = digest(self._keys, repr(settings), prompts)

    def _require_disk(self) -> None:
        """For the baseline, the best file so far, the one in hand, and the copy for the user."""
        plan, widest = self._plan, levels.level(levels.ladder(DEFAULT_FORMAT)[0])
        most = widest.most_bytes(self._builder.parameters)
        most = min(most, self._max_bytes or most)
        rows = preflight.run_bytes(plan) * rules.MOST_TESTS
        require_disk(plan.builders, plan.folder, rows + most, cache_bytes=2 * most)

    def _levels_to_consider(self) -> Iterator[Level]:
        shapes, most = self._fitting.shapes, math.inf
        least = shapes.least_bits()
        if self._max_bytes:
            besides = self._baseline.bytes - shapes.bytes + _SLACK_BYTES
            most = math.floor(800 * (self._max_bytes - besides) / shapes.weights) / 100
            if most < least:
                smallest = size_text(besides + least * shapes.weights / 8)
                raise InputError(
                    f"--max-size {size_text(self._max_bytes)} cannot be met: the smallest file "
                    f"that this model's shapes allow has {smallest}."
                )
        ladder = [*map(levels.level, levels.ladder(DEFAULT_FORMAT))]
        stock = [level for level in ladder if level.bits[0] <= most]
        try:
            self._fitting.require_source()
        except InputError as error:
            self._observer.warn(Notice("shrink-without-mixes", error=str(error)))
            yield from stock
            return
        # A smaller mix beats each level in between, and building is a large part of a search.
        kept = (ladder[0].name, ENGINES[DEFAULT_FORMAT].default_level)
        yield from (level for level in stock if level.name in kept)
        high = min(most, max(least, _WIDEST_MIX))
        low = min(high, max(least, _NARROWEST_MIX))
        for step in range(_MIXES):
            yield levels.level(f"mix-{low * (high / low) ** (step / (_MIXES - 1)):.2f}")

    def resumed(self) -> Search | None:
        with RunStore.reading(self._plan.folder) as store:
            return next((each for each in store.searches() if each.key == self._key), None)

    def ranked(self) -> Search:
        """Build each file, measure its drift on chats that it was not fitted to, and remove it."""
        found = []
        with self._observer.task("Ranking files by drift", len(self._levels)) as advance:
            for name in self._levels:
                key = ["considered", self._keys[name], self._plan.spec.device]
                text = self._prompts.cache.cached(key, functools.partial(self._considered, name))
                found.append(decode(text, Considered))
                self._discard(name)
                advance()
        return self._shortlisted(found)

    def _considered(self, name: str) -> str:
        plan, baseline, title = self._plan, self._scored_baseline, f"Measuring the drift of {name}"
        file = self._builder.build(self._levels[name], self._observer)
        with closing(plan.executor.open(with_file(plan.arms[0], file, None))) as session:
            measured = drift.measure(session, baseline, self._observer, title)
        sizes = (file.bytes, file.bits_per_weight)
        return encode(Considered(name, file.sha256, *sizes, measured))

    @functools.cached_property
    def _scored_baseline(self) -> drift.Baseline:
        chats = [
            drift.Chat(each.request, each.forced, str(number))
            for number, each in enumerate(self._fitting.ranking_chats())
        ]
        arm = with_file(self._plan.arms[0], self._baseline, None)
        with closing(self._plan.executor.open(arm)) as session:
            return drift.score_baseline(session, chats, self._observer, "Scoring the baseline")

    def _shortlisted(self, files: Sequence[Considered]) -> Search:
        listed = rules.shortlist([f for f in files if f.bytes <= (self._max_bytes or f.bytes)])
        if not listed:
            raise InputError(
                "No file can be tested: none is within --max-size, or the model's logits are not "
                "finite. `edgeeval run` shows its replies."
            )
        marked = (dataclasses.replace(each, shortlisted=each in listed) for each in files)
        ordered = tuple(sorted(marked, key=lambda each: (each.bytes, each.level)))
        return Search(self._key, self._max_bytes, rules.tests_needed(len(listed)), ordered)

    def tested(self, search: Search, number: int) -> Search:
        """Run one file in rounds. The best so far is kept, or until there is one the latest."""
        file = search.files[number]
        run = self._run(search, file.level, last=False)
        arm = next(name for name in run.stored.info.ran if name in run.summary.verdicts)
        cleared = _clears(run, arm)
        files = list(search.files)
        files[number] = dataclasses.replace(file, arm=arm, cleared=cleared)
        best = next((a.bytes for a in run.stored.arms if a.name == run.summary.recommended), None)
        search = self._saved(dataclasses.replace(search, files=tuple(files), passing_bytes=best))
        for other in search.files:
            if other.arm and other is not search.best:
                self._discard(other.level)
        return search

    def handed_over(self, search: Search) -> Run:
        """Time the best file beside the baseline, and copy the recommended one into the run."""
        assert search.best
        folder, spec = self._plan.folder, self._plan.spec
        run = self._run(search, search.best.level, last=search.best.cleared)
        arm = next((each for each in run.stored.arms if each.name == run.summary.recommended), None)
        path = None
        if arm and (arm.bytes or 0) <= (self._max_bytes or math.inf):
            file = RunFiles(folder, spec.access, self._observer).artifact(arm)
            # With the hash, since another search in this folder can give another file of a level.
            name = f"{arm.level or arm.label}-{file.sha256[:8]}"
            path = copy_out(file, folder, self._plan.model_name, name).path
        self._saved(dataclasses.replace(search, arm=arm.name if arm and path else None, path=path))
        for each in search.files:
            if not (arm and path and each.arm == arm.name):
                self._discard(each.level)
        return summary.load(folder)

    def _run(self, search: Search, name: str, *, last: bool) -> Run:
        """Only the file that is handed over is timed, and has its drift measured on the suite."""
        plan, level = self._plan, self._levels[name]
        spec = dataclasses.replace(
            plan.spec,
            quant=(name,),
            imatrix=AUTO if level.takes_imatrix else None,
            calibration=plan.spec.calibration if level.takes_imatrix else None,
            no_latency=plan.spec.no_latency or not last,
        )
        arms = [
            arm
            if arm.part == "baseline"
            else dataclasses.replace(arm, name=name, label=name, file=level)
            for arm in plan.arms
        ]
        wanted = [arm.file for arm in arms if isinstance(arm.file, Level)]
        builder = self._builder.of(wanted)
        own = dataclasses.replace(
            plan, spec=spec, arms=arms, builder=builder, search=search, measures_drift=last
        )
        return execute(own, self._observer)

    def _saved(self, search: Search) -> Search:
        with RunStore.writing(self._plan.folder) as store:
            store.save_search(search)
        return search

    def _discard(self, name: str) -> None:
        if name not in self._kept:
            cache.discard(self._paths[name])
