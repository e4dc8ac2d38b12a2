"""Where a run's models compute: in this process, or on a Ray cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from edgeeval import host
from edgeeval.engines import Engine, open_backend
from edgeeval.engines.sizing import fit_lanes
from edgeeval.engines.torch.session import Stage
from edgeeval.models.source import Source
from edgeeval.protocols import ArmBackend
from edgeeval.records import Artifact, Device, Format
from edgeeval.runner import places


@dataclass(frozen=True)
class Recipe:
    """All that it takes to make a backend, here or in another process."""

    artifact: Artifact
    device: Device
    batch: int | None = None
    threads: int | None = None
    stage: Stage | None = None
    trusted: bool = False

    def of_model(self, source: Source | None) -> Recipe:
        """Torch loads the model's own files, and so needs to know which of them it may."""
        if source is None or self.artifact.format != "torch":
            return self
        return dataclasses.replace(self, stage=source.staged, trusted=source.trusted)

    def open(self) -> Engine:
        return open_backend(
            self.artifact,
            device=self.device,
            batch=self.batch,
            threads=self.threads,
            stage=self.stage,
            trusted=self.trusted,
        )


class Executor(Protocol):
    def devices(self, form: Format, names: Sequence[str]) -> list[Device]:
        """The devices that `--device` names, less servers and phones."""

    def require_memory(
        self, form: Format, device: Device, shape: tuple[int, int, int], batch: int | None
    ) -> None:
        """Refuse a `shape` that cannot fit: bytes of weights, of KV cache a token, and tokens."""

    def open(self, recipe: Recipe) -> ArmBackend:
        """A backend on a device that `devices` gave."""

    def hardware(self, form: Format, device: Device) -> dict[str, str | int]:
        """The machine that holds such a device."""


class Local:
    """An `Executor` that computes in this process."""

    def devices(self, form: Format, names: Sequence[str]) -> list[Device]:
        return places.local_devices(form, names)

    def require_memory(
        self, form: Format, device: Device, shape: tuple[int, int, int], batch: int | None
    ) -> None:
        fit_lanes(*shape, batch, requests=1, device=device)

    def open(self, recipe: Recipe) -> ArmBackend:
        return recipe.open()

    def hardware(self, form: Format, device: Device) -> dict[str, str | int]:
        return host.hardware()


LOCAL = Local()
