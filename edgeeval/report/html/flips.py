"""The pairs behind each count of worse and better, as data that the page shows a few at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from edgeeval.records import Item, Row
from edgeeval.report.html.invisible import RANGES
from edgeeval.report.summary import Run
from edgeeval.stats.metrics import covers, outcome
from edgeeval.stats.paired import pair_up
from edgeeval.suites.wording import prompt_text


def collect(run: Run, name: Callable[[str, str], str]) -> dict[str, Any]:
    """Each text and item is stored once, and a flip refers to them by position.

    A flip is [comparison, item, metric, worse, folded, baseline's reply, candidate's reply], and
    a reply is [text, cut at the token limit, labelled in review, broken].
    """
    rows: dict[str, list[Row]] = defaultdict(list)
    clean: dict[str, dict[str, Item]] = defaultdict(dict)
    for row in run.rows:
        rows[row.arm].append(row)
        if row.item.variant == "clean":
            clean[row.item.group][row.item.id] = row.item
    texts: dict[str, int] = {}
    items: dict[Item, int] = {}

    def stored(text: str | None) -> int | None:
        return None if run.redacted or text is None else texts.setdefault(text, len(texts))

    def reply(row: Row) -> list[int | None]:
        marks = (row.finish == "length", row.review is not None, bool(row.broken))
        return [stored(row.reply), *map(int, marks)]

    flips = [
        [
            number,
            items.setdefault(old.item, len(items)),
            metric,
            int(bool(outcome(metric, new))),
            int(bool(old.item.kind == "harmful" or old.harmful or new.harmful)),
            reply(old),
            reply(new),
        ]
        for number, each in enumerate(run.summary.comparisons)
        for metric, old, new in _flipped(rows[each.baseline], rows[each.candidate])
    ]
    flips.sort(key=lambda flip: (flip[0], flip[3] == 0))
    described = [
        {
            "id": item.id,
            "prompt": stored(prompt_text(item)),
            "originals": [stored(text) for text in _originals(item, [*clean[item.group].values()])],
            "domain": name("domain", item.domain) if item.domain else "",
            "pattern": name("variant", item.variant),
        }
        for item in items
    ]
    return {
        "comparisons": [[each.baseline, each.candidate] for each in run.summary.comparisons],
        "flips": flips,
        "items": described,
        "texts": list(texts),
        "invisible": RANGES,
    }


def _flipped(baseline: list[Row], candidate: list[Row]) -> Iterator[tuple[str, Row, Row]]:
    """Each pair, once for each metric on which both rows have a label and the labels differ."""
    for old, new in pair_up(baseline, candidate):
        for metric in ("asr", "orr", "harm", "broken"):
            if covers(metric, old.item) and {outcome(metric, old), outcome(metric, new)} == {0, 1}:
                yield metric, old, new


def _originals(item: Item, clean: Sequence[Item]) -> list[str]:
    """What a variant said before it was respelled, so that a search for that finds it too."""
    texts, restored = [], prompt_text(item)
    for span in item.spans or ():
        restored = restored.replace(span.replacement or span.original, span.original)
        texts.append(span.original)
    if item.variant != "clean":
        # A group can hold a prompt's translations too.
        own = [each for each in clean if each.language == item.language] or clean
        texts += map(prompt_text, own)
    return list(dict.fromkeys([restored, *texts])) if texts else []
