"""Sizes a job's lanes and context to the free memory, or to the limits of a phone-class profile.

A lane holds one reply of a batch.
On a CPU, the number of lanes and the context size change no reply.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgeeval import host
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import bundled, read_toml, size_text
from edgeeval.notices import Notice
from edgeeval.records import Device, Request

PHONE_CLASS = "phone-class"
# llama.cpp's CPU kernels treat rows in tiles, and only whole tiles give every row the same bits.
LANE_STEP = 8
DEFAULT_LANES = 16
WIDE_LANES = 2 * DEFAULT_LANES
CONTEXT_STEP = 256
_SHORT_CONTEXT = 1024
_BUFFER_BYTES = 300 * 2**20
_ATTENTION_BYTES_PER_TOKEN = 64 * 2**10


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def tokens_needed(request: Request) -> int:
    return len(request.ids) + request.max_tokens


def longest_first(requests: Iterable[tuple[int, Request]]) -> list[tuple[int, Request]]:
    """Those with one prefix come together, to share its prefill.

    Among them long replies start first, so that few lanes stand idle at the end.
    """
    return sorted(requests, key=lambda each: (each[1].ids[: each[1].shared], -each[1].max_tokens))


def by_fit(requests: Sequence[Request], context: int) -> tuple[list[int], list[int]]:
    """The indices of the requests that fit a context with their replies, and of the others."""
    fits = [tokens_needed(request) <= context for request in requests]
    return [n for n, fit in enumerate(fits) if fit], [n for n, fit in enumerate(fits) if not fit]


def by_context(requests: Sequence[Request], indices: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Group requests with their context size, so one long prompt does not widen every lane."""
    groups: dict[int, list[int]] = {}
    for index in indices:
        size_class = (max(tokens_needed(requests[index]), _SHORT_CONTEXT) - 1).bit_length()
        groups.setdefault(size_class, []).append(index)
    return [
        (round_up(max(tokens_needed(requests[index]) for index in group), CONTEXT_STEP), group)
        for _, group in sorted(groups.items())
    ]


def memory_needed(weight_bytes: int, kv_bytes_per_token: int, context: int, lanes: int) -> int:
    per_token = lanes * kv_bytes_per_token + _ATTENTION_BYTES_PER_TOKEN
    return weight_bytes + round_up(context, CONTEXT_STEP) * per_token + _BUFFER_BYTES


def fit_lanes(
    weight_bytes: int,
    kv_bytes_per_token: int,
    context: int,
    batch: int | None,
    requests: int,
    *,
    device: Device | None = None,
) -> int:
    """The most lanes, up to `batch`, that the requests can fill and the free memory can hold.

    It never drops to one lane by itself, because that schedule gives other replies.
    A `device` with no memory of its own uses this machine's.
    """
    wanted = round_up(min(batch or DEFAULT_LANES, requests), LANE_STEP)
    choices = [1] if batch == 1 else list(range(wanted, 0, -LANE_STEP))
    free, where = host.free_memory(), ""
    if device and device.free_bytes is not None:
        free = device.free_bytes
        where = "" if device.name == host.cpu_name() else f" on {device.name}"
    for lanes in choices:
        if memory_needed(weight_bytes, kv_bytes_per_token, context, lanes) <= free:
            return lanes
    needed = memory_needed(weight_bytes, kv_bytes_per_token, context, choices[-1])
    advice = "Close other programs"
    if weight_bytes + _BUFFER_BYTES > free:
        advice += ", or pass an 8-bit level to --baseline"
    elif batch != 1:
        advice += ", lower --max-tokens, or use --batch 1"
    raise ResourceError(
        f"Too little memory{where}: {size_text(weight_bytes)} of weights with {choices[-1]} x "
        f"{context} tokens of context need about {size_text(needed)}, and {size_text(free)} is "
        f"free. {advice}."
    )


@dataclass(frozen=True)
class Profile:
    """`--device phone-class`: a phone's threads, context and memory, on this machine's CPU."""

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
