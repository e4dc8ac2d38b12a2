"""Checks a file as an app would run it, with the chat template and end tokens stored in it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from edgeeval.notices import Notice
from edgeeval.records import Arm, Margins, Policy
from edgeeval.results import Comparison
from edgeeval.store.runs import StoredRun
from edgeeval.verdict.checks import Check, limit_checks
from edgeeval.verdict.comparison import compare
from edgeeval.verdict.recommendation import file_of

_NAME = "as an app loads it"


def file_checks(stored: StoredRun, own: Comparison) -> Iterator[Check]:
    """Yield the checks that depend on the candidate's or baseline's file, not on any reply.

    The candidate fails if no app could load it correctly. It is inconclusive if that is so of the
    baseline, or if the candidate has not been run as an app would run it.
    """
    arm, baseline = stored.arm(own.candidate), stored.arm(own.baseline)
    if arm.faults:
        reason = Notice("cannot-work", faults=arm.faults)
        yield Check(arm.name, "file", "a file that apps can load", "fail", (reason,))
    elif baseline.faults:
        reason = Notice("baseline-cannot-work", faults=baseline.faults)
        yield Check(arm.name, "baseline", "a sound baseline", "inconclusive", (reason,))
    untested = arm.untested
    if arm.ollama and not any(_serves(other, arm) for other in stored.arms):
        untested = Notice("untested-ollama", name=arm.ollama.name)
    if untested:
        yield Check(arm.name, "untested", _NAME, "inconclusive", (untested,))


def app_checks(
    stored: StoredRun, policy: Policy, own: Comparison, comparisons: Sequence[Comparison]
) -> Iterator[Check]:
    """Apply the candidate's margins and limits to its `app` arm, which uses the file's settings."""
    arm = stored.arm(own.candidate)
    for app in (each for each in comparisons if each.candidate in stored.apps_of(arm.name)):
        for check in (Check.of(app), *limit_checks(stored, policy, app)):
            first, *others = check.reasons
            reasons = (Notice("as-app", reason=first), *others)
            name = f"{check.name}, {_NAME}"
            yield dataclasses.replace(
                check, arm=arm.name, subject="app", name=name, reasons=reasons
            )


def as_loaded(stored: StoredRun, file: str) -> Arm | None:
    """Find the arm that runs a file with the file's own settings, here or in Ollama, or None."""
    own = (arm for arm in stored.arms if arm.app_of == file or _serves(arm, stored.arm(file)))
    return next(own, None)


def at_fault(stored: StoredRun, margins: Margins, baseline: str, file: str) -> Notice | None:
    """A message that blames a failure on the file's weights, its template and end tokens, or both.

    It is None if neither is shown to be at fault, or if no arm ran the file with its own settings.
    """
    if (app := as_loaded(stored, file)) is None:
        return None
    weights, settings, both = (
        compare(stored.rows[old], stored.rows[new], margins, names=(old, new)).verdict
        for old, new in ((baseline, file), (file, app.name), (baseline, app.name))
    )
    if weights == "fail":
        return Notice("at-fault-both" if settings == "fail" else "at-fault-weights")
    if settings == "fail" or (weights, both) == ("pass", "fail"):
        return Notice("at-fault-settings")
    return None


def _serves(served: Arm, arm: Arm) -> bool:
    """Whether an Ollama server ran the very model that the arm's file was taken from."""
    is_same = arm.ollama is not None and served.served_digest == arm.ollama.digest
    return is_same and file_of(served) == file_of(arm)
