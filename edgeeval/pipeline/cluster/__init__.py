"""The Ray executor. The command itself builds the files, tokenizes and writes the run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from edgeeval.pipeline.executors import LOCAL, Executor
from edgeeval.pipeline.options import RunOptions
from edgeeval.ports import Observer


@contextmanager
def executor_for(options: RunOptions, observer: Observer) -> Iterator[Executor]:
    """The executor that the options name."""
    if not options.uses_ray:
        yield LOCAL
        return
    from edgeeval.pipeline.cluster.connection import connected
    from edgeeval.pipeline.cluster.executor import Cluster

    with connected(options.ray_address) as ray:
        yield Cluster(ray, observer)
