"""Starts two runs together on one empty cache, which lacks even the converter."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from bench.disturbed.commands import Command, Workspace, ending
from bench.disturbed.reference import Reference


def check(reference: Reference, root: Path) -> Iterator[str]:
    workspaces = [Workspace(root, reference.workspace.guard, name) for name in ("first", "second")]
    with Command(workspaces[0]) as first, Command(workspaces[1]) as second:
        problems = [*ending(first), *ending(second)]
        lines = [line for command in (first, second) for line in command.errors().splitlines()]
    builds = sum(line.startswith(("Converting", "Quantizing")) for line in lines)
    waits = sum(line.startswith("Waiting for another command") for line in lines)
    print(f"  {builds} builds between them, and {waits} waits for the other's build")
    if builds != len(reference.sizes):
        problems.append(f"{builds} builds made {len(reference.sizes)} files")
    if not waits:
        problems.append("the runs never met at a build")
    yield from problems or (
        text for workspace in workspaces for text in reference.differences(workspace)
    )
