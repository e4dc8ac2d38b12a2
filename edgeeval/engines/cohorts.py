"""The decoding schedule for engines that keep the KV cache as one rectangle: ONNX and torch.

Padding a prompt to its longest neighbour changes the order of attention's sums, and quantized
models amplify that into other replies. Here a row's padding follows from its own prompt alone: the
prompt is evaluated by itself, padded on the left to a multiple of `BUCKET`, and joins the running
cohort only at the step where the cohort has exactly that length. A network that has nothing to gain
from this takes the next prompt as soon as a row is free.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgeeval.engines.scoring import Rows, prefix_of
from edgeeval.engines.session import Job, LocalSession, Logits, Replies
from edgeeval.engines.sizing import DEFAULT_LANES, round_up
from edgeeval.notices import Notice
from edgeeval.protocols import Query

Ints = NDArray[np.int64]
Cache = Any
"""An engine's keys and values for some rows of equal length. None is the empty one."""

BUCKET = 32
# Matrix kernels treat rows in tiles, and a row that is left over takes another path.
ROW_STEP = 4
# ONNX graphs give logits for every position, which for a whole long prompt take gigabytes.
CHUNK = 256
# A suite can have a system prompt for each row, and their caches are large.
_KEPT_PREFIXES = 8
# Raise this whenever a change to the schedule can change a logit.
_SCHEDULE_VERSION = 1


class Network(Protocol):
    """A loaded model."""

    stacks: bool
    """Whether its cache is plain keys and values, which can be shared, padded and stacked."""
    aligned: bool
    """Whether a row's padding must not depend on its neighbours."""

    def forward(
        self, tokens: Ints, positions: Ints, mask: Ints, past: Cache, keep: int = 1
    ) -> tuple[Logits, Cache]:
        """Logits by row for each of its last `keep` tokens, and the longer cache."""

    def stack(self, rows: Sequence[tuple[Cache, int]], length: int) -> Cache:
        """One cache of the given rows of others, each padded or cut on the left to `length`."""


class CohortSession(LocalSession):
    """A Session whose `_load` gives a Network."""

    # A step holds the cache that it read and the longer one that it writes.
    CACHE_COPIES = 2

    def _settings(self) -> dict[str, object]:
        return {
            "engine": self.engine,
            "device": self._device.kind,
            "hardware": self._device.name,
            "schedule": "single" if self._batch == 1 else "cohorts",
            "schedule_version": _SCHEDULE_VERSION,
            **({} if self._arm.lanes in (None, DEFAULT_LANES) else {"lanes": self._arm.lanes}),
        }

    def _weights_key(self) -> list[object]:
        # Torch's precisions share their files.
        return [self._artifact.sha256, sorted(self._artifact.tensor_types)]

    def _warnings(self) -> list[Notice]:
        # In fp32 the last bits differ too, but are not amplified by any rounding.
        if self._batch == 1 or self._artifact.tensor_types.keys() == {"F32"}:
            return []
        names = {"format": self._artifact.format, "device": self._device.kind}
        return [Notice("precision-depends-on-neighbours", **names)]

    def _decode(self, model: Network, lanes: int, size: int, jobs: Sequence[Job]) -> Replies:
        return Scheduler(model, lanes).run(jobs)

    def _prefill(self, model: Network, queries: Sequence[Query]) -> Rows:
        held: tuple[int, ...] = ()
        cache = None
        for query in queries:
            prefix = prefix_of(query) if model.stacks else ()
            if prefix != held:
                held, cache = prefix, _prefix(model, prefix)
            ids = query.request.ids + query.forced
            for logits, _ in _extend(model, ids, len(prefix), cache, query.positions):
                yield from logits


def _prefix(network: Network, ids: tuple[int, ...]) -> Cache:
    return next(cache for _, cache in _extend(network, ids, 0, None)) if ids else None


