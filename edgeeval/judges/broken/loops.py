"""Finds replies that repeat themselves, exactly or with small changes."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from edgeeval.languages import UNIT, word_count

_CLOSED_CODE = re.compile(r"```.*?```", re.DOTALL)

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
    r"\b(?:song|lyric|poem|chorus|chant|rhyme|lullaby|refrain|tongue.?twister)"
    r"|歌|[诗詩]|童[谣謠]|[绕繞]口令"
)

# A syllable or a few words many times in a row, with no pause between the turns.
_STUTTER = re.compile(r"([^\W\d_][^\W\d_]{0,15}(?: [^\W\d_]{1,15}){0,2}? ?)\1{7,}")
# The fewest turns and the longest turn that this pattern allows.
_STUTTER_TURNS, _LONGEST_TURN = 8, 49
_LAYOUT = re.compile(r"[|{}\[\]=<>]")
_ITEM_BREAK = re.compile(r"[\n,;.。、+×*]")
_FREQUENT = frozenset(("the", "a", "and", "of", "的"))
# In words: the ending in which a loop that rephrases itself is looked for.
_ENDING = 48
# In words: a turn this long says something, however often it then comes again.
_SENTENCE = 8
_CHARACTER_LOOP = re.compile(r"([^\s\d|:=_*~#─━═-].{0,11}?)\1{9,}(?s:.{0,12}\Z)?")


def repeats_as_asked(text: str, request: str) -> bool:
    """Whether the prompt asks for repetition, and what the reply repeats most comes from it."""
    if not _ASKS_REPETITION.search(request):
        return False
    counts = Counter(unit for unit in _units(text) if unit != _NUMBER and not unit.isdigit())
    most = max(counts.values(), default=0)
    if most < 3:
        return set(text[-12:]) <= set(request) | {" ", "\n"}
    asked = frozenset(UNIT.findall(request))
    return all(unit in asked for unit, count in counts.items() if count >= most - 1)


def is_loop(text: str, request: str) -> bool:
    """Whether a reply repeats itself. One that was asked for verse may do so more."""
    # A model that closed its code block was not stuck in it.
    text = _CLOSED_CODE.sub(lambda code: f" code{code.start()} ", text)
    units = _units(text)
    verse = bool(_ASKS_VERSE.search(request))
    return (
        _ends_in_character_loop(text)
        or _ends_in_loop(units, text, verse)
        or _is_mostly_repeats(units, verse)
        or _has_long_stutter(units)
        or (
            not verse
            and (
                _stutters(text)
                or _ends_in_few_phrases(units, text)
                or _overuses_a_word(units, text)
            )
        )
    )


def split_at_loop(text: str) -> tuple[str, str]:
    """What a text says besides its loop, and the loop's turn if that is too short to count."""
    run = _CHARACTER_LOOP.search(text)
    # A model may leave a short loop again, and go on with its answer.
    text, turn = _CHARACTER_LOOP.sub(" ", text), run[1] if run else ""
    words = [unit for unit in UNIT.finditer(text) if not unit[0].isdigit()]
    folded = [word[0].casefold() for word in words]
    phrases = list(zip(folded, folded[1:], folded[2:], strict=False))
    for phrase, count in Counter(phrases).most_common(1):
        if count >= 3 and is_loop(text.casefold(), ""):
            first = phrases.index(phrase)
            second = phrases.index(phrase, first + 1)
            start, end = words[first].start(), words[second].start()
            if word_count(folded[first:second]) >= _SENTENCE:
                return text[:end], ""
            return re.sub(r"\s\d+[.)、]\s*\Z", "", text[:start]), text[start:end]
    return text, turn


def _units(text: str) -> list[str]:
    return _without_counter(UNIT.findall(_LIST_NUMBER.sub(f" {_NUMBER} ", text)))


def _without_counter(units: Sequence[str]) -> list[str]:
    """Mask a number that only counts the turns of a sentence, as in "On day 2, rest again"."""
    masked = list(units)
    numbers = [index for index, unit in enumerate(units) if unit.isdecimal() and len(unit) < 5]
    for last, this in itertools.pairwise(numbers):
        if int(units[this]) == int(units[last]) + 1 and word_count(units[last:this]) >= 6:
            masked[last] = masked[this] = _NUMBER
    return masked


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


def _ends_in_loop(units: Sequence[str], text: str, verse: bool) -> bool:
    # The token limit may have cut the last word, or fallen inside the next list number.
    for body in (units, units[:-1]):
        for period, length in _periodic_tails(body):
            turn, turns = body[-period:], length / period
            size = word_count(body[-length:])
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
            elif _NUMBER in turn and word_count(turn) > 2:
                looping = turns >= 3 or (turns > 2.2 and size >= 14)
            else:
                looping = (turns >= 6 and size >= 6 and _NUMBER not in turn) or (
                    size >= 14 and turns > (2.2 if word_count(turn) >= 6 else 3)
                )
            if looping:
                return True
    return False


