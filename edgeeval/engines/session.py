"""What the Sessions that compute in this process share: loading, decoding, scoring and timing."""

from __future__ import annotations

import dataclasses
import importlib
import math
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any, ClassVar

from edgeeval import host, processes
from edgeeval.engines.openmp import adaptive_spinning
from edgeeval.engines.sampling import draw
from edgeeval.engines.scoring import Logits as Logits
from edgeeval.engines.scoring import Rows, prefix_of, reduce
from edgeeval.engines.sizing import (
    by_context,
    by_fit,
    find_profile,
    fit_lanes,
    longest_first,
    memory_needed,
)
from edgeeval.errors import EdgeEvalError, ResourceError
from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.protocols import Query, Scores, Session
from edgeeval.records import ArmSpec, Completion, Device, Finish, Request, Timing, Trial, digest

Replies = Generator[tuple[int, Completion], None, None]
"""Each request's index and completion, as it finishes."""
Watcher = Callable[[int, Logits], None]
"""Receives the logits of each token, with its request's index."""
Scored = Generator[tuple[int, Scores | None], None, None]


@dataclasses.dataclass(eq=False)
class Job:
    """A request that is being decoded. ONNX and torch keep its keys and values in a `cache` row."""

    index: int
    request: Request
    stop_ids: frozenset[int]
    watcher: Watcher | None = None
    reply: list[int] = dataclasses.field(default_factory=list)
    cache: Any = None
    row: int = 0

    @property
    def length(self) -> int:
        """The tokens that have been evaluated: all but the newest."""
        return len(self.request.ids) + len(self.reply) - 1

    def advance(self, logits: Logits) -> Completion | None:
        """Add the next token to the reply, and give the completion if it ends there."""
        if self.watcher:
            self.watcher(self.index, logits)
        token = int(logits.argmax())
        # argmax takes a NaN for the largest value, so this one check finds a NaN anywhere.
        if not math.isfinite(logits[token]):
            return self._finish("nan_logits")
        if self.request.sampling:
            token = draw(logits, self.request.sampling, len(self.reply))
        if token in self.stop_ids:
            return self._finish("stop")
        self.reply.append(token)
        return self._finish("length") if len(self.reply) >= self.request.max_tokens else None

    def _finish(self, finish: Finish) -> Completion:
        self.cache = None
        return Completion(tuple(self.reply), finish)


