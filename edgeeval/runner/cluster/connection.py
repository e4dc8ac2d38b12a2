"""Starts a Ray of our own or joins the user's, and makes calls on a chosen node."""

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
from edgeeval.errors import InputError

# Anyone who can reach a Ray can run code in it, so ours is on loopback and wants a token.
_OWN = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Only blocks of files pass through it. Ray's default would take 30% of the memory.
_OBJECT_STORE_BYTES = 256 * 2**20
_CONNECT_S = 10
_JOIN_TRIES = 5
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


class _Results:
    """Standard output, less what Ray's threads print there, such as that a worker has died."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        rays = threading.current_thread().name.startswith("ray_")
        return (sys.stderr if rays else self._stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, initialised. A Ray that the caller has initialised is used and left so."""
    if importlib.util.find_spec("ray") is None:
        raise InputError(
            '--executor ray needs Ray. In a clone of edgeeval, run: pip install ".[ray]"'
        )
    ray = importlib.import_module("ray")
    if ray.is_initialized():
        if address:
            raise InputError("This process has joined a Ray already. Leave ray_address out.")
        yield ray
        return
    with _defaults({} if address else _OWN), redirect_stdout(cast(TextIO, _Results(sys.stdout))):
        try:
            with redirect_stdout(sys.stderr):
                if address:
                    _join(ray, address)
                else:
                    _start(ray)
            yield ray
        finally:
            with redirect_stdout(sys.stderr):
                ray.shutdown()


def _start(ray: Any) -> None:
    # Ray 2.60 has read RAY_AUTH_MODE on import, and would make no token unless it reads it again.
    ray._raylet.Config.initialize("")
    # Ray reads its variable for loopback once, on import, and the caller may have imported it.
    constants: Any = importlib.import_module("ray._private.ray_constants")
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        sizes = {"num_cpus": host.threads(), "object_store_memory": _OBJECT_STORE_BYTES}
        ray.init("local", include_dashboard=False, **sizes, **_QUIET)
    finally:
        constants.ENABLE_RAY_CLUSTER = before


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
                message = f"--ray-address {address}: Ray cannot join it. {reason(error)}"
                raise InputError(message) from error
            ray.shutdown()


def _require_listening(address: str) -> None:
    """Ray itself would go on trying for minutes."""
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


@contextmanager
def _defaults(variables: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def placed(ray: Any, code: Any, node: str, **requests: Any) -> Any:
    """A function or class of ours, to run on one node and no other."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(code).options(scheduling_strategy=strategy, **requests)


def cause_of(error: Exception) -> Exception:
    """What our code raised on a node, or else Ray's own error."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, Exception) else error


def reason(error: Exception) -> str:
    cause = cause_of(error)
    lines = str(cause).strip().splitlines() or [type(cause).__name__]
    # A first line that ends in a colon leads into a traceback.
    return lines[-1 if lines[0].endswith(":") else 0][:300]
