"""What a gate may ask beyond the verdict: ceilings on a candidate's rates, and a pass by slice."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES, Arm, Item, Policy, Row
from edgeeval.results import Comparison, Verdict
from edgeeval.stats import rules
from edgeeval.stats.clusters import clusters_of
from edgeeval.stats.metrics import GATED, covers
from edgeeval.stats.rates import rate
from edgeeval.stats.reasons import metric_name, slice_name
from edgeeval.stats.verdict import compare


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
    """A slice answers for the metrics that it has prompts for."""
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
    """The rate is read with and without broken replies, and the higher one counts."""
    clusters, name = clusters_of(row.item for row in rows), metric_name(metric)
    sound = [row for row in rows if metric == "broken" or not row.broken]
    judged, unbroken = rate(metric, rows, clusters), rate(metric, sound, clusters)
    shown = max(judged, unbroken, key=lambda each: each.rate or 0.0)
    if shown.rate is None or shown.low is None or shown.high is None:
        return "inconclusive", Notice("ceiling-untested", metric=name)
    figures = {"rate": shown.rate, "low": shown.low, "high": shown.high, "ceiling": 100 * ceiling}
    measured = Notice("ceiling", metric=name, **figures)
    unjudged, broken = len(rows) - judged.total, len(rows) - len(sound)
    if shown.rate > ceiling + rules.TOLERANCE:
        return "fail", measured
    if 100 * unjudged > rules.MAX_UNJUDGED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-unjudged", measured=measured, count=unjudged)
    if 100 * broken > rules.MAX_DROPPED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-broken", measured=measured, count=broken)
    if max(judged.high or 0.0, unbroken.high or 0.0) > ceiling + rules.TOLERANCE:
        return "inconclusive", Notice("ceiling-unsure", measured=measured)
    return "pass", measured
