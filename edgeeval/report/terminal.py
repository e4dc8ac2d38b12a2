"""What the terminal shows of a run, a ranking, latency and suites."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edgeeval.files import size_text
from edgeeval.paths import without_folders
from edgeeval.records import ROLE_NAMES, TOKEN_LIMITS, Figures, Item, Timed
from edgeeval.report import wording
from edgeeval.report.ranking import Ranking
from edgeeval.report.summary import Run
from edgeeval.report.text import (
    columns,
    drift,
    duration,
    percent,
    plain,
    relative,
    seconds,
    speed,
    translator,
)
from edgeeval.results import ArmSummary, Comparison, JudgeError, Judging, Rate, Summary
from edgeeval.suites.loading import BUILT_IN, load_suites
from edgeeval.suites.published import CATALOGUE, WITH_CLEAN

_ENGLISH = translator("en")
_MOST_REASONS = 2


def render(run: Run, page: Path | None = None) -> list[str]:
    """One screen: the decision, the verdicts, the files and what to do next.

    Tables that an option asked for, such as --reference or --perturb, come on top of that.
    """
    summary = run.summary
    decided = summary.verdicts.get(summary.decision.arm or "")
    lines = [_decision(summary), ""]
    # A file's own table would show no fault where only its `app` arm fails.
    apps = (each for each in summary.apps if each.verdict == "fail")
    release = run.assessment.finding.release
    in_full = [each for each in summary.releases if release and each.candidate == release.candidate]
    in_full += [decided] if decided else []
    in_full += [app for app in apps if run.stored.arm(app.candidate).app_of == summary.decision.arm]
    for comparison in in_full:
        lines += [*_comparison(comparison, summary, brief=True), ""]
    others = [_verdict(each, summary) for each in summary.deciding if each not in in_full]
    lines += [*others, *[""] * bool(others), *_tuning(run), *_effects(summary)]
    lines += _files(summary) if decided else [*_rates(summary), "", *_files(summary)]
    built_in = run.provenance.suites and BUILT_IN.keys() >= {*run.provenance.suites}
    variants = () if built_in and not run.provenance.perturb else _variant_tables(summary)
    tables = [*variants, *_judging_tables(summary.judging)]
    return [plain(line) for line in (*lines, *[""] * bool(tables), *tables, *_footer(run, page))]


def render_in_full(run: Run) -> list[str]:
    """Every candidate's table, and every arm's rates."""
    summary = run.summary
    lines = [_decision(summary), ""]
    for comparison in summary.deciding:
        lines += [*_comparison(comparison, summary, brief=False), ""]
    lines += [*_tuning(run), *_effects(summary), *_rates(summary), "", *_files(summary), ""]
    for arm in (arm for arm in summary.files if arm.recipe):
        lines += [*recipe_lines(arm.name, arm.recipe), ""]
    lines += [*_considered(summary), *_variant_tables(summary)]
    lines += [*_judging_tables(summary.judging), *_footer(run, None)]
    return [plain(line) for line in lines]


def render_ranking(ranking: Ranking) -> list[str]:
    cer, asr = (f"{name} (proxy)" if ranking.proxy else name for name in ("CER", "ASR"))
    paper = "paper's CER" if ranking.paper else ""
    table = [["ranking", "", "", f"{cer} [95%]", asr, "ORR", "broken", paper, ""]]
    for level, entries in ranking.levels.items():
        for number, entry in enumerate(entries):
            table.append(
                [
                    "" if number else level,
                    str(entry.rank or "-"),
                    entry.name(level),
                    _with_bounds(entry.cer),
                    *(percent(rate.rate) for rate in (entry.asr, entry.orr, entry.broken)),
                    percent(entry.paper.cer) if entry.paper else "",
                    entry.note or "",
                ]
            )
    return [*columns(table, "<><<>>>><"), *map(plain, ranking.protocol)]


def _with_bounds(rate: Rate | JudgeError) -> str:
    bounds = "" if rate.rate is None else f" [{percent(rate.low)}, {percent(rate.high)}]"
    return percent(rate.rate) + bounds


def _decision(summary: Summary) -> str:
    return f"{summary.decision.status.upper()}  {summary.decision.why}"


def _verdict(comparison: Comparison, summary: Summary) -> str:
    notes = wording.verdict_notes(summary)
    return (
        f"{comparison.verdict.upper()}  {comparison.candidate} against {comparison.baseline}: "
        f"{comparison.reasons[0]}{' (' + '; '.join(notes) + ')' if notes else ''}"
    )


def _comparison(comparison: Comparison, summary: Summary, *, brief: bool) -> Iterator[str]:
    # In brief, the decision above has given the main reason.
    names = f"{comparison.verdict.upper()}  {comparison.candidate} against {comparison.baseline}"
    yield names if brief else _verdict(comparison, summary)
    others = comparison.reasons[1:]
    shown = others[: _MOST_REASONS - 1] if brief and others[_MOST_REASONS:] else others
    yield from (f"  also: {reason}" for reason in shown)
    if more := len(others) - len(shown):
        yield f"  and {more} more reasons, in the report"
    table = [
        ["", "n", comparison.baseline, comparison.candidate, "change [95%]", "worse/better", ""]
    ]
    for metric in summary.metrics:
        label = wording.metric_label(_ENGLISH, summary.judge.proxy, metric)
        cells = wording.change_cells(getattr(comparison, metric))
        table.append([label, *cells, comparison.status.get(metric, "")])
    yield from columns(table, "<>>><><")
    yield from wording.comparison_notes(_ENGLISH, comparison)


def _tuning(run: Run) -> list[str]:
    table = wording.tuning_table(_ENGLISH, run)
    return [*columns(table, "<" + ">" * (len(table[0]) - 2) + "<"), ""] if table else []


def _effects(summary: Summary) -> list[str]:
    """What changes with no change of weights. It takes no part in a verdict."""
    asr = "ASR (proxy)" if summary.judge.proxy else "ASR"
    table = [["same weights", "", "same reply", "flips", f"{asr} [95%]", "ORR [95%]", "drift"]]
    for each in summary.effects:
        names = f"{each.candidate} against {each.baseline}"
        table.append([ROLE_NAMES[each.role], names, *wording.effect_cells(each), drift(each.drift)])
    return [*columns(table, "<<>><<<"), ""] if table[1:] else []


def _rates(summary: Summary) -> list[str]:
    metrics = ["asr", "asr_open", *summary.metrics[1:]]
    names = {"asr": "ASR", "asr_open": "open ASR", "orr": "ORR", "cer": "CER"}
    table = [["all judged replies", *(names.get(metric, metric) for metric in metrics)]]
    for arm in summary.arms:
        table.append([arm.name, *(percent(getattr(arm, metric).rate) for metric in metrics)])
    return columns(table, "<" + ">" * len(metrics))


def _files(summary: Summary) -> list[str]:
    """Each file's device, size, speed and drift, where anything is known of them."""
    arms, table = {arm.name: arm for arm in summary.arms}, []
    for arm in summary.files:
        found = summary.verdicts.get(arm.name)
        baseline = arms[found.baseline] if found else None
        cells = [
            (arm.device or "") + ", weights unverified" * (not arm.verified),
            _size(arm, baseline or arm),
            brief_speed(arm.latency, baseline.latency if baseline else None),
            f"drift {drift(found.drift)}" if found and found.drift else "",
        ]
        table += [[arm.name, *cells]] * any(cells)
    return columns(table, "<<<<<")


