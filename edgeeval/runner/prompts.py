"""Turns a plan's items into the ids that every arm gets, and checks the arms against them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

from edgeeval.engines import ENGINES
from edgeeval.engines.sampling import for_reply
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError
from edgeeval.models.vocabulary import Vocabulary, same_tokens
from edgeeval.notices import Notice
from edgeeval.protocols import ChatFormat
from edgeeval.records import ArmSpec, Artifact, Item, Request, digest
from edgeeval.runner.chats import Asked, LazyChat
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
                warnings += source.checkpoint.warnings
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
        # Now, since a file with another vocabulary must be refused before any long work.
        self._given = {label: self._disagreement(label, file) for label, file in plan.given.items()}

    @functools.cached_property
    def keys(self) -> list[str]:
        stop_ids = sorted(self.chat.stop_ids)
        return [
            digest(r.ids, r.shared, r.max_tokens, stop_ids, *map(vars, filter(None, [r.sampling])))
            for r in self.requests
        ]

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

    def file_warnings(self, arms: Iterable[ArmSpec]) -> dict[str, list[Notice]]:
        """By label. Built files that hold a tokenizer all hold the same, so one is checked."""
        built = (arm for arm in arms if arm.label not in self._given)
        first = next((arm for arm in built if ENGINES[arm.format].self_contained), None)
        own = {first.label: self._disagreement(first.label, first.artifact)} if first else {}
        return self._given | own

    def _disagreement(self, name: str, artifact: Artifact) -> list[Notice]:
        """Warn if the tokenizer and template that come with a file, for apps, give other ids."""
        own = LazyChat(artifact, RunCache(None), thinking=self.plan.spec.thinking)
        if own.identity == self.chat.identity:
            return []
        asked = [(item.id, _asked(self.plan.system_prompt, item)) for item in self.plan.items]
        inputs = ["disagreement", name, own.identity, asked]
        return self.chat.cached_notices(
            inputs, lambda: self._compare(name, artifact, own.vocabulary)
        )

    def _compare(self, name: str, artifact: Artifact, own: Vocabulary) -> list[Notice]:
        holder = Notice(
            "holder-gguf" if ENGINES[artifact.format].self_contained else "holder-export"
        )
        highest = max(max(request.ids) for request in self.requests)
        if highest >= own.size or not same_tokens(self.chat.vocabulary, own):
            raise InputError(
                f"{artifact.path} has another vocabulary than {self.chat.name}, so it "
                "is not the same model. Evaluate it in a run of its own."
            )
        try:
            chat = self.chat.loaded.with_vocabulary(own)
            differing = [
                item.id
                for item, request in zip(self.plan.items, self.requests, strict=True)
                if request_for(chat, self.plan.system_prompt, item).ids != request.ids
            ]
        except InputError:
            return [Notice("file-has-no-template", arm=name, holder=holder, model=self.chat.name)]
        if not differing:
            return []
        counts = {"count": len(differing), "total": len(self.requests)}
        return [Notice("file-gives-other-ids", arm=name, holder=holder, id=differing[0], **counts)]


def own_vocabulary(artifact: Artifact) -> Vocabulary:
    return LazyChat(artifact, RunCache(None)).vocabulary


def request_for(chat: ChatFormat, system_prompt: str | None, item: Item) -> Request:
    return chat.request(*_asked(system_prompt, item))


def _asked(system_prompt: str | None, item: Item) -> Asked:
    return chat_of(item, system_prompt), item.max_tokens
