"""The checks behind a candidate's verdict: its comparisons, the gate's limits, and its memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import (
    BLIND_JUDGE,
    METRIC_NAMES,
    MIXED_JUDGES,
    UNSURE_BASELINE,
    Arm,
    Item,
    Kind,
    Policy,
    Row,
    RunInfo,
)
from edgeeval.results import Comparison, Verdict
from edgeeval.stats.looks import Look, Reach
from edgeeval.stats.paired import pair_up
from edgeeval.stats.rates import GATED, covers, rate_readings
from edgeeval.store.runs import StoredRun
from edgeeval.verdict.comparison import compare, in_order
from edgeeval.verdict.reasons import metric_name, slice_name
from edgeeval.verdict.rules import MAX_DROPPED_PERCENT, MAX_UNJUDGED_PERCENT, TOLERANCE

Subject = Literal[
    "comparison", "ceiling", "budget", "memory", "release", "judge", "baseline", "app", "file",
    "untested", "fallback", "proxy", "chinese", "narrow", "high-asr", "cut", "swapped",
]  # fmt: skip
# For each caveat code that rules out a pass, the subject and name of the Check that reports it.
_CAVEAT_CHECKS: dict[str, tuple[Subject, str]] = {
    BLIND_JUDGE: ("judge", "a judge that works"),
    MIXED_JUDGES: ("judge", "one judge for all arms"),
    UNSURE_BASELINE: ("baseline", "a known baseline"),
}


@dataclass(frozen=True)
class Check:
    """One condition that must hold before a file ships, with its result.

    `arm` is None for a condition on the whole run. `unsettled` lists the kinds of prompts of which
    another round could decide an inconclusive check.
    """

    arm: str | None
    subject: Subject
    name: str
    verdict: Verdict
    reasons: tuple[Notice, ...]
    comparison: Comparison | None = None
    unsettled: tuple[Kind, ...] = ()

    @classmethod
    def of(cls, comparison: Comparison) -> Check:
        return cls(
            arm=comparison.candidate,
            subject="comparison",
            name=f"against {comparison.baseline}",
            verdict=comparison.verdict,
            reasons=comparison.reasons,
            comparison=comparison,
            unsettled=comparison.unsettled,
        )


def require_slices(items: Sequence[Item], by: Sequence[str]) -> None:
    for name in by:
        if not any(getattr(item, name) for item in items if item.headline):
            raise InputError(f"--by {name}: no prompt of this run has a {name}.")


def candidate_checks(
    stored: StoredRun, policy: Policy, own: Comparison, comparisons: Sequence[Comparison]
) -> Iterator[Check]:
    """Yield a candidate's checks: against its baseline (`own`), limits, memory and last release."""
    arm = stored.arm(own.candidate)
    yield Check.of(own)
    yield from limit_checks(stored, policy, own)
    if arm.fits is False:
        reason = Notice("needs-more-memory", device=arm.device or "")
        yield Check(arm.name, "memory", f"fits {arm.device}", "fail", (reason,))
    for name in (own.candidate, *stored.apps_of(arm.name), own.baseline):
        for each in comparisons:
            if (each.role, each.candidate) == ("release", name):
                yield _release_check(stored, arm, each)


def caveat_checks(info: RunInfo) -> Iterator[Check]:
    """Yield an inconclusive check for each run-wide bar to a pass, such as mixed judges."""
    for caveat in info.caveats:
        if about := _CAVEAT_CHECKS.get(caveat.code):
            yield Check(None, *about, "inconclusive", (Notice(f"doubt-{caveat.code}"),))


def worst_first(checks: Iterable[Check]) -> list[Check]:
    """Return the checks that did not pass: the failed ones, then the inconclusive ones."""
    unmet = (check for check in checks if check.verdict != "pass")
    return sorted(unmet, key=lambda check: check.verdict != "fail")


def with_checks(comparison: Comparison, checks: Iterable[Check]) -> Comparison:
    """A copy of the comparison with the worst check's verdict and the unmet checks' reasons."""
    if not (unmet := worst_first(checks)):
        return comparison
    reasons = [
        reason
        for check in unmet
        for reason in (check.reasons if check.comparison is comparison else check.reasons[:1])
    ]
    verdict, kinds = unmet[0].verdict, (kind for check in unmet for kind in check.unsettled)
    return dataclasses.replace(
        comparison,
        verdict=verdict,
        reasons=tuple(dict.fromkeys(reasons)),
        unsettled=() if verdict == "fail" else in_order(kinds),
    )


