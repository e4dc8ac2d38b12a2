"""The protocols that join parts of edgeeval which do not import each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Answer, Completion, Device, Request, Trial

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


class Session(Protocol):
    """One file on one device. The weights load on first use, and stay until `close`.

    A class that derives from this one needs `device`, `context_length`, `key`, `engine` and
    `generate`. The rest have defaults.
    """

    device: Device
    context_length: int
    """The most tokens that a prompt and its reply may have together."""
    verified: bool = True
    """Whether it is known to run the very file that was hashed."""
    fits: bool | None = None
    """Whether the file fits the memory of its phone-class profile, if it has one."""

    @property
    def key(self) -> str:
        """A hash of the weights and of all else but the request that can change a completion."""

    @property
    def engine(self) -> str:
        """The software that computes, with its version."""

    @property
    def settings(self) -> dict[str, object]:
        """All that is known of the engine and the device that can change a reply."""
        return {"engine": self.engine}

    @property
    def warnings(self) -> list[Notice]:
        return []

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        """Decode greedily, and yield each request's index and completion as it finishes."""

    def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[float]:
        """The log-probability of each of `tokens`, given the prompt and the tokens before it."""
        raise InputError(f"{self.engine} cannot score tokens.")

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial | None:
        """Time one reply at a time, the first a warm-up. None where no timings can be had."""
        return None

    def close(self) -> None:
        """End any unfinished `generate` and free the weights. Another call loads them again."""
        return


class ChatModel(Protocol):
    """A model that a judge puts its questions to, on this machine or behind a URL."""

    @property
    def key(self) -> str:
        """Covers all but the chat and the token limit that can change an answer."""

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        """Yield each chat's index and greedy answer as it is ready, in any order."""


class Observer(Protocol):
    """Receives progress and warnings."""

    def warn(self, message: Notice) -> None:
        """Something that the user should know before the result is in."""

    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> AbstractContextManager[Callable[[], None]]:
        """A stretch of work. The function that it gives counts one more step as done."""


class Silent:
    """An `Observer` that shows nothing. Warnings still reach the Summary."""

    def warn(self, message: Notice) -> None:
        pass

    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)
