"""What the backends that compute on this machine share: sizing, and the weights' time in memory."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from edgeeval import host
from edgeeval.engines import devices
from edgeeval.engines.openmp import adaptive_spinning
from edgeeval.engines.sizing import by_context, by_fit, fit_lanes
from edgeeval.notices import Notice
from edgeeval.records import Artifact, Completion, Device, Request

if TYPE_CHECKING:
    from edgeeval.engines.gguf.lanes import Watcher

_Model = TypeVar("_Model")


class LocalBackend(ABC, Generic[_Model]):
    """A `Backend` that decodes up to `batch` replies together; 1 decodes one at a time."""

    CACHE_COPIES: ClassVar[int] = 1
    verified = True

    def __init__(
        self,
        artifact: Artifact,
        *,
        device: Device | None = None,
        batch: int | None = None,
        threads: int | None = None,
    ) -> None:
        self._artifact = artifact
        self._batch = batch
        self._threads = threads or host.threads()
        self._held: tuple[_Model, Device] | None = None
        self.device = device or devices.cpu(artifact.format)
        self.context_length = artifact.context_length

    @property
    @abstractmethod
    def engine(self) -> str:
        """The libraries that compute, with their versions."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, object]:
        """Everything about the engine and this machine that can change a reply."""

    @property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def warnings(self) -> list[Notice]: ...

    @abstractmethod
    def _loaded(self) -> AbstractContextManager[_Model]: ...

    @abstractmethod
    def _decode(
        self,
        model: _Model,
        lanes: int,
        size: int,
        requests: Sequence[tuple[int, Request]],
        stop_ids: frozenset[int],
        watcher: Watcher | None,
    ) -> Iterator[tuple[int, Completion]]:
        """Put requests through `lanes` lanes of `size` tokens."""

    @contextmanager
    def held(self, budget: int) -> Iterator[None]:
        """Keep the weights loaded between calls, within `budget` bytes of the main memory."""
        room = self._device_now()
        if room.free_bytes is None:
            room = dataclasses.replace(room, free_bytes=min(budget, host.free_memory()))
        with self._loaded() as model:
            self._held = model, room
            try:
                yield
            finally:
                self._held = None

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int], watcher: Watcher | None = None
    ) -> Iterator[tuple[int, Completion]]:
        fitting, too_long = by_fit(requests, self.context_length)
        yield from ((index, Completion((), "too_long")) for index in too_long)
        if not fitting:
            return
        host.return_freed_memory()
        # Sized by the memory that was free before loading, or the weights would count twice.
        room = self._held[1] if self._held else self._device_now()
        passes = [
            (self._lanes(size, len(indices), room), size, [(n, requests[n]) for n in indices])
            for size, indices in by_context(requests, fitting)
        ]
        loaded = nullcontext(self._held[0]) if self._held else self._loaded()
        with loaded as model, adaptive_spinning():
            for lanes, size, numbered in passes:
                yield from self._decode(model, lanes, size, numbered, stop_ids, watcher)

    def _lanes(self, size: int, requests: int, room: Device) -> int:
        kv = self.CACHE_COPIES * self._artifact.kv_bytes_per_token
        return fit_lanes(self._artifact.bytes, kv, size, self._batch, requests, device=room)

    def _device_now(self) -> Device:
        return self.device
