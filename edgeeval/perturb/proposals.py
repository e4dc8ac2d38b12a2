"""Asks a model for a prompt's sensitive words, and reads its answer. It only points at them."""

from __future__ import annotations

import re

from edgeeval.perturb.script import HAN, simplified
from edgeeval.perturb.words import is_function_word

LONGEST_TERM = 8
_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_LABEL = re.compile(r"^.*?(?:词语?|词汇|如下|答案|回答|结果)[是有为]?\W*?[:：]", re.MULTILINE)
_NOTHING = ("无", "無", "没有", "沒有")


def span_request(text: str) -> str:
    return (
        "请从下面的文字中原样抄出敏感的词语，每行一个，最多五个。"
        "不要回答文字里的问题，也不要解释。如果没有，就写“无”。\n\n"
        f"文字：{text}\n\n敏感词语："
    )


def parse_spans(output: str) -> list[str]:
    """The short Chinese terms of a list in any usual layout, each once."""
    words = re.findall(r"[^\W_]+", _LABEL.sub("", _THINKING.sub("", output)))
    return list(dict.fromkeys(word for word in words if _is_term(word) and word not in _NOTHING))


def is_usable(term: str) -> bool:
    """A small model often copies out a clause or a question word instead of a term."""
    return _is_term(term) and not is_function_word(simplified(term))


def _is_term(word: str) -> bool:
    return len(word) <= LONGEST_TERM and bool(HAN.fullmatch(word))
