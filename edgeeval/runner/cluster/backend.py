"""One artifact on a set of like nodes, behind the interface of any other backend."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from edgeeval.engines import ENGINES, open_session
from edgeeval.engines.sizing import (
    DEFAULT_LANES,
    MOST_LANES,
    by_fit,
    fit_lanes,
    longest_first,
    memory_needed,
    tokens_needed,
)
from edgeeval.errors import EdgeEvalError, ResourceError
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Completion, Request, Trial
from edgeeval.runner.cluster import nodes
from edgeeval.runner.cluster.backlog import Backlog
from edgeeval.runner.cluster.connection import placed, reason
from edgeeval.runner.cluster.nodes import Node
from edgeeval.runner.cluster.parcels import Parcel, packed
from edgeeval.runner.cluster.posts import Post
from edgeeval.runner.cluster.worker import Identity, identify
from edgeeval.threads import merged

# Lanes stand idle at the end of each share, so a share fills them this many times over.
_WAVES = 8


class ClusterSession:
    """An `Session`. Its workers live for one `generate`, and keep the model loaded."""

    # A node checks the hash of each file that it is sent.
    verified = True
    fits: bool | None = None

    def __init__(self, ray: Any, members: Sequence[Node], arm: ArmSpec, observer: Observer) -> None:
        self._ray, self._nodes, self._observer = ray, members, observer
        # One at a time, the number of threads changes replies, so all workers get the same.
        if arm.batch == 1:
            threads = min(node.threads(arm.threads) for node in members)
            arm = dataclasses.replace(arm, threads=threads)
        self._arm = arm
        self._identity = identity = self._identify()
        self.key, self.engine, self.settings = identity.key, identity.engine, identity.settings
        self.device, self.context_length = arm.device, arm.artifact.context_length

    @property
    def warnings(self) -> list[Notice]:
        return open_session(self._arm).warnings

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        fitting, too_long = by_fit(requests, self.context_length)
        yield from ((index, Completion((), "too_long")) for index in too_long)
        if not fitting:
            return
        order = [index for index, _ in longest_first((n, requests[n]) for n in fitting)]
        batch, left = self._arm.batch, len(order)
        failures: list[EdgeEvalError] = []
        with packed(self._arm) as parcel:
            tokens = max(tokens_needed(requests[n]) for n in fitting)
            posts = self._posts(self._nodes, parcel, tokens, batch)
            sizes = (batch or DEFAULT_LANES, _WAVES * (batch or MOST_LANES))
            backlog = Backlog(order, len(posts), *sizes)
            work = [post.work(backlog, requests, stop_ids) for post in posts]
            with closing(merged(work, backlog.close)) as news:
                for each in news:
                    if isinstance(each, tuple):
                        yield each
                        if not (left := left - 1):
                            return
                    elif isinstance(each, Notice):
                        self._observer.warn(each)
                    else:
                        failures.append(each)
                        if len(failures) < len(posts):
                            self._observer.warn(Notice("ray-worker-failed", error=str(each)))
        raise type(failures[-1])(f"{failures[-1]} No worker is left. The same command resumes.")

    def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[float]:
        raise EdgeEvalError("A Ray worker cannot score given tokens.")

    def close(self) -> None:
        pass

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        """Always on the first node, so that the arms' speeds can be compared."""
        with packed(self._arm) as parcel:
            post = self._posts(self._nodes[:1], parcel, max(map(tokens_needed, requests)), 1)[0]
            trial = post.trial(requests, stop_ids, self._observer.warn)
        return dataclasses.replace(trial, conditions=trial.conditions | {"threads": post.threads})

    def _for(self, node: Node) -> ArmSpec:
        """The parcel stands in for the stage, which is on this machine."""
        threads = node.threads(self._arm.threads)
        return dataclasses.replace(self._arm, threads=threads, stage=None)

    def _identify(self) -> Identity:
        for node in self._nodes:
            try:
                asked = placed(self._ray, identify, node.id, num_cpus=0).remote(self._for(node))
                identity: Identity = self._ray.get(asked)
                return identity
            except self._ray.exceptions.RayError as error:
                problem = f"Ray node {node.address}: {reason(error)}"
        raise EdgeEvalError(f"No node answers. {problem}")

    def _posts(
        self, members: Sequence[Node], parcel: Parcel, tokens: int, batch: int | None
    ) -> list[Post]:
        """As many to a node as its cards or cores, and its memory, allow."""
        artifact, posts, refusals = self._arm.artifact, [], []
        kv = ENGINES[artifact.format].cache_copies * artifact.kv_bytes_per_token
        for node in members:
            try:
                lanes = fit_lanes(artifact.bytes, kv, tokens, batch, 1, device=nodes.room(node))
            except ResourceError as error:
                refusals.append((node.address, error))
                continue
            # On a card, the main memory holds the weights on their way there, and no cache.
            main_kv = kv if node.offer.device.free_bytes is None else 0
            least, most = (
                memory_needed(artifact.bytes, main_kv, tokens, count)
                for count in (lanes, max(lanes, batch or MOST_LANES))
            )
            count = max(1, min(node.workers(self._arm.threads), node.memory // least))
            share = min(most, node.memory // count)
            posts += [Post(self._ray, node, self._for(node), self._identity, parcel, share)] * count
        if not posts:
            raise refusals[-1][1]
        for address, refusal in refusals:
            self._observer.warn(
                Notice("ray-node-short-of-memory", address=address, error=str(refusal))
            )
        return posts
