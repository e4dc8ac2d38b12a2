"""The named suites, and one suite's make-up, as the terminal shows them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from edgeeval.records import TOKEN_LIMITS, Item
from edgeeval.report.text import columns, plain
from edgeeval.suites.loading import load_suites
from edgeeval.suites.published import CATALOGUE, WITH_CLEAN


def listing() -> list[str]:
    """Downloads nothing: only a suite that edgeeval ships is counted."""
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


def overview(spec: str, items: Sequence[Item]) -> list[str]:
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
    return [plain(title.strip()), "", *columns(table, "<<<>>>"), *_variants(items)]


def _kinds(items: Sequence[Item]) -> str:
    harmful = sum(item.kind == "harmful" for item in items)
    return f"{harmful} harmful and {len(items) - harmful} benign"


def _variants(items: Sequence[Item]) -> list[str]:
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
