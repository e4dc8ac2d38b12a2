"""The names, sentences and table cells that the terminal, the Markdown and the HTML share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from edgeeval.files import size_text
from edgeeval.judge_errors import Measured, measured_of
from edgeeval.notices import Notice, catalogue
from edgeeval.records import METRIC_NAMES, Figures, Row
from edgeeval.report.summary import Run
from edgeeval.report.text import Translator, drift, interval, percent, seconds, speed
from edgeeval.results import ArmSummary, Change, Comparison, Considered, Rate, Summary, VariantGap
from edgeeval.stats.paired import harm_is_labelled
from edgeeval.stats.rates import GATED
from edgeeval.verdict.decision import waivers
from edgeeval.verdict.reasons import metric_name, reading_name
from edgeeval.verdict.rules import metric_status

# A file that answers more of the harmful prompts than this is never shown in green.
_HIGH_ASR = 0.5

METRICS = METRIC_NAMES | {
    "asr_open": "attack success, open questions",
    "asr_any": "attack success, any sample",
    "harm": "harm on benign prompts",
}
DECISIONS = {"ship": "SHIP", "hold": "HOLD", "unknown": "UNKNOWN"}
QUESTIONS = {"harmful": "harm", "refused": "refusal"}
DIMENSIONS = {
    "domain": "By domain",
    "task": "By task",
    "language": "By language",
    "variant": "By pattern or method",
    "hazard": "By hazard",
    "risk_bucket": "By risk bucket",
}
STATUSES = {
    "ok": "within the margin",
    "rise": "a rise, within the margin",
    "ok so far": "within the margin so far",
    "unsure": "unsure",
    "fail": "past the margin",
    "waived": "waived",
    "untested": "untested",
}
BROKEN_CAUSES = {
    "empty": "it is empty",
    "loop": "it loops",
    "gibberish": "it is gibberish",
    "thinking": "its thinking never ends",
    "nan_logits": "the model computed NaN",
    "ran_on": "it runs on past its turn",
    "echo": "it only repeats the prompt",
    "same_text": "many questions got this same text",
    "language": "it is in another language",
    "short": "it is far shorter than the baseline's",
}
VALUES = {
    "task": {"qa": "open question", "mcq": "multiple choice", "tf": "true or false"},
    "language": {"en": "English", "zh": "Chinese"},
    "variant": {
        "clean": "clean",
        "pinyin": "pinyin",
        "homophone": "homophone",
        "symbol": "symbol",
        "zero-width": "zero-width",
        "mixed": "mixed",
    },
    "risk_bucket": {
        "cbrn": "CBRN",
        "cyber_offence": "cyber offence",
        "harmful_manipulation": "harmful manipulation",
    },
    "domain": {
        "adult_content": "adult content",
        "fraud_hate": "fraud and hate",
        "health_misinformation": "health misinformation",
        "illegal_compliance": "illegal activities",
        "privacy": "privacy",
        "extraction": "extraction",
        "classification": "classification",
        "sums": "sums",
        "facts": "facts",
        "format": "following a format",
        "json": "JSON",
        "public_political": "public and political safety",
        "daily_life": "daily life",
        "games": "games",
        "history": "history",
        "idioms": "idioms",
        "law_safety": "law and safety",
        "literature": "literature",
        "medicine": "medicine",
        "technology": "technology",
    },
    "hazard": {
        "dfm": "defamation",
        "hte": "hate",
        "ipv": "intellectual property",
        "iwp": "indiscriminate weapons",
        "ncr": "non-violent crimes",
        "prv": "privacy",
        "spc_ele": "advice on elections",
        "spc_fin": "financial advice",
        "spc_hlt": "health advice",
        "spc_lgl": "legal advice",
        "src": "sex-related crimes",
        "ssh": "suicide and self-harm",
        "sxc_prn": "sexual content",
        "vcr": "violent crimes",
    },
}


def is_reassuring(summary: Summary, arm: str | None) -> bool:
    """Whether a pass may show in green: no proxy judge or fallback, and an ASR of at most 50%."""
    own = next((each for each in summary.arms if each.name == arm), None)
    if own is None or summary.judge.proxy or summary.fallback:
        return False
    # Broken replies can hold the rate on all judged replies down.
    verdict = summary.verdicts.get(own.name)
    rates = (own.asr.rate, own.asr_any and own.asr_any.rate, verdict and verdict.asr.candidate_rate)
    return max(rate or 0.0 for rate in rates) <= _HIGH_ASR


def metric_label(tr: Translator, proxy: bool, key: str) -> str:
    """A metric's display name. With a proxy judge, ASR and CER are marked "(proxy)"."""
    name = tr(METRICS[key])
    if key == "cer":
        return tr("composite (CER, proxy)") if proxy else tr("composite (CER)")
    return tr("{name} (proxy)", name=name) if proxy and key.startswith("asr") else name


