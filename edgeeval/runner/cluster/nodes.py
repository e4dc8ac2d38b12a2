"""Probes a Ray cluster's nodes, picks a matching group, and counts the workers for each node."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from edgeeval.errors import InputError
from edgeeval.files import source_hash
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device
from edgeeval.runner.cluster.worker import Probe, error_text, probe

_PROBE_S = 180
_ONE_CARD: dict[str, dict[str, Any]] = {"GPU": {"num_gpus": 1}, "NPU": {"resources": {"NPU": 1}}}


@dataclass(frozen=True)
class Node:
    """A node as one engine and device see it. `resources` are those that it declared to Ray."""

    id: str
    address: str
    resources: Mapping[str, float]
    probe: Probe

    @property
    def cores(self) -> int:
        """Physical cores. Ray counts hyperthreads, which slow the engines."""
        return min(int(self.resources.get("CPU", 0)), int(self.probe.hardware["cores"]))

    @property
    def memory(self) -> int:
        return int(self.resources.get("memory", 0))

    @property
    def device(self) -> Device:
        """The node's device, with `free_bytes` set to the most memory one worker could have."""
        device = self.probe.device
        if device.free_bytes is not None:
            return device
        return dataclasses.replace(device, name=f"node {self.address}", free_bytes=self.memory)

    @property
    def accelerator(self) -> str:
        """Ray's resource name for the device, GPU or NPU. Empty if Ray has none, as for Metal."""
        name = "NPU" if self.device.kind == "cann" else "GPU"
        return name if self.device.kind != "cpu" and self.resources.get(name, 0) >= 1 else ""

    def workers(self, threads: int | None) -> int:
        """Count the workers: one per card, or on a CPU as many as `threads` allows, else one."""
        if self.device.kind != "cpu":
            return min(int(self.resources.get(self.accelerator, 1)), self.cores)
        return max(1, self.cores // threads) if threads else 1

    def threads(self, wanted: int | None) -> int:
        return wanted or self.cores // self.workers(None)

    def worker_options(self, threads: int | None) -> dict[str, Any]:
        """The cores and the card that one worker asks Ray for."""
        cpus = min(self.threads(threads), self.cores // self.workers(threads))
        return {"num_cpus": cpus, **_ONE_CARD.get(self.accelerator, {})}


def choose_nodes(form: str, name: str, observer: Observer) -> list[Node]:
    """The nodes that will run a format on a device. It warns of each one that is left out."""
    arm = ArmSpec("", Artifact("", "", 0, 0, {}, 0, 0, 0, 0, 0, form), Device(name, "", ""))
    listed = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
    calls = [on_node(n["NodeID"], probe, num_cpus=0).remote(arm, source_hash()) for n in listed]
    usable, problems, deadline = [], [], time.monotonic() + _PROBE_S
    for entry, call in zip(listed, calls, strict=True):
        address = entry["NodeManagerAddress"]
        try:
            found = ray.get(call, timeout=max(1, deadline - time.monotonic()))
            usable.append(Node(entry["NodeID"], address, entry["Resources"], found))
        except ray.exceptions.RayError as error:
            problems.append((address, error_text(error)))
    if not usable:
        reasons = (f"Ray node {address}: {text}" for address, text in problems)
        why = next(reasons, "None of them has a CPU to give.")
        raise InputError(f"No node of the Ray cluster can run {form} on {name}. {why}")
    group, job = strongest_group(usable), {"format": form, "device": name}
    for address, text in problems:
        observer.warn(Notice("ray-node-unusable", address=address, error=text, **job))
    for node in usable:
        if node not in group:
            names = {"hardware": node.probe.device.name, "used": group[0].probe.device.name}
            observer.warn(Notice("ray-node-unlike", address=node.address, **names, **job))
    return group


def strongest_group(nodes: Sequence[Node]) -> list[Node]:
    """Group the nodes by hardware and settings, and pick the group with most cards, then cores.

    The group's first node has the most memory, so it can hold any arm that the others can.
    """
    groups: dict[str, list[Node]] = {}
    for node in sorted(nodes, key=lambda n: (n.probe.fingerprint, -n.memory, n.address, n.id)):
        groups.setdefault(node.probe.fingerprint, []).append(node)

    def strength(group: Sequence[Node]) -> tuple[int, int]:
        cards = (node.workers(None) for node in group if node.device.kind != "cpu")
        return sum(cards), sum(node.cores for node in group)

    return max(groups.values(), key=strength)


def on_node(node_id: str, code: Any, **options: Any) -> Any:
    """A function or class as a Ray task or actor that runs on one node and no other."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(code).options(scheduling_strategy=strategy, **options)
