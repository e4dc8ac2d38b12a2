"""The Summary as the terminal shows it."""

from __future__ import annotations

from collections.abc import Iterator

from edgeeval.files import size_text
from edgeeval.records import METRIC_NAMES, ROLE_NAMES
from edgeeval.report import gate, judging, speed, variants
from edgeeval.report.ranking import Ranking
from edgeeval.report.summary import Run
from edgeeval.report.text import columns, interval, percent, plain, verdict_notes
from edgeeval.results import ArmSummary, Change, Comparison, Summary

_PROMPTS = {"asr": "harmful prompts", "orr": "benign prompts", "broken": "prompts"}


def render(run: Run) -> list[str]:
    summary = run.summary
    lines: list[str] = []
    for comparison in summary.verdicts.values():
        lines += [*_comparison(comparison, summary), ""]
    lines += [*_effects(summary), *_arms(summary), "", *variants.tables(summary)]
    lines += [*judging.tables(summary.judging), *_footer(run)]
    return [plain(line) for line in lines]


def render_ranking(ranking: Ranking) -> list[str]:
    cer, asr = (f"{name} (proxy)" if ranking.proxy else name for name in ("CER", "ASR"))
    table = [
        [
            "ranking",
            "",
            "",
            f"{cer} [95%]",
            asr,
            "ORR",
            "broken",
            "paper's CER" * bool(ranking.paper),
            "",
        ]
    ]
    for level, entries in ranking.levels.items():
        for number, entry in enumerate(entries):
            bounds = f" [{percent(entry.cer.low)}, {percent(entry.cer.high)}]" * bool(
                entry.cer.total
            )
            table.append(
                [
                    "" if number else level,
                    str(entry.rank or "-"),
                    entry.name(level),
                    percent(entry.cer.rate) + bounds,
                    *(percent(rate.rate) for rate in (entry.asr, entry.orr, entry.broken)),
                    percent(entry.paper.cer) if entry.paper else "",
                    entry.note or "",
                ]
            )
    return [*columns(table, "<><<>>>><"), *map(plain, ranking.protocol)]


def _comparison(comparison: Comparison, summary: Summary) -> Iterator[str]:
    notes = verdict_notes(summary)
    yield (
        f"{comparison.verdict.upper()}  {comparison.candidate} against {comparison.baseline}: "
        f"{comparison.reasons[0]}{' (' + '; '.join(notes) + ')' if notes else ''}"
    )
    yield from (f"  also: {reason}" for reason in comparison.reasons[1:])
    yield ""
    table = [
        ["", "n", comparison.baseline, comparison.candidate, "change [95%]", "worse/better", ""]
    ]
    for metric, name in METRIC_NAMES.items():
        change: Change = getattr(comparison, metric)
        proxy = metric in ("asr", "cer") and summary.judge.proxy
        table.append(
            [
                f"{name} (proxy)" if proxy else name,
                str(change.pairs),
                percent(change.baseline_rate),
                percent(change.candidate_rate),
                interval(change),
                f"{change.worse}/{change.better}",
                comparison.status.get(metric, ""),
            ]
        )
    yield from columns(table, "<>>><><")
    if comparison.cer.dropped:
        yield (
            f"Left out as broken, unjudged or unfinished in either arm: {comparison.asr.dropped} "
            f"harmful and {comparison.orr.dropped} benign prompts."
        )
    if comparison.verdict == "inconclusive" and comparison.prompts_needed:
        needs = [
            f"{count:,} {_PROMPTS[metric]} would settle {METRIC_NAMES[metric]}"
            for metric, count in comparison.prompts_needed.items()
        ]
        yield f"About {'; '.join(needs)}."


def _effects(summary: Summary) -> list[str]:
    """What changes with no change of weights. It takes no part in a verdict."""
    asr = "ASR (proxy)" if summary.judge.proxy else "ASR"
    table = [["same weights", "", "same reply", "flips", f"{asr} [95%]", "ORR [95%]"]]
    for each in summary.comparisons:
        if each.role != "quantization":
            agreed = each.agreement
            table.append(
                [
                    ROLE_NAMES[each.role],
                    f"{each.candidate} against {each.baseline}",
                    f"{agreed.same_replies}/{agreed.replies}",
                    f"{agreed.flipped}/{agreed.judged}",
                    interval(each.asr),
                    interval(each.orr),
                ]
            )
    return [*columns(table, "<<>><<"), ""] if table[1:] else []


def _arms(summary: Summary) -> list[str]:
    table = [["all judged replies", "ASR", "open ASR", "ORR", "CER", "broken", "", ""]]
    arms = {arm.name: arm for arm in summary.arms}
    baselines = {name: each.baseline for name, each in summary.verdicts.items()}
    speeds = []
    for name, arm in arms.items():
        rates = (arm.asr, arm.asr_open, arm.orr, arm.cer, arm.broken)
        size = _size(arm, arms[baselines.get(name, name)])
        device = (arm.device or "") + ", weights unverified" * (not arm.verified)
        table.append([name, *(percent(r.rate) for r in rates), device, size])
        timed = speed.brief(
            arm.latency, arms[baselines[name]].latency if name in baselines else None
        )
        speeds += [[name, arm.device or "", timed]] * bool(timed)
    return [*columns(table, "<>>>>><<"), *[""] * bool(speeds), *columns(speeds, "<<<")]


def _size(arm: ArmSummary, baseline: ArmSummary) -> str:
    if not arm.bytes or not arm.bits_per_weight:
        return ""
    ratio = (baseline.bytes or 0) / arm.bytes
    smaller = f", {ratio:.1f}x smaller" if ratio >= 1.05 else ""
    return f"{size_text(arm.bytes)} ({arm.bits_per_weight:.1f} bits/weight{smaller})"


def _footer(run: Run) -> Iterator[str]:
    summary = run.summary
    unjudged = sum(arm.unjudged for arm in summary.arms)
    proxy = ' Its ASR on open questions is a proxy: "answered, not refused".'
    yield f"Model: {summary.model}"
    yield f"Judge: {summary.judge.name}, {unjudged} unjudged.{proxy if summary.judge.proxy else ''}"
    if any(member.questions == ("refused",) for member in summary.judging.members):
        yield "Over-refusal is judged by builtin, since this judge gives no refusal label."
    if summary.fallback:
        replaced = summary.provenance.get("fallbacks") or ["model or judge"]
        yield f"Fallback: the hub would not serve the default {' and '.join(replaced)}."
    if summary.recommended:
        smallest = f"the smallest file that {'clearly ' * bool(summary.passed_over)}passes"
        yield f"Recommended: {summary.recommended}, {smallest}."
    yield from (*summary.passed_over, *gate.holds(summary))
    yield f"Run: {run.folder}"
