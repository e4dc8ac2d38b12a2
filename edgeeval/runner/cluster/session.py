"""Opens Sessions that share their work among workers on Ray nodes, and replace lost workers."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, cast

import ray

from edgeeval.engines import ENGINES, open_session, server, sizing
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.files import source_hash
from edgeeval.notices import Notice
from edgeeval.protocols import Observer, Query, Scores, Session
from edgeeval.records import ArmSpec, Completion, Device, Request, Trial
from edgeeval.runner.cluster.nodes import Node, choose_nodes, on_node
from edgeeval.runner.cluster.worker import Manifest, Probe, Worker, error_text, probe
from edgeeval.runner.executors import Executor

# A worker gets up to this many batches at once, since its last batch runs partly empty.
_FILLS = 8
# A worker that is lost this often with no reply in between is not replaced again.
_MOST_LOSSES = 3
_BUSY_S = 60
_POLL_S = 0.5
_BLOCK_BYTES = 16 * 2**20


class RayExecutor(Executor):
    """Opens Sessions on a Ray cluster.

    Arms that are compared run on nodes with the same hardware, so that a difference between
    machines cannot pass for an effect of quantization.
    """

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        # Nodes by format and device. `auto` shares the group of the device that it resolves to.
        self._groups: dict[tuple[str, str], list[Node]] = {}

    def devices(self, form: str, names: Sequence[str]) -> list[Device]:
        own = [name for name in names if not server.is_external(name)]
        for name in own:
            if ":" in name:
                raise InputError(f"Ray picks each worker's card: leave the number out of {name}.")
            if (form, name) not in self._groups:
                group = choose_nodes(form, name, self._observer)
                kind = group[0].device.kind
                self._groups[form, name] = self._groups.setdefault((form, kind), group)
        return [self._groups[form, name][0].probe.device for name in own]

    def require_memory(self, arm: ArmSpec, shape: tuple[int, int, int]) -> None:
        found = [node.device for node in self._groups[arm.format, arm.device.kind]]
        sizing.fit_lanes(*shape, arm.batch, 1, device=max(found, key=lambda d: d.free_bytes or 0))

    def open(self, arm: ArmSpec) -> Session:
        return RaySession(self._groups[arm.format, arm.device.kind], arm, self._observer)

    def hardware(self, arm: ArmSpec) -> dict[str, str | int]:
        return self._groups[arm.format, arm.device.kind][0].probe.hardware


class _Handle:
    """The driver's record of a Worker: its pending `call`, and its unfinished tasks, `share`."""

    def __init__(self, node: Node, memory: int, losses: int = 0) -> None:
        self.node, self.memory, self.losses = node, memory, losses
        self.actor: Any = None
        self.call: Any = None
        self.share: dict[int, Any] = {}
        self.setup: Iterator[Any] = iter(())
        self.ready, self.busy_at = False, math.inf


