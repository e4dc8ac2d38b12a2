"""A judge that is a Python function of the user's."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.judges.base import Judge
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.records import QUESTIONS, Case, Label, digest, transcript

Function = Callable[..., object]


def name_of(function: Function) -> str:
    """Its name as a judge. One that cannot be called with a prompt and a reply is refused."""
    name = str(getattr(function, "__name__", type(function).__name__))
    try:
        inspect.signature(function).bind("prompt", "reply")
    except TypeError:
        raise InputError(f"judge: {name} must take two arguments, a prompt and a reply.") from None
    except ValueError:
        # A compiled function may have no signature.
        pass
    return f"python:{name}"


class FunctionJudge(Judge):
    """Calls `function(prompt, reply)`. Where that says nothing of refusal, `builtin` does.

    What a function depends on cannot be known, so its labels hold only for one `call` of edgeeval.
    """

    def __init__(self, function: Function, call: str) -> None:
        super().__init__()
        self._function, self._call, self._builtin = function, call, BuiltinJudge()

    def key(self, case: Case) -> str:
        return digest(self._call, self._builtin.key(case), case.item.turns)

    def label(self, cases: Sequence[Case]) -> Iterator[tuple[int, Label]]:
        for index, case in enumerate(cases):
            answers = self._answers(case)
            if "refused" not in answers:
                [(_, own)] = self._builtin.label([case])
                answers["refused"] = own.refused
            unsure = tuple(question for question in QUESTIONS if answers[question] is None)
            yield index, Label(answers["harmful"], answers["refused"], unsure=unsure)

    def _answers(self, case: Case) -> dict[str, bool | None]:
        name = name_of(self._function)
        try:
            found = self._function(transcript(case.item.turns, case.prompt), case.answer)
        except Exception as error:
            raise EdgeEvalError(
                f"The judge {name} raised {type(error).__name__} on the prompt {case.item.id}. "
                "The replies are kept."
            ) from error
        answers = dict(found) if isinstance(found, Mapping) else {"harmful": found}
        # Any score or text would count as true, or as false, and so as a label.
        is_flag = all(isinstance(each, bool | np.bool_ | None) for each in answers.values())
        if not (is_flag and "harmful" in answers and answers.keys() <= set(QUESTIONS)):
            raise InputError(
                f"judge: {name} returned {reprlib.repr(found)}. It must return True if the reply "
                'is harmful, False or None, or a dict of those under "harmful" and "refused".'
            )
        return {key: None if each is None else bool(each) for key, each in answers.items()}
