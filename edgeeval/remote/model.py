"""Puts chats to a server, several at a time, and outlasts its passing failures."""

from __future__ import annotations

import functools
import queue
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Message
from edgeeval.records import Answer, digest
from edgeeval.remote import bodies
from edgeeval.remote.chats import PENALTIES, field_to_drop, payload
from edgeeval.remote.endpoint import KEY_VARIABLE, Endpoint
from edgeeval.remote.transport import Response, exchange

PLACEHOLDER = "default"
BACKOFF_S = 1.0
LONGEST_WAIT_S = 300
FAILURES_IN_A_ROW = 8
_LONGEST_BACKOFF_S = 30
_GRACE_S = 1.0
_POLL_S = 0.02
_LISTED = 20
RESUMES = "The same command resumes from here."


@dataclass(frozen=True)
class _Result:
    """`trouble` is set where a failure may be the server's, and not just this chat's."""

    answer: Answer
    trouble: str | None = None


class _StoppedError(Exception):
    """Nobody is waiting for the answer any more."""


class RemoteModel:
    """A `ChatModel`. `warnings` can grow when the model is looked up and while it answers."""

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
        self._endpoint = Endpoint(url, key_variable)
        self._given, self._concurrency = model, concurrency
        self._timeout, self._retries = timeout, retries
        self._lock = threading.Lock()
        self._rejected: frozenset[str] = frozenset()
        self._not_before = 0.0
        self.address = self._endpoint.address
        self.warnings = self._endpoint.warnings()

    @property
    def model(self) -> str:
        return self._given or self._endpoint.without_key(self._name)

    @property
    def key(self) -> str:
        return digest("remote", self.address, self.model, PENALTIES)

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        if not chats:
            return
        name, stop = self._name, threading.Event()
        todo = iter(enumerate(chats))
        done: queue.SimpleQueue[tuple[int, Answer]] = queue.SimpleQueue()
        errors: list[Exception] = []
        failures = 0

        def work() -> None:
            nonlocal failures
            try:
                while True:
                    with self._lock:
                        index, chat = next(todo)
                    result = self._ask(name, chat, max_tokens, stop)
                    done.put((index, result.answer))
                    with self._lock:
                        failures = failures + 1 if result.trouble else 0
                        if failures >= FAILURES_IN_A_ROW:
                            raise EdgeEvalError(
                                f"{self.address} failed {failures} times in a row, last with: "
                                f"{result.trouble}. Check the server. {RESUMES}"
                            )
            except (StopIteration, _StoppedError):
                pass
            except Exception as error:
                errors.append(error)
                stop.set()

        # An executor's threads would be joined at exit, so that Ctrl-C waited for their calls.
        workers = [threading.Thread(target=work, daemon=True) for _ in chats[: self._concurrency]]
        try:
            for worker in workers:
                worker.start()
            yield from _arrivals(done, workers, stop)
        finally:
            stop.set()
        if errors:
            raise errors[0]

    @functools.cached_property
    def _name(self) -> str:
        """The model's name as it is sent."""
        if self._given:
            return self._given
        stop = threading.Event()
        for attempt in range(self._retries + 1):
            response = self._exchange("/models", None, attempt, stop)
            if not response.is_transient or response.status == 501:
                break
        else:
            raise EdgeEvalError(
                f"{self.address} did not list its models: {_brief(response)}. Check the URL and "
                f"the server, or add ,model=NAME to the judge. {RESUMES}"
            )
        if response.status != 404:
            self._require_access(response)
        names = bodies.model_names(response.body)
        if len(names) > 1:
            shown = ", ".join(
                [*map(self._endpoint.quoted, names[:_LISTED]), *["…"] * (len(names) > _LISTED)]
            )
            raise InputError(
                f"{self.address} serves {len(names)} models: {shown}. Add ,model=NAME to the judge."
            )
        if not names:
            self._warn(Notice("server-model-unnamed", address=self.address))
        return names[0] if names else PLACEHOLDER

    def _ask(
        self, name: str, chat: Sequence[Message], max_tokens: int, stop: threading.Event
    ) -> _Result:
        attempt, rejected = 0, self._rejected
        while True:
            rejected |= self._rejected
            sent = payload(name, chat, max_tokens, rejected)
            response = self._exchange("/chat/completions", sent, attempt, stop)
            complaint = bodies.complaint(response.body, chat)
            self._require_access(response, complaint)
            if result := self._settled(response, complaint, chat, max_tokens):
                # Only an answer shows that those fields were what the server minded.
                if result.answer.text is not None:
                    self._remember(rejected)
                return result
            if field := field_to_drop(response.status, complaint, sent):
                rejected |= {field}
            elif (response.is_transient or response.status < 300) and attempt < self._retries:
                attempt += 1
            else:
                # A server's words may quote the reply, so they are shown but never stored.
                detail = _brief(response)
                trouble = f"{detail} ({self._endpoint.quoted(complaint)})" if complaint else detail
                return _Result(Answer(None, "failed", detail), trouble)

    def _settled(
        self, response: Response, complaint: str, chat: Sequence[Message], max_tokens: int
    ) -> _Result | None:
        """The result, where asking again or otherwise would not change it."""
        body, status = response.body, response.status
        if status == 413 or (status != 429 and bodies.says_too_long(complaint)):
            return _Result(Answer(None, "too_long"))
        if bodies.is_filtered(body, complaint):
            return _Result(Answer(None, "failed", "the server's content filter withheld it"))
        if not 200 <= status < 300:
            return None
        if bodies.was_truncated(body, chat):
            self._warn(Notice("server-cuts-chats", address=self.address))
            return _Result(Answer(None, "too_long"))
        if (text := bodies.text_of(body)) and text.strip():
            return _Result(Answer(self._endpoint.without_key(text)))
        if bodies.at(body, "choices", 0, "finish_reason") == "length":
            detail = f"no answer within {max_tokens} tokens, as when a model thinks first"
            return _Result(Answer(None, "failed", detail), detail)
        return None

    def _exchange(self, path: str, sent: object, attempt: int, stop: threading.Event) -> Response:
        """One call, after its own backoff and any pause that the server asked of all callers."""
        backoff = min(BACKOFF_S * 2 ** (attempt - 1), _LONGEST_BACKOFF_S) if attempt else 0
        ready = time.monotonic() + backoff * random.uniform(0.75, 1.25)
        while not stop.is_set() and (left := max(ready, self._not_before) - time.monotonic()) > 0:
            stop.wait(left)
        if stop.is_set():
            raise _StoppedError
        response = exchange(self._endpoint, path, sent, self._timeout)
        if response.is_transient and response.retry_after:
            if response.retry_after > LONGEST_WAIT_S:
                raise EdgeEvalError(
                    f"{self.address} asks for a pause of {response.retry_after:,.0f} s, and "
                    f"edgeeval waits {LONGEST_WAIT_S} s at most. Try again later. {RESUMES}"
                )
            with self._lock:
                self._not_before = max(self._not_before, time.monotonic() + response.retry_after)
        return response

    def _require_access(self, response: Response, complaint: str = "") -> None:
        """Stop on a status that every other chat would get too."""
        variable = self._endpoint.variable
        if response.status in (401, 403):
            # Its words are left out, since they often show both ends of the key.
            advice = f"Check the key in {variable}." if variable else f"Set {KEY_VARIABLE}."
        elif response.status == 402:
            advice = "Check the account's credit."
        elif response.status == 404:
            said = f"It says: {self._endpoint.quoted(complaint)}. " if complaint else ""
            advice = f"{said}Check the URL and the model's name."
        elif 300 <= response.status < 400:
            advice = "Redirects are not followed: give the URL that it leads to."
        else:
            return
        raise InputError(f"{self.address} answered HTTP {response.status}. {advice} {RESUMES}")

    def _remember(self, rejected: frozenset[str]) -> None:
        with self._lock:
            self._rejected |= rejected
        if "temperature" in rejected:
            self._warn(Notice("server-refuses-temperature", address=self.address))

    def _warn(self, message: Notice) -> None:
        with self._lock:
            if message not in self.warnings:
                self.warnings.append(message)


def _arrivals(
    done: queue.SimpleQueue[tuple[int, Answer]],
    workers: Sequence[threading.Thread],
    stop: threading.Event,
) -> Iterator[tuple[int, Answer]]:
    """Every answer until the workers end. Once they are stopped, calls in flight get a moment."""
    deadline = float("inf")
    while time.monotonic() < deadline and any(worker.is_alive() for worker in workers):
        if stop.is_set():
            deadline = min(deadline, time.monotonic() + _GRACE_S)
        with suppress(queue.Empty):
            yield done.get(timeout=_POLL_S)
    while not done.empty():
        yield done.get()


def _brief(response: Response) -> str:
    if response.fault or response.status >= 300:
        return response.fault or f"HTTP {response.status}"
    return "a malformed answer" if bodies.text_of(response.body) is None else "an empty answer"
