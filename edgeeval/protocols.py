"""The protocols that join parts of edgeeval which do not import each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Answer, Completion, Device, Request, Trial

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Message = tuple[str, str]
"""A chat turn: its role, then its text. Tools, calls and results are JSON, as `Turn` says."""


@dataclass(frozen=True, eq=False)
class Query:
    """A sequence to score: one position after the prompt, and one after each `forced` token.

    `wanted` is how many of the most likely tokens to report, or which ones: the same ids at every
    position, or a row of ids for each. The request's `max_tokens` plays no part.
    """

    request: Request
    forced: tuple[int, ...] = ()
    wanted: int | tuple[int, ...] | NDArray[np.int32] = 1

    def __post_init__(self) -> None:
        if not self.request.ids:
            raise ValueError("A prompt with no tokens cannot be scored.")

    @property
    def positions(self) -> int:
        return len(self.forced) + 1

    @property
    def length(self) -> int:
        """The tokens that are evaluated, which the context must hold."""
        return len(self.request.ids) + len(self.forced)


@dataclass(frozen=True, eq=False)
class Scores:
    """A row for each position of a Query: the wanted `ids`, and their `log_probs`.

    `rest` is the log-probability of all other tokens together, and `top` the most likely token.
    Where a position has a NaN or infinite logit, its `log_probs` and `rest` are NaN.
    """

    ids: NDArray[np.int32]
    log_probs: NDArray[np.float32]
    rest: NDArray[np.float32]
    top: NDArray[np.int32]

    @property
    def finite(self) -> bool:
        """Whether every logit was a finite number."""
        return not any(map(math.isnan, self.rest))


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

    def first_ids(self, words: Sequence[str]) -> set[int]:
        """The ids of the tokens with which these words start."""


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
    served_digest: str | None = None
    """On an Ollama server, the digest of the model that it serves."""
    fits: bool | None = None
    """Whether the file fits the memory of its phone-class profile, if it has one."""
    can_score: bool = False
    shares_random_numbers: bool = True
    """Whether it samples with the very numbers that the other arms get."""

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
        """Decode, and yield each request's index and completion as it finishes."""

    def score(self, queries: Sequence[Query]) -> Iterator[tuple[int, Scores | None]]:
        """Yield each query's index and scores in any order, or None if it exceeds the context.

        It only prefills, and no query's scores depend on the others.
        """
        raise InputError(f"{self.engine} cannot score tokens.")

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial | None:
        """Time one reply at a time, the first a warm-up. None where no timings can be had."""
        return None

    def close(self) -> None:
        """End any unfinished call and free the weights. Another call loads them again."""
        return


class ChatModel(Protocol):
    """A model that a judge puts its questions to, on this machine or behind a URL."""

    remote: bool

    @property
    def key(self) -> str:
        """Covers all but the chat and the token limit that can change an answer."""

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        """Yield each chat's index and greedy answer as it is ready, in any order."""

    def choose(
        self, chats: Sequence[Sequence[Message]], words: Sequence[str], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        """As `answer`, with the log-probability that it starts with each of the words."""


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