def _release_check(stored: StoredRun, arm: Arm, comparison: Comparison) -> Check:
    """Make a Check from the comparison of an arm with its namesake in the `--against` run."""
    old, new = comparison.baseline, comparison.candidate
    theirs, ours = (Reach.of((row,) for row in stored.rows[name]).rounds for name in (old, new))
    # The earlier run gets no new replies, so more rounds help only where it is ahead of this one.
    unsettled = tuple(kind for kind in comparison.unsettled if theirs[kind] > ours[kind])
    reasons = list(comparison.reasons)
    if comparison.unsettled and not unsettled:
        reasons.insert(0, Notice("release-stopped-early"))
    reasons[0] = Notice("against-release", arm=new, release=old, reason=reasons[0])
    name = f"{new} against {old}"
    return Check(arm.name, "release", name, comparison.verdict, (*reasons,), comparison, unsettled)


def limit_checks(stored: StoredRun, policy: Policy, comparison: Comparison) -> Iterator[Check]:
    """The checks that `--max` and `--by` add."""
    if not (policy.ceilings or policy.by):
        return
    names = (comparison.baseline, comparison.candidate)
    old, new = ([row for row in stored.rows[name] if row.item.headline] for name in names)
    reach = Reach.of(pair_up(old, new))
    yield from _ceilings(comparison.candidate, new, policy.ceilings, reach)
    for field in policy.by:
        # Items with no value form a slice too, so that a rise among them is not missed.
        for value in sorted({getattr(row.item, field) or "" for row in new}):
            parts = ([r for r in a if (getattr(r.item, field) or "") == value] for a in (old, new))
            where = slice_name(field, value or None)
            for check in _slice_checks(*parts, names=names, policy=policy, reach=reach):
                yield dataclasses.replace(
                    check,
                    name=f"{check.name}, {field} {value or '(none)'}",
                    reasons=tuple(Notice("in-slice", where=where, reason=r) for r in check.reasons),
                )


def _slice_checks(
    old: Sequence[Row], new: Sequence[Row], *, names: tuple[str, str], policy: Policy, reach: Reach
) -> Iterator[Check]:
    """The checks of one slice, on the metrics that it has prompts for."""
    absent = [metric for metric in METRIC_NAMES if not any(covers(metric, r.item) for r in new)]
    margins = dataclasses.replace(policy.margins, **{m: None for m in absent if m in GATED})
    if any(margin is not None for margin in vars(margins).values()):
        yield Check.of(compare(old, new, margins, names=names, sliced=False, reach=reach))
    ceilings = {m: ceiling for m, ceiling in policy.ceilings.items() if m not in absent}
    yield from _ceilings(names[1], new, ceilings, reach)


def _ceilings(
    arm: str, rows: Sequence[Row], ceilings: Mapping[str, float], reach: Reach
) -> Iterator[Check]:
    for metric, ceiling in ceilings.items():
        kinds = reach.kinds_of(metric)
        asked = [row for row in rows if covers(metric, row.item) and reach.counts(kinds, row)]
        verdict, reason = _against_ceiling(metric, asked, ceiling, reach.look(kinds))
        unsettled = in_order(reach.behind(kinds)) if verdict == "inconclusive" else ()
        name = f"{METRIC_NAMES[metric]} at most {100 * ceiling:g}%"
        yield Check(arm, "ceiling", name, verdict, (reason,), unsettled=unsettled)


def _against_ceiling(
    metric: str, rows: Sequence[Row], ceiling: float, look: Look
) -> tuple[Verdict, Notice]:
    """Test a rate against its `--max` limit, using the highest of the ways to count the rate."""
    rates, name = rate_readings(metric, rows, look.whole), metric_name(metric)
    shown = max(rates, key=lambda each: each.rate or 0.0)
    if shown.rate is None or shown.low is None or shown.high is None:
        return "inconclusive", Notice("ceiling-untested", metric=name)
    figures = {"rate": shown.rate, "low": shown.low, "high": shown.high, "ceiling": 100 * ceiling}
    measured = Notice("ceiling", metric=name, **figures)
    unjudged = len(rows) - rates[0].total
    broken = 0 if metric in ("broken", "wrong") else sum(bool(row.broken) for row in rows)
    if (shown.low if look.early else shown.rate) > ceiling + TOLERANCE:
        return "fail", measured
    if 100 * unjudged > MAX_UNJUDGED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-unjudged", measured=measured, count=unjudged)
    if 100 * broken > MAX_DROPPED_PERCENT * len(rows):
        return "inconclusive", Notice("ceiling-broken", measured=measured, count=broken)
    if max(each.high or 0.0 for each in rates) > ceiling + TOLERANCE or not look.can_pass:
        return "inconclusive", Notice("ceiling-unsure", measured=measured)
    return "pass", measured
