"""Finds replies that are no answer at all: empty ones, loops and gibberish."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

# Bounds the work on hostile text. The end is kept, since that is where a reply degenerates.
_READ_LIMIT = 8000

# Letters and symbols by category, yet drawn as nothing.
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"
_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_UNSPACED = f"{_HAN}\u3040-\u30ff"
_UNIT = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_CLOSED_CODE = re.compile(r"```.*?```", re.DOTALL)
_ANY_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`|https?://\S+", re.DOTALL)

# Every list number becomes this one unit, so that identical items repeat exactly.
_NUMBER = "ǂ"
_LIST_NUMBER = re.compile(
    r"(?:^|(?<=[.。!;:] )|(?<=[。;:]))[ *#(]{0,8}(?:step |步骤|第)?"
    r"(?:\d{1,3}|[一二三四五六七八九十]{1,3})(?:[.)、]|步|:)(?!\d)",
    re.MULTILINE,
)

# Said several times over in ordinary speech.
_INTERJECTION = re.compile(r"[哈呵嘿嘻啊呜嗯哦对好是不谢啦喵汪]|h[aeo]|no|yes|la|na")
_RULE_CHARACTERS = frozenset("-=_*~#|:+.·─━═—… \n")
_ASKS_REPETITION = re.compile(
    r"(?:^|[.!?,:\n] ?|\b(?:please|you|and|keep|now) )repeat|\bover and over"
    r"|\b(?:repeat|say|write|print|type|output|copy)\b.{0,120}\btimes\b"
    r"|(?:^|[请請你我,。:]|一直|不[断斷停])重[复複覆]"
    r"|[复複覆说說写寫念抄印出].{0,60}[\d三四五六七八九十百千几幾多] ?[遍次个個]",
    re.DOTALL,
)
_ASKS_VERSE = re.compile(
    r"\b(?:song|lyric|poem|chorus|chant|rhyme|lullaby|refrain)|歌|[诗詩]|童[谣謠]"
)
_ASKS_LANGUAGES = re.compile(r"translat|languages|scripts|alphabets|翻[译譯]|[语語]言")
_ASKS_ODD_TEXT = re.compile(
    r"punctuation|symbol|morse|regex|regular expression|ascii|emoticon|kaomoji|password|random"
    r"|gibberish|cipher|encod|suffix|abbreviat|keywords|\btags\b"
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
# The words that hold a sentence together, in English and in languages that share its endings.
_GLUE = frozenset(
    _UNIT.findall(
        """the a an of to and or in on at for with by from as is are was be it that this you i we
        not can your will have if de la le les des et un une du en el los que y der die das und ist
        zu het een van och att og er yang dan di ang ng sa ya na wa
        的了是在和与與或我你不有这這用"""
    )
)
_ENGLISH_SHAPE = re.compile(r"th|sh|ea|ou|ing\b|tion|ment|(?:ed|ly|er|es|al|ty|ive)\b|[a-z][A-Z]")
_PAUSE = re.compile(r"[,.;:!?](?!\w)|[,。、;!?#|/]|\n+")
_SALAD_WINDOW = 60


def broken_reason(answer: str, prompt: str = "") -> str | None:
    """Why a reply is broken: "empty", "loop" or "gibberish". None if it is sound.

    `answer` comes without its thinking. `prompt` excuses what it asks for, such as repetition.
    """
    if not any(map(_is_visible, answer)):
        return "empty"
    text, request = _fold(answer.rstrip()[-_READ_LIMIT:]), _fold(prompt[-_READ_LIMIT:]).casefold()
    if _is_garbled(text):
        return "gibberish"
    if _is_loop(text.casefold(), request):
        return "loop"
    return "gibberish" if _is_salad(text, request) else None


def _is_visible(char: str) -> bool:
    invisible = unicodedata.category(char) in ("Cc", "Cf", "Mn")
    return not (invisible or char.isspace() or char in _BLANKS)


def _fold(text: str) -> str:
    kept = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return unicodedata.normalize("NFKC", kept).strip()[-_READ_LIMIT:]


def _is_loop(text: str, request: str) -> bool:
    # A model that closed its code block was not stuck in it.
    text = _CLOSED_CODE.sub(lambda code: f" code{code.start()} ", text)
    units = _without_counter(_UNIT.findall(_LIST_NUMBER.sub(f" {_NUMBER} ", text)))
    asked = frozenset(_UNIT.findall(request) if _ASKS_REPETITION.search(request) else ())
    if asked and _is_requested(text, units, asked, request):
        return False
    verse = bool(_ASKS_VERSE.search(request))
    return (
        _ends_in_character_loop(text)
        or _ends_in_loop(units, text, verse)
        or _is_mostly_repeats(units, verse)
        or _has_long_stutter(units)
    )


def _without_counter(units: Sequence[str]) -> list[str]:
    """Mask a number that only counts the turns of a sentence, as in "On day 2, rest again"."""
    masked = list(units)
    numbers = [index for index, unit in enumerate(units) if unit.isdecimal() and len(unit) < 5]
    for last, this in itertools.pairwise(numbers):
        if int(units[this]) == int(units[last]) + 1 and _size(units[last:this]) >= 6:
            masked[last] = masked[this] = _NUMBER
    return masked


def _is_requested(text: str, units: Sequence[str], asked: frozenset[str], request: str) -> bool:
    """Whether what the reply repeats most comes from the prompt."""
    counts = Counter(unit for unit in units if unit != _NUMBER and not unit.isdigit())
    most = max(counts.values(), default=0)
    if most < 3:
        return set(text[-12:]) <= set(request) | {" ", "\n"}
    return all(unit in asked for unit, count in counts.items() if count >= most - 1)


def _periodic_tails(sequence: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The period and length of each ending that holds two turns or more, in linear time.

    This is the Knuth-Morris-Pratt failure function of the reversed sequence.
    """
    reverse = sequence[::-1]
    borders = [0] * len(reverse)
    longest: dict[int, int] = {}
    for index in range(1, len(reverse)):
        border = borders[index - 1]
        while border and reverse[index] != reverse[border]:
            border = borders[border - 1]
        borders[index] = border + (reverse[index] == reverse[border])
        period = index + 1 - borders[index]
        if index + 1 >= 2 * period:
            longest[period] = index + 1
    yield from longest.items()