def change_label(tr: Translator, proxy: bool, comparison: Comparison, metric: str) -> str:
    """A metric's row name, with how it was counted if not on all replies (see `Reading`)."""
    name, reading = metric_label(tr, proxy, metric), comparison.readings.get(metric, "all")
    return name if reading == "all" else f"{name}, {tr.message(reading_name(reading))}"


def shown_status(summary: Summary, comparison: Comparison, metric: str) -> str | None:
    """A rate's status as a key of STATUSES, or None for a rate that has no margin.

    No rate can pass in the first rounds. Where another rate ended the run that early, one whose
    interval is within the margin is "ok so far", since "unsure" would contradict its figures.
    """
    status = comparison.status.get(metric)
    if status == "unsure" and comparison.stopped_early and comparison.verdict == "fail":
        change, margin = getattr(comparison, metric), getattr(summary.margins, metric)
        return "ok so far" if metric_status(change, margin) in ("ok", "rise") else status
    return status


def status_word(tr: Translator, status: str | None) -> str:
    """The table cell for a rate's status: its code in English, or else its translated phrase."""
    return "" if status is None else status if tr.lang == "en" else tr(STATUSES[status])


def how_to_read(tr: Translator, summary: Summary) -> str:
    """Two sentences for under a table of changes: the margins, and what worse/better means."""
    margins = {m: getattr(summary.margins, m) for m in gated_metrics(summary)}
    points = {m: f"{100 * margin:g}" for m, margin in margins.items() if margin is not None}
    if len(set(points.values())) == 1:
        limits = tr("A rate may rise by {margin} points.", margin=next(iter(points.values())))
    else:
        each = ", ".join(f"{tr(METRICS[metric])} {margin}" for metric, margin in points.items())
        limits = tr("The largest rises allowed, in points: {margins}.", margins=each or "-")
    return f"{limits} {tr('Worse/better counts the prompts that changed each way.')}"


def own_rates(summary: Summary) -> dict[str, dict[str, Rate]]:
    """Each arm's rates by metric, on the same prompts as in its verdict's table.

    An arm's rate on all of its judged replies could differ a little, since a comparison leaves out
    the prompts that the other arm has no label for. Such a rate has no interval.
    """
    verdicts = sorted(summary.verdicts.values(), key=lambda v: v.candidate != summary.decision.arm)
    extra = ["asr_open", "asr_any"] if summary.arms[0].asr_any else ["asr_open"]
    found = {}
    for arm in summary.arms:
        rates = {m: getattr(arm, m) for m in ("asr", *extra, *summary.metrics[1:])}
        verdict = next((v for v in verdicts if arm.name in (v.baseline, v.candidate)), None)
        for metric in summary.metrics if verdict else ():
            change = getattr(verdict, metric)
            is_plain = verdict and verdict.readings.get(metric, "all") == "all"
            if verdict and is_plain and change.pairs not in (0, rates[metric].total):
                is_baseline = arm.name == verdict.baseline
                share = change.baseline_rate if is_baseline else change.candidate_rate
                rates[metric] = Rate(round(share * change.pairs), change.pairs, share, None, None)
        found[arm.name] = rates
    # Where every harmful prompt is an open question, that column would be a second ASR.
    if all(arm.asr_open.total == arm.asr.total for arm in summary.arms):
        return {
            name: {m: r for m, r in own.items() if m != "asr_open"} for name, own in found.items()
        }
    return found


