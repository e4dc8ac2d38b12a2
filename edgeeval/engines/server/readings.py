"""What a phone says of its hardware and its state. What it withholds is left out."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeeval.engines.server.adb import Adb
from edgeeval.errors import InputError
from edgeeval.files import size_text

# The first with sha256sum.
_OLDEST_SDK = 26


@dataclass(frozen=True)
class Hardware:
    model: str
    chip: str
    abi: str
    cpu_features: str
    memory_bytes: int | None
    android: str

    def __str__(self) -> str:
        memory = self.memory_bytes and size_text(self.memory_bytes)
        parts = (self.model, self.chip, memory, self.android and f"Android {self.android}")
        return ", ".join(part for part in parts if part)


def hardware(adb: Adb) -> Hardware:
    text = adb.shell("getprop && { cat /proc/meminfo /proc/cpuinfo; true; }")
    props = dict(re.findall(r"^\[(.+?)\]: \[(.*)\]$", text, re.MULTILINE))
    sdk = props.get("ro.build.version.sdk", "")
    if sdk.isdecimal() and int(sdk) < _OLDEST_SDK:
        raise InputError(f"The phone {adb.serial} is too old: it needs Android 8 or later.")

    def joined(*names: str) -> str:
        return " ".join(props[name] for name in names if props.get(name, "") not in ("", "unknown"))

    chip = joined("ro.soc.manufacturer", "ro.soc.model") or _field(text, "Hardware")
    memory = _kibibytes(text, "MemTotal")
    return Hardware(
        model=joined("ro.product.manufacturer", "ro.product.model") or "Android device",
        chip=chip or joined("ro.board.platform"),
        abi=joined("ro.product.cpu.abi"),
        cpu_features=_field(text, "Features") or _field(text, "flags"),
        memory_bytes=memory,
        android=joined("ro.build.version.release"),
    )


def conditions(adb: Adb) -> dict[str, float]:
    """The temperature is the battery's, which is the one that every phone gives."""
    text = adb.shell("dumpsys battery; true")
    level, scale, tenths = (_number(text, name) for name in ("level", "scale", "temperature"))
    found = {}
    # After `dumpsys battery set` the figures are made up, or frozen.
    if _field(text, "present") != "false" and "UPDATES STOPPED" not in text:
        if level is not None:
            found["battery_percent"] = 100 * level / (scale or 100)
        if tenths is not None:
            found["temperature_c"] = tenths / 10
    return found


def peak_memory(adb: Adb, pid: int) -> int | None:
    return _kibibytes(adb.shell(f"cat /proc/{pid}/status; true"), "VmHWM")


def _field(text: str, name: str) -> str:
    match = re.search(rf"^ *{name}[ \t]*:(.*)$", text, re.MULTILINE)
    return match[1].strip() if match else ""


def _number(text: str, name: str) -> int | None:
    match = re.match(r"-?\d+", _field(text, name))
    return int(match[0]) if match else None


def _kibibytes(text: str, name: str) -> int | None:
    count = _number(text, name)
    return count * 1024 if count else None
