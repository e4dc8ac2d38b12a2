"""What every kind of server shares: its `--device` options, and a Session's common parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Query, Scores
from edgeeval.records import Artifact, Completion, Device, Request, Trial
from edgeeval.remote.client import Client

TOO_LONG = Completion((), "too_long")


@dataclass(frozen=True)
class ServerSpec:
    """`--device URL`, with its `,model=` and `,arm=`."""

    client: Client
    model: str | None
    arm: str | None

    @property
    def device(self) -> Device:
        host = self.client.host
        return Device(f"server-{host}", f"a server at {host}", self.client.address)

    def among(self, files: Mapping[str, Artifact]) -> dict[str, Artifact]:
        """The files that the user allows the server to be matched with.

        A server does not say how it keeps its KV cache, so a variant must be named.
        """
        chosen = {
            label: artifact
            for label, artifact in files.items()
            if (label.lower() == self.arm.lower() if self.arm else not artifact.variant)
        }
        if self.arm and not chosen:
            raise InputError(f",arm= in --device must name one of: {', '.join(files)}.")
        return chosen


class ServerSession(ABC):
    """A `Session` that sends one request at a time to another device."""

    key: str
    verified = False
    served_digest: str | None = None
    can_score = False
    shares_random_numbers = False
    fits: bool | None = None

    def __init__(
        self, device: Device, engine: str, context_length: int, settings: Mapping[str, object]
    ) -> None:
        self.device, self.engine, self.context_length = device, engine, context_length
        self.settings = {"engine": engine, "device": device.kind, "schedule": "single", **settings}
        self.warnings: list[Notice] = []

    @abstractmethod
    def _complete(self, request: Request, stop_ids: frozenset[int]) -> Completion:
        """Answer a request that fits the context."""

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        for index, request in enumerate(requests):
            yield index, self._complete(request, stop_ids) if self._has_room(request) else TOO_LONG

    def score(self, queries: Sequence[Query]) -> Iterator[tuple[int, Scores | None]]:
        raise InputError(f"{self.device.name} cannot score given tokens.")

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial | None:
        """None unless the server reports timings: ours would measure the network too."""
        return None

    def close(self) -> None:
        """Leaves alone a server that the user started."""
        return

    def _has_room(self, request: Request) -> bool:
        return tokens_needed(request) <= self.context_length
