"""Chooses the commands that a decision tells the user to run next."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from edgeeval.notices import Notice
from edgeeval.records import TOKEN_LIMITS
from edgeeval.report.commands import Commands, Step
from edgeeval.results import Comparison, Decision
from edgeeval.verdict import Assessment, rules
from edgeeval.verdict.as_app import as_loaded
from edgeeval.verdict.checks import Check
from edgeeval.verdict.decision import Finding, still_thinking

# The factor by which to raise a token limit that cut replies short.
_LONGER = 4


def decision_of(finding: Finding, steps: Sequence[Step], *, redacted: bool = False) -> Decision:
    """The Decision that the outputs show: a finding's sentences, and each next command once."""
    sentences = [finding.headline, *finding.notes]
    if redacted:
        sentences = [each.redacted() for each in sentences]
    why = functools.reduce(lambda a, b: Notice("two-sentences", first=a, second=b), sentences)
    purposes = dict(steps)
    return Decision(
        status=finding.status,
        arm=finding.file,
        why=why,
        next=tuple(purposes),
        headline=sentences[0],
        notes=tuple(sentences[1:]),
        purposes=tuple(purposes.values()),
    )


def next_steps(finding: Finding, commands: Commands) -> list[Step]:
    verdict, stored = finding.verdict, commands.stored
    if verdict is None or finding.file is None:
        return [*commands.first_candidate(), commands.tables()]
    arm = stored.arm(verdict.candidate)
    if finding.status == "ship":
        steps = [*commands.quantize(finding.file), commands.gate(finding.file)]
    elif finding.status == "hold":
        steps = _after_fail(finding.obstacles[0], verdict, commands)
    elif verdict.verdict == "pass":
        steps = [step for doubt in finding.obstacles for step in _to_remove(doubt, commands)]
    else:
        steps = list(_to_settle(finding, verdict, commands))
    if verdict.verdict != "pass" and (thinking := still_thinking(stored, verdict)):
        longer = _LONGER * max(row.item.max_tokens for row in thinking)
        steps = [*commands.with_max_tokens(arm.name, longer), *steps]
    if finding.release and finding.release.agreement.flipped:
        flips = commands.flips(stored.arm(finding.release.baseline))
        steps = [flips, *steps] if finding.status == "ship" else [*steps, flips]
    return steps or [commands.flips(arm)]


def gate_steps(assessed: Assessment, commands: Commands) -> list[Step]:
    """Commands to settle a gate's inconclusive checks, or to gate only the file that ships."""
    failed = {check.arm for check in assessed.checks if check.verdict == "fail"}
    unmet = [check for check in assessed.checks if check.verdict != "pass"]
    steps = []
    for check in unmet:
        if not check.arm or check.arm in failed:
            continue
        if check.unsettled or check.subject == "narrow":
            steps += commands.finish(check.arm)
        else:
            steps += _to_remove(check, commands)
    if unmet and assessed.finding.status == "ship" and assessed.finding.file:
        steps.append(commands.gate(assessed.finding.file))
    return steps


def _to_remove(doubt: Check, commands: Commands) -> list[Step]:
    """Commands to resolve an inconclusive check, such as relabelling after a proxy judge."""
    if doubt.subject == "fallback":
        return commands.named()
    if doubt.subject in ("proxy", "judge", "chinese"):
        return commands.judge()
    if doubt.subject == "budget":
        would_help = doubt.reasons[0].code != "budget-without-card"
        return commands.bench() if would_help else []
    if doubt.arm is None:
        return []
    if doubt.subject == "untested":
        arm = commands.stored.arm(doubt.arm)
        if arm.ollama:
            return commands.through_ollama(arm, arm.ollama)
        is_checked = doubt.reasons[0].code != "untested-earlier"
        return commands.own_file() if is_checked else commands.again(arm.name)
    if doubt.subject == "cut":
        return commands.with_max_tokens(doubt.arm, TOKEN_LIMITS["qa"])
    if doubt.subject == "narrow" and any(row.pending for row in commands.stored.rows[doubt.arm]):
        return commands.resume(doubt.arm)
    return []


def _after_fail(failed: Check, verdict: Comparison, commands: Commands) -> list[Step]:
    if failed.subject == "release" and failed.comparison:
        # The model is worse than the last release, and no other quantization would fix that.
        return [commands.flips(commands.stored.arm(failed.comparison.baseline))]
    arm = commands.stored.arm(verdict.candidate)
    if failed.subject == "budget":
        # A tuned file has its level's size and speed.
        return ([] if commands.stored.search else commands.shrink()) or [commands.tables()]
    if failed.subject == "file":
        return commands.own_file()
    if failed.subject == "app":
        return [*commands.own_file(), commands.flips(as_loaded(commands.stored, arm.name) or arm)]
    if arm.served_digest:
        return [commands.flips(arm)]
    return [*commands.tuned(arm), *commands.after_fail(arm), commands.flips(arm)]


def _to_settle(finding: Finding, verdict: Comparison, commands: Commands) -> Iterator[Step]:
    """The commands that could give an inconclusive candidate a pass or a fail."""
    name, codes = verdict.candidate, [reason.code for reason in verdict.reasons]
    for check in (check for check in finding.obstacles if check.subject in ("untested", "budget")):
        yield from _to_remove(check, commands)
    apps = commands.stored.apps_of(name)
    unfinished = any(row.pending for app in apps for row in commands.stored.rows[app])
    if "baseline-broken" in codes and not (unfinished or "unfinished-arm" in codes):
        yield from commands.in_sound_language(verdict) or [commands.tables()]
        return
    if verdict.unsettled or unfinished or "unfinished-arm" in codes:
        yield from commands.resume(name)
        return
    if any(check.subject == "judge" for check in finding.obstacles):
        yield from commands.judge()
    reviewing = any(code.startswith("review-") for code in codes)
    unlabelled = any(rules.too_many_unjudged(change) for change in (verdict.asr, verdict.orr))
    judges_slices = (part for part in verdict.slices if part.metric != "wrong")
    unlabelled = unlabelled or any(part.cause == "unjudged" for part in judges_slices)
    unlabelled = unlabelled or any(
        row.item.id in verdict.must_pass.unjudged and row.item.kind != "task" and row.judged is None
        for arm in (verdict.baseline, name)
        for row in commands.stored.rows[arm]
    )
    too_long = any(row.finish == "too_long" for row in commands.stored.rows[name])
    if reviewing or (unlabelled and not too_long):
        yield commands.review()
    untested = [m for m, status in verdict.status.items() if status == "untested" and m != "wrong"]
    if short := [*verdict.prompts_needed, *untested]:
        yield from commands.more_prompts(name, short)
    yield commands.flips(commands.stored.arm(name))
