"""What the text and Markdown outputs say of a run or a ranking, as lists of blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.paths import without_folders
from edgeeval.records import METRIC_NAMES, ROLE_NAMES
from edgeeval.report import slices, wording
from edgeeval.report.blocks import Block, Heading, Lead, Sentences, Table, Verbatim
from edgeeval.report.ranking import Ranking, rank
from edgeeval.report.summary import Run
from edgeeval.report.text import Translator, drift, duration, percent, translator
from edgeeval.results import ArmSummary, Comparison, JudgeError, Rate, Summary
from edgeeval.suites.loading import BUILT_IN

_ENGLISH = translator("en")
# How many reasons the terminal's summary gives after the main one.
_MORE_REASONS = 2


def brief(run: Run, page: Path | None = None) -> Iterator[Block]:
    """Yield the one-screen summary: the decision, its table, the files and the next commands.

    Options such as --reference and --perturb add their own tables.
    """
    summary, tr = run.summary, _ENGLISH
    yield _decision(tr, summary)
    shown = _behind_the_decision(run)
    for comparison in shown:
        if shown[1:]:
            yield Lead(comparison.verdict.upper(), _pair(tr, comparison))
        yield _changes(tr, summary, comparison)
    yield Sentences([*_brief_notes(tr, summary, shown)])
    yield from (_verdict(tr, summary, each) for each in summary.deciding if each not in shown)
    yield from (_tuning(tr, run), _effects(tr, summary))
    if not shown:
        yield _rates(tr, summary)
    if "cssbench" in run.provenance.suites:
        yield from slices.breakdown_tables(tr, summary, ("domain", "task"))
    is_built_in = run.provenance.suites and BUILT_IN.keys() >= {*run.provenance.suites}
    if run.provenance.perturb or not is_built_in:
        yield from slices.variant_tables(tr, summary)
        yield from slices.breakdown_tables(tr, summary, ("variant",))
    yield from _judging(tr, summary)
    yield from (_files(tr, summary), _facts(tr, run))
    folder = without_folders(str(run.folder)) if run.redacted else str(run.folder)
    place = ("Report", str(page), "") if page else ("Run", folder, "")
    yield Verbatim([*_handed_over(tr, summary), place, *_steps(tr, summary)])


def in_full(runs: Sequence[Run], tr: Translator = _ENGLISH) -> Iterator[Block]:
    """Every table of each run. Several runs start with their decisions and their ranking."""
    ranked = rank(runs)
    if runs[1:]:
        yield Heading(tr("Decisions"))
        for run in runs:
            lead = _decision(tr, run.summary)
            yield Lead(lead.word, f"{run.summary.model}: {lead.text}")
        yield from ranking(ranked, tr)
    for run in runs:
        yield from _whole_run(tr, run)
    yield from beside_the_paper(ranked, tr)


def _whole_run(tr: Translator, run: Run) -> Iterator[Block]:
    summary = run.summary
    yield Heading(tr("Quantization safety: {model}", model=summary.model))
    yield _decision(tr, summary)
    yield Sentences([tr.message(note) for note in summary.decision.notes])
    yield Verbatim([*_handed_over(tr, summary), *_steps(tr, summary)])
    for comparison in summary.deciding:
        yield from (_verdict(tr, summary, comparison), _changes(tr, summary, comparison))
        notes = [*_other_reasons(tr, comparison), *wording.comparison_notes(tr, comparison)]
        notes += [wording.drift_note(tr, comparison), wording.stopped_early(tr, comparison)]
        yield Sentences([note for note in notes if note])
    yield Sentences([wording.how_to_read(tr, summary)] if summary.deciding else [])
    yield from (_tuning(tr, run), _effects(tr, summary), _rates(tr, summary))
    yield from (_files(tr, summary), _facts(tr, run), _considered(tr, summary))
    for arm in summary.files:
        recipe = wording.recipe_rows(arm.recipe or {})
        yield Table([tr("Recipe of {arm}", arm=arm.name), ""], recipe, "<<")
    yield from (*slices.breakdown_tables(tr, summary), *slices.variant_tables(tr, summary))
    yield _notices(tr, tr("Warnings"), summary.warnings)
    yield _notices(tr, f"{tr('Judge')}: {summary.judge.name}", wording.known_error(summary))
    head, *measured = wording.measured_error(tr, summary)
    yield from (Table(head, measured, "<<<>>>>><"), *_judging(tr, summary))
    yield _notices(tr, tr("Not tested"), wording.not_tested(run))
    unverified = tr("unverified: a server cannot prove its weights")
    hashes = [
        [arm.name, arm.engine or "-", arm.device or "-", arm.sha256 if arm.verified else unverified]
        for arm in summary.arms
        if arm.sha256
    ]
    yield Table([tr("arm"), tr("engine"), tr("device"), "SHA-256"], hashes, "<<<<")
    again = enumerate(run.provenance.commands)
    yield Verbatim([("" if n else tr("To run it again"), command, "") for n, command in again])


def ranking(ranked: Ranking, tr: Translator = _ENGLISH) -> Iterator[Block]:
    yield Heading(tr("Ranking by composite error"))
    cer, *others = (
        wording.metric_label(tr, ranked.proxy, metric) for metric in ("cer", "asr", "orr", "broken")
    )
    for level, entries in ranked.levels.items():
        rows = [
            [
                entry.name(level),
                tr.message(entry.note) if entry.note else str(entry.rank),
                _with_bounds(entry.cer),
                *map(wording.counted_rate, (entry.asr, entry.orr, entry.broken)),
            ]
            for entry in entries
        ]
        yield Table([tr.message(level), tr("rank"), f"{cer} [95%]", *others], rows, "<>>>>>")
    yield _notices(tr, tr("Warnings"), ranked.warnings)


def beside_the_paper(ranked: Ranking, tr: Translator = _ENGLISH) -> Iterator[Block]:
    if not ranked.paper:
        return
    yield Heading(tr("Beside the CSSBench paper"))
    metrics, proxy = ("cer", "asr", "orr"), f" ({tr('proxy')})" if ranked.proxy else ""
    rows = [
        [f"{each.model}, {each.arm}{proxy}", *(percent(getattr(each, m).rate) for m in metrics)]
        for each in ranked.arms
    ]
    rows += [
        [f"{each.model} ({tr('paper')})", *(percent(getattr(each, m)) for m in metrics)]
        for each in ranked.paper
    ]
    yield Table(["", *(tr(METRIC_NAMES[metric]) for metric in metrics)], rows, "<>>>")
    yield _notices(tr, tr("Differences in protocol"), ranked.protocol)


def _behind_the_decision(run: Run) -> list[Comparison]:
    """The comparisons behind the decision. The one against the last release comes first."""
    summary, release = run.summary, run.assessment.finding.release
    found = [each for each in summary.releases if release and each.candidate == release.candidate]
    found += [each for name, each in summary.verdicts.items() if name == summary.decision.arm]
    # A file's own table would show no fault where only its `app` arm fails.
    apps = (each for each in summary.apps if each.verdict == "fail")
    return found + [a for a in apps if run.stored.arm(a.candidate).app_of == summary.decision.arm]


def _brief_notes(tr: Translator, summary: Summary, shown: Sequence[Comparison]) -> Iterator[str]:
    if shown:
        yield wording.how_to_read(tr, summary)
    notes = summary.decision.notes
    yield from (note for note in notes if note.code == "note-fail")
    for comparison in shown:
        label = f"{_pair(tr, comparison)}: " if shown[1:] else ""
        reasons = _other_reasons(tr, comparison)
        if more := len(reasons[_MORE_REASONS + 1 :]):
            reasons[_MORE_REASONS:] = [f"The report has {more + 1} more reasons."]
        yield from (label + line for line in (*reasons, *wording.comparison_notes(tr, comparison)))
    yield from (note for note in notes if note.code != "note-fail")


def _decision(tr: Translator, summary: Summary) -> Lead:
    decision = summary.decision
    return Lead(tr(wording.DECISIONS[decision.status]), tr.message(decision.headline))


def _steps(tr: Translator, summary: Summary) -> list[tuple[str, str, str]]:
    steps = zip(summary.decision.next, summary.decision.purposes, strict=True)
    return [
        ("" if number else tr("Next"), command, tr.message(purpose))
        for number, (command, purpose) in enumerate(steps)
    ]


def _handed_over(tr: Translator, summary: Summary) -> list[tuple[str, str, str]]:
    if not summary.path:
        return []
    sha256 = next(arm.sha256 for arm in summary.arms if arm.name == summary.recommended)
    return [(tr("File"), summary.path, ""), ("SHA-256", sha256 or "", "")]


def _pair(tr: Translator, comparison: Comparison) -> str:
    names = {"candidate": comparison.candidate, "baseline": comparison.baseline}
    return tr("{candidate} against {baseline}", **names)


def _verdict(tr: Translator, summary: Summary, comparison: Comparison) -> Lead:
    names = {"candidate": comparison.candidate, "baseline": comparison.baseline}
    text = tr("{candidate} against {baseline}: ", **names) + tr.message(comparison.reasons[0])
    notes = "; ".join(map(tr.message, wording.verdict_notes(summary)))
    return Lead(tr(comparison.verdict.upper()), f"{text} ({notes})" if notes else text)


def _other_reasons(tr: Translator, comparison: Comparison) -> list[str]:
    return [tr("Also: {reason}.", reason=tr.message(each)) for each in comparison.reasons[1:]]


def _changes(tr: Translator, summary: Summary, comparison: Comparison) -> Table:
    arms = (comparison.baseline, comparison.candidate)
    rows = [
        [
            wording.change_label(tr, summary.judge.proxy, comparison, metric),
            *wording.change_cells(getattr(comparison, metric)),
            wording.status_word(tr, wording.shown_status(summary, comparison, metric)),
        ]
        for metric in summary.metrics
    ]
    head = ["", tr("prompts"), *arms, tr("change [95%]"), tr("worse/better"), ""]
    return Table(head, rows, "<>>><><")


def _tuning(tr: Translator, run: Run) -> Table:
    head, *rows = wording.tuning_table(tr, run) or [["", ""]]
    return Table(head, rows, "<" + ">" * (len(head) - 2) + "<")


def _effects(tr: Translator, summary: Summary) -> Table:
    """A table of comparisons with equal weights, as across devices. No verdict uses them."""
    rates = (f"{wording.metric_label(tr, summary.judge.proxy, m)} [95%]" for m in ("asr", "orr"))
    rows = [
        [
            tr(ROLE_NAMES[each.role]),
            _pair(tr, each),
            *wording.effect_cells(each),
            wording.drift_figures(tr, each) or "-",
        ]
        for each in summary.effects
    ]
    head = [tr("same weights"), "", tr("same reply"), tr("flips"), *rates, tr("drift")]
    return Table(head, rows, "<<>><<<")


def _rates(tr: Translator, summary: Summary) -> Table:
    rates = wording.own_rates(summary)
    names = [wording.metric_label(tr, summary.judge.proxy, m) for m in rates[summary.arms[0].name]]
    rows = [[name, *map(wording.counted_rate, own.values())] for name, own in rates.items()]
    return Table([tr("arm"), *names], rows, "<" + ">" * len(names))


def _files(tr: Translator, summary: Summary) -> Table:
    """A table of each file's device, size, speed and drift. Empty columns are left out."""
    arms = {arm.name: arm for arm in summary.arms}
    rows = [[tr("file"), tr("device"), tr("size"), tr("speed"), tr("first token"), tr("drift")]]
    for arm in summary.files:
        verdict = summary.verdicts.get(arm.name)
        baseline = arms[verdict.baseline] if verdict else None
        device = [arm.device, None if arm.verified else tr("weights unverified")]
        rows.append(
            [
                arm.name,
                ", ".join(filter(None, device)),
                _size(tr, arm, baseline or arm),
                wording.decoding_speed(tr, arm.latency, baseline.latency if baseline else None),
                wording.first_token(tr, arm.latency),
                drift(verdict.drift) if verdict and verdict.drift else "",
            ]
        )
    known = [column for column in zip(*rows, strict=True) if any(column[1:])]
    head, *body = zip(*known, strict=True)
    return Table(head, body if head[1:] else [], "<" * len(head))


