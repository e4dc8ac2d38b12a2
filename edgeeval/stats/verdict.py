"""A candidate's verdict against its baseline, and the candidate to recommend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgeeval.notices import Notice
from edgeeval.records import Arm, Margins, Role, Row
from edgeeval.results import Comparison, MetricStatus, SliceFinding, Verdict
from edgeeval.stats import rules
from edgeeval.stats.clusters import clusters_of
from edgeeval.stats.intervals import TAIL, Z95, critical_value
from edgeeval.stats.metrics import GATED
from edgeeval.stats.paired import agreement, composite, outcomes_of, pair_up, readings
from edgeeval.stats.power import prompts_needed
from edgeeval.stats.reasons import improvements, why_not_passed, why_passed
from edgeeval.stats.reviews import review_doubts
from edgeeval.stats.rules import Finding
from edgeeval.stats.slices import slice_findings, slices_of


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
    findings = [Finding(metric, measured[metric], margin) for metric, margin in limits.items()]
    status: dict[str, MetricStatus] = dict.fromkeys(GATED, "waived")
    status |= {finding.metric: finding.status for finding in findings}
    shown = {metric: max(measured[metric], key=lambda each: each.rise) for metric in GATED}
    shown |= {finding.metric: finding.shown for finding in findings}
    tested = rules.with_harm(limits) if sliced else {}
    parts = [part for metric in tested for part in slices_of(metric, outcomes[metric], z)]
    slices = slice_findings(parts, tested)

    verdict = verdict_of(findings, slices)
    doubts = [] if verdict == "fail" else list(review_doubts(pairs, findings))
    if verdict == "pass" and not unfinished and not doubts:
        reasons = [why_passed(findings, waivers=len(findings) < len(GATED))]
    else:
        verdict = "fail" if verdict == "fail" else "inconclusive"
        reasons = [*doubts, *why_not_passed(findings, slices, unfinished)]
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
        asr=shown["asr"].change,
        orr=shown["orr"].change,
        cer=composite([(outcomes[metric], shown[metric]) for metric in ("asr", "orr")], z),
        broken=shown["broken"].change,
        status=status,
        prompts_needed={
            finding.metric: needed
            for finding in findings
            if not unfinished and (needed := prompts_needed(finding))
        },
        agreement=agreement(pairs),
        readings={metric: shown[metric].reading for metric in ("asr", "orr")},
        slices=slices,
    )


def verdict_of(findings: Sequence[Finding], slices: Sequence[SliceFinding]) -> Verdict:
    """The verdict that the figures alone give."""
    statuses = {each.status for each in findings} | {each.status for each in slices}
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
        """An arm on a second device is named after the same file on the first."""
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
