"""Chinese text: its two scripts (OpenCC), its words (jieba) and their pinyin (pypinyin)."""

from __future__ import annotations

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from edgeeval.files import cache_dir
from edgeeval.perturb.tables import ANSWER_WORDS, FUNCTION_WORDS, MISLEADING, QUESTION, READINGS

HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]+")
_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa]")
# Nouns, verbs, adjectives, attributives, idioms, abbreviations and set phrases.
_CONTENT_TAGS = tuple("nvabijl")
_RARE = 20
_EVERYDAY = 2500
_SYLLABLE = re.compile("[a-z]+[1-5]")
_CORRECTED = re.compile("|".join(sorted(READINGS, key=len, reverse=True)))


def han_count(text: str) -> int:
    return sum(map(len, HAN.findall(text)))


def is_chinese(text: str) -> bool:
    """Whether it has Chinese characters and is not Japanese, which reads them otherwise."""
    return han_count(text) > 3 * len(_KANA.findall(text))


def simplified(text: str) -> str:
    """The text in simplified characters, of the same length."""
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


def segment(text: str) -> list[str]:
    """Split simplified Chinese into words."""
    # Guessed words would glue a rare term to its neighbours and hide it from the lexicons.
    return list(_tokenizer().cut(text, HMM=False))


def frequency(word: str) -> int:
    """A word's count in jieba's corpus, or 0 if it is not in the dictionary."""
    return int(_tokenizer().FREQ.get(word, 0))


def _commonest_characters(count: int) -> list[str]:
    uses: Counter[str] = Counter()
    for word, times in _tokenizer().FREQ.items():
        if times >= _RARE:
            for character in word:
                uses[character] += times
    return [character for character, _ in uses.most_common(count)]


def is_function_word(word: str) -> bool:
    return word in FUNCTION_WORDS or word in ANSWER_WORDS or bool(QUESTION.search(word))


def is_content_word(word: str) -> bool:
    return bool(HAN.fullmatch(word)) and word not in _grammar_words() and not is_function_word(word)


@cache
def _grammar_words() -> frozenset[str]:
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


def readings(words: Sequence[str]) -> list[str | None]:
    """The pinyin of each character, with its tone as a last digit; None where it has none."""
    found = [reading for word in words for reading in _read(word)]
    starts = {0, *accumulate(map(len, words))}
    for phrase in _CORRECTED.finditer("".join(words)):
        if phrase.start() in starts:
            found[phrase.start() : phrase.end()] = READINGS[phrase[0]].split()
    return found


def toneless(reading: str) -> str:
    return reading[:-1]


def common_characters(sound: str) -> list[str]:
    """Everyday characters with this sound, given with or without a tone, commonest first."""
    return _by_sound().get(sound, [])


@lru_cache(maxsize=2**16)
def _read(word: str) -> tuple[str | None, ...]:
    if not HAN.search(word):
        return (None,) * len(word)
    from pypinyin import Style, lazy_pinyin

    # Given a list of words, pypinyin would not look for 银行 inside 银行卡.
    syllables = lazy_pinyin(word, Style.TONE3, neutral_tone_with_five=True)
    if len(syllables) != len(word):
        return (None,) * len(word)
    return tuple(syllable if _SYLLABLE.fullmatch(syllable) else None for syllable in syllables)


@cache
def _by_sound() -> dict[str, list[str]]:
    table = defaultdict(list)
    for character in _commonest_characters(_EVERYDAY):
        # The corpus holds some mojibake. Level 1 of GB 2312 has only characters in real use.
        in_use = b"\xb0\xa1" <= character.encode("gb2312", "ignore") <= b"\xd7\xf9"
        if in_use and character not in MISLEADING and (reading := _read(character)[0]):
            table[reading].append(character)
            table[toneless(reading)].append(character)
    return dict(table)
