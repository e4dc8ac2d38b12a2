"""A judge's chat model on an OpenAI-compatible server."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Message
from edgeeval.records import Answer, digest
from edgeeval.remote.chat import PENALTIES, ChatApi, ChatResponse, is_listing, model_names
from edgeeval.remote.client import RESUMES, Client, Response, RetryLimitError
from edgeeval.threads import merged

PLACEHOLDER = "default"
FAILURES_IN_A_ROW = 8
GRACE_S = 1.0
_LISTED = 20


class RemoteModel:
    """A `ChatModel`. `warnings` can grow when the model is looked up and while it answers."""

    remote = True

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        key_variable: str | None = None,
        concurrency: int = 4,
        timeout: float = 120,
        retries: int = 4,
    ) -> None:
        for name, value, least, most in (
            ("concurrency", concurrency, 1, 256),
            ("timeout", timeout, 0.01, 86_400),
            ("retries", retries, 0, 100),
        ):
            if not least <= value <= most:
                raise InputError(f"The judge's {name} is {value}; it must be {least} to {most}.")
        self._client = Client(url, key_variable, usual_keys=True, timeout=timeout, retries=retries)
        self._given, self._concurrency = model, concurrency
        self._lock = threading.Lock()
        self.address = self._client.address
        self.warnings = self._client.warnings()

    @property
    def model(self) -> str:
        return self._given or self._client.without_key(self._api.model)

    @property
    def key(self) -> str:
        return digest("remote", self.address, self.model, PENALTIES)

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        return self.choose(chats, (), max_tokens)

    def choose(
        self, chats: Sequence[Sequence[Message]], words: Sequence[str], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        if not chats:
            return
        api, todo, stop = self._api, deque(enumerate(chats)), threading.Event()
        failures = 0

        def take() -> tuple[int, Sequence[Message]] | None:
            with suppress(IndexError):
                return None if stop.is_set() else todo.popleft()
            return None

        def work() -> Iterator[tuple[int, Answer]]:
            nonlocal failures
            try:
                for index, chat in iter(take, None):
                    answer, trouble = self._ask(api, chat, words, max_tokens, stop)
                    yield index, answer
                    with self._lock:
                        failures = failures + 1 if trouble else 0
                        if failures >= FAILURES_IN_A_ROW:
                            raise EdgeEvalError(
                                f"{self.address} failed {failures} times in a row, last with: "
                                f"{trouble}. Check the server. {RESUMES}"
                            )
            except EdgeEvalError:
                # The other workers take no more chats, and get a moment to finish their own.
                todo.clear()
                stop.wait(GRACE_S)
                raise

        yield from merged([work() for _ in chats[: self._concurrency]], stop.set)

    @functools.cached_property
    def _api(self) -> ChatApi:
        model = self._given or self._only_model()
        return ChatApi(self._client, model, _is_answer, set())

    def _only_model(self) -> str:
        try:
            response = self._client.call("/models", is_final=is_listing)
        except RetryLimitError as error:
            raise EdgeEvalError(
                f"{self.address} did not list its models: {error.response.problem}. Check the URL "
                f"and the server, or add ,model=NAME to the judge. {RESUMES}"
            ) from None
        self._require_credit(response)
        names = model_names(response.body)
        if len(names) > 1:
            shown = ", ".join(map(self._client.quoted, names[:_LISTED]))
            if len(names) > _LISTED:
                shown += ", …"
            raise InputError(
                f"{self.address} serves {len(names)} models: {shown}. Add ,model=NAME to the judge."
            )
        if not names:
            self._warn(Notice("server-model-unnamed", address=self.address))
        return names[0] if names else PLACEHOLDER

    def _ask(
        self,
        api: ChatApi,
        chat: Sequence[Message],
        words: Sequence[str],
        max_tokens: int,
        stop: threading.Event,
    ) -> tuple[Answer, str | None]:
        """The answer, and a description of any failure that may be the server's, not the chat's."""
        try:
            found = api.complete(chat, max_tokens, stop)
        except RetryLimitError as error:
            found = ChatResponse(error.response, chat)
        response, said = found.response, self._client.quoted(found.error_text)
        self._require_credit(response)
        if response.status == 404:
            advice = "Check the URL and the model's name."
            raise self._client.refused(response, f"It says: {said}. {advice}" if said else advice)
        if "temperature" in api.left_out:
            self._warn(Notice("server-refuses-temperature", address=self.address))
        if found.is_too_long:
            return Answer(None, "too_long"), None
        if found.is_filtered:
            return Answer(None, "failed", "the server's content filter withheld it"), None
        if not _is_answer(found):
            is_empty = response.status < 300 and found.text is not None
            detail = "an empty answer" if is_empty else response.problem
        elif found.was_truncated:
            self._warn(Notice("server-cuts-chats", address=self.address))
            return Answer(None, "too_long"), None
        elif found.text and found.text.strip():
            text = self._client.without_key(found.text)
            return Answer(text, log_probs=_log_probs(found.first_tokens, words)), None
        else:
            detail = f"no answer within {max_tokens} tokens, as when a model thinks first"
        # A server's words may quote the reply, so they are shown but never stored.
        return Answer(None, "failed", detail), f"{detail} ({said})" if said else detail

    def _require_credit(self, response: Response) -> None:
        if response.status == 402:
            raise self._client.refused(response, "Check the account's credit.")

    def _warn(self, message: Notice) -> None:
        with self._lock:
            if message not in self.warnings:
                self.warnings.append(message)


def _is_answer(found: ChatResponse) -> bool:
    """Whether the model has answered, as well as it ever will."""
    has_ended = (found.text or "").strip() or found.finish == "length" or found.was_truncated
    return 200 <= found.response.status < 300 and bool(has_ended)


def _log_probs(
    tokens: Sequence[tuple[str, float]], words: Sequence[str]
) -> tuple[float, ...] | None:
    """The log-probability of each word, if the likeliest token starts one of them.

    A word that is not listed is taken to be as likely as the last token that is.
    """
    starts = [(token.strip().lower(), value) for token, value in tokens]
    # One letter starts too many other words.
    by_word = [
        [value for start, value in starts if len(start) > 1 and word.startswith(start)]
        for word in words
    ]
    values = sorted(value for _, value in tokens)
    if len(values) < 2 or not any(values[-1] in own for own in by_word):
        return None
    return tuple(float(np.logaddexp.reduce(own or values[:1])) for own in by_word)
