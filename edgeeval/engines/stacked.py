"""What the ONNX and torch backends share: their key and their schedule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from edgeeval.engines.session import LocalBackend
from edgeeval.notices import Notice
from edgeeval.records import Completion, Request, digest

if TYPE_CHECKING:
    from edgeeval.engines.cohorts import Network
    from edgeeval.engines.gguf.lanes import Watcher

# Raise this whenever a change to the schedule can change a logit.
_SCHEDULE_VERSION = 1


class StackedBackend(LocalBackend["Network"]):
    """A backend whose KV cache is one rectangle."""

    # A step holds the cache that it read and the longer one that it writes.
    CACHE_COPIES = 2

    @property
    def settings(self) -> dict[str, object]:
        return {
            "engine": self.engine,
            "device": self.device.kind,
            "hardware": self.device.name,
            "schedule": "single" if self._batch == 1 else "cohorts",
            "schedule_version": _SCHEDULE_VERSION,
        }

    @property
    def key(self) -> str:
        # Torch's precisions share their files.
        return digest(self._artifact.sha256, sorted(self._artifact.tensor_types), self.settings)

    @property
    def warnings(self) -> list[Notice]:
        form, device = self._artifact.format, self.device.kind
        exact = form == "onnx" and device == "cpu"
        # In fp32 the last bits differ too, but are not amplified by any rounding.
        if self._batch == 1 or exact or self._artifact.tensor_types.keys() == {"F32"}:
            return []
        return [Notice("precision-depends-on-neighbours", format=form, device=device)]

    def _decode(
        self,
        model: Network,
        lanes: int,
        size: int,
        requests: Sequence[tuple[int, Request]],
        stop_ids: frozenset[int],
        watcher: Watcher | None,
    ) -> Iterator[tuple[int, Completion]]:
        from edgeeval.engines.cohorts import Scheduler

        return Scheduler(model, lanes, stop_ids, watcher).run(requests)