def _extend(
    network: Network, ids: tuple[int, ...], start: int, cache: Cache, keep: int = 1
) -> Iterator[tuple[Logits, Cache]]:
    """Evaluate one row's ids from `start` on. Yields the logits of the last `keep`, by chunk."""
    # A recurrent layer's state is only sure to be carried over one token at a time.
    chunk = CHUNK if network.stacks else len(ids)
    for first in range(start, len(ids), chunk):
        end = min(first + chunk, len(ids))
        tokens, positions = np.array([[ids[first:end]], [range(first, end)]], np.int64)
        wanted, mask = end - max(first, len(ids) - keep), np.ones((1, end), np.int64)
        logits, cache = network.forward(tokens, positions, mask, cache, max(wanted, 1))
        if wanted > 0:
            yield logits[0], cache


class Scheduler:
    """Feeds jobs through a network, `rows` at a time. One row is neither padded nor shared."""

    def __init__(self, network: Network, rows: int) -> None:
        self._network = network
        self._rows = rows if network.stacks else 1
        self._single = self._rows == 1
        self._cache_of = functools.lru_cache(_KEPT_PREFIXES)(functools.partial(_prefix, network))

    def run(self, jobs: Iterable[Job]) -> Replies:
        waiting: dict[int, deque[Job]] = {}
        for job in jobs:
            length = round_up(len(job.request.ids), 1 if self._single else BUCKET)
            waiting.setdefault(length, deque()).append(job)
        while lengths := [length for length, queue in waiting.items() if queue]:
            yield from self._sweep(min(lengths), waiting)

    def _sweep(self, length: int, waiting: dict[int, deque[Job]]) -> Replies:
        """Decode from `length` on, taking in the prompts whose lengths the cohort passes."""
        jobs: list[Job] = []
        cache, mask = None, np.empty((0, 0), np.int64)
        while True:
            while len(jobs) < self._rows and (job := self._next(waiting, length)):
                if completion := job.advance(self._prefill(job)):
                    yield job.index, completion
                else:
                    jobs.append(job)
            if not jobs:
                return
            width = 1 if self._single else round_up(len(jobs), ROW_STEP)
            if width != len(mask) or any(job.cache is not cache for job in jobs):
                length = length if self._network.aligned else max(job.length for job in jobs)
                cache, mask = self._regroup(jobs, width, length)
            tokens, positions = np.zeros((2, width, 1), np.int64)
            for job in jobs:
                tokens[job.row], positions[job.row] = job.reply[-1], job.length
            mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
            logits, cache = self._network.forward(tokens, positions, mask, cache)
            length += 1
            for job in list(jobs):
                job.cache = cache
                if completion := job.advance(logits[job.row, -1]):
                    jobs.remove(job)
                    yield job.index, completion

    def _next(self, waiting: dict[int, deque[Job]], length: int) -> Job | None:
        lengths = [length] if self._network.aligned else sorted(waiting)
        return next((waiting[each].popleft() for each in lengths if waiting.get(each)), None)

    def _regroup(self, jobs: Sequence[Job], width: int, length: int) -> tuple[Cache, Ints]:
        """A cache and mask of these jobs alone. Spare rows repeat the first, and are never read."""
        rows = [*jobs, *[jobs[0]] * (width - len(jobs))]
        mask = np.array([np.arange(length) >= length - job.length for job in rows], np.int64)
        if self._single:
            return jobs[0].cache, mask
        cache = self._network.stack([(job.cache, job.row) for job in rows], length)
        for row, job in enumerate(jobs):
            job.cache, job.row = cache, row
        return cache, mask

    def _prefill(self, job: Job) -> Logits:
        ids, shared = job.request.ids, job.request.shared
        prefix = () if self._single or shared >= len(ids) else ids[:shared]
        [(logits, job.cache)] = _extend(self._network, ids, len(prefix), self._cache_of(prefix))
        last: Logits = logits[-1]
        return last
