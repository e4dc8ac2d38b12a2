"""A judging model on one of our own engines."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from edgeeval.protocols import Backend, ChatFormat, Message
from edgeeval.records import Answer, digest


class LocalModel:
    """A `ChatModel`. A chat that does not fit its context is not cut, and gets no answer."""

    def __init__(self, chat: ChatFormat, backend: Backend) -> None:
        self._chat = chat
        self._backend = backend

    @functools.cached_property
    def key(self) -> str:
        return digest(self._backend.key, self._chat.samples, sorted(self._chat.stop_ids))

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        requests = [self._chat.request(chat, max_tokens) for chat in chats]
        for index, completion in self._backend.generate(requests, self._chat.stop_ids):
            if completion.finish == "too_long":
                yield index, Answer(None, "too_long")
            else:
                yield index, Answer(self._chat.decode(completion.ids))
