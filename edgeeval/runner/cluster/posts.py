"""The command's side of one worker: starts it, feeds it, and replaces it when it is lost."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.records import ArmSpec, Completion, Request, Trial
from edgeeval.runner.cluster.backlog import Backlog
from edgeeval.runner.cluster.connection import cause_of, placed, reason
from edgeeval.runner.cluster.nodes import Node
from edgeeval.runner.cluster.parcels import Parcel
from edgeeval.runner.cluster.worker import Identity, Worker

# A worker that is lost this often with no reply in between is not replaced again.
_LOSSES = 3
_PATIENCE_S = 60
_POLL_S = 0.5

News = tuple[int, Completion] | Notice | EdgeEvalError
"""A reply, a warning, or why a post has given up."""


class _UnwantedError(Exception):
    """The work ended while a call was out."""


@dataclass(frozen=True)
class Post:
    """A place for one worker. The posts of a node share `sending`, so a file goes there once."""

    ray: Any
    node: Node
    arm: ArmSpec
    identity: Identity
    parcel: Parcel
    memory: int
    sending: threading.Lock = field(default_factory=threading.Lock)

    @property
    def threads(self) -> int:
        return self.node.threads(self.arm.threads)

    def work(
        self, backlog: Backlog, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[News]:
        def fetch(call: Any) -> Any:
            return self._fetch(call, lambda: backlog.closed)

        losses, where = 0, f"Ray node {self.node.address}"
        while True:
            share: dict[int, int] = {}
            try:
                with self._worker() as worker:
                    yield from self._prepare(worker, lambda: backlog.closed)
                    fetch(worker.load.remote(self.memory))
                    while share := dict(enumerate(backlog.draw())):
                        fetch(worker.start.remote([requests[n] for n in share.values()], stop_ids))
                        while taken := fetch(worker.take.remote()):
                            losses = 0
                            yield share.pop(taken[0]), taken[1]
                return
            except _UnwantedError:
                return
            except self.ray.exceptions.RayError as error:
                backlog.give_back(share.values())
                losses += 1
                if isinstance(error, self.ray.exceptions.RayTaskError):
                    cause = cause_of(error)
                    known = isinstance(cause, EdgeEvalError)
                    kind = InputError if isinstance(cause, InputError) else EdgeEvalError
                    yield kind(f"{where}: {cause if known else reason(error)}")
                    return
                if losses == _LOSSES:
                    yield EdgeEvalError(f"{where} lost its worker {losses} times: {reason(error)}")
                    return
                if share:
                    yield Notice("ray-worker-lost", address=self.node.address, count=len(share))

    def trial(
        self, requests: Sequence[Request], stop_ids: frozenset[int], warn: Callable[[Notice], None]
    ) -> Trial:
        try:
            with self._worker() as worker:
                for warning in self._prepare(worker, lambda: False):
                    warn(warning)
                found: Trial = self.ray.get(worker.trial.remote(requests, stop_ids))
                return found
        except self.ray.exceptions.RayError as error:
            raise EdgeEvalError(f"Ray node {self.node.address}: {reason(error)}") from error

    @contextmanager
    def _worker(self) -> Iterator[Any]:
        requests = self.node.requests(self.threads, self.memory)
        worker = placed(self.ray, Worker, self.node.id, **requests).remote(self.arm, self.parcel)
        try:
            yield worker
        finally:
            self.ray.kill(worker)

    def _prepare(self, worker: Any, unwanted: Callable[[], bool]) -> Generator[Notice, None, None]:
        """Wait for Ray to start the worker, and bring it its files."""
        started, limit = worker.check.remote(self.identity), time.monotonic() + _PATIENCE_S
        try:
            self._fetch(started, lambda: unwanted() or time.monotonic() > limit)
        except _UnwantedError:
            if unwanted():
                raise
            yield Notice("ray-node-busy", address=self.node.address)
            self._fetch(started, unwanted)
        with self.sending:
            for name in self._fetch(worker.wanted.remote(), unwanted):
                for block in self.parcel.blocks(name):
                    self._fetch(worker.receive.remote(name, block), unwanted)

    def _fetch(self, call: Any, unwanted: Callable[[], bool]) -> Any:
        while not unwanted():
            if self.ray.wait([call], timeout=_POLL_S)[0]:
                return self.ray.get(call)
        raise _UnwantedError
