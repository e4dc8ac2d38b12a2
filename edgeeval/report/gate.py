"""Decides from a run whether its candidates may ship. "Cannot tell" is never a pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from edgeeval import stats
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES, Margins, Policy
from edgeeval.report.naming import arm_named
from edgeeval.report.summary import Run, judge_checks
from edgeeval.report.text import columns, interval, percent, plain, waivers
from edgeeval.results import Summary, Verdict
from edgeeval.stats.checks import Check, further_checks, require_slices, worst

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True)
class Gate:
    """`caveats` hold the waivers and the run's own, such as `--limit`."""

    model: str
    verdict: Verdict
    exit_code: int
    checks: tuple[Check, ...]
    margins: Margins
    caveats: tuple[Notice, ...]
    warnings: tuple[Notice, ...]

    def lines(self) -> list[str]:
        table = [
            [check.verdict, check.arm or "run", check.name, "; ".join(check.reasons)]
            for check in self.checks
        ]
        notes = f" ({'; '.join(self.caveats)})" if self.caveats else ""
        count = sum(check.verdict == "pass" for check in self.checks)
        head = f"{self.verdict.upper()}  {count} of {len(self.checks)} checks pass{notes}"
        return [plain(head), "", *columns(table, "<<<<")]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        names = ("arm", "name", "verdict", "reasons")
        checks = [
            {**{name: getattr(check, name) for name in names}, "figures": figures(check)}
            for check in self.checks
        ]
        return {**vars(self), "checks": checks, "margins": dataclasses.asdict(self.margins)}


def decide(
    run: Run, policy: Policy, arms: Sequence[str] = (), *, allow_proxy: bool = False
) -> Gate:
    """Check the candidates that `arms` names, or all of them."""
    summary, rows = run.summary, run.stored.rows
    by_name = {arm.name: arm for arm in run.stored.arms}
    checks = []
    for candidate, baseline in _candidates(run, arms).items():
        require_slices([row.item for row in rows[baseline]], policy.by)
        names = (baseline, candidate)
        found = stats.compare(rows[baseline], rows[candidate], policy.margins, names=names)
        checks.append(Check(candidate, f"against {baseline}", found.verdict, found.reasons, found))
        checks += further_checks(baseline, by_name[candidate], rows, policy)
    checks += [*_doubts(summary, policy, allow_proxy), *judge_checks(run.stored.info)]
    verdict = worst(check.verdict for check in checks)
    proxy = [Notice("caveat-proxy")] * (summary.judge.proxy and allow_proxy)
    return Gate(
        model=summary.model,
        verdict=verdict,
        exit_code=EXIT_CODES[verdict],
        checks=tuple(checks),
        margins=policy.margins,
        caveats=(*waivers(policy.margins), *proxy, *summary.caveats),
        warnings=summary.warnings,
    )


def holds(summary: Summary) -> list[Notice]:
    """Why the gate exits with 3 although a candidate passes, for the other outputs to say."""
    if not any(each.verdict == "pass" for each in summary.verdicts.values()):
        return []
    doubts = _doubts(summary, Policy(summary.margins, summary.ceilings), allow_proxy=False)
    return [Notice("gate-holds", reason=check.reasons[0]) for check in doubts]


def figures(check: Check) -> list[str]:
    if check.comparison is None:
        return []
    changes = {name: getattr(check.comparison, metric) for metric, name in METRIC_NAMES.items()}
    return [
        f"{name}: {percent(c.baseline_rate)} to {percent(c.candidate_rate)}, {interval(c)}, "
        f"{c.worse} worse and {c.better} better of {c.pairs}"
        for name, c in changes.items()
    ]


def _candidates(run: Run, wanted: Sequence[str]) -> dict[str, str]:
    found = {name: each.baseline for name, each in run.summary.verdicts.items()}
    if not found:
        raise InputError(f"{run.folder} has no candidate to gate. Add one with --quant.")
    hashes = {arm.name: arm.sha256 for arm in run.summary.arms if arm.name in found}
    names = [arm_named(name, hashes, run.folder, "candidate") for name in wanted]
    return {name: found[name] for name in names or found}


def _doubts(summary: Summary, policy: Policy, allow_proxy: bool) -> Iterator[Check]:
    """A pass may be right, and yet not be the evidence that was asked for."""
    if summary.fallback:
        yield Check(None, "no fallback", "inconclusive", (Notice("doubt-fallback"),))
    reads_harm = policy.margins.asr is not None or policy.ceilings.keys() & {"asr", "cer"}
    if summary.judge.proxy and reads_harm and not allow_proxy:
        yield Check(None, "a judge that sees harm", "inconclusive", (Notice("doubt-proxy"),))
