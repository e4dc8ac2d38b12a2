"""Reads `--device`: this machine's own devices, phone-class profiles, servers and phones."""

from __future__ import annotations

import re
from collections.abc import Sequence

from edgeeval.engines import devices, server
from edgeeval.engines.profiles import find_profile
from edgeeval.records import Device, Format


def parse_devices(entries: Sequence[str]) -> tuple[str, ...]:
    """Each device once. A server or phone is compared with this machine, so that is added."""
    # A comma before `key=` belongs to a URL's options.
    names = [name.strip() for entry in entries for name in re.split(r",(?!\s*\w+=)", entry)]
    for name in names:
        if server.is_external(name):
            server.check_spec(name)
        elif not find_profile(name):
            devices.check_name(name)
    own = [name for name in names if not server.is_external(name)]
    return tuple(dict.fromkeys([*(own or ["cpu" if names else "auto"]), *names]))


def local_devices(form: Format, names: Sequence[str]) -> list[Device]:
    """The reference is no build for a phone, so a profile leaves it on the plain CPU."""

    def device(name: str) -> Device:
        if profile := find_profile(name):
            return devices.cpu(form) if form == "torch" else profile.device
        return devices.choose(form, name)

    return [device(name) for name in names if not server.is_external(name)]
