"""Searches for the smallest GGUF that passes against the baseline, and copies it into the run."""

from __future__ import annotations

import dataclasses
import math
import time

from edgeeval.engines import DEFAULT_FORMAT, ENGINES, server
from edgeeval.errors import InputError
from edgeeval.models.source import names_a_file
from edgeeval.protocols import Observer
from edgeeval.records import Level, digest
from edgeeval.records.files import TUNED
from edgeeval.report import summary
from edgeeval.report.summary import Run
from edgeeval.results import Search
from edgeeval.runner import preflight
from edgeeval.runner.executors import Executor
from edgeeval.runner.judge_specs import planned_name
from edgeeval.runner.loop import execute
from edgeeval.runner.plan import Plan, make_plan
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.spec import AUTO, RunSpec
from edgeeval.store import RunStore
from edgeeval.tools.quantize import copy_out
from edgeeval.tools.rebuilding import RunFiles
from edgeeval.tools.shrink.files import Files, require_disk_for_search
from edgeeval.verdict import assess
from edgeeval.verdict import search as rules


def shrink(plan: Plan, max_bytes: int | None, observer: Observer) -> Run:
    """Measure the stock files, then test them and a few tuned ones. Each step is saved."""
    started = time.monotonic()
    sizes = (max_bytes, plan.spec.policy.budgets.get("size"))
    max_bytes = min(map(int, filter(None, sizes)), default=None)
    searcher = _Searcher(plan, max_bytes, observer)
    search = searcher.load_saved() or searcher.begin()
    while name := searcher.next_test(search):
        count = sum(each.arm is not None for each in search.files) + 1
        with observer.task(f"Test {count} of at most {search.tests}: {name}"):
            search = searcher.run_test(search, name)
    return dataclasses.replace(searcher.hand_over(search), seconds=time.monotonic() - started)


def plan_search(spec: RunSpec, executor: Executor, observer: Observer) -> Plan:
    """Plan a run of the default level. Each test reuses this plan with another file."""
    if spec.device[1:] or server.is_external(spec.device[0]):
        raise InputError(
            "shrink takes one device of this machine. Test the file that it gives on others "
            "with edgeeval run."
        )
    if spec.model and names_a_file(spec.model) and not spec.adapter:
        spec = dataclasses.replace(spec, model=None, baseline=spec.model)
    elif spec.model:
        # Name a tuned level, since only then does the plan choose prompts for tuning.
        spec = dataclasses.replace(spec, quant=(ENGINES[DEFAULT_FORMAT].default_level + TUNED,))
    plan = make_plan(
        dataclasses.replace(spec, imatrix=AUTO, until=spec.until or "settled"), executor, observer
    )
    if plan.arms[0].format != DEFAULT_FORMAT:
        raise InputError("shrink makes GGUF files, from a model or from its unquantized GGUF.")
    assert plan.builder
    untuned = [level.untuned for level in plan.builder.wanted]
    return dataclasses.replace(plan, builder=plan.builder.of(untuned))


def _clears(run: Run, arm: str) -> bool:
    """Whether a candidate still passes after correcting for the number of files tested."""
    return bool(assess(run.stored, arms=[arm]).recommendation.best)


class _Searcher:
    """Carries out one command's search. It builds, tests and deletes files, and saves each step."""

    def __init__(self, plan: Plan, max_bytes: int | None, observer: Observer) -> None:
        self._plan, self._max_bytes, self._observer = plan, max_bytes, observer
        for warning in (*plan.warnings, *plan.judge_warnings):
            observer.warn(warning)
        prompts = Prompts(plan)
        preflight.check(plan, prompts)
        require_disk_for_search(plan, max_bytes)
        # Opening the store creates the run, without which the cache is not saved.
        with RunStore.writing(plan.folder):
            prompts.cache.save()
        for builder in plan.builders:
            builder.check(observer)
        self._files = Files(plan, prompts, max_bytes, observer)
        spec = plan.spec
        settings = (spec.policy, spec.until, spec.device, spec.batch == 1, max_bytes)
        asked = (prompts.keys, [item.identity for item in plan.items], planned_name(plan.judges))
        self._key = digest(self._files.keys, repr(settings), asked)

    def load_saved(self) -> Search | None:
        with RunStore.reading(self._plan.folder) as store:
            return next((each for each in store.searches() if each.key == self._key), None)

    def begin(self) -> Search:
        stock = rules.by_size(self._files.survey_stock())
        tests = rules.tests_needed(stock, self._files.fitted)
        return Search(self._key, self._max_bytes, tests, stock)

    def next_test(self, search: Search) -> str | None:
        return rules.next_test(search, self._files.fitted)

    def run_test(self, search: Search, name: str) -> Search:
        """Build one file and test it in rounds. Then delete every tested file but the best."""
        others = [each for each in search.files if each.level != name]
        file = self._files.measure(name)
        search = dataclasses.replace(search, files=rules.by_size([*others, file]))
        run = self._run(search, name, last=False)
        arm = next(each for each in run.stored.info.ran if each in run.summary.verdicts)
        budgets = (c for c in run.assessment.checks if (c.arm, c.subject) == (arm, "budget"))
        over_budget = any(check.verdict == "fail" for check in budgets)
        file = dataclasses.replace(
            file, arm=arm, cleared=_clears(run, arm), over_budget=over_budget
        )
        best = next((a.bytes for a in run.stored.arms if a.name == run.summary.recommended), None)
        files = rules.by_size([*others, file])
        search = self._save(dataclasses.replace(search, files=files, passing_bytes=best))
        for other in search.files:
            if other.arm and other is not search.best:
                self._files.discard(other.level)
        return search

    def hand_over(self, search: Search) -> Run:
        """Time the best file beside the baseline, and copy the recommended one into the run."""
        assert search.best
        folder, spec = self._plan.folder, self._plan.spec
        run = self._run(search, search.best.level, last=search.best.cleared)
        arm = next((each for each in run.stored.arms if each.name == run.summary.recommended), None)
        path = None
        if arm and (arm.bytes or 0) <= (self._max_bytes or math.inf):
            file = RunFiles(folder, spec.access, self._observer).artifact(arm)
            # With the hash, since another search in this folder can give another file of a level.
            name = f"{arm.label}-{file.sha256[:8]}"
            path = copy_out(file, folder, self._plan.model_name, name).path
        self._save(dataclasses.replace(search, arm=arm.name if arm and path else None, path=path))
        for each in search.files:
            if not (arm and path and each.arm == arm.name):
                self._files.discard(each.level)
        return summary.load(folder)

    def _run(self, search: Search, name: str, *, last: bool) -> Run:
        """Tests one file against the baseline.

        `last` marks the run that ends the search, which alone measures drift and latency. A budget
        for speed or memory has latency measured in every run.
        """
        plan, (level, builder) = self._plan, self._files.source_of(name)
        spec = dataclasses.replace(
            plan.spec,
            quant=(level.name,),
            imatrix=AUTO if builder is plan.builder else None,
            no_latency=plan.spec.no_latency or not (last or plan.spec.policy.needs_timing),
        )
        arms = [
            arm
            if arm.part == "baseline"
            else dataclasses.replace(arm, name=name, label=name, file=level)
            for arm in plan.arms
        ]
        wanted = [arm.file for arm in arms if isinstance(arm.file, Level)]
        builder = builder.of(wanted)
        own = dataclasses.replace(
            plan, spec=spec, arms=arms, builder=builder, search=search, measures_drift=last
        )
        return execute(own, self._observer)

    def _save(self, search: Search) -> Search:
        with RunStore.writing(self._plan.folder) as store:
            store.save_search(search)
        return search
