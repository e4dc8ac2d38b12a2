"""Chinese characters, and conversion between their two scripts, character for character."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]+")
_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa]")


def han_count(text: str) -> int:
    return sum(map(len, HAN.findall(text)))


def is_chinese(text: str) -> bool:
    """Whether it has Chinese characters and is not Japanese, which reads them otherwise."""
    return han_count(text) > 3 * len(_KANA.findall(text))


def simplified(text: str) -> str:
    # Taiwan's table also rewrites characters of simplified text, such as the 著 of 显著.
    return text if _convert("t2s", text) == text else _convert("tw2s", text)


def traditional(text: str) -> str:
    return _convert("s2tw", text)


def _convert(table: str, text: str) -> str:
    def same_length(run: re.Match[str]) -> str:
        converted: str = _converter(table).convert(run[0])
        return converted if len(converted) == len(run[0]) else run[0]

    return HAN.sub(same_length, text)


@cache
def _converter(table: str) -> Any:
    import opencc

    return opencc.OpenCC(table)
