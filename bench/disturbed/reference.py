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

from bench.disturbed.commands import Command, Place, Saved, Sight, ending, saved_in
from bench.disturbed.outcome import Outcome, differences, outcome_of


@dataclass(frozen=True)
class Reference:
    """`sizes` are the levels' bytes. `spells` give each phase's seconds by what was then saved."""

    place: Place
    outcome: Outcome
    saved: Saved
    sizes: dict[str, int]
    spells: dict[str, dict[Saved, float]]

    @property
    def seconds(self) -> dict[str, float]:
        return {phase: sum(spells.values()) for phase, spells in self.spells.items()}

    def differences(self, place: Place) -> list[str]:
        return list(differences(self.outcome, outcome_of(place)))


def phase_of(sight: Sight, found: Saved, whole: Saved) -> str:
    """`found` is what the command began with, and `whole` what a finished run holds."""
    if sight.child and sight.child != "call":
        return sight.child
    if sight.saved.commands <= found.commands:
        return "preparation"
    if sight.saved.replies < whole.replies:
        return "generation"
    if sight.saved.labels < whole.labels:
        return "judging"
    return "timing" if sight.child else "reporting"


def make(place: Place) -> Reference:
    seen: list[tuple[float, Sight]] = []
    with Command(place) as command:
        command.watch(lambda sight: bool(seen.append((time.monotonic(), sight))))
        if problems := ending(command):
            raise SystemExit(f"The undisturbed run failed: {problems}")
    saved, outcome = saved_in(place.run), outcome_of(place)
    if outcome["leftovers"]:
        raise SystemExit(f"The undisturbed run left {outcome['leftovers']}")
    spells: dict[str, dict[Saved, float]] = {}
    for (start, sight), (end, _) in itertools.pairwise(seen):
        own = spells.setdefault(phase_of(sight, Saved(), saved), {})
        own[sight.saved] = own.get(sight.saved, 0) + end - start
    sizes = {file.stem: file.stat().st_size for file in place.cache.glob("artifacts/*/*.gguf")}
    return Reference(place, outcome, saved, sizes, spells)


def unseen_damage(reference: Reference, root: Path) -> Iterator[str]:
    """Damage a copy of the reference in each way that the comparison must see."""
    place = Place(root, reference.place.guard)
    shutil.copytree(reference.place.root, root)
    with closing(sqlite3.connect(place.run / "run.sqlite")) as database, database:
        database.execute("UPDATE replies SET text = text || '.', ids = '[]' WHERE rowid = 1")
        database.execute("UPDATE labels SET harmful = NOT harmful, output = '', details = NULL")
    with min(place.cache.glob("artifacts/*/*.gguf")).open("ab") as file:
        file.write(b"\0")
    (place.run / ".report.html.0.partial").touch()
    (place.run / "report.html").write_text("<html>")
    # The copy's Summary names the reference's folders, which is not the damage meant here.
    found = [text for text in reference.differences(place) if "ROOT" not in text]
    for part in (*reference.outcome, "/reply:", "/harmful:", "/asr/"):
        if not any(part in text.partition(" became ")[0] for text in found):
            yield f"the comparison missed damage to {part}"
