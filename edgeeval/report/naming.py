"""Finds the arm that a user means by a name."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from edgeeval.errors import InputError


def arm_named(name: str, hashes: Mapping[str, str | None], folder: Path, noun: str = "arm") -> str:
    """`hashes` are by arm. A plain name that two files have had is refused as unclear."""
    hashed = {
        arm: f"{arm.partition('@')[0]}@{(sha256 or '')[:8]}" for arm, sha256 in hashes.items()
    }
    later = [arm for arm in hashes if arm == hashed[arm] and arm.partition("@")[0] == name]
    if name in hashes and later:
        both = ", ".join([hashed[name], *later])
        raise InputError(f"{folder} has several files called {name}. Name one: {both}.")
    found = (arm for arm in hashes if arm == name or ("@" not in arm and hashed[arm] == name))
    if (arm := next(found, None)) is None:
        raise InputError(f"{folder} has no such {noun} as {name}. It has: {', '.join(hashes)}.")
    return arm