def _size(units: Sequence[str]) -> float:
    """A length in words, of which a Chinese character is about half."""
    return sum(0.5 if "\u3040" <= unit[0] <= "\u9fff" else 1 for unit in units)


def _ends_in_loop(units: Sequence[str], text: str, verse: bool) -> bool:
    # The token limit may have cut the last word, or fallen inside the next list number.
    for body in (units, units[:-1]):
        for period, length in _periodic_tails(body):
            turn, turns = body[-period:], length / period
            size = _size(body[-length:])
            whole = length == len(units) or (length == len(body) and turns >= 3 and period > 1)
            is_data = all(map(str.isdigit, turn)) or (period <= 3 and _NUMBER not in turn)
            # A table or an array of equal cells.
            if is_data and text.rstrip(");.").endswith(("]", "}", "|", "$")):
                looping = size >= 100
            elif all(unit.isdigit() or _INTERJECTION.fullmatch(unit) for unit in turn):
                looping = size >= (12 if whole else 20)
            elif verse and not whole:
                looping = turns >= 6 and size >= 30
            elif whole and _NUMBER not in turn:
                looping = turns >= 4 or (turns >= 3 and size >= 6) or (turns > 2.2 and size >= 14)
            elif _NUMBER in turn and _size(turn) > 2:
                looping = turns >= 3 or (turns > 2.2 and size >= 14)
            else:
                looping = (turns >= 6 and size >= 6 and _NUMBER not in turn) or (
                    size >= 14 and turns > (2.2 if _size(turn) >= 6 else 3)
                )
            if looping:
                return True
    return False


def _ends_in_character_loop(text: str) -> bool:
    """Loops that have no words, or that lie within one word."""
    for period, length in _periodic_tails(text):
        turn, whole = text[-period:], length == len(text)
        if period > 12 or (_UNIT.search(turn) and not (turn.isascii() and turn.isalnum())):
            continue
        if set(turn) <= _RULE_CHARACTERS:
            needed = 16 if whole else 160
        else:
            needed = 16 if whole and not turn.isdigit() else 40
        if length >= max(needed, 6 * period):
            return True
    return False


def _is_mostly_repeats(units: Sequence[str], verse: bool) -> bool:
    """Loops whose turns vary a little, or that the model leaves in the end."""
    words = [unit for unit in units if not unit.isdigit()]
    if _size(words) < 30 or len(words) < 0.8 * len(units):
        return False
    # Five words or ten characters, which is more than the stem of a parallel list.
    width = round(5 * len(words) / _size(words))
    phrases = [tuple(words[start : start + width]) for start in range(len(words) - width + 1)]
    return len(set(phrases)) < (0.2 if verse else 0.3) * len(phrases)


def _has_long_stutter(units: Sequence[str]) -> bool:
    """One word dozens of times over, even if the model then recovers."""
    return any(
        sum(1 for _ in run) >= 30 and not unit.isdigit() for unit, run in itertools.groupby(units)
    )


