"""The decoding schedule under which no reply depends on its neighbours.

llama.cpp picks its kernels by the shape of a call, so every shape here is fixed by the request
alone: the shared prefix has calls of its own, the rest of a prompt has calls of its own, and a
decode step holds lanes 0..w-1 with w a multiple of 8, idle lanes taking a dummy token. A card
has other kernels for 8 lanes than for 16, so there a step always holds them all.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from edgeeval.engines.gguf.context import CHUNK, Context
from edgeeval.engines.session import Job, Logits, Replies
from edgeeval.engines.sizing import LANE_STEP, round_up

_DUMMY_TOKEN = 0


@dataclass
class _Lane:
    prefix: tuple[int, ...] = ()
    length: int = 0
    job: Job | None = None


class Scheduler:
    """Feeds jobs through a context's lanes. One lane decodes as a chat app would."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._single = context.lanes == 1
        self._lanes = [_Lane() for _ in range(context.lanes)]
        self._holds_nan = False

    def run(self, jobs: Iterable[Job]) -> Replies:
        queue = deque(jobs)
        while True:
            for number, lane in enumerate(self._lanes):
                while queue and lane.job is None:
                    job = queue.popleft()
                    yield from self._advance(number, job, self._admit(number, job))
            if not any(lane.job for lane in self._lanes):
                return
            yield from self._step()

    def _admit(self, number: int, job: Job) -> Logits:
        ids, shared = job.request.ids, job.request.shared
        if self._single or not self._context.can_truncate or min(shared, len(ids) - shared) < 2:
            shared = 0
        if self._holds_nan:
            self._erase_idle_lanes()
        self._lanes[number].job = job
        self._load_prefix(number, ids[:shared])
        return self._prefill(number, ids[shared:])

    def _erase_idle_lanes(self) -> None:
        self._context.erase(kept=[number for number, lane in enumerate(self._lanes) if lane.job])
        for lane in self._lanes:
            if lane.job is None:
                lane.prefix, lane.length = (), 0
        self._holds_nan = False

    def _load_prefix(self, number: int, prefix: tuple[int, ...]) -> None:
        lane = self._lanes[number]
        if lane.prefix == prefix:
            return
        donor = next((n for n, other in enumerate(self._lanes) if other.prefix == prefix), None)
        if prefix and donor is not None:
            self._context.copy(donor, number)
            self._truncate(number, len(prefix))
        else:
            self._truncate(number, 0)
            if prefix:
                self._prefill(number, prefix)
        lane.prefix = prefix

    def _prefill(self, number: int, ids: tuple[int, ...]) -> Logits:
        lane = self._lanes[number]
        entries = [(number, lane.length + offset, token) for offset, token in enumerate(ids)]
        lane.length += len(ids)
        while len(entries) > CHUNK:
            # A call of one token splits attention by thread count, so none is left over.
            size = CHUNK - 1 if len(entries) == CHUNK + 1 and not self._single else CHUNK
            self._context.decode(entries[:size], outputs=1)
            entries = entries[size:]
        logits: Logits = self._context.decode(entries, outputs=1)[0]
        return logits

    def _step(self) -> Replies:
        lanes = self._lanes if self._context.offload else self._lanes[: self._narrow()]
        entries = [
            (number, lane.length, lane.job.reply[-1] if lane.job else _DUMMY_TOKEN)
            for number, lane in enumerate(lanes)
        ]
        logits = self._context.decode(entries, outputs=len(entries))
        for number, lane in enumerate(lanes):
            if lane.job is None:
                self._truncate(number, lane.length)
            else:
                lane.length += 1
                yield from self._advance(number, lane.job, logits[number])

    def _narrow(self) -> int:
        """Move the remaining jobs into the lowest lanes, and give the width that holds them."""
        busy = [number for number, lane in enumerate(self._lanes) if lane.job]
        width = min(round_up(len(busy), LANE_STEP), len(self._lanes))
        idle = (number for number in range(width) if self._lanes[number].job is None)
        for source in busy:
            if source >= width:
                target = next(idle)
                self._context.copy(source, target)
                self._context.truncate(source, 0)
                self._lanes[target], self._lanes[source] = self._lanes[source], _Lane()
        return width

    def _advance(self, number: int, job: Job, logits: Logits) -> Replies:
        if completion := job.advance(logits):
            self._holds_nan |= completion.finish == "nan_logits"
            lane = self._lanes[number]
            lane.job = None
            self._truncate(number, len(lane.prefix))
            yield job.index, completion

    def _truncate(self, number: int, length: int) -> None:
        self._context.truncate(number, length)
        self._lanes[number].length = length
