"""A model's chat template and tokenizer, which load only if the run's cache lacks a result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from edgeeval.engines import ENGINES
from edgeeval.models.chat import Chat
from edgeeval.models.source import Source, export_folder, without_weights
from edgeeval.models.vocabulary import Vocabulary, identity_of, read_vocabulary
from edgeeval.notices import Notice
from edgeeval.protocols import Message
from edgeeval.records import Artifact, Request, digest
from edgeeval.store import RunCache

Asked = tuple[Sequence[Message], int]
"""A chat, and the most tokens for its reply."""
_Value = TypeVar("_Value")


class LazyChat:
    """A `ChatFormat` that takes its results from the run's cache where it can.

    Its tokenizer and template are those of a model's folder, or those that come with a file.
    """

    def __init__(
        self, origin: Source | Artifact, cache: RunCache, *, thinking: bool = False
    ) -> None:
        self._origin = _holder(origin)
        self._thinking = thinking
        if isinstance(self._origin, Source):
            self.name, files = self._origin.name, identity_of(self._origin)
        else:
            self.name, files = Path(self._origin.path).name, self._origin.sha256
        self.identity = files and digest(self.name, files, thinking)
        """A hash of the tokenizer's files and the thinking setting. None if they are unknown."""
        self._cache = cache if self.identity else RunCache(None)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        origin = self._origin
        if isinstance(origin, Source):
            return read_vocabulary(origin)
        return ENGINES[origin.format].vocabulary(origin)

    @functools.cached_property
    def loaded(self) -> Chat:
        return Chat(self.vocabulary, thinking=self._thinking)

    def is_read_from(self, file: Artifact) -> bool:
        return isinstance(self._origin, Artifact) and self._origin.sha256 == file.sha256

    def cached(self, inputs: object, work: Callable[[], _Value]) -> _Value:
        """As `RunCache.cached`, for a value that also depends on this tokenizer and template."""
        return self._cache.cached([self.identity, inputs], work)

    def cached_notices(self, inputs: object, work: Callable[[], Sequence[Notice]]) -> list[Notice]:
        records = self.cached(inputs, lambda: [notice.to_json() for notice in work()])
        return list(map(Notice.from_json, records))

    @functools.cached_property
    def template(self) -> str:
        return self.cached("template", lambda: self.loaded.vocabulary.template or "")

    @functools.cached_property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(self.cached_notices("warnings", lambda: self.loaded.warnings))

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        return frozenset(self.cached("stop ids", lambda: sorted(self.loaded.stop_ids)))

    @functools.cached_property
    def samples(self) -> Sequence[Sequence[int]]:
        return self.cached("samples", lambda: self.loaded.samples)

    def requests(self, asked: Sequence[Asked]) -> list[Request]:
        """Tokenize many chats. The whole list is one entry of the cache."""

        def work() -> list[tuple[Sequence[int], int]]:
            # A prompt's samples ask the same chat.
            request = functools.cache(self.request)
            made = (request(tuple(messages), max_tokens) for messages, max_tokens in asked)
            return [(each.ids, each.shared) for each in made]

        found = self.cached(["requests", asked], work)
        return [
            Request(tuple(ids), max_tokens, shared, tuple(messages))
            for (messages, max_tokens), (ids, shared) in zip(asked, found, strict=True)
        ]

    def request(self, messages: Sequence[Message], max_tokens: int) -> Request:
        return self.loaded.request(messages, max_tokens)

    def decode(self, ids: Sequence[int]) -> str:
        return self.loaded.decode(ids)

    def first_ids(self, words: Sequence[str]) -> set[int]:
        return self.loaded.first_ids(words)


@dataclass(frozen=True)
class Feed:
    """What an arm is given: a request for each item, and the tokens that end its replies."""

    requests: Sequence[Request]
    stop_ids: frozenset[int]
    decode: Callable[[Sequence[int]], str]

    @functools.cached_property
    def keys(self) -> list[str]:
        """Each request's key in the store."""
        stop_ids = sorted(self.stop_ids)
        return [
            digest(r.ids, r.shared, r.max_tokens, stop_ids, *map(vars, filter(None, [r.sampling])))
            for r in self.requests
        ]


def _holder(origin: Source | Artifact) -> Source | Artifact:
    """Find what holds the tokenizer: a model's folder, a GGUF, or an ONNX file's folder."""
    if isinstance(origin, Source) or ENGINES[origin.format].self_contained:
        return origin
    return without_weights(export_folder(Path(origin.path)))
