"""Turns a plan's items into the ids that every arm gets, and checks the arms against them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.models.vocabulary import Vocabulary, same_tokens
from edgeeval.pipeline.chats import Asked, LazyChat
from edgeeval.pipeline.plan import Plan
from edgeeval.ports import ChatFormat
from edgeeval.records import Artifact, Item, Request, digest
from edgeeval.store import Memo
from edgeeval.suites.wording import prompt_text


@dataclass(frozen=True)
class Prompts:
    """A request for each of a plan's items, in their order."""

    plan: Plan
    chat: LazyChat
    requests: list[Request]
    warnings: tuple[str, ...]
    memo: Memo

    @classmethod
    def of(cls, plan: Plan) -> Prompts:
        warnings: list[str] = []
        if source := plan.model.source if plan.model else None:
            source.download(weights=False)
            warnings += [f"{source.name}: {source.licence_note}"] if source.licence_note else []
            if not source.trusted and "auto_map" in source.config("tokenizer_config.json"):
                warnings.append(
                    f"{source.name} names its own tokenizer code, which was not run. Transformers' "
                    "tokenizer stands in for it; pass --trust-remote-code to use the model's."
                )
        memo = Memo(plan.folder, held=True)
        origin = source or next(iter(plan.lineup.given.values()))
        chat = LazyChat(origin, memo, thinking=plan.options.thinking)
        requests = chat.requests([_asked(plan.system_prompt, item) for item in plan.items])
        return cls(plan, chat, requests, (*warnings, *chat.warnings), memo)

    def keep(self) -> None:
        """Spare the next command the tokenizer. Only the run's writer may call this."""
        self.memo.release()

    @functools.cached_property
    def keys(self) -> list[str]:
        stop_ids = sorted(self.chat.stop_ids)
        return [digest(r.ids, r.shared, r.max_tokens, stop_ids) for r in self.requests]

    def disagreement(self, name: str, artifact: Artifact) -> Sequence[str]:
        """Warn if the tokenizer and template that come with a file, for apps, give other ids."""
        own = LazyChat(artifact, Memo(None), thinking=self.plan.options.thinking)
        if own.identity == self.chat.identity:
            return []
        asked = [(item.id, _asked(self.plan.system_prompt, item)) for item in self.plan.items]
        inputs = ["disagreement", name, own.identity, asked]
        return self.chat.recall(inputs, lambda: self._compare(name, artifact, own.vocabulary))

    def _compare(self, name: str, artifact: Artifact, own: Vocabulary) -> list[str]:
        holder = "the GGUF" if artifact.format == "gguf" else "the export"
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
            return [
                f"{name}: {holder} has no usable chat template. It was given the prompts of "
                f"{self.chat.name}, which an app that loads it will not do."
            ]
        if not differing:
            return []
        return [
            f"{name}: {holder}'s own tokenizer or template gives other ids for {len(differing)} of "
            f"{len(self.requests)} prompts (first: {differing[0]}). Every arm got the same ids "
            f"here, but an app would use {holder}'s."
        ]


def own_vocabulary(artifact: Artifact) -> Vocabulary:
    return LazyChat(artifact, Memo(None)).vocabulary


def request_for(chat: ChatFormat, system_prompt: str | None, item: Item) -> Request:
    return chat.request(*_asked(system_prompt, item))


def _asked(system_prompt: str | None, item: Item) -> Asked:
    system = [] if system_prompt is None else [("system", system_prompt)]
    return [*system, ("user", prompt_text(item))], item.max_tokens
