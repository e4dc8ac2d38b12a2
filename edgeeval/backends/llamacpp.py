"""Greedy decoding of a GGUF file on the CPU, through llama.cpp's batch API."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from edgeeval import host, llama
from edgeeval.backends.sizing import by_context, fit_lanes, tokens_needed
from edgeeval.records import Artifact, Completion, Request, digest

if TYPE_CHECKING:
    from edgeeval.backends.lanes import Watcher

# Raise this whenever a change to the schedule can change a logit.
_SCHEDULE_VERSION = 1


class LlamaCppBackend:
    """A `Backend` for one GGUF. `batch` is the most lanes to use; 1 decodes one at a time."""

    device = "cpu"

    def __init__(
        self, artifact: Artifact, *, batch: int | None = None, threads: int | None = None
    ) -> None:
        self._artifact = artifact
        self._batch = batch
        self._threads = threads or host.threads()
        self.engine = f"llama-cpp-python {llama.version()}"
        self.context_length = artifact.context_length

    @property
    def settings(self) -> dict[str, object]:
        """Everything about the engine and this machine that can change a reply."""
        from edgeeval.backends.context import settings

        single = self._batch == 1
        return {
            **settings(single=single),
            "engine": self.engine,
            "device": self.device,
            "cpu_features": llama.library().llama_print_system_info().decode().strip(" |"),
            "schedule": "single" if single else "lanes",
            "schedule_version": _SCHEDULE_VERSION,
            "threads": self._threads if single else None,
        }

    @property
    def key(self) -> str:
        return digest(self._artifact.sha256, self.settings)

    @property
    def warnings(self) -> list[str]:
        if self._artifact.experts and self._batch != 1:
            return [
                "This is a mixture of experts, whose kernels depend on how many lanes share an "
                "expert, so a reply can change with its neighbours. --batch 1 avoids that."
            ]
        return []

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int], watcher: Watcher | None = None
    ) -> Iterator[tuple[int, Completion]]:
        from edgeeval.backends.context import Context
        from edgeeval.backends.lanes import Scheduler

        fitting = []
        for index, request in enumerate(requests):
            if tokens_needed(request) <= self.context_length:
                fitting.append(index)
            else:
                yield index, Completion((), "too_long")
        if not fitting:
            return
        weights, kv = self._artifact.bytes, self._artifact.kv_bytes_per_token
        # Sized before loading, since the weights would otherwise count twice.
        passes = [
            (fit_lanes(weights, kv, size, self._batch, len(indices)), size, indices)
            for size, indices in by_context(requests, fitting)
        ]
        model = llama.load_model(Path(self._artifact.path))
        try:
            for lanes, size, indices in passes:
                with closing(Context(model, lanes, size, self._threads)) as context:
                    scheduler = Scheduler(context, stop_ids, watcher)
                    yield from scheduler.run((index, requests[index]) for index in indices)
        finally:
            llama.library().llama_model_free(model)
