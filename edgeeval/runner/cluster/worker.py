"""The process on a node that holds one model and decodes what it is sent."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from edgeeval.engines import devices, open_session
from edgeeval.errors import InputError
from edgeeval.records import ArmSpec, Completion, Request, Trial
from edgeeval.runner.cluster import parcels
from edgeeval.runner.cluster.parcels import Parcel


@dataclass(frozen=True)
class Identity:
    """What a node's backend says of itself. The command's own machine may say otherwise."""

    key: str
    engine: str
    settings: dict[str, object]
    hardware: str


def identify(arm: ArmSpec) -> Identity:
    """Runs on a node, and opens no file."""
    arm = _on_own_device(arm)
    backend = open_session(arm)
    return Identity(backend.key, backend.engine, backend.settings, arm.device.name)


def _on_own_device(arm: ArmSpec) -> ArmSpec:
    """Ray shows a worker only the card that it was given."""
    device = devices.choose(arm.artifact.format, arm.device.kind)
    return dataclasses.replace(arm, device=device)


class Worker:
    """A Ray actor. Replies are fetched one by one, so a lost worker loses none that has ended."""

    def __init__(self, arm: ArmSpec, parcel: Parcel) -> None:
        self._arm, self._parcel = arm, parcel
        self._incoming: dict[str, Generator[None, bytes, None]] = {}
        self._replies: Iterator[tuple[int, Completion]] = iter(())

    def check(self, expected: Identity) -> None:
        """One node can hold unlike cards, and its software can change during a run."""
        if (found := identify(self._arm)) != expected:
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
        self._backend = open_session(dataclasses.replace(self._own(), memory_limit=budget))

    def start(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> None:
        self._replies = self._backend.generate(requests, stop_ids)

    def take(self) -> tuple[int, Completion] | None:
        return next(self._replies, None)

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial | None:
        """In a process of its own, so that Ray's memory is not counted."""
        return open_session(self._own()).trial(requests, stop_ids)

    def _own(self) -> ArmSpec:
        path = str(self._parcel.home() / self._parcel.entry)
        artifact = dataclasses.replace(self._arm.artifact, path=path)
        return _on_own_device(dataclasses.replace(self._arm, file=artifact))
