"""Turns a plan's items into the token ids that every arm gets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from edgeeval.engines import ENGINES
from edgeeval.engines.sampling import for_reply
from edgeeval.engines.sizing import tokens_needed
from edgeeval.models.vocabulary import Vocabulary
from edgeeval.notices import Notice
from edgeeval.protocols import ChatFormat
from edgeeval.records import ArmSpec, Artifact, Item, Request
from edgeeval.runner.as_app import Loading, loading_of
from edgeeval.runner.chats import Asked, Feed, LazyChat
from edgeeval.runner.plan import Plan
from edgeeval.store import RunCache
from edgeeval.suites.wording import chat_of


class Prompts:
    """A request for each of a plan's items, in their order."""

    def __init__(self, plan: Plan) -> None:
        warnings: list[Notice] = []
        if source := plan.source:
            source.download(weights=False)
            # Where the user brings every file, the model gives only its tokenizer.
            if plan.builder:
                source.check()
            if note := source.entry.licence_note:
                warnings.append(Notice("model-note", model=source.name, note=note))
            if not source.trusted and "auto_map" in source.config("tokenizer_config.json"):
                warnings.append(Notice("tokenizer-code-not-run", model=source.name))
        self.plan, self.cache = plan, RunCache(plan.folder)
        origin = source or next(iter(plan.given.values()))
        self.chat = LazyChat(origin, self.cache, thinking=plan.spec.thinking)
        self.requests = self._requests()
        self.longest = max(map(tokens_needed, self.requests))
        self.warnings = (*warnings, *self.chat.warnings)
        # Checked now, so that a file with another vocabulary is refused before any long work.
        self._given = {label: self._loading(file) for label, file in plan.given.items()}

    @functools.cached_property
    def feed(self) -> Feed:
        return Feed(self.requests, self.chat.stop_ids, self.chat.decode)

    @property
    def keys(self) -> list[str]:
        return self.feed.keys

    def loadings(self, arms: Sequence[ArmSpec]) -> dict[str, Loading]:
        """By label, how each file's own template and end tokens differ from the model's.

        Built files all hold the same tokenizer, so only the first is read.
        """
        built = [arm for arm in arms if arm.level and ENGINES[arm.format].self_contained]
        if not built:
            return self._given
        loading = self._loading(built[0].artifact)
        return self._given | {arm.label: loading for arm in built}

    def _requests(self) -> list[Request]:
        plan, sampling = self.plan, self.plan.spec.sampling
        requests = self.chat.requests([_asked(plan.system_prompt, item) for item in plan.items])
        if sampling is None:
            return requests
        numbers = (plan.selection.sample_number(item) for item in plan.items)
        return [
            dataclasses.replace(request, sampling=for_reply(sampling, request.messages, number))
            for request, number in zip(requests, numbers, strict=True)
        ]

    def _loading(self, file: Artifact) -> Loading:
        return loading_of(file, self.chat, self.requests, thinking=self.plan.spec.thinking)


def own_vocabulary(artifact: Artifact) -> Vocabulary:
    return LazyChat(artifact, RunCache(None)).vocabulary


def request_for(chat: ChatFormat, system_prompt: str | None, item: Item) -> Request:
    return chat.request(*_asked(system_prompt, item))


def _asked(system_prompt: str | None, item: Item) -> Asked:
    return chat_of(item, system_prompt), item.max_tokens
