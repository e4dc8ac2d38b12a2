"""Sessions on other devices: a server behind a URL, or an Android phone through adb."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from edgeeval.engines.server.phone import Phone
from edgeeval.engines.server.servers import open_server
from edgeeval.engines.server.spec import AdbSpec, is_external, parse
from edgeeval.errors import InputError
from edgeeval.protocols import Session
from edgeeval.records import ArmSpec, Artifact, Device

__all__ = ["Server", "connect", "connect_all", "is_external", "is_server", "open_all", "parse"]

_FORMAT = "gguf"


class Server(Protocol):
    """A device that has been reached."""

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> Mapping[str, Session]:
        """By label, for the GGUF files that it runs. No request needs more than `tokens`."""


def is_server(device: Device) -> bool:
    return device.kind.startswith(("server-", "adb-"))


def connect(
    name: str, *, server: Path | None = None, threads: int | None = None, thinking: bool = False
) -> Server:
    """Find the device. `server` is llama-server's Android build; it and `threads` are a phone's.

    `thinking` is for a server that renders the chat itself.
    """
    parsed = parse(name)
    if isinstance(parsed, AdbSpec):
        return Phone(parsed.serial, server, threads)
    return open_server(parsed, thinking)


def connect_all(
    names: Sequence[str],
    formats: Sequence[str],
    server: Path | None,
    threads: int | None,
    thinking: bool,
) -> list[Server]:
    """The servers and phones among the devices of a command that has files of these formats."""
    external = [name for name in names if is_external(name)]
    if external and _FORMAT not in formats:
        raise InputError("A server or a phone runs GGUF files, and this command has none.")
    return [connect(name, server=server, threads=threads, thinking=thinking) for name in external]


def open_all(
    servers: Sequence[Server], arms: Sequence[ArmSpec], tokens: int
) -> dict[ArmSpec, Session]:
    """An arm and its Session for each of these arms' files that a server runs."""
    local = {arm.label: arm for arm in arms if arm.format == _FORMAT and arm.part != "noise"}
    files, found = {label: arm.artifact for label, arm in local.items()}, {}
    for server in servers:
        for label, session in server.sessions(files, tokens).items():
            name, device = f"{label}@{session.device.kind}", session.device
            found[dataclasses.replace(local[label], name=name, device=device, batch=None)] = session
    # Two servers on one board are one device, whose baseline must come first.
    return dict(sorted(found.items(), key=lambda each: each[0].part != "baseline"))
