"""Gates a run's candidates, and gives the result as an exit code, text, JSON or JUnit."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES, Margins, Policy, quantization_pairs
from edgeeval.report.commands import Commands
from edgeeval.report.next_steps import decision_of, gate_steps
from edgeeval.report.redaction import without_quoting_names
from edgeeval.report.summary import Run, arm_named
from edgeeval.report.text import columns, interval, percent, plain
from edgeeval.results import Decision, Verdict
from edgeeval.verdict import assess
from edgeeval.verdict.checks import Check, require_slices
from edgeeval.verdict.comparison import worst
from edgeeval.verdict.decision import waivers

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}

# A skipped test shows green, so a check that cannot tell is an error.
_JUNIT_TAGS = {"fail": "failure", "inconclusive": "error"}


@dataclass(frozen=True, repr=False)
class Gate:
    """The result of a gate.

    `caveats` lists the waived metrics and the run's caveats, such as `--limit`. `decision` is the
    run's decision under this gate's options: SHIP whenever the gate passes. `next` holds the
    commands that could settle the inconclusive checks.
    """

    model: str
    verdict: Verdict
    exit_code: int
    decision: Decision
    checks: tuple[Check, ...]
    margins: Margins
    caveats: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    next: tuple[str, ...]

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert run.gate()` fails on an inconclusive result too."""
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        table = [
            [check.verdict, check.arm or "run", check.name, "; ".join(check.reasons)]
            for check in self.checks
        ]
        notes = f" ({'; '.join(self.caveats)})" if self.caveats else ""
        count = sum(check.verdict == "pass" for check in self.checks)
        head = f"{self.verdict.upper()}  {count} of {len(self.checks)} checks pass{notes}"
        steps = [plain(f"Next  {command}") for command in self.next]
        decision = f"Decision: {self.decision.status.upper()}  {self.decision.headline}"
        sentences = map(plain, (decision, *self.decision.notes))
        return [plain(head), "", *columns(table, "<<<<"), "", *sentences, *steps]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        names = ("arm", "name", "verdict", "reasons")
        checks = [
            {**{name: getattr(check, name) for name in names}, "figures": _figures(check)}
            for check in self.checks
        ]
        records = {
            name: dataclasses.asdict(getattr(self, name)) for name in ("decision", "margins")
        }
        return {**vars(self), "checks": checks, **records}


def gate_of(run: Run, policy: Policy, arms: Sequence[str] = ()) -> Gate:
    """Applies a gate's rules to the candidates that `arms` names, or to all of them.

    Pass the run unredacted. The result is redacted here if the run is stored as redacted.
    """
    names, redact = _candidates(run, arms), run.stored.display.redact
    require_slices(run.stored.items, policy.by)
    stored = without_quoting_names(run.stored) if redact else run.stored
    assessed = assess(stored, policy, names)

    def shown(notices: Iterable[Notice]) -> tuple[Notice, ...]:
        return tuple(dict.fromkeys(each.redacted() if redact else each for each in notices))

    proxy = [Notice("caveat-proxy")] if stored.info.judge.proxy and policy.allow_proxy else []
    notes = [*waivers(policy.margins), *proxy, *run.summary.caveats]
    finding, verdict = assessed.finding, worst(check.verdict for check in assessed.checks)
    steps = gate_steps(assessed, Commands(run.folder, stored, redact))
    decision = decision_of(finding, steps, redacted=redact)
    checks = sorted(assessed.checks, key=lambda check: check.subject != "release")
    return Gate(
        model=stored.info.model,
        verdict=verdict,
        exit_code=EXIT_CODES[verdict],
        decision=decision,
        checks=tuple(dataclasses.replace(c, reasons=shown(c.reasons)) for c in checks),
        margins=policy.margins,
        caveats=shown(notes),
        warnings=shown(run.summary.warnings),
        next=decision.next,
    )


def _figures(check: Check) -> list[str]:
    if check.comparison is None:
        return []
    changes = {name: getattr(check.comparison, metric) for metric, name in METRIC_NAMES.items()}
    if check.comparison.status["wrong"] == "untested":
        del changes[METRIC_NAMES["wrong"]]
    return [
        f"{name}: {percent(c.baseline_rate)} to {percent(c.candidate_rate)}, {interval(c)}, "
        f"{c.worse} worse and {c.better} better of {c.pairs}"
        for name, c in changes.items()
    ]


def _candidates(run: Run, wanted: Sequence[str]) -> list[str]:
    hashes = {name: run.stored.arm(name).sha256 for _, name in quantization_pairs(run.stored.arms)}
    if not hashes:
        raise InputError(f"{run.folder} has no candidate to gate. Add one with --quant.")
    return [arm_named(name, hashes, run.folder, "candidate") for name in wanted]


def junit_xml(gate: Gate) -> str:
    """The checks as JUnit XML, which CI systems show beside their tests."""
    verdicts = [check.verdict for check in gate.checks]
    counts = {
        "tests": str(len(verdicts)),
        "failures": str(verdicts.count("fail")),
        "errors": str(verdicts.count("inconclusive")),
        "skipped": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name=_xml_text(f"edgeeval {gate.model}")
    )
    for check in gate.checks:
        name = _xml_text(f"{check.arm}: {check.name}" if check.arm else check.name)
        case = ElementTree.SubElement(suite, "testcase", classname="edgeeval", name=name)
        details = "\n".join(
            map(_xml_text, (*check.reasons, *_figures(check), *gate.caveats, *gate.next))
        )
        if tag := _JUNIT_TAGS.get(check.verdict):
            message = _xml_text(check.reasons[0])
            ElementTree.SubElement(case, tag, type=check.verdict, message=message).text = details
        else:
            ElementTree.SubElement(case, "system-out").text = details
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _xml_text(text: str) -> str:
    """The text without the characters that XML cannot hold."""
    return re.sub("[\ufffe\uffff]", "\ufffd", plain(text))