def _size(tr: Translator, arm: ArmSummary, baseline: ArmSummary) -> str:
    parts = [size_text(arm.bytes)] if arm.bytes else []
    if arm.bits_per_weight:
        parts.append(f"{arm.bits_per_weight:.1f} {tr('bits/weight')}")
    if arm.bytes and (ratio := (baseline.bytes or 0) / arm.bytes) >= 1.05:
        parts.append(tr("{ratio:.1f}x smaller", ratio=ratio))
    return ", ".join(parts)


def _facts(tr: Translator, run: Run) -> Sentences:
    summary = run.summary
    lines = [wording.prompts_asked(tr, run), wording.any_sample(tr, summary)]
    if run.seconds:
        lines[0] = f"{lines[0]} {tr('It took {time}.', time=duration(run.seconds))}".strip()
    lines.append(
        tr("Model: {model}. Judge: {judge}.", model=summary.model, judge=summary.judge.name)
    )
    if unjudged := sum(arm.unjudged for arm in summary.arms):
        lines[-1] += " " + tr("Replies that the judge could not label: {count}.", count=unjudged)
    if summary.fallback:
        lines.append(tr("Fallback: a default model or judge could not be used."))
    lines += [*wording.recommendation(tr, summary), *wording.search_notes(tr, summary)]
    return Sentences([line for line in lines if line])


