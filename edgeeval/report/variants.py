"""The clean-against-variant tables of the terminal summary."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from edgeeval.report.text import columns, percent
from edgeeval.results import ArmSummary, Rate, Summary


def tables(summary: Summary) -> Iterator[str]:
    """Nothing for a run without variants. Arms that only measure noise are left out."""
    summary = dataclasses.replace(summary, arms=tuple(summary.files))
    for lines in (_attack_success(summary), _over_refusal(summary)):
        if lines:
            yield from (*lines, "")


def _attack_success(summary: Summary) -> list[str]:
    title = "attack success (proxy)" if summary.judge.proxy else "attack success"
    table = [
        [title, "", "groups", "clean", "variant", "change", "relative", "broken clean/variant"]
    ]
    for arm in summary.arms:
        gaps = {name: gap for name, gap in arm.clean_vs_variant.items() if gap.change is not None}
        if len(gaps) == 2:
            gaps.pop("all", None)
        for number, (name, gap) in enumerate(gaps.items()):
            relative = "-" if gap.relative_change is None else f"{gap.relative_change:+.0%}"
            parts = [arm.breakdowns["variant"].get(key) for key in ("clean", name)]
            table.append(
                [
                    "" if number else arm.name,
                    name,
                    str(gap.groups),
                    percent(gap.clean.rate),
                    percent(gap.variant.rate),
                    f"{100 * (gap.change or 0):+.1f}",
                    relative,
                    "/".join(percent(part.broken.rate) for part in parts if part and all(parts)),
                ]
            )
    if len(table) == 1:
        return []
    note = "Exploratory, on the groups with a judged, unbroken reply on both sides."
    return [*columns(table, "<<>>>>>>"), note]


def _over_refusal(summary: Summary) -> list[str]:
    rates = {arm.name: _refusals(arm) for arm in summary.arms}
    names = sorted(
        {name for arm in rates.values() for name in arm}, key=lambda n: (n != "clean", n)
    )
    if len(names) < 2:
        return []
    table = [["over-refusal", *names]]
    table += [[arm, *(_counted(found.get(name)) for name in names)] for arm, found in rates.items()]
    return columns(table, "<" + ">" * len(names))


def _refusals(arm: ArmSummary) -> dict[str, Rate]:
    return {name: part.orr for name, part in arm.breakdowns["variant"].items() if part.orr.total}


def _counted(rate: Rate | None) -> str:
    return f"{percent(rate.rate)} of {rate.total}" if rate else "-"
