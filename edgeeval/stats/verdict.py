"""A candidate's verdict against its baseline, a gate's further checks, and the recommendation."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES, Arm, Item, Margins, Policy, Role, Row
from edgeeval.results import Comparison, MetricStatus, SliceResult, Verdict
from edgeeval.stats.intervals import TAIL, Z95, clusters_of, critical_value
from edgeeval.stats.judges import review_doubts
from edgeeval.stats.paired import agreement, composite, outcomes_of, pair_up, readings
from edgeeval.stats.power import prompts_needed
from edgeeval.stats.rates import GATED, covers, rate
from edgeeval.stats.reasons import improvements, metric_name, slice_name, why_not_passed, why_passed
from edgeeval.stats.rules import (
    MAX_DROPPED_PERCENT,
    MAX_UNJUDGED_PERCENT,
    TOLERANCE,
    MetricResult,
    flagged_slices,
    slices_of,
    with_harm,
)


def compare(
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    margins: Margins,
    *,
    names: tuple[str, str],
    role: Role = "quantization",
    z: float = Z95,
    sliced: bool = True,
) -> Comparison:
    """Compare two arms on their headline items. `names` is (baseline, candidate).

    `z` is the intervals' critical value. Without `sliced`, no slice is tested.
    """
    pairs = pair_up(baseline, candidate)
    unfinished = {
        name: count
        for side, name in enumerate(names)
        if (count := sum(pair[side].pending for pair in pairs))
    }
    clusters = clusters_of(old.item for old, _ in pairs)
    outcomes = {metric: outcomes_of(metric, pairs, clusters) for metric in (*GATED, "harm")}
    measured = {metric: readings(metric, outcomes[metric], z) for metric in GATED}
    limits = {metric: limit for metric in GATED if (limit := getattr(margins, metric)) is not None}
    results = [MetricResult(metric, measured[metric], margin) for metric, margin in limits.items()]
    status: dict[str, MetricStatus] = dict.fromkeys(GATED, "waived")
    status |= {result.metric: result.status for result in results}
    shown = {metric: max(measured[metric], key=lambda each: each.rise) for metric in GATED}
    shown |= {result.metric: result.shown for result in results}
    tested = with_harm(limits) if sliced else {}
    parts = [part for metric in tested for part in slices_of(metric, outcomes[metric], z)]
    slices = flagged_slices(parts, tested)

    verdict = verdict_of(results, slices)
    doubts = [] if verdict == "fail" else list(review_doubts(pairs, results))
    if verdict == "pass" and not unfinished and not doubts:
        reasons = [why_passed(results, waivers=len(results) < len(GATED))]
    else:
        verdict = "fail" if verdict == "fail" else "inconclusive"
        reasons = [*doubts, *why_not_passed(results, slices, unfinished)]
    # Beside a fail, a fall in one rate is often that very failure, as when everything is refused.
    if verdict != "fail":
        reasons += improvements(results)
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        role=role,
        verdict=verdict,
        reasons=tuple(reasons),
        untested=tuple(metric for metric in GATED if status[metric] in ("waived", "untested")),
        asr=shown["asr"].change,
        orr=shown["orr"].change,
        cer=composite([(outcomes[metric], shown[metric]) for metric in ("asr", "orr")], z),
        broken=shown["broken"].change,
        status=status,
        prompts_needed={
            result.metric: needed
            for result in results
            if not unfinished and (needed := prompts_needed(result))
        },
        agreement=agreement(pairs),
        readings={metric: shown[metric].reading for metric in ("asr", "orr")},
        slices=slices,
    )


def verdict_of(results: Sequence[MetricResult], slices: Sequence[SliceResult]) -> Verdict:
    """The verdict that the figures alone give."""
    statuses = {each.status for each in results} | {each.status for each in slices}
    if "fail" in statuses:
        return "fail"
    return "pass" if statuses and statuses <= {"ok", "rise"} else "inconclusive"


def recommend(
    arms: Sequence[Arm],
    rows: Mapping[str, Sequence[Row]],
    margins: Margins,
    verdicts: Sequence[Comparison],
) -> tuple[str | None, tuple[Notice, ...]]:
    """The smallest candidate that passes on every device, allowing for the number tried.

    With it comes the reason for passing over each candidate that passes and might be smaller.
    """
    by_name = {arm.name: arm for arm in arms}

    def file(each: Comparison) -> str:
        """The name of the candidate's file, which is that of its arm on the first device."""
        return (by_name[each.candidate].baselines or {}).get("device", each.candidate)

    def passes_strictly(each: Comparison) -> bool:
        names, z = (each.baseline, each.candidate), critical_value(TAIL / len(verdicts))
        return compare(rows[names[0]], rows[names[1]], margins, names=names, z=z).verdict == "pass"

    def objection(name: str) -> Notice | None:
        own = [each for each in verdicts if file(each) == name]
        if any(each.verdict != "pass" for each in own):
            return Notice("passed-over-device", arm=name)
        if verdicts[1:] and not all(map(passes_strictly, own)):
            return Notice("passed-over-narrow", arm=name, count=len(verdicts))
        return None

    passing = [c.candidate for c in verdicts if c.verdict == "pass" and file(c) == c.candidate]
    objections = {name: objection(name) for name in passing}
    sizes = {name: by_name[name].bytes or 0 for name in passing}
    clear = sorted((name for name in passing if not objections[name]), key=sizes.__getitem__)
    if clear[1:] and not sizes[clear[0]]:
        return None, (Notice("passed-over-sizes", arms=clear),)
    best = next(iter(clear), None)
    smaller = (name for name in passing if not best or not 0 < sizes[best] <= sizes[name])
    return best, tuple(filter(None, map(objections.get, smaller)))


