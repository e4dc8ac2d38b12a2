"""`--device phone-class`: a phone's threads, context and memory budget, on this machine's CPU."""

from __future__ import annotations

from dataclasses import dataclass

from edgeeval import host
from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml, size_text
from edgeeval.notices import Notice
from edgeeval.records import Device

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

    def warning(self) -> Notice:
        limits = {"threads": self.threads, "context": self.context, "used": self.usable_threads}
        memory = size_text(self.memory_bytes)
        return Notice("profile-is-no-phone", device=self.device.kind, memory=memory, **limits)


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
