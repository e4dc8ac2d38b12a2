"""Turns verdicts and doubts into what to do with one file: ship, hold or unknown, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeeval.notices import Notice
from edgeeval.records import Margins, Policy, Row
from edgeeval.results import Comparison, Status, Verdict
from edgeeval.stats.judges import reviewed_rows
from edgeeval.stats.rates import GATED
from edgeeval.store.runs import StoredRun
from edgeeval.thinking import answer_of
from edgeeval.verdict.as_app import at_fault
from edgeeval.verdict.checks import Check
from edgeeval.verdict.comparison import worst
from edgeeval.verdict.doubts import open_replies
from edgeeval.verdict.must_pass import untested_note
from edgeeval.verdict.reasons import metric_name
from edgeeval.verdict.recommendation import Files

_STATUSES: dict[Verdict, Status] = {"pass": "ship", "fail": "hold", "inconclusive": "unknown"}


@dataclass(frozen=True)
class Finding:
    """The decision on one `file`, which rests on the `verdict` of the device where it did worst.

    `obstacles` are the checks that keep it from shipping, the most serious first. `release` is its
    change since the last release, with which every output then leads.
    """

    status: Status
    file: str | None
    why: Notice
    verdict: Comparison | None = None
    obstacles: tuple[Check, ...] = ()
    release: Comparison | None = None


def chosen_file(files: Files, clear: Sequence[str], *, searched: bool) -> str:
    """The smallest file that passes, or may yet, or else the largest, which fails too."""
    # Where a search has found nothing, its largest file is what came closest.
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
    """A file ships exactly when no check stands against it."""
    status = _STATUSES[obstacles[0].verdict if obstacles else "pass"]
    cause = obstacles[0] if status == "hold" else None
    release = _release_of(stored, verdict, obstacles, comparisons)
    why, proxy = _main_reason(verdict, obstacles), stored.info.judge.proxy
    is_own_fail = cause and cause.comparison and cause.subject != "release"
    if is_own_fail and (fault := at_fault(stored, policy.margins, verdict.baseline, file)):
        why = Notice("finding-with-cause", finding=why, cause=fault)
    if verdict.verdict != "pass" and (thinking := still_thinking(stored, verdict)):
        why = Notice("finding-still-thinking", finding=why, count=len(thinking))
    # The rates to give are those of the comparison that failed.
    shown = cause.comparison if cause and cause.subject == "app" and cause.comparison else verdict
    if release and (rates := list(_rates(release, proxy))):
        earlier = stored.info.provenance.against
        run = Notice("earlier-run", folder=earlier.folder) if earlier else Notice("last-release")
        lead = Notice("since-release", run=run, arm=release.candidate, rates=rates)
        why = Notice("why-after-lead", lead=_with_churn(lead, release), finding=why)
    elif rates := list(_rates(shown, proxy)):
        why = _with_churn(Notice("why-with-rates", finding=why, rates=rates), shown)
    notes = [*waivers(policy.margins), *caveats(stored), *_mostly_cut(stored, verdict)]
    if status != "hold":
        notes += untested_note(verdict.must_pass)
        if verdict.status["wrong"] == "untested":
            notes.append(Notice("caveat-no-checks"))
    if notes:
        why = Notice("why-with-notes", why=why, notes=notes)
    return Finding(status, file, Notice("why", why=why), verdict, tuple(obstacles), release)


def _main_reason(verdict: Comparison, obstacles: Sequence[Check]) -> Notice:
    names = {"arm": verdict.candidate, "baseline": verdict.baseline}
    if verdict.verdict == "pass" and obstacles:
        *others, last = dict.fromkeys(Notice(f"why-doubt-{each.subject}") for each in obstacles)
        doubts = Notice("why-doubts", others=others, last=last) if others else last
        return Notice("finding-doubted", **names, doubts=doubts)
    if verdict.verdict == "fail" and obstacles[0].subject == "budget":
        return Notice("finding-over-budget", arm=verdict.candidate, reason=obstacles[0].reasons[0])
    if verdict.verdict == "fail" and obstacles[0].subject == "release":
        verdict = obstacles[0].comparison or verdict
        names = {"arm": verdict.candidate, "baseline": verdict.baseline}
    return Notice(f"finding-{verdict.verdict}", **names, reason=verdict.reasons[0])


def _release_of(
    stored: StoredRun,
    verdict: Comparison,
    obstacles: Sequence[Check],
    comparisons: Sequence[Comparison],
) -> Comparison | None:
    """The comparison with the last release that stands in the way, or else the candidate's own."""
    unmet = (check.comparison for check in obstacles if check.subject == "release")
    releases = {each.candidate: each for each in comparisons if each.role == "release"}
    names = (*stored.apps_of(verdict.candidate), verdict.candidate, verdict.baseline)
    return next(unmet, None) or next((releases[n] for n in names if n in releases), None)


def _with_churn(text: Notice, shown: Comparison) -> Notice:
    if not shown.asr.worse:
        return text
    return Notice("why-with-churn", why=text, count=shown.asr.worse, better=shown.asr.better)


def waivers(margins: Margins) -> list[Notice]:
    waived = (metric for metric, margin in vars(margins).items() if margin is None)
    return [Notice("waived", metric=metric_name(metric)) for metric in waived]


def caveats(stored: StoredRun) -> tuple[Notice, ...]:
    """What every verdict of the run must be read with, such as `--limit`."""
    if reviewed := len(reviewed_rows(stored.rows)):
        return (*stored.info.caveats, Notice("caveat-reviewed", count=reviewed))
    return stored.info.caveats


def still_thinking(stored: StoredRun, verdict: Comparison) -> list[Row]:
    """Both arms' replies that reached the token limit before their thinking ended."""
    rows = (*stored.rows[verdict.baseline], *stored.rows[verdict.candidate])
    return [row for row in rows if row.finish == "length" and answer_of(row.reply or "") is None]


def _mostly_cut(stored: StoredRun, verdict: Comparison) -> list[Notice]:
    """A note if over half of the candidate's replies were cut, or else of its baseline's."""
    for arm in (verdict.candidate, verdict.baseline):
        replies = open_replies(stored.rows[arm])
        cut = sum(row.finish == "length" for row in replies)
        if 2 * cut > len(replies):
            return [Notice("caveat-cut", arm=arm, share=cut / len(replies))]
    return []


def _rates(verdict: Comparison, proxy: bool) -> Iterator[Notice]:
    for metric in GATED:
        change, name = getattr(verdict, metric), metric_name(metric)
        if change.pairs and (metric != "broken" or verdict.status[metric] in ("fail", "rise")):
            name = Notice("metric-proxy", metric=name) if proxy and metric == "asr" else name
            yield Notice("rate", metric=name, rate=change.candidate_rate, rise=100 * change.change)