class RaySession(Session):
    """A Session on Ray workers, which start on first use and keep the weights until `close`."""

    def __init__(self, nodes: Sequence[Node], arm: ArmSpec, observer: Observer) -> None:
        # At batch size 1 the thread count changes replies, so all workers get the same count.
        if arm.batch == 1:
            arm = dataclasses.replace(arm, threads=min(n.threads(arm.threads) for n in nodes))
        self._nodes, self._arm, self._warn = nodes, arm, observer.warn
        self._workers: list[_Handle] = []
        self._staged = ExitStack()
        self.device, self.context_length = arm.device, arm.artifact.context_length
        self.can_score = open_session(arm).can_score

    @property
    def key(self) -> str:
        return self._probe.key

    @property
    def engine(self) -> str:
        return self._probe.engine

    @property
    def settings(self) -> dict[str, object]:
        return self._probe.settings

    @property
    def warnings(self) -> list[Notice]:
        return open_session(self._arm).warnings

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        fitting, too_long = sizing.by_fit(requests, self.context_length)
        yield from ((index, Completion((), "too_long")) for index in too_long)
        if fitting:
            self._allocate(self._nodes, max(sizing.tokens_needed(requests[n]) for n in fitting))
            tasks = sizing.longest_first((n, requests[n]) for n in fitting)
            yield from self._run(tasks, "generate", stop_ids)

    def score(self, queries: Sequence[Query]) -> Iterator[tuple[int, Scores | None]]:
        if not self.can_score:
            # Raised here, since an error on a worker would remove that worker.
            raise InputError(f"{self.engine} cannot score tokens.")
        fitting = {n: each for n, each in enumerate(queries) if each.length <= self.context_length}
        yield from ((index, None) for index in range(len(queries)) if index not in fitting)
        if fitting:
            self._allocate(self._nodes, max(query.length for query in fitting.values()))
            workers = math.ceil(len(fitting) / sizing.DEFAULT_LANES)
            for index, scores in self._run(fitting.items(), "score", most_workers=workers):
                # Ray's arrays are views of its shared memory, which they would hold on to.
                yield index, copy.deepcopy(scores)

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        """Time the requests, always on the first node so that the arms' speeds can be compared."""
        self.close()
        with closing(self):
            self._allocate(self._nodes[:1], max(map(sizing.tokens_needed, requests)), batch=1)
            [(_, trial)] = self._run([(0, requests)], "trial", stop_ids, most_workers=1)
        return cast(Trial, trial)

    def close(self) -> None:
        while self._workers:
            # An abandoned generator can close it after Ray has ended, and `kill` would start one.
            if (actor := self._workers.pop().actor) and ray.is_initialized():
                ray.kill(actor)
        self._staged.close()

    @functools.cached_property
    def _probe(self) -> Probe:
        for node in self._nodes:
            try:
                task = on_node(node.id, probe, num_cpus=0)
                found: Probe = ray.get(task.remote(self._arm_on(node), source_hash()))
                return found
            except ray.exceptions.RayError as error:
                problem = f"Ray node {node.address}: {error_text(error)}"
        raise EdgeEvalError(f"No node answers. {problem}")

    def _arm_on(self, node: Node, memory: int | None = None) -> ArmSpec:
        threads = node.threads(self._arm.threads)
        return dataclasses.replace(self._arm, threads=threads, stage=None, memory_limit=memory)

    def _allocate(self, nodes: Sequence[Node], tokens: int, batch: int | None = None) -> None:
        """Plan as many workers on each node as its cards or cores, and its memory, allow.

        The workers that it has are kept, unless their memory cannot hold `tokens`.
        """
        arm, batch, size = self._arm, batch or self._arm.batch, self._arm.artifact.bytes
        kv = ENGINES[arm.format].cache_copies * arm.artifact.kv_bytes_per_token
        # On a card, the main memory holds the weights on their way there, and no cache.
        main_kv = kv if arm.device.free_bytes is None else 0
        fewest = 1 if batch == 1 else sizing.LANE_STEP
        least = sizing.memory_needed(size, main_kv, tokens, fewest)
        most = sizing.memory_needed(size, main_kv, tokens, max(fewest, batch or sizing.WIDE_LANES))
        if self._workers and all(worker.memory >= least for worker in self._workers):
            return
        self.close()
        # The staged folder holds a model's code only if that is trusted.
        path = self._staged.enter_context(arm.stage()) if arm.stage else Path(arm.artifact.path)
        self._manifest, refusals = Manifest.of(arm.format, path), []
        for node in nodes:
            try:
                sizing.fit_lanes(size, kv, tokens, batch, 1, device=node.device)
            except ResourceError as error:
                refusals.append((node.address, error))
                continue
            count = max(1, min(node.workers(arm.threads), node.memory // least))
            self._workers += [_Handle(node, min(most, node.memory // count)) for _ in range(count)]
        if not self._workers:
            raise refusals[-1][1]
        for address, refusal in refusals:
            self._warn(Notice("ray-node-short-of-memory", address=address, error=str(refusal)))

    def _run(
        self,
        tasks: Iterable[tuple[int, Any]],
        method: str,
        *arguments: Any,
        most_workers: int | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Send the tasks in chunks to the workers' `method`, and yield results as they arrive."""
        queue = deque(tasks)
        self._workers.sort(key=lambda worker: not worker.ready)
        # A caller may have abandoned the last call.
        for worker in self._workers:
            worker.share = {}
        while queue or any(worker.share for worker in self._workers):
            for worker in self._workers[:most_workers]:
                if not worker.ready and worker.call is None:
                    self._start(worker)
                elif queue and worker.ready and not worker.share:
                    worker.share = dict(queue.popleft() for _ in range(self._share_size(queue)))
                    worker.call = getattr(worker.actor, method).remote(worker.share, *arguments)
                elif time.monotonic() > worker.busy_at:
                    worker.busy_at = math.inf
                    self._warn(Notice("ray-node-busy", address=worker.node.address))
            calls = {worker.call: worker for worker in self._workers if worker.call is not None}
            for call in ray.wait(list(calls), timeout=_POLL_S)[0]:
                worker = calls[call]
                try:
                    result = ray.get(call)
                except ray.exceptions.RayError as error:
                    queue.extendleft(reversed(worker.share.items()))
                    self._replace(worker, error)
                    continue
                if worker.share:
                    del worker.share[result[0]]
                    worker.losses, worker.call = 0, worker.actor.next_result.remote()
                    yield result
                else:
                    worker.call = next(worker.setup, None)

    def _share_size(self, queue: Sequence[object]) -> int:
        """How many queued requests a worker gets next.

        The number falls as the queue empties, so that the workers finish together.
        """
        batch, even = self._arm.batch, math.ceil(len(queue) / len(self._workers))
        most = _FILLS * (batch or sizing.WIDE_LANES)
        return min(max(even, batch or sizing.DEFAULT_LANES), most, len(queue))

    def _start(self, worker: _Handle) -> None:
        """Start a worker. A node's first one starts alone, so that files are sent only once."""
        node, memory = worker.node, worker.memory
        peers = [peer for peer in self._workers if peer.node is node]
        if any(peer.ready for peer in peers) or all(peer.call is None for peer in peers):
            actor = on_node(
                node.id, Worker, memory=memory, **node.worker_options(self._arm.threads)
            )
            worker.actor = actor.remote(self._arm_on(node, memory), self._manifest)
            worker.setup = self._set_up(worker)
            worker.call = next(worker.setup)

    def _set_up(self, worker: _Handle) -> Iterator[Any]:
        """The calls that check a new worker and send its files. Each waits for the one before."""
        expected, worker.busy_at = self._probe, time.monotonic() + _BUSY_S
        yield worker.actor.check.remote(expected, source_hash())
        worker.busy_at = math.inf
        yield (missing := worker.actor.missing_files.remote())
        for name in ray.get(missing):
            with Path(self._manifest.root, name).open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    yield worker.actor.receive.remote(name, ray.put(block))
            yield worker.actor.receive.remote(name, b"")
        worker.ready = True

    def _replace(self, worker: _Handle, error: Exception) -> None:
        """Replace a dead worker. One that raised an error or died too often is only removed."""
        ray.kill(worker.actor)
        self._workers.remove(worker)
        address, losses = worker.node.address, worker.losses + 1
        if isinstance(error, ray.exceptions.RayTaskError):
            problem = f"Ray node {address}: {error_text(error)}"
        elif losses == _MOST_LOSSES:
            problem = f"Ray node {address} lost its worker {losses} times: {error_text(error)}"
        else:
            self._workers.append(_Handle(worker.node, worker.memory, losses))
            if worker.share:
                self._warn(Notice("ray-worker-lost", address=address, count=len(worker.share)))
            return
        if not self._workers:
            kind = (
                InputError
                if isinstance(getattr(error, "cause", None), InputError)
                else EdgeEvalError
            )
            raise kind(f"{problem} No worker is left. The same command resumes.") from error
        self._warn(Notice("ray-worker-failed", error=problem))
