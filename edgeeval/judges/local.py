"""A judge's chat model on one of our own engines."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from edgeeval.protocols import ChatFormat, Message, Query, Session
from edgeeval.records import Answer, digest


class LocalModel:
    """A `ChatModel`. A chat that is too long is not cut, but unanswered."""

    remote = False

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
                elif done.finish == "nan_logits":
                    yield index, Answer(None, "unreadable")
                else:
                    yield index, Answer(self._chat.decode(done.ids))

    def choose(
        self, chats: Sequence[Sequence[Message]], words: Sequence[str], max_tokens: int
    ) -> Iterator[tuple[int, Answer]]:
        """Read the words' probabilities, with no decoding. Earlier turns are evaluated once."""
        starts = [self._chat.first_ids([word, word.title()]) for word in words]
        # A token that starts two of the words tells nothing.
        own_ids = [[i for i in sorted(ids) if sum(i in s for s in starts) == 1] for ids in starts]
        wanted, ends = tuple(itertools.chain(*own_ids)), np.cumsum([*map(len, own_ids)])
        shared_ids, queries = functools.cache(self._shared_ids), []
        for chat in chats:
            request, shared = self._chat.request(chat, 1), shared_ids(tuple(chat[:-1]))
            if request.ids[: len(shared)] == shared:
                request = dataclasses.replace(request, shared=len(shared))
            queries.append(Query(request, wanted=wanted))
        with closing(self._session) as session:
            for index, scores in session.score(queries):
                if scores is None:
                    yield index, Answer(None, "too_long")
                    continue
                by_word = np.split(scores.log_probs[0], ends[:-1])
                found = tuple(float(np.logaddexp.reduce(each)) for each in by_word)
                read = scores.finite and np.isfinite(found).all()
                yield index, Answer("", log_probs=found) if read else Answer(None, "unreadable")

    def _shared_ids(self, earlier: Sequence[Message]) -> tuple[int, ...]:
        """The ids before the next turn's text, less the last, which could merge with that text."""
        first, second = (self._chat.request([*earlier, ("user", end)], 1).ids for end in "a1")
        same = next(n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
        return first[: max(0, same - 1)]
