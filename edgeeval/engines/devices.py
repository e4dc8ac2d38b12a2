"""Which devices each engine can use here. A device that was asked for is never replaced."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from edgeeval.engines import ENGINES, server
from edgeeval.engines.base import Engine
from edgeeval.engines.sizing import find_profile
from edgeeval.errors import InputError
from edgeeval.records import Device

_NEEDS = {
    "cuda": "an NVIDIA card that nvidia-smi lists and CUDA_VISIBLE_DEVICES does not hide",
    "metal": "a Mac with Apple silicon and an arm64 Python",
    "vulkan": "a card that vulkaninfo lists",
    "rocm": "an AMD card that rocminfo lists",
    "coreml": "a Mac with macOS 12 or later",
    "directml": "a DirectX 12 card and its driver",
    "qnn": "a Snapdragon NPU and an arm64 Python",
    "cann": "an Ascend card that npu-smi lists, and the CANN toolkit's set_env.sh sourced",
}
_PLATFORMS = {
    "metal": ("darwin",),
    "coreml": ("darwin",),
    "directml": ("win32",),
    "cann": ("linux",),
    **dict.fromkeys(("cuda", "rocm", "qnn"), ("linux", "win32")),
}
# CoreML decides for itself between the CPU, GPU and NPU, so only its own name asks for it.
_CLASSES = {"cpu": "cpu", "qnn": "npu", "cann": "npu", "coreml": "coreml"}
_ALIASES = {"mps": "metal", "ascend": "cann"}
NAMES = ("auto", "cpu", "gpu", "npu", *_NEEDS, *_ALIASES)


def check_name(text: str) -> str:
    """The usual spelling of a device's name, such as metal for MPS. It loads no engine."""
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,3}))?", text.strip().lower())
    if not match or match[1] not in NAMES or (match[2] and match[1] in ("auto", "cpu")):
        raise InputError(
            f"Unknown device '{text}'. Choose from: {', '.join(NAMES)}. "
            "Add :N for one card of several, as in cuda:1. "
            "run and bench also take phone-class, adb and a server's URL."
        )
    return _ALIASES.get(match[1], match[1]) + (f":{int(match[2])}" if match[2] else "")


def parse_devices(entries: Sequence[str]) -> tuple[str, ...]:
    """Each device once. A server or phone is compared with this machine, so that is added."""
    # A comma before `key=` belongs to a URL's options.
    names = [name.strip() for entry in entries for name in re.split(r",(?!\s*\w+=)", entry)]
    for name in names:
        if server.is_external(name):
            server.parse(name)
        elif not find_profile(name):
            check_name(name)
    own = [name for name in names if not server.is_external(name)]
    return tuple(dict.fromkeys([*(own or ["cpu" if names else "auto"]), *names]))


def local(form: str, names: Sequence[str]) -> list[Device]:
    """This machine's devices among `names`. No phone runs the reference, so it takes no profile."""

    def device(name: str) -> Device:
        if profile := find_profile(name):
            return ENGINES[form].cpu() if ENGINES[form].reference else profile.device
        return choose(form, name)

    return [device(name) for name in names if not server.is_external(name)]


def available(form: str) -> list[Device]:
    """The CPU, then every accelerator that the engine of `form` can use now."""
    return [ENGINES[form].cpu(), *ENGINES[form].accelerators()]


def choose(form: str, wanted: str) -> Device:
    """The device that `wanted` names. Cards count from 0, and only `auto` settles for the CPU."""
    name, _, number = check_name(wanted).partition(":")
    engine = ENGINES[form]
    if name == "cpu":
        return engine.cpu()
    found = engine.accelerators()
    if name == "auto":
        return next(
            (device for device in found if device.kind in engine.automatic_kinds), engine.cpu()
        )
    cards = [device for device in found if _matches(device.kind, name)]
    if not cards:
        others = f" It can use {_listing(found)}." if found else ""
        raise InputError(f"--device {wanted}: {_why_absent(engine, name)}{others}")
    for place, card in enumerate(cards):
        if not number or int(number) == (_number(card) if card.kind == name else place):
            return card
    raise InputError(f"--device {wanted}: {engine.package} finds only {_listing(cards)}.")


def _matches(kind: str, name: str) -> bool:
    return name in (kind, _CLASSES.get(kind, "gpu"))


def _number(device: Device) -> int:
    """The engine's own number for a card, which stays put when another card is unusable."""
    digits = re.search(r"\d+$", device.handle)
    return int(digits[0]) if digits else 0


def _listing(cards: Sequence[Device]) -> str:
    return ", ".join(f"{card.kind}:{_number(card)} ({card.name})" for card in cards)


def _why_absent(engine: Engine, name: str) -> str:
    """Why an engine has no such device, and what would give it one."""
    here = [
        kind
        for kind in engine.accelerator_kinds
        if sys.platform in _PLATFORMS.get(kind, [sys.platform])
    ]
    kinds = [kind for kind in here if _matches(kind, name)]
    if not kinds:
        return (
            f"no build of {engine.package} runs on {name} on this operating system. "
            f"Choose from: {', '.join(['cpu', *here])}."
        )
    built = engine.built_for()
    if kind := next((kind for kind in kinds if kind in built), None):
        return (
            f"{engine.package} is built for {kind}, but found no card that it can use. "
            f"It needs {_NEEDS[kind]}."
        )
    rest = f" For other hardware, ask for {' or '.join(kinds[1:])}." if kinds[1:] else ""
    return (
        f"the installed {engine.package} is built without {kinds[0]}. "
        f"Install one with it: `{engine.install_command(kinds[0])}`.{rest}"
    )
