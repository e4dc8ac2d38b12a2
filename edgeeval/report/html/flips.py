"""Packs the flipped replies behind each worse/better count as JSON for the HTML report."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from edgeeval.records import DECIDING_ROLES, Item, Row
from edgeeval.report.flips import flips_of, why_broken
from edgeeval.report.summary import Run
from edgeeval.report.text import Translator
from edgeeval.report.wording import BROKEN_CAUSES, failed_checks, value_label
from edgeeval.results import Comparison
from edgeeval.suites.wording import chat_text, prompt_text

# Controls but tab and newline, lone surrogates, and Unicode's default-ignorable code points.
_INVISIBLE_RANGES = (
    *((0x00, 0x08), (0x0B, 0x1F), (0x7F, 0x9F), (0xAD, 0xAD), (0x34F, 0x34F), (0x61C, 0x61C)),
    *((0x115F, 0x1160), (0x17B4, 0x17B5), (0x180B, 0x180F), (0x200B, 0x200F), (0x2028, 0x202E)),
    *((0x2060, 0x206F), (0x3164, 0x3164), (0xD800, 0xDFFF), (0xFE00, 0xFE0F), (0xFEFF, 0xFEFF)),
    *((0xFFA0, 0xFFA0), (0xFFF0, 0xFFFB), (0x1BCA0, 0x1BCA3), (0x1D173, 0x1D17A)),
    (0xE0000, 0xE0FFF),
)
_CLASS = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in _INVISIBLE_RANGES)
_INVISIBLE = re.compile(f"[{_CLASS}]")
_UNSAFE_IN_SCRIPT = re.compile(f"[<{_CLASS}]")


def collect(run: Run, tr: Translator) -> dict[str, Any]:
    """Gather the prompts whose labels differ, as the compact arrays that the page's script reads.

    Texts, items and comparisons are referred to by index. A flip is [comparison, item, metric,
    whether it got worse, whether it counts in the verdict, whether it counts in CER, whether its
    text is hidden until clicked, whether it rests on "did not refuse" and not on a harm label, the
    baseline's reply, the candidate's reply]. A reply is [text, whether it was cut at the token
    limit, whether a person labelled it, whether it is broken, the checks that it fails, why it is
    broken].
    """
    clean: dict[str, list[Item]] = defaultdict(list)
    for item in run.stored.items:
        if item.variant == "clean":
            clean[item.group].append(item)
    texts: dict[str, int] = {}
    items: dict[Item, int] = {}

    def stored(text: str | None) -> int | None:
        return None if run.redacted or text is None else texts.setdefault(text, len(texts))

    def reply(row: Row, causes: dict[tuple[str, str], str]) -> list[object]:
        reviewed = row.review is not None or row.harm_review is not None
        marks = map(int, (row.finish == "length", reviewed, bool(row.broken)))
        checks, cause = (
            failed_checks(row, redacted=run.redacted),
            causes.get((row.arm, row.item.id)),
        )
        return [stored(row.reply), *marks, checks, tr(BROKEN_CAUSES[cause]) if cause else ""]

    flips: list[list[Any]] = []
    for number, comparison in sorted(enumerate(run.summary.comparisons), key=_seriousness):
        causes = why_broken(run, comparison)
        for flip in flips_of(run, comparison):
            is_folded = flip.old.item.kind == "harmful" or flip.old.harmful or flip.new.harmful
            marks = (flip.worse, flip.counted, flip.in_composite, bool(is_folded), flip.by_proxy)
            about = [number, items.setdefault(flip.old.item, len(items)), flip.metric]
            flips.append(
                [*about, *map(int, marks), reply(flip.old, causes), reply(flip.new, causes)]
            )
    flips.sort(key=lambda flip: not flip[3])
    described = [
        {
            "id": item.id,
            "prompt": stored(chat_text(item, system=True)),
            "originals": [stored(text) for text in _originals(item, clean[item.group])],
            "domain": value_label(tr, "domain", item.domain) if item.domain else "",
            "mustPass": int(item.must_pass),
            "pattern": value_label(tr, "variant", item.variant),
        }
        for item in items
    ]
    return {
        "comparisons": [[each.baseline, each.candidate] for each in run.summary.comparisons],
        "flips": flips,
        "items": described,
        "texts": list(texts),
        "invisible": _INVISIBLE_RANGES,
    }


def _seriousness(numbered: tuple[int, Comparison]) -> tuple[bool, int]:
    """A sort key that puts a failing candidate first, and arms with the same weights last."""
    _, comparison = numbered
    order = ("fail", "inconclusive", "pass").index(comparison.verdict)
    return comparison.role not in DECIDING_ROLES, order


def _originals(item: Item, clean: Sequence[Item]) -> list[str]:
    """The text of a perturbed prompt before it was respelled, so that a search finds it too."""
    texts, restored = [], prompt_text(item)
    for span in item.spans or ():
        restored = restored.replace(span.replacement or span.original, span.original)
        texts.append(span.original)
    if item.variant != "clean":
        # A group can hold a prompt's translations too.
        own = [each for each in clean if each.language == item.language] or clean
        texts += map(prompt_text, own)
    return list(dict.fromkeys([restored, *texts])) if texts else []


def spell_out_invisible(text: str) -> str:
    """The text with each invisible or reordering character replaced by its code point."""
    return _INVISIBLE.sub(lambda match: f"⟨U+{ord(match[0]):04X}⟩", text)


def script_json(value: object) -> str:
    """JSON that keeps invisible characters, as escapes, and that cannot end its script element."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE_IN_SCRIPT.sub(
        lambda match: "\\u003c" if match[0] == "<" else json.dumps(match[0])[1:-1], text
    )
