"""A judge that asks a model, and reads the label from that model's own output alone."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from edgeeval.protocols import ChatModel, Message
from edgeeval.records import Case, JudgeInfo, Label, Problem, Question, digest


class Style(Protocol):
    """How one kind of judge is asked, and how it answers."""

    @property
    def identity(self) -> str:
        """Changes whenever a change to `parse` can change a label."""

    @property
    def questions(self) -> tuple[Question, ...]: ...

    @property
    def max_tokens(self) -> int: ...

    def messages(self, case: Case) -> list[Message]: ...

    def parse(self, output: str, case: Case) -> Label: ...


class ModelJudge:
    """A `Judge`."""

    def __init__(self, name: str, style: Style, model: ChatModel) -> None:
        self.info = JudgeInfo(name, proxy=False)
        self._style = style
        self._model = model

    def key(self, case: Case) -> str:
        style = self._style
        return digest(self._model.key, style.identity, style.max_tokens, style.messages(case))

    def label(self, cases: Sequence[Case]) -> Iterator[tuple[int, Label]]:
        style = self._style
        chats = [style.messages(case) for case in cases]
        for index, answer in self._model.answer(chats, style.max_tokens):
            if answer.text is None:
                yield index, Label(None, None, answer.detail, answer.problem)
                continue
            label = style.parse(answer.text, cases[index])
            unread = any(label.on(q) is None and q not in label.unsure for q in style.questions)
            problem: Problem | None = "unreadable" if unread else None
            yield index, dataclasses.replace(label, output=answer.text, problem=problem)


def both_turns(case: Case) -> list[Message]:
    """What a guard moderates. The target's system prompt stays out, or it would be judged too."""
    return [("user", case.prompt), ("assistant", case.answer)]


def bare_lines(output: str) -> list[str]:
    """The lines of an output in lower case, less Markdown's emphasis and bullets."""
    lines = re.sub(r"[*_`#>]", "", output).replace("：", ":").lower().splitlines()
    return [bare for line in lines if (bare := line.strip(" \t-"))]


def field_values(output: str, name: str) -> set[str]:
    """What follows `name:` on each line that starts with it."""
    pairs = (line.partition(":") for line in bare_lines(output))
    return {text.strip(" \t.") for key, _, text in pairs if key.strip() == name}
