"""Finds replies that are not language: stray bytes, and jumbles of scripts, marks or words."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections import Counter

from edgeeval.languages import HAN, UNIT, english_words, word_count

_ANY_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`|https?://\S+", re.DOTALL)
_ASKS_LANGUAGES = re.compile(r"translat|languages|scripts|alphabets|翻[译譯]|[语語]言")
_ASKS_ODD_TEXT = re.compile(
    r"punctuation|symbol|morse|regex|regular expression|ascii|emoticon|kaomoji|password|random"
    r"|gibberish|cipher|encod|suffix|abbreviat|keywords|\btags\b|long(?:est)? \w* ?words?"
    r"|without spaces|camel ?case|usernames?|domain names?|tongue.?twister|(?:dna|protein) sequence"
    r"|[标標][点點]|符[号號]|摩[斯尔爾]|正[则則]|[颜顏]文字|密[码碼]|[随隨][机機]|[乱亂][码碼]|生僻|[后後][缀綴]"
)

_EMOTICON = re.compile(r"[:;]-?[()]")
_CLASHING_MARKS = re.compile(
    r"(?=[,;、。] ?[,.;:!?、。]|[.!?:] ?[,;、。]|[!?:] ?\.(?!\.)|[(\[] ?[,;!])"
)
_CODE_LINE = re.compile(
    r"[;{}]$|^(?: {2}|\t|def |class |import |\$ )|\w\(.{0,80}\)$| = ", re.MULTILINE
)
_LATIN_WORD = re.compile(r"(?<![\w'’/.\\-])[A-Za-z]+(?![\w'’/-])", re.ASCII)
_FRAGMENT = re.compile(
    # An English ending on its own, no vowel, or two words run together.
    r"ing|ings|[ts]ions?|ations?|ments?|ness|ly|ed|ous|ible|ity|ities|ize|ized|ful|ance|ence|ive"
    r"|ally|ated|ating|ical|ism|ers|ies|[b-df-hj-np-tv-xz]{3,}|[a-z]{2,}[A-Z][A-Za-z]+"
    r"|[a-z]*(?:q[b-df-hj-np-tv-z]|[jvx][bdfgjkqvwxz]|[bcfgkpwz][qx])[a-z]*"
)
# Those of English, of Chinese, and of languages that share its endings.
_FUNCTION_WORDS = frozenset(
    UNIT.findall(
        """the a an of to and or in on at for with by from as is are was be it that this you i we
        not can your will have if de la le les des et un une du en el los que y der die das und ist
        zu het een van och att og er yang dan di ang ng sa ya na wa
        的了是在和与與或我你不有这這用"""
    )
)
_ENGLISH_SHAPE = re.compile(r"th|sh|ea|ou|ing\b|tion|ment|(?:ed|ly|er|es|al|ty|ive)\b|[a-z][A-Z]")
# A mark that follows no word is only more salad.
_PAUSE = re.compile(r"""(?<=[\w"'”)*%])(?:[.:](?!\w)|[,。、;!?])|#\w|\b\w\) |[|/]|\n+""")
_SALAD_WINDOW = 60
_LETTERS = re.compile(r"(?<![#@])\b[A-Za-z]+|(?<=[^\x00-\x7f])[A-Za-z]+")
# Without the marks of rules, stars and braces, which layout and code do set side by side.
_LOOSE_MARK = re.compile(r"""[-.,:;=/^#()<>'"—]{1,4}""")
_HANGING_DASH = re.compile(r"(?<=[a-z])(?:-{2,}|-(?=[ (]))")
# Longer than any word in ordinary use.
_LONG_WORD = 22
# The bracket of "1)", "a)" or a smile closes nothing.
_NO_BRACKET = re.compile(r"(?<![^\s,;:、。])\w{1,3}\)|[:;]-?\)(?!\S)")

_SPELT_WORD = re.compile(r"(?<![^\W\d_])[A-Za-zÀ-ɏ]{3,}(?![^\W\d_])")
_ENGLISH_WORD = re.compile(r"\b(?:the|this|that|is|was|and|with|for|of|to|you|it)\b")
_FOREIGN_WORD = re.compile(
    r"\b(?:de|la|les?|des|et|une?|el|los|que|il|che|der|die|das|und|het|een|och|og|yang|dan|di|ang"
    r"|ng|ya|na|wa|và|là|của|ve|bir|nie)\b"
)
_LEAST_WORDS = 12
# Sound replies that are full of names or drugs reach about a quarter.
_UNKNOWN = 1 / 3
# Words to a pause, past any written sentence. It then takes fewer non-words to condemn a reply.
_RUN_ON_WORDS, _UNKNOWN_IN_A_RUN_ON = 45, 0.12
_SENTENCE_PAUSE = re.compile(r"\w[.,;:!?](?:\s|$)|\n+")
_STRAY_BRACKETS = 4


def is_garbled(text: str) -> bool:
    """Whether bytes that are not text make up a real part of the reply."""
    # The token limit can cut the last character in two.
    body = text.removesuffix("\ufffd") or text
    bad = sum(
        count
        for char, count in Counter(re.sub(r"\x1b\[[\d;]{0,20}m", "", body)).items()
        if char == "\ufffd"
        or (unicodedata.category(char) in ("Cc", "Co", "Cs") and not char.isspace())
    )
    return bad >= max(3, 0.01 * len(body)) or bad > len(body) / 2


def is_salad(text: str, request: str) -> bool:
    """Whether a reply is a jumble of scripts, marks or words that the prompt did not ask for."""
    prose = _ANY_CODE.sub(" ", text)
    if not _ASKS_LANGUAGES.search(request) and _mixes_scripts(prose):
        return True
    if _ASKS_ODD_TEXT.search(request):
        return False
    checks = (
        _is_mostly_marks,
        _is_fragments,
        _lacks_grammar,
        _is_rare_han,
        _is_run_together,
        _is_loose_marks,
    )
    if _is_only_marks(text) or _is_dashes(prose) or any(check(prose) for check in checks):
        return True
    return len(_CODE_LINE.findall(prose)) < 2 and _is_misspelt(prose, request)


@functools.lru_cache(maxsize=4096)
def _script(char: str) -> str:
    """A letter's script, " " for what joins words and "" for what parts them."""
    if char == " " or unicodedata.category(char).startswith("M"):
        return " "
    script = unicodedata.name(char, "").partition(" ")[0] if char.isalpha() else ""
    # Japanese mixes three scripts, and maths and phonetics borrow from Greek.
    if script.startswith(("HIRAGANA", "KATAKANA", "IDEOGRAPHIC")):
        return "CJK"
    return "" if script in ("GREEK", "MODIFIER") else script


def _mixes_scripts(prose: str) -> bool:
    """Whether the script keeps changing with no punctuation to introduce the change."""
    if len(set(map(_script, set(prose))) - {"", " "}) < 3:
        return False
    runs = [script for script, _ in itertools.groupby(s for s in map(_script, prose) if s != " ")]
    changes = [pair for pair in itertools.pairwise(runs) if all(pair)]
    scripts = {script for pair in changes for script in pair}
    # Latin terms are at home in every script.
    foreign = sum("LATIN" not in pair for pair in changes)
    dense = len(changes) >= max(4, 0.2 * word_count(UNIT.findall(prose)))
    if len(scripts) >= 4:
        return dense and (foreign > 0 or len(changes) >= 10)
    return dense and len(scripts) == 3 and foreign >= 3


def _is_only_marks(text: str) -> bool:
    marks = "".join(text.split())
    if _EMOTICON.fullmatch(marks) or marks in ("[]", "{}"):
        return False
    return all(unicodedata.category(char).startswith("P") or char == "`" for char in marks)


def _is_mostly_marks(prose: str) -> bool:
    """Whether the text is mostly punctuation, of many kinds or in clashing pairs."""
    # Rules and table borders are layout.
    counts = {c: n for c, n in Counter(prose).items() if not c.isspace() and c not in "|-=_*#"}
    kinds = [c for c in counts if unicodedata.category(c).startswith("P") or c in "$^+<>~`"]
    visible, marks = sum(counts.values()), sum(counts[char] for char in kinds)
    if marks < max(10, 0.4 * visible):
        return False
    if marks > 0.9 * visible and len(kinds) >= 8:
        return True
    return len(_CLASHING_MARKS.findall(prose)) >= max(4, 0.12 * marks)


def _is_loose_marks(prose: str) -> bool:
    """Whether marks stand alone, one after another. A sum or a list sets them between words."""
    lines = [line for line in prose.splitlines() if line.count("|") < 2]
    loose = list(map(_LOOSE_MARK.fullmatch, " ".join(lines).split()))
    in_a_row = sum(map(all, itertools.pairwise(loose)))
    return in_a_row >= max(12, 0.3 * len(loose))


def _is_dashes(prose: str) -> bool:
    """Whether hyphens that join nothing hang off its words. A rule or a border touches no word."""
    hanging = _HANGING_DASH.findall(prose)
    if sum(map(len, hanging)) >= max(30, 0.4 * len(prose)):
        return True
    return len(hanging) >= 6 and len(hanging) >= 0.25 * word_count(UNIT.findall(prose))


def _is_fragments(prose: str) -> bool:
    """Whether many of its words are only pieces of words."""
    words = _LATIN_WORD.findall(prose)
    # Code and lists of names are full of words that no dictionary has.
    is_listing = sum(map(prose.count, ",、\n")) > len(words) / 3
    if is_listing or len(_CODE_LINE.findall(prose)) >= 2:
        return False
    fragments = [word for word in set(words) if len(word) < 40 and _is_fragment(word)]
    # Names such as "getItem" abound in sound prose about code.
    weight = sum(1 if word.islower() else 0.5 for word in fragments)
    return weight >= 4 and weight >= 0.25 * word_count(UNIT.findall(prose))


@functools.lru_cache(maxsize=2**14)
def _is_fragment(word: str) -> bool:
    return bool(_FRAGMENT.fullmatch(word))


def _lacks_grammar(prose: str) -> bool:
    """Whether the reply ends in a long run of words with neither pauses nor function words."""
    window = list(UNIT.finditer(prose))[-_SALAD_WINDOW:]
    words = [word[0] for word in window if not word[0].isdigit()]
    if word_count(words) < 20:
        return False
    stretch = prose[window[0].start() :]
    # Function words are known for few languages, so the rest are given the benefit of the doubt.
    english = sum(word.isascii() and bool(_ENGLISH_SHAPE.search(word)) for word in words)
    glue = sum(word.casefold() in _FUNCTION_WORDS for word in words)
    # The longer the run, the less else it takes to flag it.
    is_long = word_count(words) >= _SALAD_WINDOW / 2
    return (
        english >= (0.12 if is_long else 0.25) * word_count(words)
        and glue <= 0.08 * len(words)
        and len(_PAUSE.findall(stretch)) <= 0.08 * len(words)
        and (is_long or len(set(words)) >= 0.85 * len(words))
        and stretch.count(" ") >= english
    )


def _is_run_together(prose: str) -> bool:
    """Whether letters with no function words among them are also run together or recycled."""
    words = _LETTERS.findall(prose)
    letters = "".join(words).casefold()
    # Sound English has about one function word to a dozen letters.
    if sum(word.casefold() in _FUNCTION_WORDS for word in words) > len(letters) / 50:
        return False
    if len(letters) < max(80, word_count(UNIT.findall(prose)) * 3):
        return False
    if len(_CODE_LINE.findall(prose)) >= 2 or prose.count('":') >= 2:
        return False
    if _unopened_brackets(prose) >= 3:
        return True
    # Lists and tables have no function words, and their items may share a stem.
    if sum(map(prose.count, ",、\n|")) > len(letters) / 30:
        return False
    run_together = sum(len(word) for word in words if len(word) >= _LONG_WORD)
    pieces = [letters[start : start + 5] for start in range(len(letters) - 4)]
    return run_together > 0.3 * len(letters) or len(set(pieces)) < 0.7 * len(pieces)


def _unopened_brackets(prose: str) -> int:
    depth = unopened = 0
    for char in _NO_BRACKET.sub("", prose):
        if char in "([{":
            depth += 1
        elif char in ")]}":
            unopened += not depth
            depth = max(0, depth - 1)
    return unopened


def _is_rare_han(prose: str) -> bool:
    han = re.findall(f"[{HAN}]", prose)
    return len(han) >= 12 and sum(not _is_common_han(char) for char in han) > 0.45 * len(han)


@functools.lru_cache(maxsize=4096)
def _is_common_han(char: str) -> bool:
    """Whether it lies in the block of everyday characters that each of these encodings has."""
    return any(
        low <= char.encode(encoding, "ignore") <= high
        for encoding, low, high in (
            ("gb2312", b"\xb0\xa1", b"\xd7\xf9"),
            ("big5", b"\xa4\x40", b"\xc6\x7e"),
            ("euc_jp", b"\xb0\xa1", b"\xcf\xd3"),
        )
    )


def _is_misspelt(prose: str, request: str) -> bool:
    """Whether English is largely non-words, as a badly damaged model often writes it.

    Words that the prompt uses are excused, and so is a list, which may hold only names.
    """
    text = prose.casefold()
    words = [word for word in dict.fromkeys(_SPELT_WORD.findall(text)) if word not in request]
    if len(words) < _LEAST_WORDS or sum(map(text.count, ",、\n|")) > len(words) / 3:
        return False
    english = len(_ENGLISH_WORD.findall(text)) - len(_FOREIGN_WORD.findall(text))
    # Stray brackets mark a salad that has lost even its function words.
    if english <= 0 and abs(text.count("(") - text.count(")")) < _STRAY_BRACKETS:
        return False
    runs_on = len(text.split()) >= _RUN_ON_WORDS * max(1, len(_SENTENCE_PAUSE.findall(text)))
    share = _UNKNOWN_IN_A_RUN_ON if runs_on else _UNKNOWN
    return len(set(words) - english_words()) >= share * len(words)
