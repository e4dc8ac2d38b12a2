"""Runs Sessions on Ray. This module starts a Ray of our own, or joins the user's."""

from __future__ import annotations

import importlib.util
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, cast
from urllib.parse import urlsplit

from edgeeval import host
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.protocols import Observer
from edgeeval.runner.cluster import loopback
from edgeeval.runner.cluster.worker import error_text
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.spec import RunSpec

# Ray sets these variables as it is imported or starts, and would leave them set.
_SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_AUTH_MODE", "RAY_CLIENT_MODE")
# Ray's object store carries only blocks of files. Its default would take 30% of the memory.
_OBJECT_STORE_BYTES = 256 * 2**20
_CONNECT_S = 10
_JOIN_TRIES = 5
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def executor_for(spec: RunSpec, observer: Observer) -> Iterator[Executor]:
    """The executor that the options name. A Ray that the caller has initialised is left running."""
    if not spec.uses_ray:
        yield LOCAL
        return
    if importlib.util.find_spec("ray") is None:
        raise InputError(
            '--executor ray needs Ray. In a clone of edgeeval, run: pip install ".[ray]"'
        )
    as_found = {name: os.environ.get(name) for name in _SET_BY_RAY}
    with loopback.environment(as_found):
        import ray

    from edgeeval.runner.cluster.session import RayExecutor

    if ray.is_initialized():
        if spec.ray_address:
            raise InputError("This process has joined a Ray already. Leave ray_address out.")
        yield RayExecutor(observer)
        return
    earlier = set(threading.enumerate())
    with loopback.driver_settings(own_ray=not spec.ray_address), loopback.environment(as_found):
        try:
            with redirect_stdout(sys.stderr):
                _join(ray, spec.ray_address) if spec.ray_address else _start(ray)
            with redirect_stdout(cast(TextIO, _Stdout(set(threading.enumerate()) - earlier))):
                yield RayExecutor(observer)
        finally:
            with redirect_stdout(sys.stderr):
                ray.shutdown()


class _Stdout:
    """Sends to stderr what Ray's threads print. No setting stops their notes of a dead worker."""

    def __init__(self, ray_threads: set[threading.Thread]) -> None:
        self._stream, self._ray_threads = sys.stdout, ray_threads

    def __getattr__(self, name: str) -> Any:
        from_ray = threading.current_thread() in self._ray_threads
        return getattr(sys.stderr if from_ray else self._stream, name)


def _start(ray: Any) -> None:
    """Start a Ray that listens on loopback only, since anyone who reaches it could run code."""
    if ray.util.get_node_ip_address() not in ("127.0.0.1", "::1"):
        raise EdgeEvalError(
            f"Ray {ray.__version__} would listen on the network, so it was not started. "
            "Start a Ray yourself, and pass --ray-address."
        )
    sizes = {"num_cpus": host.threads(), "object_store_memory": _OBJECT_STORE_BYTES}
    options = loopback.init_options()
    # Ray's processes inherit the variables as they start, so this one needs them no longer.
    with loopback.environment(loopback.node_variables()):
        ray.init("local", **options, **sizes, **_QUIET)


def _join(ray: Any, address: str) -> None:
    if address != "auto":
        _require_listening(address)
    for tries_left in reversed(range(_JOIN_TRIES)):
        try:
            ray.init(address, **_QUIET)
            return
        # Ray's refusals of a version, a token or an address have no common class.
        except Exception as error:
            # The process that serves a ray:// client sometimes dies as it starts (Ray issue 63202).
            if not (tries_left and isinstance(error, ConnectionAbortedError)):
                message = f"--ray-address {address}: Ray cannot join it. {error_text(error)}"
                raise InputError(message) from error
            ray.shutdown()


def _require_listening(address: str) -> None:
    """Refuse an address where nothing answers, which Ray would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"ray://{address}")
        if parts.scheme != "ray" or not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()
    except ValueError as error:
        raise InputError(
            f"--ray-address {address}: write it as HOST:PORT, ray://HOST:PORT or auto."
        ) from error
    except OSError as error:
        raise InputError(
            f"--ray-address {address}: nothing answers there ({error.strerror or error}). "
            "Start the cluster with `ray start --head`, or leave --ray-address out."
        ) from error
