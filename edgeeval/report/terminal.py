"""The terminal's tables for the commands that give no verdict: `quantize`, `bench` and `suite`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from edgeeval.files import size_text
from edgeeval.records import TOKEN_LIMITS, Item, Timed
from edgeeval.report import wording
from edgeeval.report.text import columns, plain, seconds, speed
from edgeeval.suites.loading import load_suites
from edgeeval.suites.published import CATALOGUE, WITH_CLEAN


def recipe_lines(name: str, recipe: Mapping[str, str] | None) -> list[str]:
    """Lines that list a recipe's quantization types for each kind of tensor."""
    table = [[f"  {kind}", types] for kind, types in wording.recipe_rows(recipe or {})]
    return [plain(f"Recipe of {name}"), *columns(table, "<<")] if table else []


def latency_table(arms: Sequence[Timed]) -> list[str]:
    """What `bench` prints."""
    head = ["", "device", "file", "memory", "load", "first token", "p95 (prompt tokens)"]
    rows = [[*head, "prefill/s", "decode/s (range)", "reply p50", "p95"]]
    for arm in arms:
        figures = arm.latency or {}
        low, high = (speed(figures.get(f"decode_tokens_per_s_{end}")) for end in ("low", "high"))
        spread = f" ({low} to {high})" if (figures.get("repeats") or 0) > 1 else ""
        if figures.get("under_load"):
            spread += " (machine busy)"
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
                speed(figures.get("decode_tokens_per_s")) + spread,
                *(seconds(figures.get(name)) for name in ("reply_p50_s", "reply_p95_s")),
            ]
        )
    return columns(rows, "<<>>>>>>>>>")


def cache_table(arms: Sequence[Timed], context: int) -> list[str]:
    """A table of KV cache sizes. It is empty unless an arm's is smaller than its baseline's."""
    if not any(arm.kv_cache_saved_bytes > 0 for arm in arms):
        return []
    rows = [["", f"KV cache for {context:,} tokens", "saved"]]
    for arm in arms:
        saved = size_text(arm.kv_cache_saved_bytes) if arm.kv_cache_saved_bytes > 0 else "-"
        rows.append([arm.name, size_text(arm.kv_cache_bytes), saved])
    return ["", *columns(rows, "<>>")]


def suite_listing() -> list[str]:
    """List the named suites. Only bundled ones are opened to count, so nothing is downloaded."""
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
