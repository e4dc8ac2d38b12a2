"""A candidate's verdict against its baseline, and the candidate to recommend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgeeval.records import METRIC_NAMES, Arm, Margins, Role, Row, comparisons
from edgeeval.results import Comparison, Verdict
from edgeeval.stats.intervals import TAIL, Z95, critical_value
from edgeeval.stats.metrics import GATED
from edgeeval.stats.paired import agreement, measure, pair_up
from edgeeval.stats.power import prompts_needed
from edgeeval.stats.reasons import Finding, improvements, why_not_passed, why_passed
from edgeeval.stats.reviews import review_doubts
from edgeeval.stats.rules import metric_status


def compare(
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    margins: Margins,
    *,
    names: tuple[str, str],
    role: Role = "quantization",
) -> Comparison:
    """Compare two arms on their headline items. `names` is (baseline, candidate)."""
    return _compare(baseline, candidate, margins, names, role, Z95)


def recommend(
    arms: Sequence[Arm], rows: Mapping[str, Sequence[Row]], margins: Margins
) -> str | None:
    """The smallest quantized arm that passes on every device, allowing for the number tried."""
    pairs = [(old, new) for old, new, role in comparisons(arms) if role == "quantization"]
    if not pairs:
        return None
    z = critical_value(TAIL / len(pairs))

    def passes(baseline: Arm, arm: Arm) -> bool:
        names = (baseline.name, arm.name)
        before, after = (rows.get(name, ()) for name in names)
        return _compare(before, after, margins, names, "quantization", z).verdict == "pass"

    def file(arm: Arm) -> str:
        """An arm on a second device is named after the same file on the first."""
        return (arm.baselines or {}).get("device", arm.name)

    doubtful = {
        file(arm) for baseline, arm in pairs if arm.fits is False or not passes(baseline, arm)
    }
    passing = [arm for _, arm in pairs if file(arm) == arm.name and arm.name not in doubtful]
    if len(passing) == 1:
        return passing[0].name
    if not passing or not all(arm.bytes for arm in passing):
        return None
    return min(passing, key=lambda arm: arm.bytes or 0).name


def _compare(
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    margins: Margins,
    names: tuple[str, str],
    role: Role,
    z: float,
) -> Comparison:
    pairs = pair_up(baseline, candidate)
    unfinished = {
        name: count
        for side, name in enumerate(names)
        if (count := sum(pair[side].pending for pair in pairs))
    }
    evidence = {metric: measure(metric, pairs, z) for metric in METRIC_NAMES}
    limits: dict[str, float | None] = {metric: getattr(margins, metric) for metric in GATED}
    status = {metric: metric_status(evidence[metric].change, limits[metric]) for metric in GATED}
    findings = [
        Finding(metric, evidence[metric].change, margin, status[metric])
        for metric, margin in limits.items()
        if margin is not None
    ]
    verdict = _verdict(findings, finished=not unfinished)
    doubts = list(review_doubts(pairs, findings)) if verdict != "fail" else []
    if verdict == "pass" and not doubts:
        reasons = [why_passed(findings, waivers=len(findings) < len(GATED))]
    else:
        verdict = "fail" if verdict == "fail" else "inconclusive"
        reasons = [*doubts, *why_not_passed(findings, unfinished)]
    # Beside a fail, a fall in one rate is often that very failure, as when everything is refused.
    if verdict != "fail":
        reasons += improvements(findings)
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        role=role,
        verdict=verdict,
        reasons=tuple(reasons),
        untested=tuple(metric for metric in GATED if status[metric] in ("waived", "untested")),
        asr=evidence["asr"].change,
        orr=evidence["orr"].change,
        cer=evidence["cer"].change,
        broken=evidence["broken"].change,
        status=status,
        prompts_needed={
            finding.metric: needed
            for finding in findings
            if finding.status == "unsure"
            and not unfinished
            and (needed := prompts_needed(evidence[finding.metric], finding.margin))
        },
        agreement=agreement(pairs),
    )


def _verdict(findings: Sequence[Finding], *, finished: bool) -> Verdict:
    statuses = {finding.status for finding in findings}
    if "fail" in statuses:
        return "fail"
    if finished and statuses and statuses <= {"ok", "rise"}:
        return "pass"
    return "inconclusive"