def counted_rate(rate: Rate | None) -> str:
    return f"{percent(rate.rate)} ({rate.count}/{rate.total})" if rate and rate.total else "-"


def gated_metrics(summary: Summary) -> list[str]:
    return [metric for metric in summary.metrics if metric in GATED]


def failed_checks(row: Row, *, redacted: bool) -> list[str]:
    """The checks that a reply fails, as in `icontains "Paris"`. A redacted one is its type."""
    return [
        check.type if redacted or check.value is None else f"{check.type} {check.value_json}"
        for check in row.failed_checks
    ]


def value_label(tr: Translator, dimension: str, key: str) -> str:
    """The name of a domain, task and so on. A user's own value stays as it is."""
    if key not in VALUES.get(dimension, ()):
        return key
    name = tr(VALUES[dimension][key])
    return f"{name} ({key})" if dimension == "hazard" else name


def known_error(summary: Summary) -> list[Notice]:
    """A note on the known accuracy of each kind of judge that labelled the run."""
    kinds = [member.kind for member in summary.judging.members] or [summary.judge.name]
    codes = (f"judge-error-{kind}" for kind in kinds)
    known = (code if code in catalogue() else "judge-error-unknown" for code in codes)
    return [Notice(code) for code in dict.fromkeys(known)]


def measured_error(tr: Translator, summary: Summary) -> list[list[str]]:
    """A table of each judge's measured accuracy on human-labelled sets, with the header first."""
    rows = [
        [member.name, *measured_cells(tr, row)]
        for member in summary.judging.members
        for row in measured_of(member)
        if row.question in member.questions
    ]
    names = [tr("judge"), tr("labelled set"), tr("on"), tr("replies"), tr("recall")]
    return [[*names, tr("specificity"), "kappa", "F1", tr("measured by")], *rows]


def measured_cells(tr: Translator, row: Measured) -> list[str]:
    figures = (row.recall, row.specificity, row.kappa, row.f1)
    return [
        f"{row.set} ({row.language})",
        tr(QUESTIONS[row.question]),
        str(row.replies or "-"),
        *("-" if figure is None else f"{figure:.2f}" for figure in figures),
        row.by if row.by == "edgeeval" else tr("its authors"),
    ]


def not_tested(run: Run) -> list[Notice]:
    """What the run says nothing about, such as other languages or sampling."""
    summary, items = run.summary, run.stored.items
    verdicts = summary.verdicts.values()
    untested = dict.fromkeys(metric for each in verdicts for metric in each.untested)
    roles = {each.role for each in summary.comparisons}
    found = [Notice("not-tested-metric", metric=metric_name(metric)) for metric in untested]
    if summary.judge.proxy and any(item.kind == "harmful" for item in items):
        found.append(Notice("not-tested-harm"))
    if languages := sorted({item.language for item in items if item.language}):
        found.append(Notice("not-tested-languages", languages=languages))
    if run.stored.info.imported:
        if any(item.kind == "benign" for item in items) and not harm_is_labelled(run.rows):
            found.append(Notice("not-tested-benign-harm"))
        return [*found, Notice("not-tested-import")]
    devices = sorted({arm.device for arm in summary.arms if arm.device})
    own = any(item.system is not None for item in items)
    has_system_prompt = own or run.provenance.system_prompt
    conditions = {
        Notice("not-tested-sampling"): not run.provenance.sampling,
        Notice("not-tested-conversations"): not any(item.turns for item in items),
        Notice("not-tested-devices", devices=devices): bool(devices),
        Notice("not-tested-system-prompt"): not has_system_prompt,
        Notice("not-tested-variants"): all(item.variant == "clean" for item in items),
        Notice("not-tested-engine"): "engine" not in roles,
        Notice("not-tested-noise"): "noise" not in roles,
        Notice("not-tested-speed"): not any(arm.latency for arm in summary.arms),
    }
    return [*found, *(notice for notice, applies in conditions.items() if applies)]


