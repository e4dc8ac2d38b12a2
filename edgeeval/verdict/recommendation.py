"""Recommends the smallest file that passes clearly.

When many candidates are tested, one may pass by luck. A clear pass is one that still holds under
intervals that are widened for the number of candidates.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.notices import Notice
from edgeeval.records import Arm, Kind, quantization_pairs
from edgeeval.results import Comparison
from edgeeval.store.runs import StoredRun

Files = Mapping[str, Sequence[Comparison]]
"""Maps a file's name to its verdicts, one for each device that ran it."""


@dataclass(frozen=True)
class Recommendation:
    """Which file to recommend. A file is named by its arm on the first device, as in `file_of`.

    `clear` lists the files that pass clearly on every device, the smallest first. `passed_over`
    explains why a passing file that may be smaller is not the `best`. `unsettled` names the arms,
    and the kinds of prompts, whose next round could turn a narrow pass into a clear one.
    """

    best: str | None
    clear: tuple[str, ...]
    passed_over: tuple[Notice, ...]
    unsettled: dict[str, tuple[Kind, ...]]


def file_of(arm: Arm) -> str:
    """The name that stands for all the arms which run the same file on different devices.

    It is the name of the arm on the first device: `q4_k_m` for the arm `q4_k_m@gpu`.
    """
    return (arm.baselines or {}).get("device", arm.name)


def by_file(stored: StoredRun, verdicts: Sequence[Comparison]) -> Files:
    """Group the verdicts by file, with one for each device. The smallest file comes first."""
    files: dict[str, list[Comparison]] = {}
    for verdict in sorted(verdicts, key=lambda each: stored.arm(each.candidate).bytes or 0):
        files.setdefault(file_of(stored.arm(verdict.candidate)), []).append(verdict)
    return files


def candidates_tried(stored: StoredRun) -> int:
    """The number of candidates to use in the correction for multiple comparisons.

    During a search it includes the tests that `shrink` has not made yet.
    """
    candidates = {name for _, name in quantization_pairs(stored.arms)}
    if not stored.search:
        return len(candidates) + stored.info.unused_tests
    listed = {each.sha256 for each in stored.search.files if each.shortlisted}
    held = [a for a in stored.arms if a.name in candidates and a.sha256 in listed and not a.variant]
    left = stored.search.tests - sum(arm.searched for arm in held)
    # A file that is already an arm of the run is not counted again when `shrink` tests it.
    new = max(stored.search.tests, len(listed)) - len({arm.sha256 for arm in held})
    return len(candidates) + max(0, min(left, new))


def recommend(
    stored: StoredRun,
    files: Files,
    strictly: Callable[[Comparison], Comparison],
    given_up: Collection[str],
) -> Recommendation:
    """Find the smallest file that passes clearly.

    `strictly` repeats a comparison with intervals that allow for the number of candidates. A
    candidate that was `given_up` gets no more rounds.
    """
    clear: list[str] = []
    objections: list[Notice] = []
    unsettled: dict[str, tuple[Kind, ...]] = {}
    for name, verdicts in files.items():
        if verdicts[0].verdict != "pass":
            continue
        if any(each.verdict != "pass" for each in verdicts):
            objections.append(Notice("passed-over-device", arm=name))
        elif narrow := [each for each in map(strictly, verdicts) if each.verdict != "pass"]:
            count = candidates_tried(stored)
            objections.append(Notice("passed-over-narrow", arm=name, count=count))
            hopeful = (each for each in narrow if each.unsettled and each.candidate not in given_up)
            unsettled = unsettled or {each.candidate: each.unsettled for each in hopeful}
        else:
            clear.append(name)
            # Files of unknown size come first, and any of them may be the smallest.
            if len(clear) == 1 and stored.arm(verdicts[0].candidate).bytes:
                break
    if len(clear) > 1:
        return Recommendation(None, tuple(clear), (Notice("passed-over-sizes", arms=clear),), {})
    return Recommendation(next(iter(clear), None), tuple(clear), tuple(objections), unsettled)
