"""Chooses the nodes for each engine and device."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from edgeeval.engines import server
from edgeeval.engines.sizing import fit_lanes
from edgeeval.errors import InputError
from edgeeval.files import source_hash
from edgeeval.notices import Notice
from edgeeval.protocols import Observer, Session
from edgeeval.records import ArmSpec, Device
from edgeeval.runner.cluster import nodes
from edgeeval.runner.cluster.backend import ClusterSession
from edgeeval.runner.cluster.connection import placed, reason
from edgeeval.runner.cluster.nodes import Node
from edgeeval.runner.executors import Executor

_SURVEY_S = 180


class Cluster(Executor):
    """Arms that are compared share one set of like nodes, so that no difference
    between machines can pass for quantization's.
    """

    def __init__(self, ray: Any, observer: Observer) -> None:
        self._ray, self._observer = ray, observer
        self._named: dict[tuple[str, str], Device] = {}
        self._sets: dict[tuple[str, str], list[Node]] = {}

    def devices(self, form: str, names: Sequence[str]) -> list[Device]:
        own = [name for name in names if not server.is_external(name)]
        for name in own:
            if ":" in name:
                raise InputError(f"Ray picks each worker's card: leave the number out of {name}.")
            if (form, name) not in self._named:
                found = self._choose(form, name)
                members = self._sets.setdefault((form, found[0].offer.device.kind), found)
                self._named[form, name] = members[0].offer.device
        return [self._named[form, name] for name in own]

    def require_memory(self, arm: ArmSpec, shape: tuple[int, int, int]) -> None:
        rooms = map(nodes.room, self._sets[arm.format, arm.device.kind])
        fit_lanes(*shape, arm.batch, 1, device=max(rooms, key=lambda room: room.free_bytes or 0))

    def open(self, arm: ArmSpec) -> Session:
        members = self._sets[arm.artifact.format, arm.device.kind]
        return ClusterSession(self._ray, members, arm, self._observer)

    def hardware(self, arm: ArmSpec) -> dict[str, str | int]:
        return self._sets[arm.format, arm.device.kind][0].offer.hardware

    def _choose(self, form: str, name: str) -> list[Node]:
        able, problems = self._survey(form, name)
        if not able:
            reasons = (f"Ray node {address}: {error}" for address, error in problems)
            why = next(reasons, "None of them has a CPU to give.")
            raise InputError(f"No node of the Ray cluster can run {form} on {name}. {why}")
        chosen = nodes.alike(able)
        job = {"format": form, "device": name}
        for address, error in problems:
            self._observer.warn(Notice("ray-node-unusable", address=address, error=error, **job))
        for node in able:
            if node not in chosen:
                names = {"hardware": node.offer.device.name, "used": chosen[0].offer.device.name}
                self._observer.warn(Notice("ray-node-unlike", address=node.address, **names, **job))
        return chosen

    def _survey(self, form: str, name: str) -> tuple[list[Node], list[tuple[str, str]]]:
        """The nodes that can run it, and the address and error of each other one."""
        ray, able, problems = self._ray, [], []
        listed = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
        calls = [
            placed(ray, nodes.survey, node["NodeID"], num_cpus=0).remote(source_hash(), form, name)
            for node in listed
        ]
        limit = time.monotonic() + _SURVEY_S
        for node, call in zip(listed, calls, strict=True):
            address = node["NodeManagerAddress"]
            try:
                offer = ray.get(call, timeout=max(1, limit - time.monotonic()))
                able.append(Node(node["NodeID"], address, node["Resources"], offer))
            except ray.exceptions.RayError as error:
                problems.append((address, reason(error)))
        return able, problems
