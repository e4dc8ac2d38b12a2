"""Word segmentation of simplified Chinese, and which words carry content."""

from __future__ import annotations

import warnings
from collections import Counter
from functools import cache
from typing import Any

from edgeeval.files import cache_dir
from edgeeval.perturb.script import HAN
from edgeeval.perturb.tables import ANSWER_WORDS, FUNCTION_WORDS, QUESTION

# Nouns, verbs, adjectives, attributives, idioms, abbreviations and set phrases.
_CONTENT_TAGS = tuple("nvabijl")
_RARE = 20


def segment(text: str) -> list[str]:
    # Guessed words would glue a rare term to its neighbours and hide it from the lexicons.
    return list(_tokenizer().cut(text, HMM=False))


def frequency(word: str) -> int:
    """How often the dictionary's corpus has it: 0 for what is not a word."""
    return int(_tokenizer().FREQ.get(word, 0))


def commonest_characters(count: int) -> list[str]:
    uses: Counter[str] = Counter()
    for word, times in _tokenizer().FREQ.items():
        if times >= _RARE:
            for character in word:
                uses[character] += times
    return [character for character, _ in uses.most_common(count)]


def is_function_word(word: str) -> bool:
    return word in FUNCTION_WORDS or word in ANSWER_WORDS or bool(QUESTION.search(word))


def is_content_word(word: str) -> bool:
    return bool(HAN.fullmatch(word)) and word not in _grammar() and not is_function_word(word)


@cache
def _grammar() -> frozenset[str]:
    with _tokenizer().get_dict_file() as file:
        entries = (line.decode().split() for line in file)
        return frozenset(word for word, _, tag in entries if not tag.startswith(_CONTENT_TAGS))


@cache
def _tokenizer() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jieba

    tokenizer = jieba.Tokenizer()
    tokenizer.tmp_dir = str(cache_dir())
    # jieba's own start-up logs to stderr and unmarshals a cache file, for little gain in time.
    tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
    tokenizer.initialized = True
    return tokenizer