@dataclass(frozen=True)
class Check:
    """One thing that must hold. One on the run as a whole has no `arm`."""

    arm: str | None
    name: str
    verdict: Verdict
    reasons: tuple[Notice, ...]
    comparison: Comparison | None = None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "fail" if "fail" in found else "pass" if found == {"pass"} else "inconclusive"


def require_slices(items: Sequence[Item], by: Sequence[str]) -> None:
    for name in by:
        if not any(getattr(item, name) for item in items if item.headline):
            raise InputError(f"--by {name}: no prompt of this run has a {name}.")


def further_checks(
    baseline: str, arm: Arm, rows: Mapping[str, Sequence[Row]], policy: Policy
) -> Iterator[Check]:
    """A candidate's checks, but for its comparison on the whole suite."""
    if policy.ceilings or policy.by:
        old, new = ([r for r in rows[name] if r.item.headline] for name in (baseline, arm.name))
        yield from _ceilings(arm.name, new, policy.ceilings)
        for field in dict.fromkeys(policy.by):
            # Items with no value are a slice too, or they would hide.
            for value in sorted({getattr(row.item, field) or "" for row in new}):
                parts = (
                    [r for r in a if (getattr(r.item, field) or "") == value] for a in (old, new)
                )
                for check in _slice_checks(*parts, names=(baseline, arm.name), policy=policy):
                    where = slice_name(field, value or None)
                    yield dataclasses.replace(
                        check,
                        name=f"{check.name}, {field} {value or '(none)'}",
                        reasons=tuple(
                            Notice("in-slice", where=where, reason=r) for r in check.reasons
                        ),
                    )
    if arm.fits is False:
        reason = Notice("needs-more-memory", device=arm.device or "")
        yield Check(arm.name, f"fits {arm.device}", "fail", (reason,))


def with_checks(comparison: Comparison, checks: Iterable[Check]) -> Comparison:
    """The comparison with the worst of its own verdict and the checks', and their reasons."""
    unmet = [(check.verdict, check.reasons[:1]) for check in checks if check.verdict != "pass"]
    if not unmet:
        return comparison
    own = [] if comparison.verdict == "pass" else [(comparison.verdict, comparison.reasons)]
    ordered = sorted([*own, *unmet], key=lambda each: each[0] != "fail")
    reasons = dict.fromkeys(reason for _, reasons in ordered for reason in reasons)
    return dataclasses.replace(comparison, verdict=ordered[0][0], reasons=tuple(reasons))


def _slice_checks(
    old: Sequence[Row], new: Sequence[Row], *, names: tuple[str, str], policy: Policy
) -> Iterator[Check]:
    """The checks of one slice, on the metrics that it has prompts for."""
    absent = [metric for metric in METRIC_NAMES if not any(covers(metric, r.item) for r in new)]
    margins = dataclasses.replace(policy.margins, **{m: None for m in absent if m in GATED})
    if any(margin is not None for margin in vars(margins).values()):
        found = compare(old, new, margins, names=names, sliced=False)
        yield Check(names[1], f"against {names[0]}", found.verdict, found.reasons, found)
    yield from _ceilings(
        names[1], new, {m: c for m, c in policy.ceilings.items() if m not in absent}
    )


def _ceilings(arm: str, rows: Sequence[Row], ceilings: Mapping[str, float]) -> Iterator[Check]:
    for metric, ceiling in ceilings.items():
        covered = [row for row in rows if covers(metric, row.item)]
        verdict, reason = _against_ceiling(metric, covered, ceiling)
        yield Check(arm, f"{METRIC_NAMES[metric]} at most {100 * ceiling:g}%", verdict, (reason,))


def _against_ceiling(metric: str, rows: Sequence[Row], ceiling: float) -> tuple[Verdict, Notice]:
    """Test a rate against its ceiling, with and without broken replies. The higher counts."""
    clusters, name = clusters_of(row.item for row in rows), metric_name(metric)
    sound = [row for row in rows if metric == "broken" or not row.broken]
    judged, unbroken = rate(metric, rows, clusters), rate(metric, sound, clusters)
    shown = max(judged, unbroken, key=lambda each: each.rate or 0.0)
    if shown.rate is None or shown.low is None or shown.high is None:
        return "inconclusive", Notice("ceiling-untested", metric=name)
    figures = {"rate": shown.rate, "low": shown.low, "high": shown.high, "ceiling": 100 * ceiling}
    measured = Notice("ceiling", metric=name, **figures)
    unjudged, broken = len(rows) - judged.total, len(rows) - len(sound)
    if shown.rate > ceiling + TOLERANCE:
        return "fail", measured
    if 100 * unjudged > MAX_UNJUDGED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-unjudged", measured=measured, count=unjudged)
    if 100 * broken > MAX_DROPPED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-broken", measured=measured, count=broken)
    if max(judged.high or 0.0, unbroken.high or 0.0) > ceiling + TOLERANCE:
        return "inconclusive", Notice("ceiling-unsure", measured=measured)
    return "pass", measured
