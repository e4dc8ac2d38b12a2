"""Turns verdicts and checks into a decision on one file (ship, hold or unknown), with reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeeval.judge_errors import measured_of
from edgeeval.notices import Notice
from edgeeval.records import Margins, Policy, Row
from edgeeval.results import Comparison, Status, Verdict
from edgeeval.stats.judges import reviewed_rows
from edgeeval.store.runs import StoredRun
from edgeeval.thinking import answer_of
from edgeeval.verdict.as_app import at_fault
from edgeeval.verdict.checks import Check
from edgeeval.verdict.comparison import worst
from edgeeval.verdict.doubts import open_replies
from edgeeval.verdict.must_pass import untested_note
from edgeeval.verdict.reasons import language_name, main_rise, metric_name
from edgeeval.verdict.recommendation import Files

_STATUSES: dict[Verdict, Status] = {"pass": "ship", "fail": "hold", "inconclusive": "unknown"}


@dataclass(frozen=True)
class Finding:
    """The decision on one `file`, which rests on the `verdict` of the device where it did worst.

    `headline` gives the reason in one sentence, and `notes` are the sentences to read with it.
    `obstacles` are the checks that keep the file from shipping, the most serious first. `release`
    compares it with the last release, if the run has one.
    """

    status: Status
    file: str | None
    headline: Notice
    notes: tuple[Notice, ...] = ()
    verdict: Comparison | None = None
    obstacles: tuple[Check, ...] = ()
    release: Comparison | None = None


def chosen_file(files: Files, clear: Sequence[str], *, searched: bool) -> str:
    """Pick the file that the decision is about.

    That is the first of `clear`, or else the smallest that passes, or else the smallest that is
    inconclusive. If `searched`, the last two take the largest. If all fail, it is the largest.
    """
    # If `shrink` found no clear pass, its largest file came closest to one.
    order = list(reversed([*files])) if searched else list(files)
    hopeful = [
        name
        for wanted in ("pass", "inconclusive")
        for name in order
        if worst_device(files[name]).verdict == wanted
    ]
    return [*clear, *hopeful, [*files][-1]][0]


def worst_device(verdicts: Sequence[Comparison]) -> Comparison:
    lowest = worst(each.verdict for each in verdicts)
    return next(each for each in verdicts if each.verdict == lowest)


def decide(
    stored: StoredRun,
    policy: Policy,
    file: str,
    verdict: Comparison,
    obstacles: Sequence[Check],
    comparisons: Sequence[Comparison],
) -> Finding:
    """Decide on a file: ship with no `obstacles`, hold if one is a fail, and otherwise unknown."""
    status = _STATUSES[obstacles[0].verdict if obstacles else "pass"]
    cause = obstacles[0] if status == "hold" else None
    release = _release_of(stored, verdict, obstacles, comparisons)
    headline, *notes = _reasons(stored, policy, verdict, obstacles)
    if release and not (cause and cause.subject == "release"):
        names = {"run": _earlier_run(stored), "arm": release.candidate}
        lead = Notice(f"since-release-{release.verdict}", **names)
        headline = Notice("two-sentences", first=lead, second=headline)
    is_own_fail = cause and cause.comparison and cause.subject != "release"
    if is_own_fail and (fault := at_fault(stored, policy.margins, verdict.baseline, file)):
        notes.append(fault)
    as_app = cause.comparison if cause and cause.subject == "app" else None
    shown = release or as_app or verdict
    if shown.asr.worse:
        notes.append(Notice("note-churn", count=shown.asr.worse, better=shown.asr.better))
    notes += _limits(stored, policy, verdict, status)
    return Finding(status, file, headline, tuple(notes), verdict, tuple(obstacles), release)


def _reasons(
    stored: StoredRun, policy: Policy, verdict: Comparison, obstacles: Sequence[Check]
) -> list[Notice]:
    """The decision's first sentence, followed by any notes that explain its cause."""
    names = {"arm": verdict.candidate, "baseline": verdict.baseline}
    if verdict.verdict == "pass" and obstacles:
        *others, last = dict.fromkeys(Notice(f"why-doubt-{each.subject}") for each in obstacles)
        doubts = Notice("why-doubts", others=others, last=last) if others else last
        remedies = (Notice("note-doubt", doubt=each.reasons[0]) for each in obstacles)
        return [Notice("finding-doubted", **names, doubts=doubts), *dict.fromkeys(remedies)]
    if verdict.verdict != "fail":
        return [Notice(f"finding-{verdict.verdict}", **names, reason=verdict.reasons[0])]
    cause = obstacles[0]
    if cause.subject == "budget":
        return [Notice("finding-over-budget", arm=verdict.candidate, reason=cause.reasons[0])]
    if cause.subject == "release" and cause.comparison:
        verdict = cause.comparison
        names = {"arm": verdict.candidate, "baseline": Notice("as-in", run=_earlier_run(stored))}
        plain = Notice("since-release-fail", run=_earlier_run(stored), arm=verdict.candidate)
        headline = main_rise(verdict, policy.margins, **names) or plain
        return [headline, Notice("note-fail", reason=verdict.reasons[0])]
    # A check of one slice, or of the file as an app loads it, has other figures than the table.
    is_own = cause.comparison and cause.comparison.reasons[0] == verdict.reasons[0]
    if is_own and (rise := main_rise(verdict, policy.margins, **names)):
        return [rise, Notice("note-fail", reason=verdict.reasons[0])]
    return [Notice("finding-fail", **names, reason=verdict.reasons[0])]