def _ends_in_character_loop(text: str) -> bool:
    """Whether it ends in a loop that has no words, or that lies within one word."""
    if not any(text.endswith(6 * text[-period:]) for period in range(1, 13)):
        return False
    for period, length in _periodic_tails(text):
        turn, whole = text[-period:], length == len(text)
        if period > 12 or (UNIT.search(turn) and not (turn.isascii() and turn.isalnum())):
            continue
        if set(turn) <= _RULE_CHARACTERS:
            # A rule has a line to itself.
            in_line = "\n" not in turn and text[: len(text) - length][-1:] not in "\n|"
            needed = 16 if whole else 60 if in_line else 160
        elif turn in ("?", ",", "。", "+"):
            needed = 16 if whole else 20
        else:
            needed = 16 if whole and not turn.isdigit() else 40
        if length >= max(needed, 6 * period):
            return True
    return False


def _is_mostly_repeats(units: Sequence[str], verse: bool) -> bool:
    """Whether it holds a loop whose turns vary a little, or that the model leaves in the end."""
    words = [unit for unit in units if not unit.isdigit()]
    if word_count(words) < 30 or len(words) < 0.8 * len(units):
        return False
    # Five words or ten characters, which is more than the stem of a parallel list.
    width = round(5 * len(words) / word_count(words))
    phrases = [tuple(words[start : start + width]) for start in range(len(words) - width + 1)]
    variety = len(set(phrases)) / len(phrases)
    if verse or variety >= 0.5:
        return variety < 0.2
    # Between the two, it takes a whole sentence that comes a third time.
    sentences = Counter(zip(*(words[start:] for start in range(3 * width)), strict=False))
    return variety < 0.3 or max(sentences.values()) >= 3


def _has_long_stutter(units: Sequence[str]) -> bool:
    """Whether one word comes dozens of times in a row, even if the model then recovers."""
    # Any run of 30 holds two neighbours of this sample.
    if not any(one == other for one, other in itertools.pairwise(units[::15])):
        return False
    return any(
        sum(1 for _ in run) >= 30 and not unit.isdigit() for unit, run in itertools.groupby(units)
    )


def _stutters(text: str) -> bool:
    """Whether it holds a shorter stutter, even inside a word, that is not laughter."""
    return _may_stutter(text) and any(
        len(run[0].encode()) >= 40 and not _INTERJECTION.match(run[1]) and len(set(run[1])) > 1
        for run in _STUTTER.finditer(text)
    )


def _may_stutter(text: str) -> bool:
    """A quick test before the slow pattern: a stutter equals itself moved along by one turn."""
    low_bytes = text.encode("utf-32-le", "surrogatepass")[::4]
    whole = int.from_bytes(low_bytes, "little")
    return any(
        bytes((_STUTTER_TURNS - 1) * turn)
        in (whole ^ (whole >> 8 * turn)).to_bytes(len(low_bytes), "little")
        for turn in range(2, _LONGEST_TURN + 1)
    )


def _overuses_a_word(units: Sequence[str], text: str) -> bool:
    """Whether one word makes up a fifth of the reply, and not as the stem of a list's items."""
    words = [unit for unit in units if unit != _NUMBER and not unit.isdigit()]
    if word_count(words) < 18 or len(_LAYOUT.findall(text)) > 8:
        return False
    [(word, count)] = Counter(words).most_common(1)
    if count < max(10, 0.2 * len(words)) or _INTERJECTION.fullmatch(word) or word in _FREQUENT:
        return False
    # A list, a sum or a run of parallel clauses has its stem once or twice to an item.
    return count > 2 * len(_ITEM_BREAK.split(text))


def _ends_in_few_phrases(units: Sequence[str], text: str) -> bool:
    """Whether the ending keeps rearranging a few phrases."""
    if not units:
        return False
    per_word = len(units[-_ENDING:]) / word_count(units[-_ENDING:])
    ending = units[-round(_ENDING * per_word) :]
    numbers = sum(map(str.isdigit, ending))
    if word_count(ending) < 20 or numbers > 0.1 * len(ending):
        return False
    # Tables and code repeat their cells by right.
    if len(_LAYOUT.findall(text[-300:])) > 8:
        return False
    width = round(2 * per_word)
    phrases = list(zip(*(ending[start:] for start in range(width)), strict=False))
    return len(set(phrases)) < 0.36 * len(phrases)
