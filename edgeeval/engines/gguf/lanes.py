"""The decoding schedule under which no reply depends on its neighbours.

llama.cpp picks its kernels by the shape of a call, so every shape here is fixed by the request
alone: the shared prefix has calls of its own, the rest of a prompt has calls of its own, and a
decode step holds lanes 0..w-1 with w a multiple of 8, idle lanes taking a dummy token. A card
has other kernels for 8 lanes than for 16, so there a step always holds them all. Only under the
tiled kernels do prompts share a call. `PackingScheduler` shapes that call so that a prompt's logits
do not depend on the others in it.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from edgeeval.engines.gguf.context import CHUNK, Context
from edgeeval.engines.session import Job, Logits, Replies
from edgeeval.engines.sizing import CONTEXT_STEP, LANE_STEP, round_up

DUMMY_TOKEN = 0
# From 64 tokens a lane, llama.cpp computes attention with another kernel. A prompt of that length
# is also quick enough in a call of its own.
_LONGEST_PACKED = 56


@dataclass
class _Lane:
    prefix: tuple[int, ...] = ()
    length: int = 0
    job: Job | None = None


class Scheduler:
    """Feeds jobs through a context's lanes. One lane decodes as a chat app would.

    The context's last `spare` lanes take no part in decode steps.
    """

    def __init__(self, context: Context, spare: int = 0) -> None:
        self._context = context
        self._single = context.lanes == 1
        self._lanes = [_Lane() for _ in range(context.lanes)]
        self._spare, self._decoding = spare, context.lanes - spare
        self._holds_nan = False

    def run(self, jobs: Iterable[Job]) -> Replies:
        queue = deque(jobs)
        while True:
            for number in range(self._decoding):
                while self._lanes[number].job is None and (queue or self._waiting()):
                    if self._holds_nan:
                        self._erase_idle_lanes()
                    yield from self._fill(number, queue)
            if not any(lane.job for lane in self._lanes):
                return
            yield from self._step()

    def _waiting(self) -> list[int]:
        """The spare lanes that hold a job."""
        return [n for n in range(self._decoding, len(self._lanes)) if self._lanes[n].job]

    def _fill(self, number: int, queue: deque[Job]) -> Replies:
        """Start the next job in an idle lane. The job may end with its first token."""
        job = self._lanes[number].job = queue.popleft()
        prefix, rest = self._split(job)
        self._load_prefix(number, prefix)
        yield from self._advance(number, job, self._prefill(number, rest))

    def _split(self, job: Job) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A prompt's shared prefix, and the rest of it."""
        ids, shared = job.request.ids, job.request.shared
        if self._single or not self._context.can_truncate or min(shared, len(ids) - shared) < 2:
            shared = 0
        return ids[:shared], ids[shared:]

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
        lanes = self._lanes[: self._decoding if self._context.offload else self._narrow()]
        entries = [
            (number, lane.length, lane.job.reply[-1] if lane.job else DUMMY_TOKEN)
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
        busy = [number for number in range(self._decoding) if self._lanes[number].job]
        width = min(round_up(len(busy), LANE_STEP), self._decoding)
        idle = (number for number in range(width) if self._lanes[number].job is None)
        for source in busy:
            if source >= width:
                self._move(source, next(idle))
        return width

    def _move(self, source: int, target: int) -> None:
        """Move a job to an idle lane. The lane that it leaves keeps the prefix."""
        lane = self._lanes[source]
        self._context.copy(source, target)
        self._lanes[target], self._lanes[source] = lane, _Lane(lane.prefix)
        self._truncate(source, len(lane.prefix))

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


class PackingScheduler(Scheduler):
    """Reads short prompts together in the spare lanes, since one alone cannot fill a kernel's tile.

    llama.cpp computes lanes together only if they are adjacent and get equally many tokens. So the
    prompts of a pack are padded at their ends, and then wait for a decoding lane. A pack's tokens
    are a multiple of 8, and it always asks for the logits of 8 of them. A prompt's logits are then
    the same in any pack. With no spare lane, each prompt is a pack of one in its decoding lane.
    """

    def run(self, jobs: Iterable[Job]) -> Replies:
        """Prompts of about one length come together, so that they need little padding."""

        def order(job: Job) -> tuple[object, ...]:
            prefix, rest = self._split(job)
            return prefix, -job.request.max_tokens, -len(rest)

        return super().run(sorted(jobs, key=order))

    def _fill(self, number: int, queue: deque[Job]) -> Replies:
        if waiting := self._waiting():
            self._move(waiting[0], number)
        elif pack := self._next_pack(queue):
            first = self._decoding if self._spare else number
            yield from self._read_pack([queue.popleft() for _ in range(pack)], first)
        else:
            yield from super()._fill(number, queue)

    def _next_pack(self, queue: deque[Job]) -> int:
        """How many of the queue's first jobs can be read together."""
        first_prefix, _ = self._split(queue[0])

        def joins(job: Job) -> bool:
            prefix, rest = self._split(job)
            # The smallest lane that can hold this prompt must hold its padding too.
            padded = len(prefix) + round_up(len(rest), LANE_STEP)
            has_room = padded <= round_up(len(job.request.ids), CONTEXT_STEP)
            return prefix == first_prefix and len(rest) <= _LONGEST_PACKED and has_room

        if not self._context.can_truncate:
            return 0
        head = itertools.islice(queue, self._spare or 1)
        return sum(1 for _ in itertools.takewhile(joins, head))

    def _read_pack(self, jobs: list[Job], first_lane: int) -> Replies:
        numbers = range(first_lane, first_lane + len(jobs))
        prefixes, prompts = zip(*map(self._split, jobs), strict=True)
        width = round_up(max(map(len, prompts)), LANE_STEP // math.gcd(len(jobs), LANE_STEP))
        entries: list[tuple[int, int, int]] = []
        ends = []
        for number, job, ids in zip(numbers, jobs, prompts, strict=True):
            self._lanes[number].job = job
            self._load_prefix(number, prefixes[0])
            ends.append(len(entries) + len(ids) - 1)
            padded = ids + (DUMMY_TOKEN,) * (width - len(ids))
            entries += [(number, *each) for each in enumerate(padded, len(prefixes[0]))]
        others = [slot for slot in range(len(entries)) if slot not in ends]
        outputs = sorted([*ends, *others[: LANE_STEP - len(ends)]])
        logits = self._context.decode_for(entries, outputs)
        for number, job, end in zip(numbers, jobs, ends, strict=True):
            self._truncate(number, len(job.request.ids))
            yield from self._advance(number, job, logits[outputs.index(end)])