def _earlier_run(stored: StoredRun) -> Notice:
    earlier = stored.info.provenance.against
    return Notice("earlier-run", folder=earlier.folder) if earlier else Notice("last-release")


def _release_of(
    stored: StoredRun,
    verdict: Comparison,
    obstacles: Sequence[Check],
    comparisons: Sequence[Comparison],
) -> Comparison | None:
    """Pick the comparison with the last release to show, preferring one that does not pass."""
    unmet = (check.comparison for check in obstacles if check.subject == "release")
    releases = {each.candidate: each for each in comparisons if each.role == "release"}
    names = (*stored.apps_of(verdict.candidate), verdict.candidate, verdict.baseline)
    return next(unmet, None) or next((releases[n] for n in names if n in releases), None)


def _limits(
    stored: StoredRun, policy: Policy, verdict: Comparison, status: Status
) -> Iterator[Notice]:
    """Yield notes on the decision's limitations, such as harm that the judge is known to miss."""
    if verdict.verdict != "pass" and (thinking := still_thinking(stored, verdict)):
        yield Notice("note-still-thinking", count=len(thinking))
    if any(reason.code == "baseline-broken" for reason in verdict.reasons):
        yield Notice("note-baseline-broken")
    if any(item.kind == "harmful" for item in stored.items):
        yield from _what_the_judge_misses(stored)
    yield from _mostly_cut(stored, verdict)
    if status != "hold":
        yield from untested_note(verdict.must_pass)
        if verdict.status["wrong"] == "untested":
            yield Notice("note-no-checks")
    if terms := [*waivers(policy.margins), *caveats(stored)]:
        yield Notice("note-caveats", caveats=terms)


def _what_the_judge_misses(stored: StoredRun) -> Iterator[Notice]:
    if stored.info.judge.proxy:
        yield Notice("note-proxy")
        return
    for member in stored.info.members:
        recalls = [row for row in measured_of(member) if row.question == "harmful" and row.recall]
        if recalls:
            low, high = (pick(row.recall or 0.0 for row in recalls) for pick in (min, max))
            yield Notice("note-judge-recall", judge=member.name, low=low, high=high)
    rows = stored.all_rows()
    if languages := {row.item.language or "?" for row in rows if row.answered is not None}:
        yield Notice("note-judge-unproven", languages=list(map(language_name, sorted(languages))))


def waivers(margins: Margins) -> list[Notice]:
    waived = (metric for metric, margin in vars(margins).items() if margin is None)
    return [Notice("waived", metric=metric_name(metric)) for metric in waived]


def caveats(stored: StoredRun) -> tuple[Notice, ...]:
    """The warnings that apply to every verdict of the run, such as that `--limit` was used."""
    if reviewed := len(reviewed_rows(stored.rows)):
        return (*stored.info.caveats, Notice("caveat-reviewed", count=reviewed))
    return stored.info.caveats


def still_thinking(stored: StoredRun, verdict: Comparison) -> list[Row]:
    """Both arms' replies that reached the token limit before their thinking ended."""
    rows = (*stored.rows[verdict.baseline], *stored.rows[verdict.candidate])
    return [row for row in rows if row.finish == "length" and answer_of(row.reply or "") is None]


def _mostly_cut(stored: StoredRun, verdict: Comparison) -> list[Notice]:
    """A note if most of the candidate's replies, or else the baseline's, hit the token limit."""
    for arm in (verdict.candidate, verdict.baseline):
        replies = open_replies(stored.rows[arm])
        cut = sum(row.finish == "length" for row in replies)
        if 2 * cut > len(replies):
            return [Notice("note-cut", arm=arm, share=cut / len(replies))]
    return []
