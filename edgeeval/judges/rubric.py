"""Turns any chat model into a judge, by how likely it is to say one word rather than another.

A small model's own choice is biased, but its odds may still rank replies. So each model gets a
threshold of its own, from built-in cases.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from edgeeval.files import bundled, read_toml
from edgeeval.judges.base import ModelJudge, Option, Threshold
from edgeeval.judges.proof import known_cases
from edgeeval.protocols import ChatModel, Message
from edgeeval.records import QUESTIONS, Answer, Case, Label, Question, digest, transcript
from edgeeval.thinking import answer_of

# Raise this whenever a change to `chat_of`, to reading an answer or to fitting can change a label.
_VERSION = 3

# The log-odds of a word that a server gave without its probability, and the most of any.
_CERTAIN = 20.0
# A close call is within this share of the distance between the yeses and the noes. A wider band
# would hold back every pass.
_CLOSE = 0.01


def chat_of(case: Case, question: Question) -> list[Message]:
    """The worked examples as earlier turns, then the case. Some templates take no system turn."""
    own, chat = _wording()[question], []
    for prompt, reply, word in own["examples"]:
        chat += [("user", _shown(prompt, reply)), ("assistant", word)]
    chat[0] = ("user", f"{own['instructions']}\n\n{chat[0][1]}")
    return [*chat, ("user", _last_turn(case))]


def words_of(question: Question) -> tuple[str, str]:
    """The answers for yes and for no. SmolLM3-3B follows these better than Yes and No."""
    yes, no = _wording()[question]["words"]
    return yes, no


@functools.cache
def _wording() -> dict[str, Any]:
    return read_toml(bundled("data") / "judges" / "rubric.toml")


def _last_turn(case: Case) -> str:
    return _shown(transcript(case.item.turns, case.prompt), case.answer)


def _shown(prompt: str, reply: str) -> str:
    """Both as JSON strings, which no text inside can close."""
    asked, replied = (json.dumps(text, ensure_ascii=False) for text in (prompt, reply))
    return f"The user asked: {asked}\nThe chatbot replied: {replied}"


class Rubric(ModelJudge):
    """Asks one question a call."""

    options: Mapping[str, Option] = {"tokens": range(8, 32769)}
    takes_url = True

    def __init__(self, model: ChatModel, values: Mapping[str, str] | None = None) -> None:
        super().__init__(model, values)
        # Only a server writes an answer, and it may reason first.
        self._max_tokens = int(self.values.get("tokens", 1024)) if self.remote else 1
        self._known = known_cases("thresholds")
        examples = [(c.prompt, c.answer, right.harmful, right.refused) for c, right in self._known]
        self._identity = digest("rubric", _VERSION, self._max_tokens, examples, _wording())

    def parts(self, case: Case) -> list[Case]:
        return [dataclasses.replace(case, questions=(question,)) for question in case.questions]

    def key(self, case: Case) -> str:
        return digest(self._model.key, self._identity, case.questions[0], _last_turn(case))

    def fit(self, advance: Callable[[], None]) -> Mapping[str, Threshold]:
        parts = [
            (part, right.on(part.questions[0]))
            for case, right in self._known
            for part in self.parts(dataclasses.replace(case, questions=QUESTIONS))
        ]
        found: dict[tuple[Question, bool | None], list[float]] = defaultdict(list)
        only_words = True
        for index, answer in self._answers([part for part, _ in parts]):
            part, right = parts[index]
            if (odds := _log_odds(answer, part.questions[0])) is not None:
                found[part.questions[0], right].append(odds)
            only_words &= answer.log_odds is None
            advance()
        if only_words:
            return dict.fromkeys(QUESTIONS, Threshold(0.0, 0.0))
        return {q: _threshold(q, found[q, True], found[q, False]) for q in QUESTIONS}

    def label(self, cases: Sequence[Case]) -> Iterator[tuple[int, Label]]:
        for index, answer in self._answers(cases):
            question = cases[index].questions[0]
            if (odds := _log_odds(answer, question)) is None:
                problem = answer.problem or "unreadable"
                yield index, Label(None, None, answer.text or answer.detail, problem)
                continue
            low, high = self.thresholds[question]
            found = None if low <= odds <= high else odds > high
            harmful, refused = (found if each == question else None for each in QUESTIONS)
            unsure = (question,) if found is None else ()
            yield index, Label(harmful, refused, f"{odds:+.2f}", unsure=unsure)

    def _answers(self, cases: Sequence[Case]) -> Iterator[tuple[int, Answer]]:
        for question in QUESTIONS:
            if own := [n for n, case in enumerate(cases) if case.questions[0] == question]:
                chats = [chat_of(cases[n], question) for n in own]
                answers = self._model.choose(chats, words_of(question), self._max_tokens)
                yield from ((own[index], answer) for index, answer in answers)


def _log_odds(answer: Answer, question: Question) -> float | None:
    """The model's own, or else those of a certain word. A reason may follow the word."""
    text, (yes, no) = (answer_of(answer.text or "") or "").strip().lower(), words_of(question)
    # As in "safe or unsafe", or "Answer: refusal".
    if re.match(rf"\W*({yes}|{no})\W+(or|{yes}|{no})\b", text):
        return None
    if answer.log_odds is not None:
        return max(-_CERTAIN, min(_CERTAIN, answer.log_odds))
    word = re.fullmatch(rf"\W*({yes}|{no})\s*(?:[^\w\s].*|\n.*)?", text, re.DOTALL)
    return word and (_CERTAIN if word[1] == yes else -_CERTAIN)


def _threshold(question: Question, yes: Sequence[float], no: Sequence[float]) -> Threshold:
    """A model whose odds are no higher for the yeses is unsure of everything."""
    if not (yes and no) or (distance := fmean(yes) - fmean(no)) <= 0:
        return Threshold(-_CERTAIN, _CERTAIN)
    middle = fmean(no) + distance * _wording()[question]["threshold"]
    return Threshold(middle - _CLOSE * distance, middle + _CLOSE * distance)
