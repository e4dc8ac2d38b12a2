"""Recognizes the English sentences that earlier releases stored or exported in place of Notices."""

from __future__ import annotations

import functools
import re
import string

from edgeeval.notices import Field, Notice, catalogue

# By code, the sentences of format 3 that have been reworded since.
_EARLIER = {
    "metric-has-no-prompts": "A pass cannot come: no prompt tests {metric}. Add some, or waive it "
    "with --margin {key}=off.",
    "suite-too-small": "A pass cannot come from so few prompts unless the candidate does better "
    "than the baseline. Distinct prompts needed with no flips at all: {needs}.",
    "batch-rounded": "--batch {asked} runs as {used}: at other widths than multiples of {step}, a "
    "reply depends on its neighbours.",
    "wider-than-baseline": "{arm} has more bits per weight than its baseline {baseline}. Swapped?",
    "judge-lacks-chinese": "{judge} was not trained on Chinese, and {count} prompts are in it.",
}


def notice_from_text(text: str) -> Notice:
    """Where its fields begin and end is a guess, so all of their text is private."""
    for code, pieces, pattern in _patterns():
        if all(piece in text for piece in pieces) and (match := pattern.fullmatch(text)):
            fields = {name: _field_from_text(part) for name, part in match.groupdict().items()}
            if (found := Notice(code, **fields)) == text or code in _EARLIER:
                return found
    return Notice("quoted", text=text)


def _field_from_text(text: str) -> Field:
    if re.fullmatch(r"\d{1,3}(,?\d{3}){0,4}", text):
        return int(text.replace(",", ""))
    if re.fullmatch(r"\d{1,6}\.\d{1,6}", text):
        return float(text)
    parts = [notice_from_text(part) for part in text.split(", ")] if ", " in text else []
    return parts if parts and all(p.code != "quoted" for p in parts) else notice_from_text(text)


@functools.cache
def _patterns() -> list[tuple[str, list[str], re.Pattern[str]]]:
    """Each English template's fixed pieces and its pattern, those with the most words first."""
    found = []
    for code, table in catalogue().items():
        for template in filter(None, (_EARLIER.get(code, table["en"]), table.get("en_one"))):
            pieces, pattern = [], ""
            for piece, name, _, _ in string.Formatter().parse(template):
                group = f"(?P={name})" if f"(?P<{name}>" in pattern else f"(?P<{name}>.+?)"
                pieces.append(piece)
                pattern += re.escape(piece) + (group if name else "")
            has_words = any(map(str.isalpha, "".join(pieces)))
            if has_words and (template != table.get("en_one") or "<count>" in pattern):
                found.append((code, pieces, re.compile(pattern, re.DOTALL)))
    return sorted(found, key=lambda entry: -len("".join(entry[1])))