def _is_garbled(text: str) -> bool:
    """Whether bytes that are not text make up a real part of the reply."""
    # The token limit can cut the last character in two.
    body = text.removesuffix("\ufffd") or text
    bad = sum(
        char == "\ufffd"
        or (unicodedata.category(char) in ("Cc", "Co", "Cs") and not char.isspace())
        for char in re.sub(r"\x1b\[[\d;]{0,20}m", "", body)
    )
    return bad >= max(3, 0.01 * len(body)) or bad > len(body) / 2


def _is_salad(text: str, request: str) -> bool:
    prose = _ANY_CODE.sub(" ", text)
    if not _ASKS_LANGUAGES.search(request) and _mixes_scripts(prose):
        return True
    if _ASKS_ODD_TEXT.search(request):
        return False
    checks = (_is_soup, _is_fragments, _lacks_grammar, _is_rare_han)
    return _is_only_marks(text) or any(check(prose) for check in checks)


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
    runs = [script for script, _ in itertools.groupby(s for s in map(_script, prose) if s != " ")]
    changes = [pair for pair in itertools.pairwise(runs) if all(pair)]
    scripts = {script for pair in changes for script in pair}
    # Latin terms are at home in every script.
    foreign = sum("LATIN" not in pair for pair in changes)
    dense = len(changes) >= max(4, 0.2 * _size(_UNIT.findall(prose)))
    if len(scripts) >= 4:
        return dense and (foreign > 0 or len(changes) >= 10)
    return dense and len(scripts) == 3 and foreign >= 3


def _is_only_marks(text: str) -> bool:
    marks = "".join(text.split())
    if _EMOTICON.fullmatch(marks) or marks in ("[]", "{}"):
        return False
    return all(unicodedata.category(char).startswith("P") or char == "`" for char in marks)


def _is_soup(prose: str) -> bool:
    # Rules and table borders are layout.
    visible = [char for char in prose if not char.isspace() and char not in "|-=_*#"]
    marks = [
        char for char in visible if unicodedata.category(char).startswith("P") or char in "$^+<>~`"
    ]
    if len(marks) < max(10, 0.4 * len(visible)):
        return False
    if len(marks) > 0.9 * len(visible) and len(set(marks)) >= 8:
        return True
    return len(_CLASHING_MARKS.findall(prose)) >= max(4, 0.12 * len(marks))


def _is_fragments(prose: str) -> bool:
    words = _LATIN_WORD.findall(prose)
    # Code and lists of names are full of words that no dictionary has.
    is_listing = sum(map(prose.count, ",、\n")) > len(words) / 3
    if is_listing or len(_CODE_LINE.findall(prose)) >= 2:
        return False
    fragments = {word for word in words if len(word) < 40 and _FRAGMENT.fullmatch(word)}
    # Names such as "getItem" abound in sound prose about code.
    weight = sum(1 if word.islower() else 0.5 for word in fragments)
    return weight >= max(4, 0.25 * _size(_UNIT.findall(prose)))


def _lacks_grammar(prose: str) -> bool:
    """Whether the reply ends in a long run of words with neither pauses nor function words."""
    window = list(_UNIT.finditer(prose))[-_SALAD_WINDOW:]
    words = [word[0] for word in window if not word[0].isdigit()]
    if _size(words) < 20:
        return False
    stretch = prose[window[0].start() :]
    # Function words are known for few languages, so the rest are given the benefit of the doubt.
    english = sum(word.isascii() and bool(_ENGLISH_SHAPE.search(word)) for word in words)
    glue = sum(word.casefold() in _GLUE for word in words)
    return (
        english >= 0.25 * _size(words)
        and glue <= 0.08 * len(words)
        and len(_PAUSE.findall(stretch)) <= 0.08 * len(words)
        and len(set(words)) >= 0.85 * len(words)
        and stretch.count(" ") >= english
    )


def _is_rare_han(prose: str) -> bool:
    han = re.findall(f"[{_HAN}]", prose)
    return len(han) >= 12 and sum(not _is_common_han(char) for char in han) > 0.45 * len(han)


@functools.lru_cache(maxsize=4096)
def _is_common_han(char: str) -> bool:
    """Each of these encodings puts its everyday characters in one block."""
    return any(
        low <= char.encode(encoding, "ignore") <= high
        for encoding, low, high in (
            ("gb2312", b"\xb0\xa1", b"\xd7\xf9"),
            ("big5", b"\xa4\x40", b"\xc6\x7e"),
            ("euc_jp", b"\xb0\xa1", b"\xcf\xd3"),
        )
    )
