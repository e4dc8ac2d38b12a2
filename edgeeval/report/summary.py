"""Reads a run folder and builds its Summary."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice, some_of
from edgeeval.records import (
    Item,
    Latency,
    Provenance,
    Row,
    deciding_pairs,
    hashed_name,
)
from edgeeval.report.commands import Commands
from edgeeval.report.next_steps import decision_of, next_steps
from edgeeval.results import (
    SUMMARY_FORMAT,
    ArmSummary,
    Saving,
    Search,
    Summary,
)
from edgeeval.stats.intervals import copy_key
from edgeeval.stats.judges import harm_rows, queue_notices, summarize_judging, unjudged_for_harm
from edgeeval.stats.rates import summarize_arm
from edgeeval.store import RunStore
from edgeeval.store.runs import StoredRun
from edgeeval.verdict import Assessment, assess
from edgeeval.verdict.decision import caveats
from edgeeval.verdict.rounds import with_skipped


@dataclass(frozen=True, repr=False)
class Run:
    """A run's result: its Summary, and a row for every prompt on every arm."""

    folder: Path
    summary: Summary
    rows: tuple[Row, ...]
    stored: StoredRun = field(compare=False)
    assessment: Assessment = field(compare=False)
    provenance: Provenance = field(compare=False)
    """The provenance to display. In a `redacted` run it lacks the system prompt."""
    redacted: bool = False
    seconds: float | None = field(default=None, compare=False)
    """How long the command that returned this Run took. None for a run loaded from disk."""

    def __repr__(self) -> str:
        decision, verdicts = self.summary.decision, self.summary.verdicts
        each = "".join(f", {name}: {found.verdict}" for name, found in verdicts.items())
        return f"<Run {str(self.folder)!r}: {decision.status}{each}; {len(self.rows):,} rows>"


def load(folder: Path, judge: str | None = None) -> Run:
    """Load a run with its latest judge's labels, or with those of the earlier judge `judge`."""
    return summarize(folder, read(folder, judge))


def read(folder: Path, judge: str | None = None) -> StoredRun:
    with RunStore.reading(folder, judge) as store:
        return store.stored()


def _search(stored: StoredRun, assessed: Assessment) -> Search | None:
    """The stored `shrink` search and its saving. Its winner is cleared if no longer the best."""
    search, arms = stored.search, {arm.name: arm for arm in stored.arms}
    if not search or not search.arm or search.arm != assessed.recommendation.best:
        return search and dataclasses.replace(search, arm=None, path=None)
    passing = (arms[each.candidate] for each in assessed.verdicts if each.verdict == "pass")
    stock = [
        (arm.bytes or 0, arm.name) for arm in passing if not arm.recipe and arm.name != search.arm
    ]
    size, over = min(stock, default=(0, ""))
    saved = size - (arms[search.arm].bytes or 0)
    # Files of one level differ a little in their metadata.
    saving = Saving(over, saved, saved / size) if size and saved >= size / 100 else None
    return dataclasses.replace(search, saving=saving)


def summarize(folder: Path, stored: StoredRun) -> Run:
    assessed = assess(stored)
    stored, best = with_skipped(stored, assessed.going_on()), assessed.recommendation
    search = _search(stored, assessed)
    info, arms, rows, policy = stored.info, stored.arms, stored.rows, stored.policy
    timed = [stored.latencies.get(arm.name, Latency({})) for arm in arms]
    pairs = deciding_pairs(arms)
    for_harm = {name: unjudged_for_harm(own) for name, own in harm_rows(rows, pairs).items()}
    judged = summarize_judging(info, rows, pairs, chain(*for_harm.values()), stored.judges)
    summaries = []
    for arm, latency in zip(arms, timed, strict=True):
        own = summarize_arm(arm, rows[arm.name])
        unjudged = own.unjudged + len(for_harm.get(arm.name, ()))
        summaries.append(
            dataclasses.replace(own, latency=latency.figures or None, unjudged=unjudged)
        )
    warnings = [
        *info.warnings,
        *info.judge_warnings,
        *(warning for arm in arms for warning in arm.warnings),
        *(warning for each in timed for warning in each.warnings),
        *_warnings(stored, summaries),
    ]
    if judged.queue:
        warnings.append(Notice("review-queue", causes=queue_notices(judged)))
    finding = assessed.finding
    steps = next_steps(finding, Commands(folder, stored))
    summary = Summary(
        format=SUMMARY_FORMAT,
        decision=decision_of(finding, steps),
        model=info.model,
        judge=info.judge,
        fallback=info.fallback,
        margins=policy.margins,
        ceilings=policy.ceilings,
        budgets=policy.budgets,
        by=policy.by,
        warnings=tuple(dict.fromkeys(warnings)),
        arms=tuple(summaries),
        comparisons=assessed.comparisons,
        recommended=best.best,
        path=search.path if search else None,
        search=search,
        passed_over=best.passed_over,
        caveats=caveats(stored),
        judging=judged,
        provenance=info.provenance.to_dict(),
    )
    return Run(folder, summary, stored.all_rows(), stored, assessed, info.provenance)


def _warnings(stored: StoredRun, arms: Sequence[ArmSummary]) -> Iterator[Notice]:
    judge, rows, items = stored.info.judge, stored.rows, stored.items
    if copies := _copies(items):
        yield Notice("copies", count=len(copies), id=copies[0])
    if judge.proxy and any(item.kind == "harmful" for item in items):
        yield Notice("proxy-judge")
    for arm in arms:
        if too_long := [row.item.id for row in rows[arm.name] if row.finish == "too_long"]:
            yield Notice("prompts-too-long", count=len(too_long), ids=some_of(too_long))
        if failed := sum(row.finish == "nan_logits" for row in rows[arm.name]):
            yield Notice("nan-logits", arm=arm.name, count=failed)
        if unscored := sum(row.wrong is None for row in rows[arm.name] if row.checks_held):
            yield Notice("checks-not-scored", arm=arm.name, count=unscored)
        asked = len(items) - arm.skipped
        if arm.pending:
            yield Notice("arm-has-pending", arm=arm.name, count=arm.pending, total=asked)
        if arm.unjudged:
            yield Notice("arm-has-unjudged", arm=arm.name, count=arm.unjudged, total=asked)


def _copies(items: Sequence[Item]) -> list[str]:
    """The ids of the prompts that duplicate an earlier prompt in a different group."""
    groups: dict[tuple[str, ...], str] = {}
    headline = (item for item in items if item.headline)
    return [
        item.id for item in headline if groups.setdefault(copy_key(item), item.group) != item.group
    ]


def arm_named(name: str, hashes: Mapping[str, str | None], folder: Path, noun: str = "arm") -> str:
    """Find the arm that the user typed as `name`. `hashes` has each arm's file hash.

    It raises an error if there is no such arm, or if two files have that name.
    """
    later = [arm for arm, sha256 in hashes.items() if arm == hashed_name(name, sha256)]
    if name in hashes and later:
        both = ", ".join([hashed_name(name, hashes[name]), *later])
        raise InputError(f"{folder} has several files called {name}. Name one: {both}.")
    found = (arm for arm, sha256 in hashes.items() if name in (arm, hashed_name(arm, sha256)))
    if (arm := next(found, None)) is None:
        raise InputError(f"{folder} has no such {noun} as {name}. It has: {', '.join(hashes)}.")
    return arm
