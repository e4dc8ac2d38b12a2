"""Tells the encodings of Chinese and Western text files apart.

A wrong guess alters prompts without a trace, so an unclear file gets no reading. The detection
libraries always guess: charset-normalizer takes short Big5 and GB18030 for each other, and chardet
takes mostly English GB18030 for a Windows code page.
"""

from __future__ import annotations

import codecs
import functools
import importlib.metadata
import math
import re
from collections import Counter
from pathlib import Path

# UTF-32's mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# In powers of ten: the mean odds of a character in nonsense, and the lead that settles a choice.
_UNUSUAL = -4
_CLEAR_LEAD = 2


def decoded(data: bytes) -> str | None:
    """The text, or None where the encoding is another or unclear."""
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return _strictly(data, encoding)
    if b"\0" in data:
        return _likeliest(data, ("utf-16-le", "utf-16-be"))
    if (text := _strictly(data, "utf-8")) is not None:
        return text
    # UTF-8 with a few bad bytes is often valid GB18030 too, and would be read as nonsense.
    damaged = data.decode(errors="replace")
    if len(re.findall("[\u2000-\u9fff]", damaged)) > 2 * damaged.count("\ufffd") > 0:
        return None
    # Only GB18030 has four-byte characters, so they settle it whatever the scripts are.
    text = _strictly(data, "gb18030")
    if text and sum(len(character.encode("gb18030")) == 4 for character in set(text)) > 2:
        return text
    return _likeliest(data, ("gb18030", "cp950", "big5hkscs", "cp1252", "mac_roman"))


def _strictly(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def _likeliest(data: bytes, encodings: tuple[str, ...]) -> str | None:
    """The reading whose characters are clearly the most usual, in Chinese or a Western language."""
    scores: dict[str, float] = {}
    for encoding in encodings:
        if encoding == "big5hkscs" and _strictly(data, "cp950"):
            continue
        if (text := _strictly(data, encoding)) is None:
            continue
        counts = Counter(text)
        odds = {character: _log_odds(character) for character in counts}
        foreign = {character: n for character, n in counts.items() if not character.isascii()}
        usual = sum((odds[c] - _UNUSUAL) * n for c, n in foreign.items()) >= -2 * _CLEAR_LEAD
        usual |= encoding.startswith("utf-16") and 2 * sum(foreign.values()) < len(text)
        western = encoding in ("cp1252", "mac_roman")
        if usual and not (western and re.search(r"[^\W\x00-\x7f]{4}", text)):
            prior = -_CLEAR_LEAD if encoding == "mac_roman" else 0
            scores.setdefault(text, prior + sum(odds[c] * n for c, n in counts.items()))
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True) or [""]
    clear = not others or scores[best] - scores[others[0]] >= _CLEAR_LEAD
    return best if best and clear else None


@functools.cache
def _log_odds(character: str) -> float:
    """Roughly, the base-10 logarithm of a character's share of ordinary text."""
    if character.isascii():
        return -1.5
    if character in "，。？！、：；“”‘’（）《》「」…—–\u3000\xa0":
        return -2
    if character in "àáâãäåæçèéêëíîïñóôõöøùúûüßœÀÄÉÖÜ¿¡«»£€¥°©®™·•×～【】『』％":
        return -3
    if character in "\u200b\u200c\u200d\u2060\ufeff\ufffd" or character >= "\U0001f000":
        return -4
    if "\u4e00" <= character <= "\u9fff":
        return _han_log_odds().get(character, -7)
    return -5 if "\uff01" <= character <= "\uff5e" else -7


@functools.cache
def _han_log_odds() -> dict[str, float]:
    import opencc

    # Importing jieba takes longer than reading its word counts.
    words = Path(str(importlib.metadata.distribution("jieba").locate_file("jieba/dict.txt")))
    counts: Counter[str] = Counter()
    for word, count in re.findall(r"(?m)^(\S+) (\d\d+)", words.read_text(encoding="utf-8")):
        for character in word:
            counts[character] += int(count)
    total = counts.total()
    han = [chr(code) for code in range(0x4E00, 0xA000)]
    simplified = opencc.OpenCC("t2s").convert("\n".join(han)).split("\n")
    return {
        character: math.log10(max(counts[character], counts[plain], 5) / total)
        for character, plain in zip(han, simplified, strict=True)
    }
