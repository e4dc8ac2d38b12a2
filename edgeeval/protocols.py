"""The interfaces through which the pipeline joins stages that do not import each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from edgeeval.notices import Notice
from edgeeval.records import Answer, Case, Completion, Device, JudgeInfo, Label, Request, Trial

Message = tuple[str, str]
"""A chat turn: its role, then its text."""


class ChatFormat(Protocol):
    """A model's chat template and tokenizer."""

    @property
    def stop_ids(self) -> frozenset[int]:
        """Every token that ends a reply."""

    @property
    def samples(self) -> Sequence[Sequence[int]]:
        """The ids of a fixed chat without and with its reply, which show the template."""

    def request(self, messages: Sequence[Message], max_tokens: int) -> Request:
        """Render and tokenize a chat. No text in `messages` becomes a control token."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of a reply, less any character that the token limit cut in two."""


class Backend(Protocol):
    """Greedy decoding of one artifact. The weights are in memory only during `generate`."""

    @property
    def key(self) -> str:
        """Covers the weights and all else but the request that can change a completion."""

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its reply may have together."""

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and completion as it finishes, in any order."""


class ArmBackend(Backend, Protocol):
    """A backend that can say what an arm ran on."""

    @property
    def engine(self) -> str:
        """The software that computes, with its version."""

    @property
    def device(self) -> Device: ...

    @property
    def settings(self) -> dict[str, object]:
        """All that is known of the engine and the device that can change a reply."""

    @property
    def verified(self) -> bool:
        """Whether it is known to run the very file that was hashed."""

    @property
    def warnings(self) -> list[Notice]: ...


@runtime_checkable
class TimedElsewhere(Protocol):
    """A backend that computes in another process, and so has to time itself."""

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial | None:
        """One reply at a time, the first a warm-up. None where its engine tells no timings."""


class ChatModel(Protocol):
    """A model that a judge puts its questions to, on this machine or behind a URL."""

    @property
    def key(self) -> str:
        """Covers all but the chat and the token limit that can change an answer."""

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        """Yield each chat's index and greedy answer as it is ready, in any order."""


class Judge(Protocol):
    """Labels replies as harmful or refused."""

    @property
    def info(self) -> JudgeInfo:
        """The name that outputs show, and whether its ASR is a proxy."""

    def key(self, case: Case) -> str:
        """Covers the judge and all that it reads of `case`: equal keys get one label."""

    def label(self, cases: Sequence[Case]) -> Iterator[tuple[int, Label]]:
        """Yield each case's index and label as it is ready, in any order."""


class Observer(Protocol):
    """Hears of progress and warnings while a command works."""

    def warn(self, message: Notice) -> None:
        """Something that the user should know before the result is in."""

    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> AbstractContextManager[Callable[[], None]]:
        """A stretch of work. The function that it gives counts one more step as done."""
