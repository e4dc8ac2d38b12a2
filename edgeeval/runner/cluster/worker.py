"""The process on a node that holds one model and decodes what it is sent."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from edgeeval import processes
from edgeeval.engines import devices, timing
from edgeeval.errors import InputError
from edgeeval.records import Completion, Request, Trial
from edgeeval.runner.cluster import parcels
from edgeeval.runner.cluster.parcels import Parcel
from edgeeval.runner.executors import Recipe


@dataclass(frozen=True)
class Identity:
    """What a node's backend says of itself. The command's own machine may say otherwise."""

    key: str
    engine: str
    settings: dict[str, object]
    hardware: str


def identify(recipe: Recipe) -> Identity:
    """Runs on a node, and opens no file."""
    recipe = _on_own_device(recipe)
    backend = recipe.open()
    return Identity(backend.key, backend.engine, backend.settings, recipe.device.name)


def _on_own_device(recipe: Recipe) -> Recipe:
    """Ray shows a worker only the card that it was given."""
    device = devices.choose(recipe.artifact.format, recipe.device.kind)
    return dataclasses.replace(recipe, device=device)


class Worker:
    """A Ray actor. Replies are fetched one by one, so a lost worker loses none that has ended."""

    def __init__(self, recipe: Recipe, parcel: Parcel) -> None:
        self._recipe, self._parcel = recipe, parcel
        self._stack = ExitStack()
        self._incoming: dict[str, Generator[None, bytes, None]] = {}
        self._replies: Iterator[tuple[int, Completion]] = iter(())

    def check(self, expected: Identity) -> None:
        """One node can hold unlike cards, and its software can change during a run."""
        if (found := identify(self._recipe)) != expected:
            raise InputError(
                f"its {found.hardware} with {found.engine} is unlike the arm's other workers."
            )

    def wanted(self) -> list[str]:
        return parcels.wanted(self._parcel)

    def receive(self, name: str, block: bytes) -> None:
        if name not in self._incoming:
            self._incoming[name] = parcels.receiving(self._parcel, name)
            next(self._incoming[name])
        self._incoming[name].send(block)

    def load(self, budget: int) -> None:
        self._backend = self._own().open()
        self._stack.enter_context(self._backend.held(budget))

    def start(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> None:
        self._replies = self._backend.generate(requests, stop_ids)

    def take(self) -> tuple[int, Completion] | None:
        try:
            return next(self._replies, None)
        except Exception:
            # The engine explains some errors, such as a full card, as it lets go of the model.
            with self._stack:
                raise

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        """In a process of its own, so that Ray's memory is not counted."""
        single = dataclasses.replace(self._own(), batch=1)
        return processes.call(timing.trial, single.open, single.artifact.format, requests, stop_ids)

    def _own(self) -> Recipe:
        path = str(self._parcel.home() / self._parcel.entry)
        artifact = dataclasses.replace(self._recipe.artifact, path=path)
        return _on_own_device(dataclasses.replace(self._recipe, artifact=artifact))
