"""Fills a small disk of its own under a run, once in each phase, and frees it again."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.disturbed.commands import Command, Snapshot, Workspace, finish, saved_in
from bench.disturbed.reference import Reference, phase_of

_PHASES = ("conversion", "quantization", "generation", "judging")


def check(reference: Reference, root: Path) -> Iterator[str]:
    with _small_disk(root, sum(reference.sizes.values()) + 2**28):
        workspace = reference.workspace.with_empty_cache(root)
        for phase in _PHASES:
            yield from _fill_in(phase, workspace, reference)
        yield from finish(workspace) or reference.differences(workspace)


def _fill_in(phase: str, workspace: Workspace, reference: Reference) -> Iterator[str]:
    with Command(workspace) as command:

        def is_writing(snapshot: Snapshot) -> bool:
            begun = {"generation": snapshot.saved.replies, "judging": snapshot.saved.labels}
            here = phase_of(snapshot, command.found, reference.saved) == phase
            return here and begun.get(phase, snapshot.written) > 0

        if not command.watch(is_writing):
            yield f"the command ended before the disk could be filled in {phase}"
            return
        command.send(signal.SIGSTOP, group=True)
        before = command.snapshot()
        with _filled(workspace.root):
            command.send(signal.SIGCONT, group=True)
            code, lines = command.end(), command.errors().splitlines()
            after = saved_in(workspace.run)
        yield from command.orphans()
    message = lines[-1].replace(f"{workspace.root}/", "")
    print(f"  in {phase}, with {after.replies} replies and {after.labels} labels: exit {code}")
    print(f"    {message}")
    folder = workspace.run if phase in _PHASES[2:] else workspace.cache
    named = lines[-1].startswith("Error: ") and " is full" in message and str(folder) in lines[-1]
    if code != 2 or not named or any(line.startswith("Traceback") for line in lines):
        yield f"in {phase}: not exit 2 with one line that names the full disk and its folder"
    if after.replies < before.saved.replies or after.labels < before.saved.labels:
        yield f"in {phase}: the store went from {before.saved} to {after}"
    if partial := [path.name for path in workspace.root.rglob("*.partial")]:
        yield f"in {phase}: {partial} stayed on the full disk"


@contextmanager
def _small_disk(folder: Path, size: int) -> Iterator[None]:
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]).returncode:
        raise SystemExit("Cannot mount a tmpfs. Run this under: unshare --map-root-user --mount")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def _filled(folder: Path) -> Iterator[None]:
    assert os.path.ismount(folder)
    filler = folder / "filler"
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**22))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    assert shutil.disk_usage(folder).free == 0
    try:
        yield
    finally:
        filler.unlink()
