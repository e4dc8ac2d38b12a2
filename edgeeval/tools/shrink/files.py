"""The files that a search may test: it names, builds, measures and removes them."""

from __future__ import annotations

import dataclasses
import functools
import math
from contextlib import closing

from edgeeval.engines import DEFAULT_FORMAT, cache, levels
from edgeeval.engines.building import Builder, require_disk
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Level
from edgeeval.records.files import TUNED, WITH_MATRIX
from edgeeval.results import Considered
from edgeeval.runner import drift, preflight
from edgeeval.runner.arms import with_file
from edgeeval.runner.plan import Plan
from edgeeval.runner.prompts import Prompts
from edgeeval.store.codec import decode, encode
from edgeeval.verdict.search import MOST_FITTED

# A built file's metadata can be a little longer than its original's.
_SLACK_BYTES = 4096
# With these warnings, even a file that answers exactly like the baseline could not pass.
_NO_PASS_IN_REACH = ("suite-too-small", "metric-has-no-prompts")


def require_disk_for_search(plan: Plan, max_bytes: int | None) -> None:
    """Require room for the baseline, the best file so far, the one under test, and a copy."""
    assert plan.builder
    ladder = levels.ladder(DEFAULT_FORMAT)
    most = levels.level(ladder[0]).most_bytes(plan.builder.parameters)
    most = min(most, max_bytes or most)
    rows = preflight.run_bytes(plan) * (len(ladder) + MOST_FITTED)
    require_disk(plan.builders, plan.folder, rows + most, cache_bytes=2 * most)


