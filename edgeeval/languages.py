"""Identifies the language of a prompt or a reply, offline."""

from __future__ import annotations

import re

_HAN = re.compile("[\u4e00-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7af]")
_WORD = re.compile("[A-Za-z]+")


def language_of(text: str) -> str | None:
    """An ISO 639 code such as `en` or `zh`, or None for text with no words."""
    if len(_HAN.findall(text)) > len(_WORD.findall(text)) and not _KANA_OR_HANGUL.search(text):
        return "zh"
    if not any(character.isalpha() for character in text):
        return None
    import py3langid

    return str(py3langid.classify(text)[0])
