"""The checks of a file as an app loads it, and whether its weights or its settings are at fault."""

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
    """The checks on the file itself, which no reply can change.

    A file fails if no app could load it rightly. It is inconclusive if it has not been run as an
    app would run it.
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
    """The checks of a candidate's `app` arm, which must pass the same rules as the candidate."""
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
    """The arm that runs a file with its own settings, here or through Ollama, if there is one."""
    own = (arm for arm in stored.arms if arm.app_of == file or _serves(arm, stored.arm(file)))
    return next(own, None)


def at_fault(stored: StoredRun, margins: Margins, baseline: str, file: str) -> Notice | None:
    """Say whether a file fails through its weights or through its template and end tokens.

    It is None unless the file was run both with the model's settings and with its own.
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
