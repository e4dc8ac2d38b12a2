"""Where a run's Sessions are opened: in this process, or on a Ray cluster."""

from __future__ import annotations

from collections.abc import Sequence

from edgeeval import host
from edgeeval.engines import devices, open_session
from edgeeval.engines.sizing import fit_lanes
from edgeeval.protocols import Session
from edgeeval.records import ArmSpec, Device


class Executor:
    """Opens Sessions in this process. The cluster's executor overrides every method."""

    def devices(self, form: str, names: Sequence[str]) -> list[Device]:
        """The devices that `--device` names, less servers and phones."""
        return devices.local(form, names)

    def require_memory(self, arm: ArmSpec, shape: tuple[int, int, int]) -> None:
        """Raise an error if an arm cannot fit in memory.

        `shape` is the bytes of its weights, the bytes of KV cache for one token, and the number of
        tokens.
        """
        fit_lanes(*shape, arm.batch, requests=1, device=arm.device)

    def open(self, arm: ArmSpec) -> Session:
        return open_session(arm)

    def hardware(self, arm: ArmSpec) -> dict[str, str | int]:
        """Describe the hardware of the machine that runs the arm."""
        return host.hardware()


LOCAL = Executor()
