"""Engines on other devices: a server behind a URL, or an Android phone through adb."""

from __future__ import annotations

from pathlib import Path

from edgeeval.engines.server.phone import Phone
from edgeeval.engines.server.protocols import ExternalBackend, Target
from edgeeval.engines.server.servers import open_server
from edgeeval.engines.server.spec import AdbSpec, is_external, parse

__all__ = ["ExternalBackend", "Target", "check_spec", "connect", "is_external"]


def check_spec(spec: str) -> None:
    """Raise an InputError for a `--device` that is written wrongly. Nothing is contacted."""
    parse(spec)


def connect(
    spec: str, *, server: Path | None = None, threads: int | None = None, thinking: bool = False
) -> Target:
    """Find the device. `server` is llama-server's Android build; it and `threads` are a phone's.

    `thinking` is for a server that renders the chat itself.
    """
    parsed = parse(spec)
    if isinstance(parsed, AdbSpec):
        return Phone(parsed.serial, server, threads)
    return open_server(parsed, thinking)
