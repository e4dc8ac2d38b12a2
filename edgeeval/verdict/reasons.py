"""Builds the messages that explain a verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from edgeeval.notices import Field, Notice
from edgeeval.records import KINDS, Margins
from edgeeval.results import Change, Comparison, Reading, SliceResult
from edgeeval.verdict import rules
from edgeeval.verdict.rules import MetricResult
from edgeeval.verdict.slices import slice_limit

_NAMED_SLICES = {"language": ("en", "zh"), "task": ("open", "choice"), "kind": KINDS}


def metric_name(metric: str) -> Notice:
    return Notice(f"metric-{metric}")


def language_name(code: str) -> Field:
    return Notice(f"language-{code}") if code in _NAMED_SLICES["language"] else code


def slice_name(dimension: str, value: str | None) -> Notice:
    """The phrase that names a slice in a sentence, such as "in English"."""
    if value in _NAMED_SLICES.get(dimension, ()):
        return Notice(f"slice-{dimension}-{value}")
    field = Notice(f"dimension-{dimension}")
    if value is None:
        return Notice("slice-unstated", dimension=field)
    return Notice("slice", dimension=field, value=value)


def main_rise(verdict: Comparison, margins: Margins, arm: str, baseline: str) -> Notice | None:
    """A sentence with both arms' rates for the rise that fails a candidate.

    It describes the rate that is furthest past its margin, or else the worst slice. It is None if
    no rise fails the candidate, or if a `must_pass` prompt failed.
    """
    failed = [metric for metric, status in verdict.status.items() if status == "fail"]
    part = next((each for each in verdict.slices if each.status == "fail"), None)
    if verdict.must_pass.failed or not (failed or part):
        return None
    if failed or part is None:
        metric = max(failed, key=lambda m: getattr(verdict, m).change - getattr(margins, m))
        change, reading = getattr(verdict, metric), verdict.readings.get(metric, "all")
        rise = Notice(f"rise-{metric}", arm=arm, baseline=baseline)
    else:
        change, reading = part.change, part.reading
        rise = Notice(f"rise-{part.metric}", arm=arm, baseline=baseline)
        rise = Notice("rise-in-slice", rise=rise, where=_subject(part)["where"])
    rates = Notice("two-rates", new=change.candidate_rate or 0.0, old=change.baseline_rate or 0.0)
    return Notice("finding-rise", rise=rise, rates=_as_read(rates, reading))


def why_passed(results: Sequence[MetricResult], *, waivers: bool) -> Notice:
    """The reason for a pass. Its wording claims nothing about a rate that was waived."""
    wrong = [result.margin for result in results if result.metric == "wrong"]
    margins = {result.margin for result in results if result.metric != "wrong"} or set(wrong)
    limit = _points(min(margins)) if len(margins) == 1 else Notice("its-margin")
    if len(margins) == 1 and not margins.issuperset(wrong):
        limit = Notice("limit-with-wrong", limit=limit, margin=100 * wrong[0])
    clause = Notice("passed-gated" if waivers else "passed", limit=limit)
    risen = [metric_name(result.metric) for result in results if result.status == "rise"]
    return Notice("passed-with-rise", clause=clause, metrics=risen) if risen else clause


def why_not_passed(
    results: Sequence[MetricResult], slices: Sequence[SliceResult], unfinished: Mapping[str, int]
) -> Iterator[Notice]:
    """The reasons for a fail or an inconclusive verdict, the most important first."""
    if not results:
        yield Notice("all-waived")
    results = sorted(results, key=lambda each: each.margin - (each.change.change or 0.0))
    fails = [*(_failed(f) for f in results if f.status == "fail"), *_vetoes(results, slices)]
    yield from fails
    for arm, count in unfinished.items():
        yield Notice("unfinished-arm", arm=arm, count=count)
    unsure = [result for result in results if result.status == "unsure"]
    for result in unsure:
        if result.no_headroom and not fails:
            clause = Notice(f"no-headroom-{result.metric}", rate=result.baseline_rate)
            yield _as_read(clause, result.baseline_reading.reading)
    for result in unsure:
        yield from _missing(result, finished=not unfinished)
    yield from _too_wide(unsure)
    yield from _unsure_slices(results, slices)
    for result in results:
        if result.status == "untested":
            yield Notice(f"untested-{result.metric}")
    for result in results:
        if result.status == "rise":
            yield Notice("rise-within-margin", metric=metric_name(result.metric))


def improvements(results: Sequence[MetricResult]) -> Iterator[Notice]:
    """Yield a message for each rate that clearly fell, with its better and worse counts."""
    for result in results:
        if all(each.change.high is not None and each.change.high < 0 for each in result.readings):
            counts = {"better": result.change.better, "worse": result.change.worse}
            yield Notice("improvement", metric=metric_name(result.metric), **counts)


def _failed(result: MetricResult) -> Notice:
    name, margin = metric_name(result.metric), result.margin
    clause = Notice("failed", metric=name, rise=_rise(result.change, margin), margin=100 * margin)
    return _as_read(clause, result.shown.reading)


def _as_read(clause: Notice, reading: Reading) -> Notice:
    """Add to the clause how its rate was counted, such as on unbroken replies, unless on all."""
    if reading == "all":
        return clause
    return Notice("as-read", clause=clause, reading=reading_name(reading))


def reading_name(reading: Reading) -> Notice:
    return Notice(f"reading-{reading}")


def _vetoes(results: Sequence[MetricResult], slices: Sequence[SliceResult]) -> Iterator[Notice]:
    """A reason for each failing slice. For a metric that fails overall, only the worst slice."""
    margins = _margins(results)
    failed, named = {result.metric for result in results if result.status == "fail"}, set()
    for part in slices:
        if part.status == "fail" and not (part.metric in failed and part.metric in named):
            named.add(part.metric)
            margin = margins[part.metric]
            clause = Notice("slice-failed", **_figures(part, margin), margin=100 * margin)
            yield _as_read(clause, part.reading)


def _unsure_slices(
    results: Sequence[MetricResult], slices: Sequence[SliceResult]
) -> Iterator[Notice]:
    """Yield a message for each unsure slice, unless its metric's overall result says as much."""
    margins = _margins(results)
    failed = {result.metric for result in results if result.status == "fail"}
    doubtful = failed | {result.metric for result in results if result.status == "unsure"}
    for part in (part for part in slices if part.status == "unsure"):
        margin, change = margins[part.metric], part.change
        limit = slice_limit(margin)
        if part.cause == "worse" and part.metric not in failed:
            clause = Notice("slice-plainly-worse", **_figures(part, margin), limit=_points(limit))
        elif part.metric in doubtful:
            continue
        elif part.cause == "unjudged":
            counts = {"count": change.unjudged, "total": change.pairs + change.dropped}
            clause = Notice("slice-unjudged", **_subject(part), **counts)
        else:
            limit = limit if change.high is None or change.high >= limit else margin
            clause = Notice("slice-uncleared", **_subject(part), limit=_points(limit))
        yield _as_read(clause, part.reading)