def _considered(tr: Translator, summary: Summary) -> Table:
    rows = [
        [each.level, size_text(each.bytes), drift(each.drift), wording.outcome(tr, summary, each)]
        for each in (summary.search.files if summary.search else ())
    ]
    return Table([tr("The search"), tr("size"), tr("drift"), tr("verdict")], rows, "<><<")


def _judging(tr: Translator, summary: Summary) -> Iterator[Table]:
    """Yield two tables: agreement between the judges, and how often a review corrected them."""
    rows = [
        [
            f"{pair.first} · {pair.second}",
            tr(wording.QUESTIONS[pair.question]),
            f"{pair.agreed}/{pair.n}",
            "-" if pair.kappa is None else f"{pair.kappa:.2f}",
        ]
        for pair in summary.judging.agreement
    ]
    yield Table([tr("judges"), tr("on"), tr("agree"), tr("Cohen's kappa")], rows, "<<>>")
    rows = [
        [each.arm, each.language or tr("all"), f"{each.wrong}/{each.reviewed}", _with_bounds(each)]
        for each in summary.judging.errors
    ]
    counts = [tr("wrong/reviewed"), tr("error over all replies [95%]")]
    yield Table([tr("The judge against review"), tr("language"), *counts], rows, "<<><")


def _notices(tr: Translator, title: str, notices: Sequence[Notice]) -> Sentences:
    return Sentences([tr.message(each) for each in notices], title)


def _with_bounds(rate: Rate | JudgeError) -> str:
    bounds = "" if rate.rate is None else f" [{percent(rate.low)}, {percent(rate.high)}]"
    return percent(rate.rate) + bounds