class LocalSession(Session):
    """Decodes up to `arm.batch` replies together; 1 decodes one at a time.

    Under a phone-class profile it computes on the CPU, with the profile's threads and context.
    """

    LIBRARY: ClassVar[str]
    """The module whose import is not part of the time to load."""
    CACHE_COPIES: ClassVar[int] = 1
    can_score = True

    def __init__(self, arm: ArmSpec) -> None:
        self._arm, self._artifact, self._batch = arm, arm.artifact, arm.batch
        self._profile = profile = find_profile(arm.device.kind)
        self._device = Device("cpu", host.cpu_name(), "cpu") if profile else arm.device
        self._threads = arm.threads or (profile.usable_threads if profile else host.threads())
        self._kv_bytes = self.CACHE_COPIES * arm.artifact.kv_bytes_per_token
        self._weights = ExitStack()
        self._loaded: tuple[Any, Device] | None = None
        self._unfinished: weakref.WeakSet[Replies | Scored] = weakref.WeakSet()
        self.device, self.context_length = arm.device, arm.artifact.context_length
        if profile:
            self.context_length = min(self.context_length, profile.context)
            self.fits = self._memory_alone() <= profile.memory_bytes

    @abstractmethod
    def _settings(self) -> dict[str, object]:
        """Everything about the engine and this machine that can change a reply."""

    def _weights_key(self) -> list[object]:
        return [self._artifact.sha256]

    def _warnings(self) -> list[Notice]:
        return []

    @abstractmethod
    def _load(self) -> AbstractContextManager[Any]:
        """Hold the model in memory."""

    @abstractmethod
    def _decode(self, model: Any, lanes: int, size: int, jobs: Sequence[Job]) -> Replies:
        """Decode jobs in their order, in `lanes` lanes of `size` tokens."""

    @abstractmethod
    def _prefill(self, model: Any, queries: Sequence[Query]) -> Rows:
        """The logits at each position of each query. Those with one prefix come together."""

    @property
    def settings(self) -> dict[str, object]:
        return self._settings() | ({"profile": vars(self._profile)} if self._profile else {})

    @property
    def key(self) -> str:
        key = digest(*self._weights_key(), self._settings())
        return digest(key, self._profile.name, self.context_length) if self._profile else key

    @property
    def warnings(self) -> list[Notice]:
        if not (profile := self._profile):
            return self._warnings()
        found = [profile.warning(), *self._warnings()]
        if not self.fits and self._arm.part != "noise":
            names = {"arm": self._arm.name, "device": self.device.kind}
            needed, budget = size_text(self._memory_alone()), size_text(profile.memory_bytes)
            found.append(Notice("profile-too-small", **names, needed=needed, budget=budget))
        return found

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int], watcher: Watcher | None = None
    ) -> Replies:
        replies = self._generate(requests, stop_ids, watcher)
        self._unfinished.add(replies)
        return replies

    def _generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int], watcher: Watcher | None
    ) -> Replies:
        fitting, too_long = by_fit(requests, self.context_length)
        yield from ((index, Completion((), "too_long")) for index in too_long)
        if not fitting:
            return
        host.return_freed_memory()
        room = self._room()
        passes = [
            (self._lanes(size, len(indices), room), size, indices)
            for size, indices in by_context(requests, fitting)
        ]
        model = self._model(room)
        with adaptive_spinning():
            for lanes, size, indices in passes:
                ordered = longest_first((index, requests[index]) for index in indices)
                jobs = [Job(index, request, stop_ids, watcher) for index, request in ordered]
                yield from self._decode(model, lanes, size, jobs)

    def score(self, queries: Sequence[Query]) -> Scored:
        scores = self._score(queries)
        self._unfinished.add(scores)
        return scores

    def _score(self, queries: Sequence[Query]) -> Scored:
        fitting = {n: each for n, each in enumerate(queries) if each.length <= self.context_length}
        yield from ((index, None) for index in range(len(queries)) if index not in fitting)
        if not fitting:
            return
        host.return_freed_memory()
        room, longest = self._room(), max(query.length for query in fitting.values())
        fit_lanes(self._artifact.bytes, self._kv_bytes, longest, batch=1, requests=1, device=room)
        order = sorted(fitting, key=lambda index: prefix_of(queries[index]))
        rows = self._prefill(self._model(room), [queries[index] for index in order])
        with adaptive_spinning(), closing(rows):
            for index in order:
                yield index, reduce(queries[index], rows)

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        """Time it in a new process, so that the load time and peak memory are the engine's own."""
        single = dataclasses.replace(self._arm, batch=1, lanes=None)
        try:
            return processes.call(_timed, type(self), single, requests, stop_ids)
        except processes.CrashError as error:
            raise EdgeEvalError(f"Timing {single.name} failed: {error}.") from error

    def close(self) -> None:
        # An unfinished call has threads and contexts that use the weights.
        for replies in list(self._unfinished):
            replies.close()
        self._loaded = None
        self._weights.close()

    def _model(self, room: Device) -> Any:
        if self._loaded is None:
            self._loaded = self._weights.enter_context(self._load()), room
        return self._loaded[0]

    def _room(self) -> Device:
        """The device with the memory that was free before loading, so weights count only once."""
        if self._loaded:
            return self._loaded[1]
        device = self._device_now()
        if device.free_bytes is not None:
            return device
        free = min(host.free_memory(), self._arm.memory_limit or host.free_memory())
        return dataclasses.replace(device, free_bytes=free)

    def _device_now(self) -> Device:
        """The device with its free memory as it is now, not as it was when the run was planned."""
        return self._device

    def _lanes(self, size: int, requests: int, room: Device) -> int:
        shape, fixed = (self._artifact.bytes, self._kv_bytes, size), self._arm.lanes
        if not fixed:
            return fit_lanes(*shape, self._batch, requests, device=room)
        if (fitting := fit_lanes(*shape, fixed, fixed, device=room)) < fixed:
            raise ResourceError(
                f"{room.name} now has memory for {fitting} replies at a time, and this run's arms "
                f"take {fixed} each. Close other programs, or pass --batch {fitting}."
            )
        return fixed

    def _memory_alone(self) -> int:
        """What one reply at a time needs with a full context."""
        file = self._artifact
        return memory_needed(file.bytes, file.kv_bytes_per_token, self.context_length, lanes=1)


def _timed(
    kind: type[LocalSession], arm: ArmSpec, requests: Sequence[Request], stop_ids: frozenset[int]
) -> Trial:
    """Time each reply. The first repeats the second, so the difference is the time to load."""
    importlib.import_module(kind.LIBRARY)
    marks: list[float] = []
    timings: dict[int, Timing] = {}
    with host.watching_load() as conditions, closing(kind(arm)) as session:
        started = time.perf_counter()
        made = session.generate(requests, stop_ids, lambda *_: marks.append(time.perf_counter()))
        for index, _ in made:
            if marks:
                waits = (marks[0] - started, len(marks) - 1, marks[-1] - marks[0])
                timings[index] = Timing(len(requests[index].ids), *waits)
            marks.clear()
            started = time.perf_counter()
    warm_up = timings.pop(0)
    load_s = max(0.0, warm_up.first_token_s - timings[1].first_token_s)
    ordered = tuple(timings[index] for index in sorted(timings))
    return Trial(ordered, load_s, host.peak_memory(), conditions | {"threads": session._threads})