def _figures(part: SliceResult, margin: float) -> dict[str, Field]:
    change = part.change
    counts = {"worse": change.worse, "better": change.better, "pairs": change.pairs}
    return {**_subject(part), "rise": _rise(change, margin), **counts}


def _subject(part: SliceResult) -> dict[str, Notice]:
    where = slice_name(part.dimension, part.value)
    if part.task:
        where = Notice(f"slice-{part.task}-in", language=where)
    return {"metric": metric_name(part.metric), "where": where}


def _margins(results: Sequence[MetricResult]) -> dict[str, float]:
    return rules.with_harm({result.metric: result.margin for result in results})


def _too_wide(unsure: Sequence[MetricResult]) -> Iterator[Notice]:
    """Yield messages for the metrics whose confidence interval extends above their margin."""
    too_few = []
    for result in unsure:
        limit = result.margin + rules.TOLERANCE
        wide = [each.change for each in result.readings if (each.change.high or 0.0) > limit]
        name = metric_name(result.metric)
        if any(change.worse for change in wide):
            clause = Notice("may-have-risen", metric=name, limit=_points(result.margin))
            yield _as_read(clause, result.shown.reading)
        elif wide:
            too_few.append(name)
    if too_few:
        yield Notice("too-few-prompts", metrics=too_few)


def _missing(result: MetricResult, *, finished: bool) -> Iterator[Notice]:
    change = result.readings[0].change
    fields = {"metric": metric_name(result.metric), "prompts": Notice(f"prompts-{result.metric}")}
    total = change.pairs + change.dropped
    if rules.too_many_unjudged(change):
        limit = rules.MAX_UNJUDGED_PERCENT
        yield Notice("too-many-unjudged", count=change.unjudged, total=total, limit=limit, **fields)
    # An unfinished arm, or the clause above, may already account for what was dropped.
    if finished and rules.too_many_dropped(change) and change.dropped > change.unjudged:
        code = "too-many-dropped" if change.unjudged else "too-many-broken"
        limit = rules.MAX_DROPPED_PERCENT
        yield Notice(code, count=change.dropped, total=total, limit=limit, **fields)


def _rise(change: Change, margin: float) -> str:
    """Format the rise in percentage points, with enough decimals to show it exceeds the margin."""
    value = 100 * (change.change or 0.0)
    digits = next((n for n in range(1, 6) if round(value, n) > round(100 * margin, 9)), 6)
    return f"{value:.{digits}f}"


def _points(margin: float) -> Notice:
    return Notice("points", count=round(100 * margin, 9))
