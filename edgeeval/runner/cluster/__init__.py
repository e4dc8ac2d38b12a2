"""The Ray executor. The command itself builds the files, tokenizes and writes the run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from edgeeval.protocols import Observer
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.spec import RunSpec


@contextmanager
def executor_for(options: RunSpec, observer: Observer) -> Iterator[Executor]:
    """The executor that the options name."""
    if not options.uses_ray:
        yield LOCAL
        return
    from edgeeval.runner.cluster.connection import connected
    from edgeeval.runner.cluster.executor import Cluster

    with connected(options.ray_address) as ray:
        yield Cluster(ray, observer)
