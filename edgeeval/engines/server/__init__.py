"""Sessions on other devices: a server behind a URL, or an Android phone through adb."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from edgeeval.engines.server.base import ServerSpec
from edgeeval.engines.server.compatible import CompatibleServer
from edgeeval.engines.server.llama_server import LlamaServer, reported_shape
from edgeeval.engines.server.phone import Phone
from edgeeval.errors import InputError
from edgeeval.protocols import Session
from edgeeval.records import ArmSpec, Artifact, Device
from edgeeval.remote.chat import is_listing, model_names
from edgeeval.remote.client import Client

_FORMAT = "gguf"
_OPTIONS = ("model", "arm", "key")


class Server(Protocol):
    """A server or phone that has been found and checked."""

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> Mapping[str, Session]:
        """A Session for each GGUF file that it runs. No request needs more than `tokens`."""


def is_server(device: Device) -> bool:
    return device.kind.startswith(("server-", "adb-"))


def runs_one_file(kind: str) -> bool:
    """Whether a device is a server that the user starts, with one file at a time."""
    return kind.startswith("server-")


def is_external(spec: str) -> bool:
    return re.match(r"https?://|adb(?::|$)", spec.strip(), re.IGNORECASE) is not None


def parse(spec: str) -> ServerSpec | str | None:
    """Reads a `--device`: a server, or a phone's serial, or None for the only phone.

    No error repeats the text, which may hold a key that was pasted by mistake.
    """
    spec = spec.strip()
    if not is_external(spec):
        raise InputError("Another device is named by a URL, or as adb or adb:SERIAL.")
    if spec[:3].lower() == "adb":
        if spec[3:] == ":" or not spec.isprintable():
            raise InputError("--device adb:SERIAL needs a serial, as `adb devices` lists it.")
        return spec[4:] or None
    url, *rest = spec.split(",")
    options: dict[str, str] = {}
    for option in rest:
        name, _, value = (part.strip() for part in option.partition("="))
        if name.lower() not in _OPTIONS or name.lower() in options or not value:
            raise InputError(
                "--device URL takes ,model=NAME ,arm=LABEL and ,key=VARIABLE, each at most once."
            )
        options[name.lower()] = value
    # The usual variables hold a judge's key, so a device gets only one that is named.
    return ServerSpec(Client(url, options.get("key")), options.get("model"), options.get("arm"))


def connect(
    name: str, *, server: Path | None = None, threads: int | None = None, thinking: bool = False
) -> Server:
    """Find the device. `server` is llama-server's Android build; it and `threads` are a phone's.

    `thinking` is for a server that renders the chat itself.
    """
    spec = parse(name)
    if not isinstance(spec, ServerSpec):
        return Phone(spec, server, threads)
    client, root = spec.client, spec.client.without_version()
    models = client.fetch("/models")
    client.require_access(models)
    if not is_listing(models):
        raise InputError(
            f"{client.name} is not ready: {client.describe(models)}. Check the URL, and that the "
            "server has loaded its model and listens where this machine can reach it (--host)."
        )
    # A gateway may pass on a llama-server's list, but nothing else outside /v1.
    if reported_shape(models.body) and root.fetch("/props").status != 404:
        return LlamaServer(spec, root)
    return CompatibleServer(spec, model_names(models.body), thinking)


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
