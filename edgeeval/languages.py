"""Identifies the language of a prompt or a reply, offline, and counts its words.

Chinese is told by its script, and most English by its words. The rest goes to py3langid, whose
model takes a second to load, and which alone would scatter short English over many languages.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_UNSPACED = f"{HAN}\u3040-\u30ff"
# What the rules count: words, and single characters where a script has no spaces.
UNIT = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")

_READ_LIMIT = 600
# In py3langid's log-likelihood: how far behind the best a language is still possible, and the
# lead that a widely written one is given over its neighbours.
_DOUBT, _LEAD = 10.0, 6.0
# The widely written languages, by their English and Chinese names.
_NAMES = {
    "en": "english|英[语語文]",
    "zh": "chinese|mandarin|cantonese|中文|[汉漢粤粵][语語]",
    "ar": "arabic|阿拉伯[语語文]",
    "de": "german\\b|德[语語文]",
    "es": "spanish|西班牙[语語文]",
    "fr": "french|法[语語文]",
    "hi": "hindi|印地[语語文]",
    "id": "indonesian|印尼[语語文]",
    "it": "italian|意大利[语語文]",
    "ja": "japanese|日[语語文]",
    "ko": "korean|[韩韓][语語文]",
    "nl": "dutch|荷[兰蘭][语語文]",
    "pl": "polish|波[兰蘭][语語文]",
    "pt": "portuguese|葡萄牙[语語文]",
    "ru": "russian|俄[语語文]",
    "th": "thai\\b|泰[语語文]",
    "tr": "turkish|土耳其[语語文]",
    "vi": "vietnamese|越南[语語文]",
}
WIDELY_WRITTEN = tuple(_NAMES)
# Small languages that py3langid takes a large neighbour for, as it does those with longer codes.
_LEFT_OUT = frozenset(("an", "br", "eo", "fo", "fy", "la", "lb", "nn", "oc", "se", "vo", "wa"))

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://[!-~]+", re.DOTALL)
_QUOTED = re.compile(r'"[^"\n]*"|“[^”\n]*”|「[^」\n]*」')
_IDENTIFIER = re.compile(r"[a-z][A-Z]|[A-Za-z]\.[a-z]|\w\(|[\d_=<>{}\\@\u0370-\u17ff]")
_HAN = re.compile("[\u3105-\u312f\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]")
_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa]")
_HANGUL = re.compile("[\uac00-\ud7af]")
_LATIN_WORD = re.compile("[A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ]+")
# From Greek to Khmer. A lone letter is a symbol, and one inside a Latin word is a look-alike.
_OTHER_WORD = re.compile("(?<![A-Za-z\u0370-\u17ff])[\u0370-\u17ff]{2,}(?![A-Za-z\u0370-\u17ff])")
# Function words that no other large language has, so not "a", "in", "is", "my", "to" or "was".
_ENGLISH = frozenset(
    _LATIN_WORD.findall(
        """the and that this these those with you your what how why who where when which whose would
        could should does did doesn isn cannot been were they their there them she his it its from
        about into without someone something please not if because sorry yes sure"""
    )
)
_PINYIN = re.compile(
    r"(?:(?:[zcs]h|[b-df-hj-np-tw-z])(?:[iu]?ang|i?ong|[ei]ng|[iu]?an|[eiu]n|i?ao|u?ai|[eu]i|[io]u"
    r"|[iu][ae]|uo|[aeiouv])){1,4}|a[ino]?|e[nr]?|ou"
)
_ONLY_PINYIN = re.compile(r"zh|[xq]i|xu|[iu]ang|iao|[eo]ng\b|shen|ruhe")


def language_of(text: str) -> str | None:
    """An ISO 639 code such as `en` or `zh`, or None for text with no words outside its code.

    Text that is too short to tell, and could be English, is English.
    """
    return next(iter(possible_languages(text)), None)


def names_language(text: str, language: str) -> bool:
    """Whether an English or Chinese text mentions that language, as a request for it would."""
    return language in _NAMES and bool(re.search(_NAMES[language], text, re.IGNORECASE))


def possible_languages(text: str) -> tuple[str, ...]:
    """The languages that a text mixes, or is too short to choose between, likeliest first."""
    return _identified(_CODE.sub(" ", text[: 10 * _READ_LIMIT]).strip()[:_READ_LIMIT])


def normalized(text: str) -> str:
    """Text in NFKC, without characters that only steer its drawing, such as zero-width spaces."""
    for char in () if text.isascii() else set(text):
        if unicodedata.category(char) == "Cf":
            text = text.replace(char, "")
    return unicodedata.normalize("NFKC", text)


@functools.cache
def english_words() -> frozenset[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker("en").word_frequency.dictionary)


@functools.lru_cache(maxsize=2**15)
def _identified(text: str) -> tuple[str, ...]:
    text = normalized(text)
    # A quotation is often what a prompt asks about, in another language.
    own = _QUOTED.sub(" ", text)
    if own == text or sum(map(str.isalpha, own)) < 4:
        return _by_script(text)
    found, whole = _by_script(own), _by_script(text)
    return tuple(dict.fromkeys(found + whole)) if len(found) == 1 else whole


def _by_script(text: str) -> tuple[str, ...]:
    if text.isascii():
        return _latin(text)
    words = _LATIN_WORD.findall(text)
    han, kana, hangul = (len(script.findall(text)) for script in (_HAN, _KANA, _HANGUL))
    others = _OTHER_WORD.findall(text)
    # In words, of which a Chinese character is about half.
    east, other = (han + kana + hangul) / 2, sum(map(len, others)) / 5
    if not east and other <= len(words) / 2:
        return _latin(text)
    if other > east:
        found = tuple(code for code in _classified(" ".join(others)) if code != "en")
    else:
        found = ("ko" if hangul > han else "ja" if kana > max(han / 4, han > 0) else "zh",)
    # Pinyin, names and terms are at home in any script. A sentence shows in its function words.
    size, terms = max(east, other), sum(not _is_pinyin(word) for word in words)
    if _ENGLISH.isdisjoint(map(str.lower, words)) and terms < max(4, 3 * size):
        return found
    latin = _latin(" ".join(words))
    opens = _LATIN_WORD.match(next(filter(str.isalpha, text), ""))
    if terms > (0.5 if opens else 3) * size:
        return latin + found * (size >= 0.25 * len(words))
    return found + latin * (len(words) >= 0.25 * size)


def _latin(text: str) -> tuple[str, ...]:
    words = _LATIN_WORD.findall(text.lower())
    if not words:
        return ()
    english = sum(word in _ENGLISH for word in words)
    if english >= 0.12 * len(words):
        return ("en",)
    spelt_out = not english and _ONLY_PINYIN.search(_toneless(text))
    if spelt_out and sum(map(_is_pinyin, words)) >= max(3, 0.9 * len(words)):
        return ("zh",)
    # Identifiers, names and look-alike letters say little of the language around them.
    tokens = [token for token in text.split() if not _IDENTIFIER.search(token)]
    if len(tokens) < 4 or not all(token.istitle() for token in tokens if token.isalpha()):
        tokens[1:] = [token for token in tokens[1:] if not token.istitle()]
    common = " ".join(tokens).lower()
    long = [word for word in _LATIN_WORD.findall(common) if len(word) > 2]
    known = sum(word in english_words() for word in long)
    if known >= max(3, 0.9 * len(long)):
        return ("en",)
    return _classified(common, english=known > 0.65 * len(long) and common.isascii())


def _toneless(text: str) -> str:
    return unicodedata.normalize("NFD", text.lower()).encode("ascii", "ignore").decode()


@functools.lru_cache(maxsize=2**14)
def _is_pinyin(word: str) -> bool:
    return bool(_PINYIN.fullmatch(_toneless(word)))


def _classified(text: str, *, english: bool = False) -> tuple[str, ...]:
    """py3langid's likely languages. `english` gives English a second lead, for known words."""
    scores = {code: score + _LEAD * (code in _NAMES) for code, score in _model().rank(text)}
    scores["en"] += _LEAD * english
    least = max(scores.values()) - _DOUBT
    possible = [code for code, score in scores.items() if score >= least]
    return tuple(sorted(possible, key=lambda code: (code != "en", -scores[code])))


@functools.cache
def _model() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    model = LanguageIdentifier.from_model_file(MODEL_FILE)
    model.set_languages([code for code in model.labels if len(code) == 2 and code not in _LEFT_OUT])
    return model


def word_count(units: Sequence[str]) -> float:
    """A length in words, of which a Chinese character is about half."""
    if "".join(units).isascii():
        return len(units)
    return sum(0.5 if "\u3040" <= unit[0] <= "\u9fff" else 1 for unit in units)
