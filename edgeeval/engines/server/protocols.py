"""What the pipeline sees of another device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from edgeeval.protocols import ArmBackend, TimedElsewhere
from edgeeval.records import Artifact, Device


class ExternalBackend(ArmBackend, TimedElsewhere, Protocol):
    """A backend for one GGUF on another device."""


class Target(Protocol):
    """A device that has been reached."""

    @property
    def device(self) -> Device:
        """Its `kind` names the place: server-HOSTNAME or adb-SERIAL."""

    def backends(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, ExternalBackend]:
        """By label, for the GGUF files that it runs. No request needs more than `tokens`."""