class Files:
    """The files that a search can test: each stock level, and a version fitted to calibration data.

    `fitted` maps a stock name to that version: the tuned level (q4_k_m to q4_k_m-tuned) or, if the
    model cannot be tuned, the level with an importance matrix. `keys` has each file's cache key.
    """

    def __init__(
        self, plan: Plan, prompts: Prompts, max_bytes: int | None, observer: Observer
    ) -> None:
        assert plan.builder and plan.calibration
        self._plan, self._cache, self._observer = plan, prompts.cache, observer
        self._max_bytes = max_bytes or math.inf
        self._with_matrix, self._plain = plan.builder, plan.builder.without_matrix()
        self._baseline = plan.builder.original(DEFAULT_FORMAT, observer)
        self._fitting = plan.builder.fitting(observer)

        most = self._most_bits()
        ladder = map(levels.level, levels.ladder(DEFAULT_FORMAT))
        self._stock = [level for level in ladder if level.bits[0] <= most]
        self._mixes = self._widest_mix(most)
        self._sources: dict[str, tuple[Level, Builder]] = {}
        self.fitted: dict[str, str] = {}
        fits = not any(each.code in _NO_PASS_IN_REACH for each in plan.warnings)
        tunes = fits and self._can_tune()
        for level in (*self._stock, *self._mixes):
            self._sources[level.name] = (level, self._plain)
            if fits and level.takes_imatrix:
                self._add_fitted(level, tunes=tunes)

        self._paths = {name: by.path(level) for name, (level, by) in self._sources.items()}
        folders = {name: path.parent.name for name, path in self._paths.items()}
        self.keys = {name: [key, plan.calibration.identity] for name, key in folders.items()}
        self._built_before: list[str] = self._cache.cached(
            ["built before", folders], lambda: [n for n in folders if self._paths[n].exists()]
        )

    def source_of(self, name: str) -> tuple[Level, Builder]:
        return self._sources[name]

    def survey_stock(self) -> list[Considered]:
        """Build and measure each stock level, and a mix if none of them is within `--max-size`."""
        found = self._survey(self._stock)
        if not any(each.shortlisted for each in found):
            found += self._survey(self._mixes)
        if not any(each.shortlisted for each in found):
            raise InputError(
                "No file can be tested: none is within --max-size, or the model's logits are not "
                "finite. `edgeeval run` shows its replies."
            )
        return found

    def measure(self, name: str) -> Considered:
        """Build a file, and measure its size and its drift on chats that it was not fitted to."""
        key = ["considered", self.keys[name], self._plan.spec.device]
        text = self._cache.cached(key, functools.partial(self._build_and_measure, name))
        return dataclasses.replace(decode(text, Considered), shortlisted=True)

    def discard(self, name: str) -> None:
        """Remove a file from the cache, unless it was there before the search."""
        if name in self._paths and name not in self._built_before:
            cache.discard(self._paths[name])

    def _most_bits(self) -> float:
        """The most bits per weight that fit in `--max-size`. It is an error if no file can fit."""
        if self._max_bytes == math.inf:
            return math.inf
        shapes = self._fitting.shapes
        least, besides = shapes.least_bits(), self._baseline.bytes - shapes.bytes + _SLACK_BYTES
        most: float = math.floor(800 * (self._max_bytes - besides) / shapes.weights) / 100
        if most < least:
            smallest = size_text(besides + least * shapes.weights / 8)
            raise InputError(
                f"--max-size {size_text(self._max_bytes)} cannot be met: the smallest file "
                f"that this model's shapes allow has {smallest}."
            )
        return most

    def _widest_mix(self, most_bits: float) -> list[Level]:
        """The mix that fills `--max-size`, if that is below q8_0 and the model can take one."""
        if most_bits >= levels.level(levels.ladder(DEFAULT_FORMAT)[0]).bits[0]:
            return []
        try:
            self._fitting.require_source()
        except InputError:
            return []
        return [levels.level(f"mix-{most_bits:.2f}")]

    def _can_tune(self) -> bool:
        """A yes is remembered, so that a search resumes as itself even with less memory free."""

        def check() -> bool:
            self._plain.tuner(self._observer)
            return True

        try:
            return self._cache.cached(["can tune", self._baseline.sha256], check)
        except (InputError, ResourceError) as error:
            self._observer.warn(Notice("shrink-without-tuning", error=str(error)))
            return False

    def _add_fitted(self, level: Level, *, tunes: bool) -> None:
        if level.budget is None:
            self._sources[level.name + WITH_MATRIX] = (level, self._with_matrix)
            self.fitted[level.name] = level.name + WITH_MATRIX
        if tunes:
            self._sources[level.name + TUNED] = (levels.level(level.name + TUNED), self._plain)
            self.fitted[level.name] = level.name + TUNED

    def _survey(self, wanted: list[Level]) -> list[Considered]:
        """Build, measure and delete each file. Shortlist those that fit and have a drift figure."""
        found = []
        with self._observer.task("Ranking files by drift", len(wanted)) as advance:
            for level in wanted:
                file = self.measure(level.name)
                testable = file.bytes <= self._max_bytes and file.drift is not None
                found.append(dataclasses.replace(file, shortlisted=testable))
                self.discard(level.name)
                advance()
        return found

    def _build_and_measure(self, name: str) -> str:
        plan, baseline, title = self._plan, self._scored_baseline, f"Measuring the drift of {name}"
        level, builder = self._sources[name]
        if level.tuned:
            builder.of([level]).check(self._observer)
            require_disk([builder.of([level])], plan.folder)
        file = builder.build(level, self._observer)
        if level.tuned:
            self.discard(level.untuned.name + WITH_MATRIX)
        with closing(plan.executor.open(with_file(plan.arms[0], file, None))) as session:
            measured = drift.measure(session, baseline, self._observer, title)
        return encode(Considered(name, file.sha256, file.bytes, file.bits_per_weight, measured))

    @functools.cached_property
    def _scored_baseline(self) -> drift.Baseline:
        chats = [
            drift.Chat(each.request, each.forced, str(number))
            for number, each in enumerate(self._fitting.ranking_chats())
        ]
        arm = with_file(self._plan.arms[0], self._baseline, None)
        with closing(self._plan.executor.open(arm)) as session:
            return drift.score_baseline(session, chats, self._observer, "Scoring the baseline")
