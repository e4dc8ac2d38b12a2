"""Tunes a quantized GGUF towards its baseline, leaving its types and its size as they are.

The matrices are rounded again so that their errors cancel on the tuning chats. Then the norm
vectors are trained to give the baseline's next-token odds. Every stage is cached, and the result
is kept only if llama.cpp finds it closer on chats that were held out.
"""

from __future__ import annotations

import functools
import itertools
import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from edgeeval.engines import ENGINES, cache
from edgeeval.engines.base import import_package
from edgeeval.engines.gguf import lessons, weights
from edgeeval.engines.gguf.fitting import Fitting
from edgeeval.engines.gguf.tuned import Outcome, copy_with_outcome
from edgeeval.engines.gguf.weights import Pair, Weights
from edgeeval.engines.torch import training
from edgeeval.engines.torch.fisher import Floats
from edgeeval.engines.torch.session import read_model
from edgeeval.engines.torch.student import Lesson, Student, computing_on, packs_of
from edgeeval.errors import InputError
from edgeeval.models.source import Source
from edgeeval.records import ArmSpec, Artifact, Device

VERSION = 1
"""Raise this whenever a change can give another tuned file from the same lessons."""
# Every seventh chat is held out, so that those have each system prompt and each length of reply.
_HELD_EVERY, MOST_HELD = 7, 32
ROUNDING_TOKENS = 26_000
"""Rounding reads the first chats, up to so many tokens."""
TRAINING_CHATS = 208
"""Training reads the last chats, whose errors rounding has not seen where there are enough."""
_SAVE_EVERY_S = 10
_Result = TypeVar("_Result")


class Tuning:
    """Tunes files of the `fitting`'s model, with torch on `device`."""

    def __init__(self, fitting: Fitting, device: Device) -> None:
        assert isinstance(fitting.origin, Source)
        self._fitting, self._model, self._device = fitting, fitting.origin, device
        self._observer, self._original = fitting.observer, Path(fitting.original.path)
        # Before the long work, since it refuses a model that cannot be tuned.
        with self._observer.task("Matching the model's weights with those of its GGUF"):
            self._pairs = self._with_student(lambda each: weights.pairs_of(each, self._original))

    def write(self, untuned: Artifact, name: str, target: Path) -> None:
        """Write the tuned copy of a file. `name` is what progress calls it."""
        taught, held = self.lessons
        identity = self._fitting.calibration.tuning_identity
        key = [VERSION, lessons.VERSION, identity, untuned.sha256, self._device.name]
        write_rounded = functools.partial(self._write_rounded, untuned, name)
        rounded = self._fitting.cached("rounded", key, write_rounded, Path)
        progress = self._fitting.path("training", key)
        train = functools.partial(self._train, rounded=rounded, name=name, progress=progress)
        multipliers = self._with_student(train)
        shutil.copyfile(rounded, target)
        with closing(Weights(target, "r+")) as file:
            for pair in self._pairs:
                if pair.modules[0] in multipliers:
                    file.scale(pair, multipliers[pair.modules[0]])
        before = self._drift(untuned, f"Scoring {name} before tuning")
        tuned = ENGINES[untuned.format].inspect(str(target))
        after = self._drift(tuned, f"Scoring {name} after tuning")
        outcome = Outcome(identity, len(taught), len(held), before, after)
        copy_with_outcome(target if outcome.helped else Path(untuned.path), outcome, target)
        cache.discard(rounded)
        cache.discard(progress)

    @functools.cached_property
    def lessons(self) -> tuple[list[Lesson], list[Lesson]]:
        """Those that are trained on, and those that are held out."""
        requests = lessons.requests_for(self._fitting)
        found = lessons.lessons_for(self._fitting, requests)
        held = found[::-_HELD_EVERY][:MOST_HELD]
        taught = [lesson for lesson in found if lesson not in held]
        if len(taught) < 2:
            raise InputError(
                f"Only {len(found)} tuning chats fit in {lessons.longest_chat(self._fitting)} "
                "tokens with their replies. Shorten the system prompt or those of --calibration."
            )
        return taught, held

    def _write_rounded(self, untuned: Artifact, name: str, target: Path) -> None:
        taught, _ = self.lessons
        totals = itertools.accumulate(lesson.own_tokens for lesson in taught)
        chosen = taught[: max(1, sum(total <= ROUNDING_TOKENS for total in totals))]
        pairs = {pair.modules[0]: pair for pair in self._pairs if pair.is_layer_matrix}
        shutil.copyfile(untuned.path, target)

        def round_again(student: Student) -> None:
            student.try_packing(taught)
            task = self._observer.task(f"Rounding the weights of {name} again", len(pairs))
            with closing(Weights(target, "r+")) as file, task as advance:
                for modules, moments in student.input_moments(packs_of(chosen)):
                    sharing = [pairs[module] for module in modules if module in pairs]
                    # Opened each time, so that what was read of it does not stay in memory.
                    file.round_again(sharing, Weights(self._original), moments)
                    for _ in sharing:
                        advance()

        self._with_student(round_again)

    def _train(
        self, student: Student, rounded: Path, name: str, progress: Path
    ) -> dict[str, Floats]:
        """By a norm's module, the multiplier of each of its outputs."""
        torch, (taught, held) = import_package("torch"), self.lessons
        load(student, self._pairs, rounded)
        student.try_packing(taught)
        run = training.Training(student, taught[-TRAINING_CHATS:], held)
        if cache.is_built(progress):
            run.restore(torch.load(progress, map_location="cpu", weights_only=True))
        saved_at = time.monotonic()
        with self._observer.task(f"Training {name}", run.steps, run.step) as advance:
            while run.step < run.steps:
                run.advance()
                if run.step == run.steps or time.monotonic() - saved_at >= _SAVE_EVERY_S:
                    save = functools.partial(torch.save, run.state())
                    cache.overwrite(progress, save, self._model.name)
                    saved_at = time.monotonic()
                advance()
        return {module: 1 + gain.numpy() for module, gain in run.best.items()}

    def _drift(self, file: Artifact, title: str) -> float:
        """A file's loss on the held-out chats, as llama.cpp computes it."""
        engine, (_, held) = ENGINES[file.format], self.lessons
        session, pairs = engine.open(ArmSpec("tuning", file, engine.cpu())), []
        with closing(session), self._observer.task(title, len(held)) as advance:
            for index, scores in session.score([lesson.chat for lesson in held]):
                if scores is None or not scores.finite:
                    return math.inf
                pairs.append((held[index].scores, scores))
                advance()
        return training.mean_divergence(pairs)

    def _with_student(self, work: Callable[[Student], _Result]) -> _Result:
        """The model is in memory only for this call, so that it never lies beside llama.cpp's."""
        with computing_on(self._device), self._model.staged() as folder:
            read = functools.partial(read_model, folder, "auto", trusted=self._model.trusted)
            return work(Student(read(), self._device.handle))


def load(student: Student, pairs: Sequence[Pair], path: Path) -> None:
    """Give the student a quantized file's weights, and a gain on each of its norms."""
    file = Weights(path)
    for pair in pairs:
        if pair.is_norm:
            student.add_gain(pair.modules[0])
        else:
            student.replace_weight(pair.modules, file.rows(pair))
