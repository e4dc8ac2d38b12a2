"""A judging model on one of our own engines."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing

from edgeeval.protocols import ChatFormat, Message, Session
from edgeeval.records import Answer, digest


class LocalModel:
    """A `ChatModel`. A chat that does not fit its context is not cut, and gets no answer."""

    def __init__(self, chat: ChatFormat, session: Session) -> None:
        self._chat = chat
        self._session = session

    @functools.cached_property
    def key(self) -> str:
        return digest(self._session.key, self._chat.samples, sorted(self._chat.stop_ids))

    def answer(
        self, chats: Sequence[Sequence[Message]], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        requests = [self._chat.request(chat, max_tokens) for chat in chats]
        with closing(self._session) as session:
            for index, done in session.generate(requests, self._chat.stop_ids):
                if done.finish == "too_long":
                    yield index, Answer(None, "too_long")
                else:
                    yield index, Answer(self._chat.decode(done.ids))
