"""Decoding of a GGUF file on the CPU or one GPU, through llama.cpp's batch API."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from edgeeval.engines.gguf import llama, prefill
from edgeeval.engines.gguf.context import CHUNK, Context, kv_type, settings
from edgeeval.engines.gguf.lanes import PackingScheduler, Scheduler
from edgeeval.engines.scoring import Rows
from edgeeval.engines.session import Job, LocalSession, Replies
from edgeeval.engines.sizing import (
    DEFAULT_LANES,
    LANE_STEP,
    WIDE_LANES,
    fit_lanes,
    memory_needed,
    round_up,
)
from edgeeval.notices import Notice
from edgeeval.protocols import Query
from edgeeval.records import Artifact, Device
from edgeeval.threads import merged

# Raise this whenever a change to the schedule can change a logit.
_SCHEDULE_VERSION = 1
# llama.cpp repacks all of these types on x86-64, and has tiled kernels only for the first two.
_TILED_TYPES = ("Q2_K", "Q4_K")
_REPACKED_TYPES = ("Q4_0", "IQ4_NL", "MXFP4")
# The tiled kernels gain from up to so many lanes. For every 4, one more reads packed prompts.
_TILED_LANES, _LANES_PER_SPARE = 64, 4
_MOST_SEQUENCES = 256


def suits_tiled_kernels(artifact: Artifact, cpu_features: str) -> bool:
    """Whether batches of this file are quicker on this CPU if its weights are not repacked.

    llama.cpp uses its tiled kernels only on weights that it has not repacked, and they are quicker
    only with AVX-512 VNNI. Repacking is on or off for the whole file. So the weights that gain
    must outnumber those that lose by a quarter of the file's weights.

    A mixture of experts stays repacked, since each expert sees too few tokens to fill a tile. So
    does any file on a CPU with Intel's AMX, which llama.cpp turns off together with repacking.
    """
    if "AVX512_VNNI" not in cpu_features or "AMX" in cpu_features or artifact.experts:
        return False
    weights = artifact.tensor_types
    gain, lose = (
        sum(weights.get(name, 0) for name in types) for types in (_TILED_TYPES, _REPACKED_TYPES)
    )
    return gain - lose > sum(weights.values()) / 4


class GgufSession(LocalSession):
    """Runs one GGUF.

    On a CPU, a large job is dealt to two contexts over one copy of the weights, each with half of
    the threads. They wait for each other less than one context's threads do. The tiled kernels
    gain more from one wide context.
    """

    LIBRARY = "llama_cpp"

    @property
    def engine(self) -> str:
        return f"llama-cpp-python {llama.version()}"

    @property
    def _card(self) -> str | None:
        return None if self._device.kind == "cpu" else self._device.handle

    @property
    def _card_lanes(self) -> int:
        """On a card the number of lanes changes logits, so even one request takes them all."""
        if self._batch == 1:
            return 1
        return self._arm.lanes or round_up(self._batch or DEFAULT_LANES, LANE_STEP)

    @property
    def _can_split(self) -> bool:
        return not (self._card or self._tiled or self._artifact.experts or self._threads % 2)

    @property
    def _tiled(self) -> bool:
        """Whether to use the tiled kernels. `--batch 1` keeps the default ones, as an app does."""
        in_batches_on_cpu = self._batch != 1 and not self._card
        return in_batches_on_cpu and suits_tiled_kernels(self._artifact, llama.cpu_features())

    def _settings(self) -> dict[str, object]:
        single = self._batch == 1
        # ggml's GPU backends take their choice of kernels and precision from the environment.
        switches = {name: value for name, value in os.environ.items() if name.startswith("GGML_")}
        card = {"hardware": self._device.name, "switches": switches, "lanes": self._card_lanes}
        return {
            **settings(single=single, kv=kv_type(self._artifact)),
            "engine": self.engine,
            "device": self._device.kind,
            **(card if self._card else {}),
            "cpu_features": llama.cpu_features(),
            **({"kernels": "tiled", "prompts": "packed"} if self._tiled else {}),
            "schedule": "single" if single else "lanes",
            "schedule_version": _SCHEDULE_VERSION,
            "threads": self._threads if single else None,
        }

    def _warnings(self) -> list[Notice]:
        found = []
        if self._artifact.experts and self._batch != 1:
            found.append(Notice("experts-depend-on-neighbours"))
        if self._card and self._batch != 1:
            found.append(Notice("card-depends-on-neighbours", device=self._device.kind))
        return found

    @contextmanager
    def _load(self) -> Iterator[Any]:
        model = llama.load_model(Path(self._artifact.path), card=self._card, repack=not self._tiled)
        try:
            yield model
        finally:
            llama.library().llama_model_free(model)

    def _lanes(self, size: int, requests: int, room: Device) -> int:
        if self._arm.lanes:
            return super()._lanes(size, requests, room)
        spare_bytes = self._kv_bytes // _LANES_PER_SPARE if self._tiled else 0
        shape = (self._artifact.bytes, self._kv_bytes + spare_bytes, size)
        batch, free = self._batch, room.free_bytes or 0
        if self._tiled and memory_needed(*shape, 2 * LANE_STEP) > free:
            # The fewest lanes take no spare ones, so they fit wherever any other file's would.
            shape, batch = (self._artifact.bytes, self._kv_bytes, size), LANE_STEP
        # Further lanes are for speed alone, so by default they leave half of the memory free.
        if batch is None and (self._can_split or self._tiled):
            most = _TILED_LANES if self._tiled else WIDE_LANES
            wider = range(most, DEFAULT_LANES, -DEFAULT_LANES)
            half = free // 2
            batch = next((lanes for lanes in wider if memory_needed(*shape, lanes) <= half), None)
        return fit_lanes(*shape, batch, self._card_lanes if self._card else requests, device=room)

    def _decode(self, model: Any, lanes: int, size: int, jobs: Sequence[Job]) -> Replies:
        fills_two = lanes >= WIDE_LANES and not lanes % (2 * LANE_STEP)
        parts = 2 if self._can_split and fills_two else 1
        has_spares = self._tiled and lanes > LANE_STEP
        spare = min(lanes // _LANES_PER_SPARE, LANE_STEP) if has_spares else 0
        shape = (model, min(lanes // parts + spare, _MOST_SEQUENCES), size, self._threads // parts)
        scheduler = PackingScheduler if self._tiled else Scheduler
        with ExitStack() as stack:
            contexts = [
                stack.enter_context(self._context(*shape, single=lanes == 1)) for _ in range(parts)
            ]
            # Dealt in advance, so that where neighbours do matter a run still repeats itself.
            runs = [
                scheduler(context, spare).run(jobs[number::parts])
                for number, context in enumerate(contexts)
            ]

            def cancel() -> None:
                for context in contexts:
                    context.cancelled = True

            yield from runs[0] if parts == 1 else merged(runs, cancel)

    def _prefill(self, model: Any, queries: Sequence[Query]) -> Rows:
        size = round_up(max(query.length for query in queries), CHUNK)
        with self._context(model, 1, size, self._threads, outputs=prefill.OUTPUTS) as context:
            yield from prefill.run(context, queries)

    def _context(
        self,
        model: Any,
        lanes: int,
        size: int,
        threads: int,
        single: bool = False,
        outputs: int = 0,
    ) -> closing[Context]:
        shape, kv = (model, lanes, size, threads), kv_type(self._artifact)
        offload = bool(self._card)
        return closing(Context(*shape, single=single, offload=offload, outputs=outputs, kv=kv))

    def _device_now(self) -> Device:
        listed = llama.cards() if self._card else []
        return next((found for found in listed if found.handle == self._card), self._device)
