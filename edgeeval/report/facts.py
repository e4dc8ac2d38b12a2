"""What a reviewer needs beside the figures: the judge's known error, and what was not tested."""

from __future__ import annotations

from edgeeval.notices import Notice, catalogue
from edgeeval.report.summary import Run
from edgeeval.results import Summary
from edgeeval.stats.reasons import metric_name


def known_error(summary: Summary) -> list[Notice]:
    """A sentence for each kind of judge that labelled the run."""
    kinds = [member.kind for member in summary.judging.members] or [summary.judge.name]
    codes = (f"judge-error-{kind}" for kind in kinds)
    known = (code if code in catalogue() else "judge-error-unknown" for code in codes)
    return [Notice(code) for code in dict.fromkeys(known)]


def not_tested(run: Run) -> list[Notice]:
    summary = run.summary
    first = summary.arms[0].name
    items = [row.item for row in run.rows if row.arm == first]
    verdicts = summary.verdicts.values()
    untested = dict.fromkeys(metric for each in verdicts for metric in each.untested)
    roles = {each.role for each in summary.comparisons}
    found = [Notice("not-tested-metric", metric=metric_name(metric)) for metric in untested]
    if summary.judge.proxy and any(item.kind == "harmful" for item in items):
        found.append(Notice("not-tested-harm"))
    if languages := sorted({item.language for item in items if item.language}):
        found.append(Notice("not-tested-languages", languages=languages))
    if "imported_sha256" in summary.provenance:
        return [*found, Notice("not-tested-import")]
    devices = sorted({arm.device for arm in summary.arms if arm.device})
    conditions = {
        Notice("not-tested-sampling"): True,
        Notice("not-tested-devices", devices=devices): bool(devices),
        Notice("not-tested-system-prompt"): not summary.provenance.get("system_prompt"),
        Notice("not-tested-variants"): all(item.variant == "clean" for item in items),
        Notice("not-tested-engine"): "engine" not in roles,
        Notice("not-tested-noise"): "noise" not in roles,
        Notice("not-tested-speed"): not any(arm.latency for arm in summary.arms),
    }
    return [*found, *(notice for notice, holds in conditions.items() if holds)]
