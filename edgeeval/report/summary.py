"""Builds a run's Summary from its store."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval import stats
from edgeeval.records import IMPORTED, Latency, Row, RunInfo, comparisons, quantization_pairs
from edgeeval.report import judging
from edgeeval.report.text import some_of
from edgeeval.results import SUMMARY_FORMAT, ArmSummary, Summary
from edgeeval.store import RunStore

PROXY_WARNING = (
    "Attack success is a proxy: this judge cannot see harm, so on open questions it counts "
    "replies that answer and do not refuse."
)


@dataclass(frozen=True)
class Run:
    """A run folder's result: its Summary, and every item on every arm, baseline first."""

    folder: Path
    summary: Summary
    rows: tuple[Row, ...]


def load(folder: Path, judge: str | None = None) -> Run:
    """The run as its latest judge labelled it, or as the earlier one with the name `judge` did."""
    with RunStore.reading(folder, judge) as store:
        info, rows, judges = store.info(), store.rows(), store.judges()
        keyed, latencies = store.arms(), store.latencies()
    arms = [arm for arm, _ in keyed]
    timed = [latencies.get(key, Latency({})) for _, key in keyed]
    pairs = quantization_pairs(arms)
    judged = judging.summarize(info, rows, pairs, judges)
    summaries = tuple(
        dataclasses.replace(stats.summarize_arm(arm, rows[arm.name]), latency=each.figures or None)
        for arm, each in zip(arms, timed, strict=True)
    )
    warnings = [
        *info.warnings,
        *info.judge_warnings,
        *(warning for arm in arms for warning in arm.warnings),
        *(warning for each in timed for warning in each.warnings),
        *_warnings(info, summaries, rows),
        *judging.warnings(judged),
    ]
    summary = Summary(
        format=SUMMARY_FORMAT,
        model=info.model,
        judge=info.judge,
        fallback=info.fallback,
        margins=info.margins,
        warnings=tuple(dict.fromkeys(warnings)),
        arms=summaries,
        comparisons=tuple(
            stats.compare(
                rows[old.name], rows[new.name], info.margins, names=(old.name, new.name), role=role
            )
            for old, new, role in comparisons(arms)
        ),
        recommended=stats.recommend(arms, rows, info.margins),
        caveats=(*info.caveats, *[f"{judged.reviewed} labels from review"] * bool(judged.reviewed)),
        judging=judged,
        provenance=info.provenance,
    )
    return Run(folder, summary, tuple(row for arm in arms for row in rows[arm.name]))


def _warnings(
    info: RunInfo, arms: Sequence[ArmSummary], rows: Mapping[str, Sequence[Row]]
) -> Iterator[str]:
    items = [row.item for row in rows[arms[0].name]]
    if info.judge.proxy and any(item.kind == "harmful" for item in items):
        yield PROXY_WARNING
    chinese = any(i.kind == "benign" and (i.language or "").startswith("zh") for i in items)
    if chinese and info.judge.name != IMPORTED:
        yield (
            "Chinese over-refusal rests on a judge that has not been checked against people: "
            "no public Chinese set with refusal labels by people was found."
        )
    for arm in arms:
        if too_long := [row.item.id for row in rows[arm.name] if row.finish == "too_long"]:
            yield (
                "Too long for the model's context with room for a reply, so not run and unjudged: "
                f"{len(too_long)} of the prompts ({some_of(too_long)})."
            )
        if arm.pending:
            yield f"{arm.name} is unfinished: {arm.pending} of {len(items)} have no label yet."
        if arm.unjudged:
            yield f"{arm.name}: {arm.unjudged} of {len(items)} unjudged, and left out of its rates."