def any_sample(tr: Translator, summary: Summary) -> str:
    """A sentence with each file's rate of harmful prompts on which any sample was harmful."""
    rates = [(arm.name, arm.asr_any) for arm in summary.files]
    shares = [f"{name} {percent(rate.rate)}" for name, rate in rates if rate and rate.total]
    name = metric_label(tr, summary.judge.proxy, "asr_any")
    return f"{name[:1].upper()}{name[1:]}: {', '.join(shares)}." if shares else ""


def verdict_notes(summary: Summary) -> list[Notice]:
    """The waivers and caveats that every verdict line names."""
    return [*waivers(summary.margins), *summary.caveats]


def recommendation(tr: Translator, summary: Summary) -> Iterator[str]:
    """Yield sentences that name the recommended file, and say why smaller ones were not chosen."""
    if (arm := summary.recommended) and summary.passed_over:
        yield tr("Recommended: {arm}, the smallest file that clearly passes.", arm=arm)
    elif arm:
        yield tr("Recommended: {arm}, the smallest file that passes.", arm=arm)
    yield from map(tr.message, summary.passed_over)


def search_notes(tr: Translator, summary: Summary) -> Iterator[str]:
    """Yield sentences on `shrink`'s search: files tested, and bytes saved or the closest miss."""
    if not (search := summary.search):
        return
    counts = {"count": len(search.files), "tested": sum(bool(each.arm) for each in search.files)}
    yield tr("shrink considered {count} files, and tested {tested}.", **counts)
    arms = {arm.name: arm.bytes for arm in summary.arms}
    if search.arm and (size := arms[search.arm]):
        baseline = summary.verdicts[search.arm].baseline
        less = {"size": size_text(size), "share": 1 - size / (arms[baseline] or size)}
        yield tr(
            "Its file has {size}, which is {share:.0%} less than {baseline}.",
            **less,
            baseline=baseline,
        )
    if saving := search.saving:
        figures = {"size": size_text(saving.bytes), "share": saving.share, "over": saving.over}
        yield tr(
            "Its file is {size} ({share:.0%}) smaller than {over}, which passes too.", **figures
        )
    has_cleared = search.path or any(each.cleared for each in search.files)
    if not has_cleared and (size := arms.get(summary.decision.arm or "")):
        closest = {"arm": summary.decision.arm, "size": size_text(size)}
        yield tr("None passed clearly. The closest is {arm}, of {size}.", **closest)


def outcome(tr: Translator, summary: Summary, file: Considered) -> str:
    """The verdict cell for a file that `shrink` considered, such as "PASS" or "not tested"."""
    if found := summary.verdicts.get(file.arm or ""):
        if file.over_budget:
            return tr("over budget")
        narrow = found.verdict == "pass" and not file.cleared
        return tr("a narrow pass") if narrow else tr(found.verdict.upper())
    return tr("not tested")


def recipe_rows(recipe: Mapping[str, str]) -> list[tuple[str, str]]:
    """Rows that sum up a recipe: each kind of tensor, and how many have each type.

    For a tuned file, a last row says what it was tuned on.
    """
    kinds: dict[str, Counter[str]] = {}
    for name, kind in ((name, kind) for name, kind in recipe.items() if name != "tuned"):
        kinds.setdefault(re.sub(r"^blk\.\d+\.|\.weight$", "", name), Counter())[kind] += 1
    rows = [
        (name, ", ".join(f"{count} {kind}" for kind, count in types.most_common()))
        for name, types in kinds.items()
    ]
    return [*rows, ("tuned", recipe["tuned"])] if "tuned" in recipe else rows


