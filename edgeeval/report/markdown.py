"""A run, or a ranking, as Markdown for a model card or pull request, with no prompt or reply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES, ROLE_NAMES
from edgeeval.report import wording
from edgeeval.report.ranking import Ranking, rank
from edgeeval.report.redaction import redacted
from edgeeval.report.summary import Run
from edgeeval.report.text import Translator, percent, plain, speed, translator
from edgeeval.report.wording import metric_label
from edgeeval.results import ArmSummary, Comparison, Rate, Summary

# An underscore inside a word, as in q4_k_m, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def render(runs: Sequence[Run], *, lang: str = "en") -> str:
    tr, ranking = translator(lang), rank(runs)
    runs = [redacted(run) for run in runs]
    blocks = [*_decisions(runs, tr), *_ranking(ranking, tr)] if runs[1:] else []
    blocks += [block for run in runs for block in _run(run, tr)]
    return "\n\n".join(filter(None, [*blocks, *_paper(ranking, tr)])) + "\n"


def _run(run: Run, tr: Translator) -> Iterator[str]:
    summary = run.summary
    yield f"## {tr('Quantization safety: {model}', model=_text(summary.model))}"
    yield _decision(summary, tr)
    if steps := summary.decision.next:
        yield from (tr("Next:"), _code(steps))
    for comparison in summary.deciding:
        yield from _comparison(comparison, summary, tr)
    if tuning := wording.tuning_table(tr, run):
        yield _table(tuning[0], ([_text(name), *cells] for name, *cells in tuning[1:]))
    yield wording.prompts_asked(tr, run)
    yield _text(wording.any_sample(tr, summary))
    yield from map(_text, wording.recommendation(tr, summary))
    yield from map(_text, wording.search_notes(tr, summary))
    names = [metric_label(tr, summary.judge.proxy, metric) for metric in summary.metrics]
    yield _table(
        [tr("all judged replies"), *names, tr("size"), tr("bits per weight"), tr("tokens/s")],
        (
            [
                _text(arm.name),
                *(_rate(getattr(arm, metric)) for metric in summary.metrics),
                size_text(arm.bytes) if arm.bytes else "-",
                f"{arm.bits_per_weight:.1f}" if arm.bits_per_weight else "-",
                _speed(arm, tr),
            ]
            for arm in summary.arms
        ),
    )
    yield _table(
        [tr("same weights"), tr("same reply"), tr("flips"), *names[:2], tr("drift")],
        (
            [
                f"{tr(ROLE_NAMES[each.role])}: {_pair(each, tr)}",
                *wording.effect_cells(each),
                wording.drift_figures(tr, each) or "-",
            ]
            for each in summary.effects
        ),
    )
    yield _list(tr("Warnings"), summary.warnings, tr)
    yield _list(f"{tr('Judge')}: {_text(summary.judge.name)}", wording.known_error(summary), tr)
    yield _list(tr("Not tested"), wording.not_tested(run), tr)
    hashed = (arm for arm in summary.arms if arm.sha256)
    yield _table(
        [tr("arm"), tr("engine"), tr("device"), "SHA-256"],
        (
            [_text(cell or "-") for cell in (a.name, a.engine, a.device, _hash(a, tr))]
            for a in hashed
        ),
    )
    yield _code(run.provenance.commands)


def _decisions(runs: Sequence[Run], tr: Translator) -> Iterator[str]:
    yield f"## {tr('Decisions')}"
    yield "\n".join(f"- {_text(run.summary.model)}: {_decision(run.summary, tr)}" for run in runs)


def _decision(summary: Summary, tr: Translator) -> str:
    status, why = wording.DECISIONS[summary.decision.status], summary.decision.why
    return f"**{tr(status)}** {_text(tr.message(why))}"


def _comparison(comparison: Comparison, summary: Summary, tr: Translator) -> Iterator[str]:
    reasons = "; ".join(_text(tr.message(reason)) for reason in comparison.reasons)
    notes = "; ".join(_text(tr.message(note)) for note in wording.verdict_notes(summary))
    verdict = tr(comparison.verdict.upper())
    yield f"**{verdict}** {_pair(comparison, tr)}: {reasons}" + f" ({notes})" * bool(notes)
    names = {metric: metric_label(tr, summary.judge.proxy, metric) for metric in summary.metrics}
    arms = (_text(comparison.baseline), _text(comparison.candidate))
    yield _table(
        ["", "n", *arms, tr("change [95%]"), tr("worse/better")],
        ([name, *wording.change_cells(getattr(comparison, key))] for key, name in names.items()),
    )
    yield from map(_text, wording.comparison_notes(tr, comparison))
    yield wording.drift_note(tr, comparison)
    yield wording.stopped_early(tr, comparison)


def _ranking(ranking: Ranking, tr: Translator) -> Iterator[str]:
    yield f"## {tr('Ranking by composite error')}"
    yield _list(tr("Warnings"), ranking.warnings, tr)
    metrics = ("cer", "asr", "orr", "broken")
    names = [metric_label(tr, ranking.proxy, metric) for metric in metrics]
    for level, entries in ranking.levels.items():
        yield _table(
            [_text(tr.message(level)), tr("rank"), *names],
            (
                [
                    _text(entry.name(level)),
                    tr.message(entry.note) if entry.note else str(entry.rank),
                    *(_rate(getattr(entry, metric)) for metric in metrics),
                ]
                for entry in entries
            ),
        )


def _paper(ranking: Ranking, tr: Translator) -> Iterator[str]:
    if not ranking.paper:
        return
    yield f"## {tr('Beside the CSSBench paper')}"
    metrics = ("cer", "asr", "orr")
    proxy = f" ({tr('proxy')})" * ranking.proxy
    rows = [
        (f"{_text(each.model)}, {_text(each.arm)}{proxy}", [getattr(each, m).rate for m in metrics])
        for each in ranking.arms
    ]
    rows += [(f"{p.model} ({tr('paper')})", [p.cer, p.asr, p.orr]) for p in ranking.paper]
    yield _table(
        ["", *(tr(METRIC_NAMES[metric]) for metric in metrics)],
        ([name, *map(percent, rates)] for name, rates in rows),
    )
    yield _list(tr("Differences in protocol"), ranking.protocol, tr)


def _pair(comparison: Comparison, tr: Translator) -> str:
    names = {"candidate": _text(comparison.candidate), "baseline": _text(comparison.baseline)}
    return tr("{candidate} against {baseline}", **names)


def _hash(arm: ArmSummary, tr: Translator) -> str | None:
    return arm.sha256 if arm.verified else tr("unverified: a server cannot prove its weights")


def _speed(arm: ArmSummary, tr: Translator) -> str:
    figures = arm.latency or {}
    notes = [_text(arm.device or ""), *[tr("under load")] * bool(figures.get("under_load"))]
    decode = figures.get("decode_tokens_per_s")
    return f"{speed(decode)} ({', '.join(notes)})" if decode else "-"


def _rate(rate: Rate) -> str:
    return f"{percent(rate.rate)} ({rate.count}/{rate.total})" if rate.total else "-"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are Markdown already, or nothing where there are no rows."""
    body = list(rows)
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _list(title: str, sentences: Sequence[Notice], tr: Translator) -> str:
    lines = "\n".join(f"- {_text(tr.message(sentence))}" for sentence in sentences)
    return f"**{title}**\n\n{lines}" if lines else ""


def _code(commands: Iterable[str]) -> str:
    return "\n".join(f"    {plain(command)}" for command in commands)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", plain(text))