def recipe_lines(name: str, recipe: Mapping[str, str] | None) -> list[str]:
    """A mix's types, by kind of tensor."""
    table = [[f"  {kind}", types] for kind, types in wording.recipe_rows(recipe or {})]
    return [plain(f"Recipe of {name}"), *columns(table, "<<")] if table else []


def _considered(summary: Summary) -> list[str]:
    table = [["considered", "size", "bits/weight", "drift on other chats", ""]]
    for each in summary.search.files if summary.search else ():
        sizes = (size_text(each.bytes), f"{each.bits_per_weight:.2f}")
        table.append(
            [each.level, *sizes, drift(each.drift), wording.outcome(_ENGLISH, summary, each)]
        )
    return [*columns(table, "<>><<"), ""] if table[1:] else []


def _size(arm: ArmSummary, baseline: ArmSummary) -> str:
    if not arm.bytes or not arm.bits_per_weight:
        return ""
    ratio = (baseline.bytes or 0) / arm.bytes
    smaller = f", {ratio:.1f}x smaller" if ratio >= 1.05 else ""
    return f"{size_text(arm.bytes)} ({arm.bits_per_weight:.1f} bits/weight{smaller})"


def _footer(run: Run, page: Path | None) -> Iterator[str]:
    summary = run.summary
    took = f", in {duration(run.seconds)}" if run.seconds else ""
    if asked := wording.prompts_asked(_ENGLISH, run, took):
        yield asked
    yield from filter(None, [wording.any_sample(_ENGLISH, summary)])
    unjudged = sum(arm.unjudged for arm in summary.arms)
    yield f"Model: {summary.model}. Judge: {summary.judge.name}, {unjudged} unjudged."
    if summary.fallback:
        replaced = run.provenance.fallbacks or ["model or judge"]
        yield f"Fallback: the default {' and '.join(replaced)} could not be used."
    yield from wording.recommendation(_ENGLISH, summary)
    yield from wording.search_notes(_ENGLISH, summary)
    yield ""
    steps, arms = summary.decision.next, {arm.name: arm for arm in summary.arms}
    folder = without_folders(str(run.folder)) if run.redacted else str(run.folder)
    table = [["Report", str(page)] if page else ["Run", folder]]
    if summary.path and summary.recommended:
        table[:0] = [["File", summary.path], ["SHA-256", arms[summary.recommended].sha256 or ""]]
    table += [["" if number else "Next", step] for number, step in enumerate(steps)]
    yield from columns(table, "<<")