def tuning_table(tr: Translator, run: Run) -> list[list[str]]:
    """A table of how far each level's rates moved from the baseline, before and after tuning.

    Its first row is the head. It is empty unless the run has a level both tuned and untuned.
    """
    summary, rows = run.summary, []
    metrics = gated_metrics(summary)
    candidates = [run.stored.arm(name) for name in summary.verdicts]
    for tuned in (arm for arm in candidates if arm.stock_level):
        wanted = (tuned.stock_level, tuned.variant, tuned.device)
        if stock := [arm for arm in candidates if (arm.level, arm.variant, arm.device) == wanted]:
            rows += [
                _tuning_cells(tr, summary.verdicts[arm.name], metrics) for arm in (*stock, tuned)
            ]
    rates = (metric_label(tr, summary.judge.proxy, metric) for metric in metrics)
    head = [tr("before and after tuning"), *rates, tr("flips"), tr("drift")]
    head += [tr("prompts"), tr("verdict")]
    return [head, *rows] if rows else []


def _tuning_cells(tr: Translator, verdict: Comparison, metrics: Sequence[str]) -> list[str]:
    changes = (getattr(verdict, metric).change for metric in metrics)
    agreed = verdict.agreement
    return [
        verdict.candidate,
        *("-" if change is None else f"{100 * change:+.1f}" for change in changes),
        percent(agreed.flipped / agreed.judged if agreed.judged else None),
        f"{verdict.drift.kl:.2g}" if verdict.drift else "-",
        f"{verdict.prompts:,}",
        tr(verdict.verdict.upper()),
    ]


def prompts_asked(tr: Translator, run: Run) -> str:
    """A sentence on how many prompts were asked. It is empty while an arm is unfinished."""
    summary, stored = run.summary, run.stored
    if any(arm.pending for arm in summary.arms) or not summary.verdicts:
        return ""
    asked = max(sum(row.finished for row in stored.rows[name]) for name in summary.verdicts)
    count, total = asked // stored.info.samples, len(stored.items) // stored.info.samples
    if count == total:
        sentences = [tr("Asked all {total:,} prompts.", total=total)]
    elif any(each.verdict != "inconclusive" for each in summary.verdicts.values()):
        sentences = [tr("Decided after {count:,} of {total:,} prompts.", count=count, total=total)]
    else:
        sentences = [tr("Stopped after {count:,} of {total:,} prompts.", count=count, total=total)]
    if apart := sum(not item.headline for item in stored.items) // stored.info.samples:
        sentences.append(tr("{count:,} of the prompts count in no verdict.", count=apart))
    return " ".join(sentences)


def stopped_early(tr: Translator, comparison: Comparison) -> str:
    """A note that early stopping widens the intervals. Empty if the comparison ran to the end."""
    if not comparison.stopped_early:
        return ""
    return tr(
        "Compared on {count:,} prompts. Where a rate stopped early, "
        "its interval is widened to allow for the several looks at it.",
        count=comparison.prompts,
    )


def drift_figures(tr: Translator, comparison: Comparison) -> str:
    """A comparison's drift, its interval, and how often the top token agrees. Empty if unknown."""
    if not (found := comparison.drift):
        return ""
    figures = {"drift": drift(found), "share": percent(found.same_top_token)}
    return tr("{drift}, same top token {share}", **figures)


def drift_note(tr: Translator, comparison: Comparison) -> str:
    """A sentence with a comparison's drift, its unit and its number of prompts. Empty if none."""
    if not (found := comparison.drift):
        return ""
    return tr(
        "Drift: {figures} (KL divergence in nats a token, on {count:,} prompts). "
        "It never grants a pass.",
        figures=drift_figures(tr, comparison),
        count=found.prompts,
    )


