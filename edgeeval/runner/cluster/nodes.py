"""What a node is and can do, and what a worker on it asks of Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgeeval import host
from edgeeval.engines import devices, open_session
from edgeeval.errors import InputError
from edgeeval.files import source_hash
from edgeeval.records import ArmSpec, Artifact, Device, digest

_ONE_CARD: dict[str, dict[str, Any]] = {"GPU": {"num_gpus": 1}, "NPU": {"resources": {"NPU": 1}}}


@dataclass(frozen=True)
class Offer:
    """A node's device for one engine. Nodes with one `likeness` give the same replies."""

    device: Device
    likeness: str
    hardware: dict[str, str | int]


@dataclass(frozen=True)
class Node:
    """`resources` are those that it declared to Ray."""

    id: str
    address: str
    resources: Mapping[str, float]
    offer: Offer

    @property
    def cores(self) -> int:
        """Ray counts hyperthreads, which slow the engines."""
        return min(int(self.resources.get("CPU", 0)), int(self.offer.hardware["cores"]))

    @property
    def memory(self) -> int:
        return int(self.resources.get("memory", 0))

    @property
    def accelerator(self) -> str | None:
        """Ray's name for the device, if Ray hands such devices out. It does not know Metal."""
        kind = self.offer.device.kind
        name = "NPU" if kind == "cann" else "GPU"
        return name if kind != "cpu" and self.resources.get(name, 0) >= 1 else None

    def workers(self, threads: int | None) -> int:
        """One to a card. On the CPU, one with every core unless `threads` leaves room for more."""
        if self.offer.device.kind != "cpu":
            return min(int(self.resources.get(self.accelerator or "", 1)), self.cores)
        return max(1, self.cores // threads) if threads else 1

    def threads(self, wanted: int | None) -> int:
        return wanted or self.cores // self.workers(None)

    def requests(self, threads: int, memory: int) -> dict[str, Any]:
        """One worker's options for Ray."""
        cpus = min(threads, self.cores // self.workers(threads))
        return {"num_cpus": cpus, "memory": memory, **_ONE_CARD.get(self.accelerator or "", {})}


def survey(expected_code: str, form: str, name: str) -> Offer:
    """Runs on a node."""
    if source_hash() != expected_code:
        raise InputError("its edgeeval is not the same as this one. Install the same everywhere.")
    device = devices.choose(form, name)
    blank = Artifact("", "", 0, 0, {}, 0, 0, 0, 0, 0, form)
    settings = open_session(ArmSpec("", blank, device)).settings
    return Offer(device, digest(device.name, settings), host.hardware())


def alike(nodes: Sequence[Node]) -> list[Node]:
    """The strongest set of like nodes: the most cards, and then the most cores.

    Its first has the most memory, and so can hold every arm that any of them can.
    """
    sets: dict[str, list[Node]] = {}
    for node in sorted(nodes, key=lambda n: (n.offer.likeness, -n.memory, n.address, n.id)):
        sets.setdefault(node.offer.likeness, []).append(node)

    def strength(members: Sequence[Node]) -> tuple[int, int]:
        cards = (node.workers(None) for node in members if node.offer.device.kind != "cpu")
        return sum(cards), sum(node.cores for node in members)

    return max(sets.values(), key=strength)


def room(node: Node) -> Device:
    """A node's device, with the most memory that one worker could have on it."""
    device = node.offer.device
    if device.free_bytes is not None:
        return device
    return dataclasses.replace(device, name=f"node {node.address}", free_bytes=node.memory)