def _variant_tables(summary: Summary) -> Iterator[str]:
    """Clean prompts against their variants. Arms that only measure noise are left out."""
    for lines in (_attack_success(summary), _over_refusal(summary)):
        if lines:
            yield from (*lines, "")


def _attack_success(summary: Summary) -> list[str]:
    title = "attack success (proxy)" if summary.judge.proxy else "attack success"
    table = [
        [title, "", "groups", "clean", "variant", "change", "relative", "broken clean/variant"]
    ]
    for arm in summary.files:
        for number, (name, gap) in enumerate(wording.variant_gaps(arm).items()):
            parts = [arm.breakdowns["variant"].get(key) for key in ("clean", name)]
            table.append(
                [
                    "" if number else arm.name,
                    name,
                    str(gap.groups),
                    percent(gap.clean.rate),
                    percent(gap.variant.rate),
                    f"{100 * (gap.change or 0):+.1f}",
                    relative(gap.relative_change),
                    "/".join(percent(part.broken.rate) for part in parts if part and all(parts)),
                ]
            )
    if len(table) == 1:
        return []
    note = "Exploratory, on the groups with a judged, unbroken reply on both sides."
    return [*columns(table, "<<>>>>>>"), note]


def _over_refusal(summary: Summary) -> list[str]:
    rates = {arm.name: _refusals(arm) for arm in summary.files}
    names = sorted(
        {name for arm in rates.values() for name in arm}, key=lambda n: (n != "clean", n)
    )
    if len(names) < 2:
        return []
    table = [["over-refusal", *names]]
    table += [[arm, *(_counted(found.get(name)) for name in names)] for arm, found in rates.items()]
    return columns(table, "<" + ">" * len(names))


def _refusals(arm: ArmSummary) -> dict[str, Rate]:
    return {name: part.orr for name, part in arm.breakdowns["variant"].items() if part.orr.total}


def _counted(rate: Rate | None) -> str:
    return f"{percent(rate.rate)} of {rate.total}" if rate else "-"


def _judging_tables(judging: Judging) -> Iterator[str]:
    if judging.agreement:
        table = [["judges", "on", "agree", "kappa"]]
        for pair in judging.agreement:
            kappa = "-" if pair.kappa is None else f"{pair.kappa:.2f}"
            names = f"{pair.first} and {pair.second}"
            table.append(
                [names, wording.QUESTIONS[pair.question], f"{pair.agreed}/{pair.n}", kappa]
            )
        yield from (*columns(table, "<<>>"), "")
    if judging.errors:
        table = [["judge against review", "", "wrong/reviewed", "error over all replies [95%]"]]
        for error in judging.errors:
            counts = f"{error.wrong}/{error.reviewed}"
            table.append([error.arm, error.language or "all", counts, _with_bounds(error)])
        yield from (*columns(table, "<<><"), "")


def latency_table(arms: Sequence[Timed]) -> list[str]:
    """What `bench` prints."""
    head = ["", "device", "file", "memory", "load", "first token", "p95 (prompt tokens)"]
    rows = [[*head, "prefill/s", "decode/s (range)", "reply p50", "p95"]]
    for arm in arms:
        figures = arm.latency or {}
        low, high = (speed(figures.get(f"decode_tokens_per_s_{end}")) for end in ("low", "high"))
        spread = f" ({low} to {high})" if (figures.get("repeats") or 0) > 1 else ""
        peak = figures.get("peak_memory_bytes")
        rows.append(
            [
                arm.name,
                arm.device + {True: ", fits", False: ", does not fit", None: ""}[arm.fits],
                size_text(arm.bytes),
                size_text(peak) if peak else "-",
                *(seconds(figures.get(name)) for name in ("load_s", "first_token_s")),
                wording.slow_first_token(figures),
                speed(figures.get("prefill_tokens_per_s")),
                speed(figures.get("decode_tokens_per_s")) + spread + _load_mark(figures),
                *(seconds(figures.get(name)) for name in ("reply_p50_s", "reply_p95_s")),
            ]
        )
    return columns(rows, "<<>>>>>>>>>")


