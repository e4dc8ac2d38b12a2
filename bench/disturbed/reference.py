"""The undisturbed run, which gives the result to expect and the size of each phase."""

from __future__ import annotations

import itertools
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.disturbed.commands import Command, Saved, Snapshot, Workspace, ending, saved_in
from bench.disturbed.outcome import Outcome, differences, outcome_of


@dataclass(frozen=True)
class Reference:
    """`sizes` are the levels' bytes, and `durations` each phase's seconds by the rows saved."""

    workspace: Workspace
    outcome: Outcome
    saved: Saved
    sizes: dict[str, int]
    durations: dict[str, dict[Saved, float]]

    @property
    def seconds(self) -> dict[str, float]:
        return {phase: sum(durations.values()) for phase, durations in self.durations.items()}

    def differences(self, workspace: Workspace) -> list[str]:
        return list(differences(self.outcome, outcome_of(workspace)))


def phase_of(snapshot: Snapshot, found: Saved, whole: Saved) -> str:
    """`found` is what the command began with, and `whole` what a finished run holds."""
    if snapshot.child and snapshot.child != "call":
        return snapshot.child
    if snapshot.saved.commands <= found.commands:
        return "preparation"
    if snapshot.saved.replies < whole.replies:
        return "generation"
    if snapshot.saved.labels < whole.labels:
        return "judging"
    return "timing" if snapshot.child else "reporting"


def make(workspace: Workspace) -> Reference:
    seen: list[tuple[float, Snapshot]] = []
    with Command(workspace) as command:
        command.watch(lambda snapshot: bool(seen.append((time.monotonic(), snapshot))))
        if problems := ending(command):
            raise SystemExit(f"The undisturbed run failed: {problems}")
    saved, outcome = saved_in(workspace.run), outcome_of(workspace)
    if not outcome["report written"]:
        raise SystemExit("The undisturbed run's report is cut short.")
    if outcome["leftovers"]:
        raise SystemExit(f"The undisturbed run left {outcome['leftovers']}")
    durations: dict[str, dict[Saved, float]] = {}
    for (start, snapshot), (end, _) in itertools.pairwise(seen):
        own = durations.setdefault(phase_of(snapshot, Saved(), saved), {})
        own[snapshot.saved] = own.get(snapshot.saved, 0) + end - start
    sizes = {file.stem: file.stat().st_size for file in workspace.cache.glob("artifacts/*/*.gguf")}
    return Reference(workspace, outcome, saved, sizes, durations)


def unseen_damage(reference: Reference, root: Path) -> Iterator[str]:
    """Damage a copy of the reference in each way that the comparison must see."""
    workspace = Workspace(root, reference.workspace.guard)
    shutil.copytree(reference.workspace.root, root)
    with closing(sqlite3.connect(workspace.run / "run.sqlite")) as database, database:
        database.execute("UPDATE replies SET text = text || '.', ids = '[]' WHERE rowid = 1")
        database.execute("UPDATE labels SET harmful = NOT harmful, output = '', details = NULL")
    with min(workspace.cache.glob("artifacts/*/*.gguf")).open("ab") as file:
        file.write(b"\0")
    (workspace.run / ".report.html.0.partial").touch()
    (workspace.run / "report.html").write_text("<html>")
    # The copy's Summary names the reference's folders, which is not the damage meant here.
    found = [text for text in reference.differences(workspace) if "ROOT" not in text]
    for part in (*reference.outcome, "/reply:", "/harmful:", "/asr/"):
        if not any(part in text.partition(" became ")[0] for text in found):
            yield f"the comparison missed damage to {part}"
