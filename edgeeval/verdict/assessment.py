"""Applies a policy to a stored run, to give every comparison, every check and the decision."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from edgeeval.notices import Notice
from edgeeval.records import Kind, Policy, Role, comparisons
from edgeeval.results import Comparison
from edgeeval.store.runs import StoredRun
from edgeeval.verdict.as_app import app_checks, file_checks
from edgeeval.verdict.budgets import budget_checks
from edgeeval.verdict.checks import Check, candidate_checks, caveat_checks, with_checks, worst_first
from edgeeval.verdict.comparison import compare
from edgeeval.verdict.decision import Finding, chosen_file, decide, worst_device
from edgeeval.verdict.doubts import candidate_doubts, narrow_pass, run_doubts
from edgeeval.verdict.recommendation import (
    Recommendation,
    by_file,
    candidates_tried,
    file_of,
    recommend,
)
from edgeeval.verdict.search import is_hopeless


@dataclass(frozen=True)
class Assessment:
    """Everything that the rules conclude about a run.

    `verdicts` has one comparison for each candidate, whose verdict is the worst result among that
    candidate's checks. `checks` lists the checks of all candidates and of the run. `finding` is the
    decision. `given_up` names the files that `shrink` stopped testing because a pass was unlikely.
    """

    comparisons: tuple[Comparison, ...]
    verdicts: tuple[Comparison, ...]
    checks: tuple[Check, ...]
    recommendation: Recommendation
    finding: Finding
    given_up: frozenset[str]

    def going_on(self, among: Collection[str] | None = None) -> dict[str, tuple[Kind, ...]]:
        """The candidates that need another round, each with the kinds of prompts to ask.

        They are the undecided candidates, limited to the names in `among` if that is given. If
        there are none, a candidate that passes too narrowly to be recommended is returned instead.
        """
        unsettled = {
            each.candidate: each.unsettled
            for each in self.verdicts
            if each.unsettled and each.candidate not in self.given_up
            if among is None or each.candidate in among
        }
        return unsettled or self.recommendation.unsettled


def assess(stored: StoredRun, policy: Policy | None = None, arms: Sequence[str] = ()) -> Assessment:
    """Apply the rules to a run, under `policy` or else under the run's stored policy.

    With `arms`, only those candidates are assessed, on every device that ran their files. The
    correction for multiple comparisons still counts all the candidates in the run.
    """
    rules, tried = policy or stored.policy, candidates_tried(stored)

    def compared(old: str, new: str, role: Role, candidates: int = 1) -> Comparison:
        rows, names = (stored.rows[old], stored.rows[new]), (old, new)
        found = compare(*rows, rules.margins, names=names, role=role, candidates=candidates)
        return dataclasses.replace(found, drift=stored.drifts.get(names))

    def strictly(verdict: Comparison) -> Comparison:
        if tried == 1:
            return verdict
        own, *others = (
            compared(verdict.baseline, name, "quantization", tried)
            for name in (verdict.candidate, *stored.apps_of(verdict.candidate))
        )
        return with_checks(own, map(Check.of, (own, *others)))

    every = [compared(old.name, new.name, role) for old, new, role in comparisons(stored.arms)]
    shared_checks = list(caveat_checks(stored.info))
    wanted = {file_of(stored.arm(name)) for name in arms}
    verdicts: list[Comparison] = []
    checks: list[Check] = []
    for position, comparison in enumerate(every):
        is_wanted = not arms or file_of(stored.arm(comparison.candidate)) in wanted
        if comparison.role == "quantization" and is_wanted:
            own = [
                *file_checks(stored, comparison),
                *budget_checks(stored, stored.arm(comparison.candidate), rules.budgets),
                *candidate_checks(stored, rules, comparison, every),
                *app_checks(stored, rules, comparison, every),
            ]
            every[position] = with_checks(comparison, [*own, *shared_checks])
            verdicts.append(every[position])
            checks += own

    given_up = frozenset(
        each.candidate
        for each in verdicts
        if stored.arm(each.candidate).searched
        and is_hopeless(
            stored.rows[each.baseline], stored.rows[each.candidate], each, rules.margins, tried
        )
    )
    files = by_file(stored, verdicts)
    best = recommend(stored, files, strictly, given_up)
    if not files:
        nothing = Finding("unknown", None, Notice("why-no-candidate"))
        return Assessment(tuple(every), (), (), best, nothing, given_up)

    file = chosen_file(files, best.clear, searched=bool(stored.search))
    verdict = worst_device(files[file])
    checks += [*shared_checks, *run_doubts(stored, rules)]
    if verdict.verdict == "pass" and file not in best.clear:
        checks.append(narrow_pass(verdict, tried))
    for each in verdicts:
        if each.verdict == "pass":
            checks += candidate_doubts(stored, rules, each)
    about = {None, *(each.candidate for each in files[file])}
    obstacles = worst_first(check for check in checks if check.arm in about)
    finding = decide(stored, rules, file, verdict, obstacles, every)
    return Assessment(tuple(every), tuple(verdicts), tuple(checks), best, finding, given_up)
