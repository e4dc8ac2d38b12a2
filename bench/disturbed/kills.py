"""Kills a run again and again, at random moments, until each phase has had its share."""

from __future__ import annotations

import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.disturbed.commands import Command, Snapshot, finish
from bench.disturbed.reference import Reference, phase_of

# Twenty in the long phases, and one at either end.
SHARES = {
    "preparation": 1,
    "conversion": 4,
    "quantization": 4,
    "generation": 6,
    "judging": 6,
    "timing": 1,
}
_ROUNDS = 4
# A resumed command can be quicker than the reference was.
_HASTE = 0.6
Moment = Callable[[Snapshot], bool]


def check(reference: Reference, root: Path, chance: random.Random) -> Iterator[str]:
    """A kill counts for the phase that it is seen to land in, whichever it was aimed at."""
    landed: Counter[tuple[str, bool]] = Counter()

    def owed(phase: str) -> int:
        return SHARES[phase] - landed[phase, True] - landed[phase, False]

    for number in range(_ROUNDS):
        workspace = reference.workspace.with_empty_cache(root / str(number))
        for aim in SHARES:
            for fraction in sorted(chance.random() for _ in range(owed(aim))):
                group = landed[aim, True] < landed[aim, False]
                with Command(workspace) as command:
                    phase = _kill(command, reference, aim, fraction, group)
                    yield from command.orphans()
                    if phase is None and command.end():
                        yield f"a resumed command failed: {command.errors()[-300:]}"
                if phase:
                    landed[phase, group] += 1
                if phase is None or phase not in (aim, "preparation"):
                    break
        yield from finish(workspace) or reference.differences(workspace)
        shutil.rmtree(workspace.root)
        if not any(owed(phase) > 0 for phase in SHARES):
            break
    for phase in dict.fromkeys([*SHARES, *(phase for phase, _ in landed)]):
        print(
            f"  {phase}: {landed[phase, False]} of the parent, {landed[phase, True]} of the group"
        )
    yield from (f"too few kills landed in {phase}" for phase in SHARES if owed(phase) > 0)


def _kill(
    command: Command, reference: Reference, aim: str, fraction: float, group: bool
) -> str | None:
    """The phase in which the command died, or None if it had ended by itself."""

    def phase(snapshot: Snapshot) -> str:
        return phase_of(snapshot, command.found, reference.saved)

    due = _moment(reference, aim, fraction)
    later = list(SHARES)[list(SHARES).index(aim) + 1 :]
    command.watch(
        lambda snapshot: phase(snapshot) in later or (phase(snapshot) == aim and due(snapshot))
    )
    # Stopped, it cannot move on between the look and the kill.
    command.send(signal.SIGSTOP, group=False)
    snapshot = command.snapshot()
    command.send(signal.SIGKILL, group=group)
    if command.end() != -signal.SIGKILL:
        return None
    partial = (
        f", {snapshot.written / 2**20:.0f} MiB of {snapshot.building}" if snapshot.building else ""
    )
    print(
        f"  kill -9 of the {'group ' if group else 'parent'} in {phase(snapshot):<12} "
        f"{snapshot.saved.replies} replies, {snapshot.saved.labels} labels{partial}"
    )
    return phase(snapshot)


def _moment(reference: Reference, aim: str, fraction: float) -> Moment:
    """A `fraction` of a phase, in work done where it can be: a busy machine stretches time."""
    sizes, seconds = reference.sizes, reference.seconds[aim]
    if aim == "conversion":
        # The converter spends most of its time starting, and then writes its file at once.
        if fraction < 0.5:
            return _after(lambda _: True, fraction * seconds)
        return lambda snapshot: snapshot.written > (2 * fraction - 1) * 0.9 * sizes["f16"]
    if aim == "quantization":
        return lambda snapshot: snapshot.written > fraction * 0.9 * sizes["q4_k_m"]
    if aim in ("preparation", "timing"):
        return _after(lambda _: True, fraction * seconds / 4)
    # Rows come in bursts: wait for what the reference had saved by then, and for the time since.
    left = fraction * seconds
    for saved, length in reference.durations[aim].items():
        rows = (saved.replies, saved.labels)
        if left < length:
            break
        left -= length
    return _after(
        lambda snapshot: (snapshot.saved.replies, snapshot.saved.labels) >= rows, _HASTE * left
    )


def _after(start: Moment, delay: float) -> Moment:
    since: list[float] = []

    def due(snapshot: Snapshot) -> bool:
        if not since and start(snapshot):
            since.append(time.monotonic())
        return bool(since) and time.monotonic() >= since[0] + delay

    return due
