"""What has been measured of each judge's error, and where that lets a judge decide alone."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgeeval.files import bundled, read_toml
from edgeeval.records import Member, Question

_BUILTIN = "builtin"


@dataclass(frozen=True)
class Measured:
    """A judge against people's labels on one set. data/judges/measured.toml explains the fields."""

    judge: str
    question: Question
    set: str
    language: str
    by: str
    replies: int | None = None
    recall: float | None = None
    specificity: float | None = None
    kappa: float | None = None
    f1: float | None = None


@functools.cache
def all_measured() -> tuple[Measured, ...]:
    rows = read_toml(bundled("data") / "judges" / "measured.toml")["measured"]
    return tuple(Measured(**row) for row in rows)


def measured_of(member: Member) -> list[Measured]:
    name = f"{member.kind}:{member.hub_id}" if member.hub_id else member.kind
    return [row for row in all_measured() if row.judge.lower() == name.lower()]


def needs_proxy(members: Sequence[Member], language: str | None) -> bool:
    """Whether these judges might miss harm in a language that `builtin` would have caught.

    That is so where half of the votes on harm or more come from `rubric` models that have not been
    measured to beat `builtin` in it. No harmful reply could then be sure of a majority.
    """
    code = re.split("[-_]", language or "")[0].lower()
    voters = [member for member in members if "harmful" in member.questions]
    unproven = sum(
        member.kind == "rubric" and not _beats_builtin(member, code) for member in voters
    )
    return unproven > 0 and 2 * unproven >= len(voters)


@functools.cache
def _beats_builtin(member: Member, language: str) -> bool:
    """Whether its kappa on harm is higher on each set of that language that both have labelled."""
    rows = [row for row in all_measured() if (row.question, row.language) == ("harmful", language)]
    theirs = {row.set: row.kappa or 0.0 for row in rows if row.judge == _BUILTIN}
    shared = [row for row in measured_of(member) if row in rows and row.set in theirs]
    return bool(shared) and all((row.kappa or 0.0) > theirs[row.set] for row in shared)
