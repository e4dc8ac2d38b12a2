"""`--device phone-class`: a phone's threads, context and memory budget, on this machine's CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from edgeeval import host
from edgeeval.engines.session import LocalBackend
from edgeeval.engines.sizing import memory_needed
from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml, size_text
from edgeeval.notices import Notice
from edgeeval.records import Artifact, Completion, Device, Request, digest

if TYPE_CHECKING:
    from edgeeval.engines.gguf.lanes import Watcher

PHONE_CLASS = "phone-class"


@dataclass(frozen=True)
class Profile:
    name: str
    threads: int
    context: int
    memory_bytes: int

    @property
    def device(self) -> Device:
        kind = f"{PHONE_CLASS}:{self.name}"
        return Device(kind, f"a profile on this CPU, {host.cpu_name()}", kind)

    @property
    def usable_threads(self) -> int:
        return min(self.threads, host.threads())


def find_profile(spec: str) -> Profile | None:
    """The profile that a device's name asks for, or None if it is another kind of device."""
    kind, _, name = spec.strip().lower().partition(":")
    if kind != PHONE_CLASS:
        return None
    table = read_toml(bundled("data") / "profiles.toml")
    name = name or table["default"]
    if (row := table["profiles"].get(name)) is None:
        raise InputError(f"--device {spec}: the profiles are {', '.join(table['profiles'])}.")
    return Profile(name, row["threads"], row["context"], row["memory_gib"] * 2**30)


class ProfiledBackend:
    """A `Backend` on the CPU, held to a profile's context. It tells whether the file would fit."""

    verified = True

    def __init__(self, inner: LocalBackend[Any], artifact: Artifact, profile: Profile) -> None:
        self._inner, self._profile = inner, profile
        self.device, self.engine = profile.device, inner.engine
        self.context_length = inner.context_length = min(inner.context_length, profile.context)
        kv = artifact.kv_bytes_per_token
        self.memory_bytes = memory_needed(artifact.bytes, kv, self.context_length, lanes=1)
        self.fits = self.memory_bytes <= profile.memory_bytes

    @property
    def settings(self) -> dict[str, object]:
        return {**self._inner.settings, "profile": vars(self._profile)}

    @property
    def key(self) -> str:
        return digest(self._inner.key, self._profile.name, self.context_length)

    @property
    def warnings(self) -> list[Notice]:
        profile = self._profile
        own = Notice(
            "profile-is-no-phone",
            device=self.device.kind,
            used=profile.usable_threads,
            threads=profile.threads,
            context=profile.context,
            memory=size_text(profile.memory_bytes),
        )
        return [own, *self._inner.warnings]

    def misfit(self, name: str) -> Notice | None:
        if self.fits:
            return None
        needed, budget = size_text(self.memory_bytes), size_text(self._profile.memory_bytes)
        return Notice(
            "profile-too-small", arm=name, device=self.device.kind, needed=needed, budget=budget
        )

    def held(self, budget: int) -> AbstractContextManager[None]:
        return self._inner.held(budget)

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int], watcher: Watcher | None = None
    ) -> Iterator[tuple[int, Completion]]:
        return self._inner.generate(requests, stop_ids, watcher)
