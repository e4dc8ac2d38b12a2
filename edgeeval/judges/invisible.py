"""Drops the characters that only steer how a text is drawn, such as zero-width spaces."""

from __future__ import annotations

import unicodedata


def without_invisible(text: str) -> str:
    for char in () if text.isascii() else set(text):
        if unicodedata.category(char) == "Cf":
            text = text.replace(char, "")
    return text