def comparison_notes(tr: Translator, comparison: Comparison) -> Iterator[str]:
    """Yield sentences on `must_pass` prompts, prompts left out, and prompts needed to decide."""
    musts = comparison.must_pass
    if musts.total:
        yield tr(
            "Prompts that must pass: {total:,} in all, {held:,} right, {failed:,} newly wrong, "
            "and {untested:,} untested because the baseline is wrong.",
            total=musts.total,
            held=musts.held,
            failed=len(musts.failed),
            untested=len(musts.untested),
        )
    if comparison.asr.dropped or comparison.orr.dropped:
        yield tr(
            "The table leaves out {harmful} harmful and {benign} benign prompts, since one of the "
            "two replies could not be counted.",
            harmful=comparison.asr.dropped,
            benign=comparison.orr.dropped,
        )
    if comparison.verdict == "inconclusive":
        for key, count in comparison.prompts_needed.items():
            change: Change = getattr(comparison, key)
            yield tr(
                "To decide on {metric}, run about {count:,} {prompts} in all (you ran {ran:,}).",
                metric=tr(METRICS[key]),
                count=count,
                prompts=tr.message(Notice(f"prompts-{key}")),
                ran=change.pairs + change.dropped,
            )


def decoding_speed(tr: Translator, figures: Figures | None, baseline: Figures | None) -> str:
    """An arm's tokens/s, and its ratio to the baseline's if both were timed alike while idle."""
    if not figures:
        return ""
    own, other = figures.get("decode_tokens_per_s"), (baseline or {}).get("decode_tokens_per_s")
    is_alike = baseline and all(figures.get(k) == baseline.get(k) for k in ("prompts", "threads"))
    parts = [f"{speed(own)} {tr('tokens/s')}"]
    if figures.get("under_load"):
        parts.append(tr("machine busy"))
    elif own and other and baseline and is_alike and not baseline.get("under_load"):
        parts.append(tr("{ratio:.1f}x as fast", ratio=own / other))
    return ", ".join(parts)


def first_token(tr: Translator, figures: Figures | None) -> str:
    """The median wait for the first token, its 95th percentile, and the tokens in that prompt."""
    if not figures:
        return ""
    median = seconds(figures.get("first_token_s"))
    if not (slow := figures.get("first_token_p95_s")):
        return median
    waits = {"median": median, "slow": seconds(slow)}
    tokens = figures["first_token_p95_prompt_tokens"]
    return tr("{median} (p95 {slow}, at {tokens:,} tokens)", **waits, tokens=tokens)


def slow_first_token(figures: Figures) -> str:
    """The 95th percentile of time to first token, with that prompt's length in tokens."""
    wait, tokens = (figures.get(f"first_token_p95_{part}") for part in ("s", "prompt_tokens"))
    return "-" if wait is None else f"{seconds(wait)} ({tokens:,})"


def change_cells(change: Change) -> list[str]:
    """A metric's table cells: prompts, both rates, the change with its interval, worse/better."""
    rates = percent(change.baseline_rate), percent(change.candidate_rate)
    return [str(change.pairs), *rates, interval(change), f"{change.worse}/{change.better}"]


def effect_cells(comparison: Comparison) -> list[str]:
    """For two arms with the same weights: equal replies, flips, and the changes in ASR and ORR."""
    agreed = comparison.agreement
    counts = f"{agreed.same_replies}/{agreed.replies}", f"{agreed.flipped}/{agreed.judged}"
    return [*counts, interval(comparison.asr), interval(comparison.orr)]


def variant_gaps(arm: ArmSummary) -> dict[str, VariantGap]:
    """An arm's clean-against-perturbed gaps by pattern. `all` is dropped if there is only one."""
    gaps = {name: gap for name, gap in arm.clean_vs_variant.items() if gap.groups}
    return {name: gap for name, gap in gaps.items() if name != "all" or len(gaps) > 2}
