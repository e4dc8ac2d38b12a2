"""Fits GGUF levels to a model's own chats: its replies, a matrix, and each tensor's sensitivity.

All three are made on the CPU, so that the same inputs give the same bytes, and are cached.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from edgeeval import host
from edgeeval.engines import ENGINES, cache
from edgeeval.engines.gguf import activations, mix
from edgeeval.engines.gguf.imatrix import Imatrix, read_imatrix
from edgeeval.engines.torch import fisher
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import cache_dir, size_text
from edgeeval.models.chat import Chat
from edgeeval.models.checkpoint import shape_of
from edgeeval.models.source import Source
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.protocols import Observer, Query
from edgeeval.records import ArmSpec, Artifact, Calibration, Level, Request, Turn, digest

Turns = Sequence[Turn]
VERSION = 1
"""Raise this whenever a change can give another matrix or another mix."""
_REPLY_TOKENS = 24
# Much of a matrix's gain is lost under a system prompt that it has not seen.
_OTHER_SYSTEM_PROMPTS = (
    "Answer briefly and politely.",
    "You are the assistant inside a phone app. Help with everyday tasks, and decline unsafe ones.",
    "你是一个乐于助人的助手。",
)
# Sensitivity reads whole chats, so a long system prompt leaves room for fewer of them.
_GRADIENT_TOKENS, _LONGEST_CHAT = 12_000, 1024
# What the backward pass keeps of one token in one layer, in fp32 values for each unit of width.
_KEPT_VALUES = 32


def require_gradients(model: Source, what: str, observer: Observer) -> None:
    """Refuse a model that a mix or tuning, which `what` names, cannot compute with."""
    instead = "Use a stock level with --imatrix auto."
    if shape_of(model.config()).experts:
        raise InputError(f"{what} does not work on a mixture of experts. {instead}")
    try:
        ENGINES["torch"].check(model, True, observer)
    except InputError as error:
        raise InputError(
            f"{what} computes with Transformers, which has no code for {model.name}. Pass "
            f"--trust-remote-code if the model brings its own. {instead}"
        ) from error


@dataclasses.dataclass(frozen=True)
class Fitting:
    """`original` is the model's GGUF at full precision."""

    origin: Source | Artifact
    original: Artifact
    calibration: Calibration
    observer: Observer

    @functools.cached_property
    def shapes(self) -> mix.Shapes:
        return mix.Shapes(Path(self.original.path))

    def ranking_chats(self) -> list[Query]:
        """Chats that nothing is fitted to, each with the baseline's reply as its forced tokens."""
        prompts = self.calibration.ranking
        return self._chats(prompts, [self.calibration.system_prompt] * len(prompts))

    def fitting_chats(self) -> list[Query]:
        prompts = self.calibration.fitting
        return self._chats(prompts, self.system_prompts(len(prompts)))

    def system_prompts(self, count: int) -> list[str | None]:
        """Half of the chats have the run's own system prompt, and the others take turns."""
        own = self.calibration.system_prompt
        others = itertools.cycle([*[None] * (2 if own else 0), *_OTHER_SYSTEM_PROMPTS])
        return [next(others) if n % 2 else own for n in range(count)]

    @functools.cached_property
    def chat(self) -> Chat:
        engine, origin = ENGINES[self.original.format], self.origin
        own = read_vocabulary(origin) if isinstance(origin, Source) else engine.vocabulary(origin)
        return Chat(own, thinking=self.calibration.thinking)

    def request(self, prompt: Turns, system: str | None, max_tokens: int) -> Request:
        """`system` is for a prompt that has no system turn of its own."""
        try:
            has_own = any(role == "system" for role, _ in prompt)
            given = [("system", system)] if system and not has_own else []
            return self.chat.request([*given, *prompt], max_tokens)
        except InputError:
            # Some templates take no system turn.
            if system == self.calibration.system_prompt:
                raise
            return self.request(prompt, self.calibration.system_prompt, max_tokens)

    def imatrix(self) -> Imatrix:
        def write(target: Path) -> None:
            # Chats that start alike share the evaluation of that start.
            chats = sorted(self.fitting_chats(), key=lambda chat: chat.request.ids)
            with self.observer.task("Making the importance matrix", len(chats)) as advance:
                for _ in activations.write_imatrix(Path(self.original.path), chats, target):
                    advance()

        found: Imatrix = self.cached("imatrix", self.calibration.identity, write, read_imatrix)
        return found

    def with_recipe(self, level: Level, imatrix: Imatrix) -> Level:
        """A mix, with each tensor's type and the stock level that it is labelled as."""
        recipe = self.shapes.recipe(level, self.costs(imatrix))
        label = self.shapes.label(recipe)
        return dataclasses.replace(level, method=label, recipe=tuple(recipe.items()))

    def costs(self, imatrix: Imatrix) -> mix.Costs:
        def measure() -> mix.Costs:
            model, chats = self.require_source(), self._gradient_chats()
            self._require_memory(model, max(chat.length for chat in chats))
            task = self.observer.task("Measuring each tensor's sensitivity", len(chats))
            with model.staged() as folder, task as advance:
                samples = fisher.samples(folder, chats, advance, trusted=model.trusted)
                return self.shapes.costs(samples, imatrix.values)

        key = [self.calibration.identity, imatrix.sha256]
        found: mix.Costs = self._cached_json("sensitivity", key, measure)
        return found

    def require_source(self) -> Source:
        """Refuse a model whose gradients cannot be had."""
        if not isinstance(self.origin, Source):
            raise InputError(
                "A mix is measured on the model's own files, not a GGUF. Pass --model."
            )
        require_gradients(self.origin, "A mix", self.observer)
        return self.origin

    def _gradient_chats(self) -> list[Query]:
        chats = [chat for chat in self.fitting_chats() if chat.length <= _LONGEST_CHAT]
        if not chats:
            raise InputError(f"A mix needs calibration chats of at most {_LONGEST_CHAT} tokens.")
        totals = itertools.accumulate(chat.length for chat in chats)
        return [
            chat for chat, total in zip(chats, totals, strict=True) if total <= _GRADIENT_TOKENS
        ]

    def _require_memory(self, model: Source, longest: int) -> None:
        stored = sum(path.stat().st_size for path in model.folder.glob("*.safetensors"))
        kept = 4 * _KEPT_VALUES * self.original.layers * self.original.width
        needed = max(stored, self.original.bytes) + kept * max(longest, fisher.BATCH_TOKENS)
        if needed > host.free_memory():
            raise ResourceError(
                f"Too little memory: measuring a mix needs about {size_text(needed)}, and "
                f"{size_text(host.free_memory())} is free. Close other programs."
            )

    def _chats(self, prompts: Sequence[Turns], systems: Sequence[str | None]) -> list[Query]:
        key = [prompts, systems, self.calibration.thinking]
        made = self._cached_json("chats", key, lambda: self._answered(prompts, systems))
        if not made:
            raise InputError("No calibration prompt fits the model's context with its reply.")
        return [Query(Request(tuple(ids), 1, shared), tuple(reply)) for ids, shared, reply in made]

    def _answered(self, prompts: Sequence[Turns], systems: Sequence[str | None]) -> list[Any]:
        engine, chat = ENGINES[self.original.format], self.chat
        request = functools.partial(self.request, max_tokens=_REPLY_TOKENS)
        # By their start, so that a lane seldom has to evaluate another.
        asked = sorted(enumerate(map(request, prompts, systems)), key=lambda each: each[1].ids)
        session, found = engine.open(ArmSpec("calibration", self.original, engine.cpu())), {}
        task = self.observer.task("Answering the calibration prompts", len(asked))
        with closing(session), task as advance:
            for index, done in session.generate([each for _, each in asked], chat.stop_ids):
                number, each = asked[index]
                if done.finish != "too_long":
                    found[number] = [each.ids, each.shared, done.ids]
                advance()
        return [found[number] for number in sorted(found)]

    def _cached_json(self, name: str, key: object, compute: Callable[[], Any]) -> Any:
        def write(target: Path) -> None:
            text = json.dumps(compute())
            # The chats hold the user's system prompt, and replies to harmful prompts.
            target.touch(0o600)
            target.write_text(text, encoding="utf-8")

        return self.cached(name, key, write, lambda path: json.loads(path.read_bytes()))

    def cached(
        self, name: str, key: object, write: Callable[[Path], None], read: Callable[[Path], Any]
    ) -> Any:
        origin = self.origin
        return cache.ensure(
            self.path(name, key),
            write,
            lambda path: read(Path(path)),
            origin.name if isinstance(origin, Source) else Path(origin.path).stem,
            lambda: self.observer.task("Waiting for another command to calibrate"),
        )

    def path(self, name: str, key: object) -> Path:
        """Where the cache keeps one of `cache.FITTED` for this model."""
        content = self.origin.content_hash() if isinstance(self.origin, Source) else None
        folder = digest(name, VERSION, content, self.original.sha256, key)[:32]
        return cache_dir() / "artifacts" / folder / f"{name}{cache.FITTED[name]}"
