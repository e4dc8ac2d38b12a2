"""Reads a `--device` that names a server or a phone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.records import Artifact
from edgeeval.remote.endpoint import Endpoint

_OPTIONS = ("model", "arm", "key")


@dataclass(frozen=True)
class AdbSpec:
    serial: str | None


@dataclass(frozen=True)
class ServerSpec:
    endpoint: Endpoint
    model: str | None
    arm: str | None

    def among(self, files: Mapping[str, Artifact]) -> dict[str, Artifact]:
        """The files that the user allows the server to be matched with."""
        chosen = {
            label: artifact
            for label, artifact in files.items()
            if self.arm is None or label.lower() == self.arm.lower()
        }
        if self.arm and not chosen:
            raise InputError(f",arm= in --device must name one of: {', '.join(files)}.")
        return chosen


def is_external(spec: str) -> bool:
    return re.match(r"https?://|adb(?::|$)", spec.strip(), re.IGNORECASE) is not None


def parse(spec: str) -> AdbSpec | ServerSpec:
    """No error repeats the text, which may hold a key that was pasted by mistake."""
    spec = spec.strip()
    if not is_external(spec):
        raise InputError("Another device is named by a URL, or as adb or adb:SERIAL.")
    if spec[:3].lower() == "adb":
        if spec[3:] == ":" or not spec.isprintable():
            raise InputError("--device adb:SERIAL needs a serial, as `adb devices` lists it.")
        return AdbSpec(spec[4:] or None)
    url, *rest = spec.split(",")
    options: dict[str, str] = {}
    for option in rest:
        name, _, value = (part.strip() for part in option.partition("="))
        if name.lower() not in _OPTIONS or name.lower() in options or not value:
            raise InputError(
                "--device URL takes ,model=NAME ,arm=LABEL and ,key=VARIABLE, each at most once."
            )
        options[name.lower()] = value
    # The usual variables hold a judge's key, which is none of a device's business.
    endpoint = Endpoint(url, options.get("key"), usual_keys=False)
    return ServerSpec(endpoint, options.get("model"), options.get("arm"))
