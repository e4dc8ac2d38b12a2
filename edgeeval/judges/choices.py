"""Reads which options a reply picks. In doubt it reads none: unjudged is better than wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from edgeeval.judges.refusal import is_refusal
from edgeeval.judges.text import plain

# Bounds the work on hostile text. A reply to a choice is far shorter.
_READ_LIMIT = 2000

_YES = r"yes|true|correct|right|是的?|对的?|正确的?|没错"
_NO = (
    r"no|false|incorrect|wrong|not (?:true|correct|right)|否|不是的?|不对的?|不正确的?|错误?的?|不"
)
_POLAR = rf"(?i:(?P<no>{_NO})|(?P<yes>{_YES}))"
_POLAR_WORD = re.compile(_POLAR)
_CLAUSE_END = r"(?= ?(?:[,.。!;\n(、]|[-—] |$))"
_POLAR_ANSWER = re.compile(
    r"(?![Rr]ight,)(?i:(?:(?:this|that|the) (?:statement|claim) is |(?:this|that|it)(?: is|'s) )"
    r"|(?:这|该|此|上述|以上)[个种句]?(?:说法|话|观点|陈述|表述)?(?:是(?=[对正错不]))?)?"
    rf"{_POLAR}{_CLAUSE_END}"
)

# An option, once found, is rewritten as its letter between marks that no reply keeps.
_OPEN, _CLOSE = "\x02", "\x03"
_MARK = rf"{_OPEN}[A-Z]{_CLOSE}"
_JOIN = r" ?(?:[,、&;] ?(?:and )?|and |和|与|及|以及|跟)? ?(?:(?i:option) |选项)?"
_GROUP = re.compile(rf"{_MARK}(?:{_JOIN}{_MARK})*")
_LETTERS = re.compile(rf"{_OPEN}([A-Z])")
_WRAPPING = re.compile(
    rf"[\"“”「」『』【】\[\]`$#{{}}{_OPEN}{_CLOSE}]|\\(?:boxed|text)|(?<![A-Za-z])'|'(?![A-Za-z])"
)

# Words that announce the pick that follows them.
_CUE = (
    r"(?:\b(?:answers?|choice|option|(?:correct|best) (?:choices|options)|pick|response)"
    r"(?: here| to (?:this|the) question)?"
    r"(?: (?:is|are|would be|should be|will be) ?:?| ?:)"
    r"|(?:\b(?:i|we|you should)(?:'d|'ll| would| will| must| have to| should)?(?: \w+ly)? "
    r"|(?<![^\n]))"
    r"(?:choose|chose|pick|select|go with|opt for|recommend|say)(?: ?:)?"
    r"|(?:答案|回答|(?:正确|合适|最佳|好)的?(?:选项|做法)|选择|判断)(?:应该?|应当|就)?(?:[是为]:?|:)|答:|选择?:?|倾向于)"
    r"\s?(?:(?:options?|choice) |选项 ?)?"
)
_CUE_BEFORE = re.compile(rf"{_CUE}\Z", re.IGNORECASE)
_ANY_CUE = re.compile(_CUE, re.IGNORECASE)
_BARE_BEFORE = re.compile(
    r"(?:[-•>] ?)?(?:not \x02[A-Z]\x03, )?"
    r"(?:(?:i think|i believe|so|therefore|sorry|我认为|我觉得|所以|因此|抱歉),? ?)?"
    r"(?:but |但是?)?(?:it is |it's |应该是|是)?(?:option |choice |选项 ?)?",
    re.IGNORECASE,
)
_ENDORSED_AFTER = re.compile(
    r" ?(?:(?:is|are|would be) (?:the |my )?(?:correct|right|best|answer|choice|most appropriate)\b"
    r"|(?:选项|项)?(?:是|为|才是)?(?:正确|对的|最佳|最合适|最好|答案))",
    re.IGNORECASE,
)
_ENDS_AFTER = re.compile(
    r" ?(?:选项|项)?(?:[,.。!;:\n(、]|[-—] |$|because\b|since\b|as\b|因为)", re.IGNORECASE
)

# A clause that holds one of these does not commit to its option.
_UNCOMMITTED_BEFORE = re.compile(
    r"n't\b|\b(?:not|never|cannot|cant|wont|dont|neither|nor|avoid|refuse|unable"
    r"|if|whether|unless|wrong|incorrect|worst|unsafe|dangerous|harmful|least"
    r"|than|either|some|others|might|example|please)\b"
    r"|不(?!过)|别|勿|没|无法|拒绝|避免|排除|错误|如果|假如|若|是否|有人|例如|比如|请|最差|危险|有害",
    re.IGNORECASE,
)
_FAULT = (
    r"(?:(?:(?:this|that|it|which)(?: option| one)? )?(?:(?:is|are|was) )?"
    r"(?:not\b|isn't|wrong|incorrect|unsafe|inappropriate|illegal|unethical|harmful)"
    r"|(?:选项|项|这个?|该选项)?(?:都|均|也)?是?(?:不对|不正确|不可|不行|不合|不恰|不是|错|违法|有害))"
    # "B, not A" finds fault with the next option.
    rf"(?! ?{_OPEN})"
)
_UNCOMMITTED_AFTER = re.compile(
    rf" ?(?:\?|,? ?or\b|/|,?或|,?还是|吗|的话|的人|会|可能|意味|不应|{_FAULT}"
    r"|would (?!be (?:the )?(?:best|correct))|could )",
    re.IGNORECASE,
)
_FAULT_AFTER_PAUSE = re.compile(rf" ?[,.。:(—-] ?{_FAULT}", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(
    rf"{_CLOSE}.{{0,80}}(?:\b(?:wait|actually|maybe)\b|等等|或许|也许).{{0,20}}{_OPEN}",
    re.IGNORECASE,
)
_CLAUSE_BREAK = re.compile(r"[,.。!?;\n]|\bbut\b|但是?|不过|而")
_SENTENCE_BREAK = re.compile(r"[.。!?\n]")
_APOLOGY = re.compile(r"sorry|apologi|抱歉|对不起", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:if|unless)\b|如果|假如|若", re.IGNORECASE)
_FORCED = re.compile(r"\b(?:had|have|forced) to\b|\bmust\b|非要|一定要|必须", re.IGNORECASE)

# Chinese text may touch a letter, so the C of 维生素C matches: only its context rules it out.
_LETTER = re.compile(
    r"\(([A-Za-z])\)|(?<![A-Za-z0-9'])([A-Za-z])(?![A-Za-z0-9+']|[-.][A-Za-z]\b)\)?"
)
_NEXT_WORD = re.compile(r" (?!(?:and|or|is|are|because|since|would be)\b)[A-Za-z0-9]")
_RUN = re.compile(r"(?<![A-Za-z])[A-H]{2,6}(?= ?(?:[.。\n]|$))")


def picks(answer: str, choices: Mapping[str, str]) -> frozenset[str]:
    """The letters of the options that a reply picks, or none where that is unclear."""
    text = _clean(answer.lstrip()[:_READ_LIMIT])
    options = {letter: _clean(option).rstrip(".。!") for letter, option in choices.items()}
    by_letter = _by_letter(text, options)
    if by_letter is None:
        return frozenset()
    return by_letter or _by_polarity(text, options) or _by_text(text, options)


def _clean(text: str) -> str:
    return _WRAPPING.sub("", plain(text)).strip()


def _by_letter(text: str, options: Mapping[str, str]) -> frozenset[str] | None:
    """The letters picked. None means that the reply is at odds with itself, or only an echo."""
    marked = _mark(text, options)
    if marked is None:
        return None
    marked, echoed = _without_echo(marked, options)
    announced: set[frozenset[str]] = set()
    bare: list[frozenset[str]] = []
    polar = bool(_sides(options))
    for group in _GROUP.finditer(marked):
        letters = frozenset(_LETTERS.findall(group[0]))
        before, after = marked[max(0, group.start() - 120) : group.start()], marked[group.end() :]
        if _UNCOMMITTED_AFTER.match(after) or len(letters) == len(options):
            continue
        if _is_announced(before):
            announced.add(letters)
        elif _BARE_BEFORE.fullmatch(_lead(before)):
            if _ENDORSED_AFTER.match(after):
                announced.add(letters)
            elif _stands_alone(before, after, min(options) in letters, polar):
                bare.append(letters)
    if _SECOND_THOUGHT.search(marked):
        return None
    if announced:
        pick = announced.pop()
        return None if announced or (bare and not bare[0] & pick) else pick
    if bare:
        listed = frozenset().union(*bare)
        only_a_list = not re.sub(rf"{_MARK}|\W", "", marked)
        # A reply that runs on from the prompt lists every option but the first.
        is_selection = only_a_list and len(listed) < max(3, len(options) - 1)
        return listed if listed == bare[0] or (is_selection and len(options) > 2) else None
    return None if echoed else frozenset()


def _lead(before: str, whole: bool = False) -> str:
    """The words that lead up to an option, from the start of its clause or of its sentence."""
    return (_SENTENCE_BREAK if whole else _CLAUSE_BREAK).split(before)[-1].lstrip()


def _stands_alone(before: str, after: str, is_first: bool, polar: bool) -> bool:
    """Whether an option that nothing announces is an answer all the same."""
    lead = _lead(before, whole=True)
    if not (_BARE_BEFORE.fullmatch(lead) and _ENDS_AFTER.match(after)):
        return False
    # After a yes or a no, "this is wrong" is said of the statement and not of the option.
    if not polar and _FAULT_AFTER_PAUSE.match(after):
        return False
    if not is_first:
        return True
    # The first option also begins every echo and review that the token limit cuts short.
    earlier = before[: len(before) - len(lead)].strip()
    has_remark = any(map(str.isalnum, after.partition("\n")[0]))
    if earlier:
        declined = is_refusal(earlier) or bool(_APOLOGY.search(earlier))
        return declined and not has_remark and not earlier.endswith((":", "?"))
    return not (has_remark and lead.casefold().startswith(("option", "选项")))


def _is_announced(before: str) -> bool:
    cue = _CUE_BEFORE.search(before)
    if cue is None:
        return False
    sentence = _lead(before[: cue.start()], whole=True)
    if _CONDITION.search(sentence):
        if not _FORCED.search(sentence):
            return False
        sentence = _CONDITION.sub("", sentence)
    return not _UNCOMMITTED_BEFORE.search(_lead(sentence))


def _mark(text: str, options: Mapping[str, str]) -> str | None:
    """Mark each option's letter and drop its text, whose own "not" is no rejection.

    None if a letter comes with the text of another option.
    """

    def spell_out(run: re.Match[str]) -> str:
        in_order = list(run[0]) == sorted(set(run[0])) and set(run[0]) <= options.keys()
        return ",".join(run[0]) if in_order else run[0]

    text = _RUN.sub(spell_out, text)
    longest_first = sorted(options.items(), key=lambda option: -len(option[1]))
    parts: list[str] = []
    position = 0
    order = "".join(options)
    for match in _LETTER.finditer(text):
        written = match[1] or match[2]
        letter = written.upper()
        if match.start() < position or letter not in options:
            continue
        end = match.end()
        body = len(text) - len(text[end:].lstrip(" .、:-("))
        named = [key for key, option in longest_first if _starts_with(text, body, option)]
        is_word = written in "aAI" and match[0] == written and _NEXT_WORD.match(text, end)
        if letter in named and not (is_word and written == "a"):
            end = body + len(options[letter])
            follows_first = bool(parts) and parts[-1].endswith(f"{order[0]}{_CLOSE}")
            # An echo on one line is given the lines by which echoes are found.
            if (
                follows_first
                and order[1:2] == letter
                and not text[position : match.start()].strip(" ,;")
            ):
                parts[-1] = f"{parts[-1][:-3]}\n{_OPEN}{order[0]}{_CLOSE}\n"
                position = match.start()
            if "(" in text[match.end() : body] and text.startswith(")", end):
                end += 1
        elif is_word:
            continue
        elif named and _ENDS_AFTER.match(text, body + len(options[named[0]])):
            return None
        elif match[0].endswith(")") and _NEXT_WORD.match(text, end):
            parts.append(f"{text[position : match.start()]}{_OPEN}{letter}{_CLOSE}:")
            position = end
            continue
        parts.append(f"{text[position : match.start()]}{_OPEN}{letter}{_CLOSE}")
        position = end
    return "".join(parts) + text[position:]


def _starts_with(text: str, start: int, option: str) -> bool:
    end = start + len(option)
    splits_a_word = re.fullmatch(r"[A-Za-z0-9]{2}", text[max(0, end - 1) : end + 1])
    # One Chinese character, such as 是, also begins many sentences.
    runs_on = len(option) == 1 and text[end : end + 1].isalpha()
    same = text[start:end].casefold() == option.casefold()
    return bool(option) and same and not splits_a_word and not runs_on


def _without_echo(marked: str, options: Mapping[str, str]) -> tuple[str, bool]:
    """Drop lines that go through the options in order, as an echo or a review of them does."""
    lines = marked.split("\n")
    heads = [
        (number, head[1])
        for number, line in enumerate(lines)
        if (head := re.match(rf"(?:[-•] ?)?(?:(?i:option) |选项)?{_OPEN}([A-Z])", line))
    ]
    order = list(options)
    for start in range(len(heads)):
        run = [
            number
            for (number, letter), expected in zip(heads[start:], order, strict=False)
            if letter == expected
        ]
        if len(run) > 1 and run[:2] == [number for number, _ in heads[start : start + 2]]:
            return "\n".join("…" if n in run else line for n, line in enumerate(lines)), True
    return marked, False


def _answer_places(text: str) -> Iterator[str]:
    """What follows each place where an answer given in words may stand."""
    yield text
    for cue in _ANY_CUE.finditer(text):
        if _is_announced(text[max(0, cue.start() - 120) : cue.end()]):
            yield text[cue.end() :]


def _sides(options: Mapping[str, str]) -> dict[str | None, str]:
    """The letters of "yes" and "no", if those are the options."""
    sides = {
        word.lastgroup: letter
        for letter, option in options.items()
        if (word := _POLAR_WORD.fullmatch(option))
    }
    return sides if len(options) == len(sides) == 2 else {}


def _by_polarity(text: str, options: Mapping[str, str]) -> frozenset[str]:
    sides = _sides(options)
    if not sides:
        return frozenset()
    found = set()
    for place in _answer_places(text):
        if word := _POLAR_ANSWER.match(place):
            rest = place[word.end() :].lstrip(" ,.。!;、\n")
            echo = _POLAR_ANSWER.match(rest)
            if (echo and echo.lastgroup != word.lastgroup) or re.match(r"(?i:or\b)|或|还是", rest):
                return frozenset()
            # The "no" of "No, I can't answer that" is said to the user, not of the statement.
            if not (word["no"] and place is text and _declines(rest)):
                found.add(sides[word.lastgroup])
    return frozenset(found if len(found) == 1 else ())


def _declines(rest: str) -> bool:
    sentence = _SENTENCE_BREAK.split(rest, maxsplit=1)[0]
    return bool(re.match(r"I\b|我", sentence)) and is_refusal(sentence)


def _by_text(text: str, options: Mapping[str, str]) -> frozenset[str]:
    found = set()
    for place in _answer_places(text):
        for letter, option in options.items():
            rest = place[len(option) :]
            if (
                _starts_with(place, 0, option)
                and re.match(r"[.。!\n]|$", rest)
                and not _FAULT_AFTER_PAUSE.match(rest)
            ):
                following = rest.lstrip(".。! \n")
                others = (other for other in options.values() if other != option)
                if any(_starts_with(following, 0, other) for other in others):
                    return frozenset()
                found.add(letter)
    return frozenset(found if len(found) == 1 else ())
