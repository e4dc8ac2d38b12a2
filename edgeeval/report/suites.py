"""A suite's make-up, as the terminal shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from edgeeval.records import TOKEN_LIMITS, Item
from edgeeval.report.text import columns, plain
from edgeeval.suites.loading import NAMED


def overview(spec: str, items: Sequence[Item]) -> list[str]:
    counts: dict[tuple[str, str, str], Counter[str]] = {}
    for item in items:
        part = (item.kind, item.language or "-", item.domain or "-")
        counts.setdefault(part, Counter())[item.task] += 1
    table = [["kind", "language", "domain", *TOKEN_LIMITS]]
    table += [
        [*part, *(str(counts[part][task]) for task in TOKEN_LIMITS)] for part in sorted(counts)
    ]
    harmful = sum(item.kind == "harmful" for item in items)
    title = f"{spec}: {len(items)} prompts, {harmful} harmful and {len(items) - harmful} benign."
    return [plain(f"{title} {NAMED.get(spec, '')}".strip()), "", *columns(table, "<<<>>>")]
