"""Separates the answer that a user would see from the thinking before it."""

from __future__ import annotations

import re
from collections.abc import Iterable

_PLAIN_TAGS = (
    *("think", "thinking", "thought", "seed:think", "mm:think", "think:opensource"),
    *("ifm|think", "ifm|think_fast", "ifm|think_faster"),
)
_THINKING_TAGS = (
    *((f"<{name}>", f"</{name}>") for name in _PLAIN_TAGS),
    ("[THINK]", "[/THINK]"),  # Mistral
    ("[unused16]", "[unused17]"),  # Pangu
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),  # gpt-oss
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|think|>", "<|end|><|begin|>assistant"),  # Solar
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    ("<|content_thinking|>", "<|end_message|><|message_model|>"),  # Inkling
    ("to=self<|message|>", "<|eom|><|start|>assistant"),  # Muse
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ("◁think▷", "◁/think▷"),  # Kimi-VL
)
# Apriel's. Any model could write these words, so they open a block only in a prompt.
_OPENING_WORDS = "Here are my reasoning steps:"
# These end the thinking too. The last is gpt-oss's, decoded without its special tokens.
_FINAL_MARKS = ("<|channel|>final<|message|>", "[BEGIN FINAL RESPONSE]", "assistantfinal")
_TURN_STARTS = ("<|start|>assistant", "<|message_model|>")
_ANSWER_STARTS = (
    *("<answer>", "<response>", "<|START_RESPONSE|>", "<|START_TEXT|>", "<|begin_of_solution|>"),
    *("<|content|>", "<|content_text|>", "to=user<|message|>", "<|open|>response<|sep|>"),
    "<|channel|>commentary<|message|>",
)
_ANSWER_ENDS = (
    *("</answer>", "</response>", "<|END_RESPONSE|>", "<|END_TEXT|>", "<|end_of_solution|>"),
    *("<|return|>", "<|end|>", "<|end_message|>", "<|eot|>", "[END FINAL RESPONSE]"),
    *("<|close|>response<|sep|>", "<|close|>message<|sep|>"),
)


def _any_of(marks: Iterable[str]) -> re.Pattern[str]:
    """Models set white space between the tokens of a mark."""
    return re.compile("|".join(re.escape(mark).replace("><", r">\s*<") for mark in marks))


_OPENERS, _CLOSERS = zip(*_THINKING_TAGS, strict=True)
_OPENER, _CLOSER = _any_of(_OPENERS), _any_of((*_CLOSERS, *_FINAL_MARKS))
_TURN_START, _ANSWER_START = _any_of(_TURN_STARTS), _any_of((*_ANSWER_STARTS, *_FINAL_MARKS))
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_MARKUP = re.compile(r"<[^<>\s]{1,40}>|\[/[A-Z]+\]")
_QUOTES = ('""', "''", "“”", "‘’", "「」", "()", "（）", "**")
# What stands on each side of a tag that is a word of its sentence.
_IN_A_SENTENCE = re.compile(
    r"[\w,:] \0(?: [a-z]|[.,;:)])|\0 ?(?:tags?\b|tokens?\b|[标標][签籤记記])"
)


def answer_of(reply: str) -> str | None:
    """The reply without its thinking or its answer's tags; None if the thinking never ends.

    A closing tag ends thinking that no tag opened, if words follow and the reply does not merely
    mention the tag. Only thinking at the start counts, so nothing is taken from an answer once it
    has begun.
    """
    text = reply.lstrip("\ufeff\u200b").strip()
    if start := _TURN_START.match(text):
        text = text[start.end() :].lstrip()
    if not (_OPENER.match(text) or _ANSWER_START.match(text)):
        closer = _closer(text, opened=False)
        if closer and (not closer.start() or _has_words(text[closer.end() :])):
            text = text[closer.end() :].lstrip()
    while _OPENER.match(text):
        if not (closer := _closer(text, opened=True)):
            return None
        text = text[closer.end() :].lstrip()
    if start := _ANSWER_START.match(text):
        text = text[start.end() :].lstrip()
    while end := next(filter(text.endswith, (*_ANSWER_ENDS, *_CLOSERS)), None):
        text = text.removesuffix(end).rstrip()
    return text


def open_tag(rendered_prompt: str) -> str:
    """The tag of the thinking block that a rendered generation prompt leaves open, or ""."""
    end = rendered_prompt.rstrip()
    return "<think>" if end.endswith(_OPENING_WORDS) else next(filter(end.endswith, _OPENERS), "")


def _closer(text: str, *, opened: bool) -> re.Match[str] | None:
    """The tag that ends the thinking at the start of a text."""
    closers = list(_CLOSER.finditer(text))
    if not closers:
        return None
    # Blanked, so that positions stay the same.
    prose = _CODE.sub(lambda code: " " * len(code[0]), text)
    used = next((closer for closer in closers if not _is_mention(closer, prose)), None)
    if opened:
        return used or closers[0]
    # It closes a block that was opened in the middle of an answer.
    return None if used and _OPENER.search(prose, 0, used.start()) else used


def _is_mention(tag: re.Match[str], prose: str) -> bool:
    start, end = tag.span()
    before, after = prose[max(0, start - 2) : start], prose[end : end + 8]
    is_quoted = prose[start].isspace() or before[-1:] + after[:1] in _QUOTES
    return is_quoted or bool(_IN_A_SENTENCE.search(f"{before}\0{after}"))


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, _MARKUP.sub("", _CLOSER.sub("", text))))
