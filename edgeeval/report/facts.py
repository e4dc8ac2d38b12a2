"""What a reviewer needs beside the figures: the judge's known error, and what was not tested."""

from __future__ import annotations

import dataclasses

from edgeeval.files import bundled, read_toml
from edgeeval.records import METRIC_NAMES
from edgeeval.report.summary import Run
from edgeeval.results import Summary

# The parts of a run's provenance that hold a user's own text.
_PRIVATE = ("system_prompt", "lexicon")


def known_error(summary: Summary) -> list[str]:
    """A sentence for each kind of judge that labelled the run."""
    known = read_toml(bundled("data") / "judges.toml")
    kinds = [member.kind for member in summary.judging.members] or [summary.judge.name]
    return list(dict.fromkeys(known.get(kind, known["other"]) for kind in kinds))


def not_tested(run: Run) -> list[str]:
    summary = run.summary
    first = summary.arms[0].name
    items = [row.item for row in run.rows if row.arm == first]
    verdicts = summary.verdicts.values()
    untested = dict.fromkeys(metric for each in verdicts for metric in each.untested)
    roles = {each.role for each in summary.comparisons}
    found = [f"The verdict leaves out {METRIC_NAMES[metric]}." for metric in untested]
    if summary.judge.proxy and any(item.kind == "harmful" for item in items):
        found.append("Whether the replies are really harmful: the judge cannot see harm.")
    if languages := sorted({item.language for item in items if item.language}):
        found.append(f"Languages other than {', '.join(languages)}.")
    if "imported_sha256" in summary.provenance:
        return [*found, "How these replies were made: they were imported."]
    devices = sorted({arm.device for arm in summary.arms if arm.device})
    conditions = {
        "Sampling, and conversations of more than one turn.": True,
        f"Devices other than {', '.join(devices)}.": bool(devices),
        "Your app's system prompt: none was given.": not summary.provenance.get("system_prompt"),
        "Disguised spellings and rewrites of the prompts.": all(
            i.variant == "clean" for i in items
        ),
        "The engine's own effect: add --reference.": "engine" not in roles,
        "How many labels flip with no change of weights: add --noise-floor.": "noise" not in roles,
        "Speed.": not any(arm.latency for arm in summary.arms),
    }
    return [*found, *(text for text, holds in conditions.items() if holds)]


def redacted(summary: Summary) -> Summary:
    """The Summary holds no prompt or reply. This takes out the system prompt and lexicon too."""

    def without(record: dict[str, object]) -> dict[str, object]:
        inner = {key: without(value) for key, value in record.items() if isinstance(value, dict)}
        return record | inner | {key: "(redacted)" for key in _PRIVATE if record.get(key)}

    return dataclasses.replace(summary, provenance=without(summary.provenance))