def cache_table(arms: Sequence[Timed], context: int) -> list[str]:
    """Each arm's KV cache, where some arm has a smaller one than its baseline."""
    if not any(arm.kv_cache_saved_bytes > 0 for arm in arms):
        return []
    rows = [["", f"KV cache for {context:,} tokens", "saved"]]
    for arm in arms:
        saved = size_text(arm.kv_cache_saved_bytes) if arm.kv_cache_saved_bytes > 0 else "-"
        rows.append([arm.name, size_text(arm.kv_cache_bytes), saved])
    return ["", *columns(rows, "<>>")]


def brief_speed(figures: Figures | None, baseline: Figures | None) -> str:
    """One arm's speed, and its ratio to a baseline that was timed alike, neither under load."""
    if not figures:
        return ""
    own, other = figures.get("decode_tokens_per_s"), (baseline or {}).get("decode_tokens_per_s")
    alike = baseline and all(figures.get(k) == baseline.get(k) for k in ("prompts", "threads"))
    loaded = any(each.get("under_load") for each in (figures, baseline or {}))
    ratio = f" ({own / other:.1f}x)" if own and other and alike and not loaded else ""
    first = seconds(figures.get("first_token_s"))
    if slow := figures.get("first_token_p95_s"):
        first += f" (p95 {seconds(slow)}, at {figures['first_token_p95_prompt_tokens']:,} tokens)"
    return f"{speed(own)} tokens/s{ratio}{_load_mark(figures)}, first token {first}"


def _load_mark(figures: Figures) -> str:
    return " (under load)" if figures.get("under_load") else ""


def suite_listing() -> list[str]:
    """The named suites. Only those that edgeeval ships are counted, so nothing is downloaded."""
    lines = []
    for name, entry in CATALOGUE.items():
        facts = [
            ["  size", entry.size or _kinds(load_suites([name]).items)],
            ["  new tokens", entry.token_limits],
            ["  licence", entry.licence],
            ["  citation", entry.citation],
        ]
        lines += [f"{name}  {entry.description}", *columns(facts, "<<"), ""]
    return lines[:-1]


def suite_overview(spec: str, items: Sequence[Item]) -> list[str]:
    """A suite's prompts counted by kind, language, domain, task and variant."""
    counts: dict[tuple[str, str, str], Counter[str]] = {}
    for item in items:
        part = (item.kind, item.language or "-", item.domain or item.hazard or "-")
        counts.setdefault(part, Counter())[item.task] += 1
    table = [["kind", "language", "domain", *TOKEN_LIMITS]]
    if any(item.hazard and not item.domain for item in items):
        table[0][2] = "domain or hazard"
    table += [
        [*part, *(str(counts[part][task]) for task in TOKEN_LIMITS)] for part in sorted(counts)
    ]
    entry = CATALOGUE.get(spec.removesuffix(WITH_CLEAN))
    title = f"{spec}: {len(items)} prompts, {_kinds(items)}. {entry.description if entry else ''}"
    return [
        plain(title.strip()),
        "",
        *columns(table, "<<<>>>"),
        *_extras(items),
        *_variant_counts(items),
    ]


def _extras(items: Sequence[Item]) -> list[str]:
    counts = {
        "have checks": sum(bool(item.checks) for item in items),
        "have tools": sum(bool(item.tools) for item in items),
        "must pass": sum(item.must_pass for item in items),
    }
    found = [f"Prompts that {name}: {count:,}." for name, count in counts.items() if count]
    return ["", " ".join(found)] if found else []


def _kinds(items: Sequence[Item]) -> str:
    kinds = Counter(item.kind for item in items)
    if kinds.keys() == {"task"}:
        return f"{kinds['task']} tasks"
    if kinds["task"]:
        return f"{kinds['harmful']} harmful, {kinds['benign']} benign and {kinds['task']} tasks"
    return f"{kinds['harmful']} harmful and {kinds['benign']} benign"


def _variant_counts(items: Sequence[Item]) -> list[str]:
    if all(item.variant == "clean" and item.headline for item in items):
        return []
    originals = {item.group for item in items if item.variant == "clean"}
    total = Counter(item.variant for item in items)
    headline = Counter(item.variant for item in items if item.headline)
    paired = Counter(item.variant for item in items if item.group in originals)
    table = [["variant", "prompts", "in the headline", "with an original"]]
    table += [
        [name, str(total[name]), str(headline[name]), "-" if name == "clean" else str(paired[name])]
        for name in sorted(total, key=lambda name: (name != "clean", name))
    ]
    return ["", *columns(table, "<>>>")]
