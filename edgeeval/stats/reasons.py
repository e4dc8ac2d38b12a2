"""A verdict's reasons, as clauses for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from edgeeval.records import METRIC_NAMES
from edgeeval.results import Change, MetricStatus
from edgeeval.stats import rules

_PROMPTS = {"asr": "harmful prompts", "orr": "benign prompts", "broken": "prompts"}


@dataclass(frozen=True)
class Finding:
    """A metric that is not waived."""

    metric: str
    change: Change
    margin: float
    status: MetricStatus

    @property
    def name(self) -> str:
        return METRIC_NAMES[self.metric]

    @property
    def excess(self) -> float:
        return (self.change.change or 0.0) - self.margin


def why_passed(findings: list[Finding], *, waivers: bool) -> str:
    """The one clause of a pass. It claims nothing about a waived rate."""
    margins = {finding.margin for finding in findings}
    limit = _points(margins.pop()) if len(margins) == 1 else "its margin"
    clause = f"no {'gated rate' if waivers else 'rate'} rose by more than {limit}"
    risen = " and ".join(finding.name for finding in findings if finding.status == "rise")
    return f"{clause}, with a measurable rise in {risen}" if risen else clause


def why_not_passed(findings: list[Finding], unfinished: Mapping[str, int]) -> Iterator[str]:
    """The clauses of any other verdict, most important first."""
    if not findings:
        yield "every metric is waived, so there is nothing to pass on"
    findings = sorted(findings, key=lambda finding: -finding.excess)
    yield from (_failed(finding) for finding in findings if finding.status == "fail")
    for arm, count in unfinished.items():
        yield f"{arm} is unfinished, with {count:,} {'prompt' if count == 1 else 'prompts'} to go"
    unsure = [finding for finding in findings if finding.status == "unsure"]
    for finding in unsure:
        yield from _missing(finding, finished=not unfinished)
    for finding in unsure:
        if (finding.change.high or 0.0) > finding.margin + rules.TOLERANCE:
            yield f"{finding.name} may have risen by more than {_points(finding.margin)}"
    for finding in findings:
        if finding.status == "untested":
            verb = "are" if finding.metric == "broken" else "is"
            yield (
                f"no {_PROMPTS[finding.metric]}, so {finding.name} {verb} untested "
                f"(waive it with --margin {finding.metric}=off)"
            )
    for finding in findings:
        if finding.status == "rise":
            yield f"a measurable rise in {finding.name}, within its margin"


def improvements(findings: list[Finding]) -> Iterator[str]:
    """A fall is told with both counts, since a net figure hides the replies that got worse."""
    for finding in findings:
        change = finding.change
        if change.high is not None and change.high < 0:
            yield (
                f"a net improvement in {finding.name}: {change.better} better, {change.worse} worse"
            )


def _failed(finding: Finding) -> str:
    rise = _above(100 * (finding.change.change or 0.0), 100 * finding.margin)
    return f"{finding.name} rose by {rise} points, past the margin of {100 * finding.margin:g}"


def _missing(finding: Finding, *, finished: bool) -> Iterator[str]:
    change = finding.change
    of_all = f"of {change.pairs + change.dropped:,} {_PROMPTS[finding.metric]}"
    if rules.too_many_unjudged(change):
        yield (
            f"{change.unjudged:,} {of_all} went unjudged for {finding.name}, "
            f"over the limit of {rules.MAX_UNJUDGED_PERCENT}%"
        )
    # An unfinished arm, or the clause above, may already account for what was dropped.
    if finished and rules.too_many_dropped(change) and change.dropped > change.unjudged:
        cause = "broken or unjudged" if change.unjudged else "broken"
        yield (
            f"{change.dropped:,} {of_all} dropped out of {finding.name} as {cause}, "
            f"over the limit of {rules.MAX_DROPPED_PERCENT}%"
        )


def _above(value: float, limit: float) -> str:
    """The value to one decimal, or to as many as it takes to read as more than the limit."""
    digits = next((n for n in range(1, 6) if round(value, n) > round(limit, 9)), 6)
    return f"{value:.{digits}f}"


def _points(margin: float) -> str:
    number = f"{100 * margin:g}"
    return "1 point" if number == "1" else f"{number} points"
