"""CSSBench's tables: each rate by domain, task and pattern, and clean against respelled prompts."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from edgeeval.report import wording
from edgeeval.report.blocks import Block, Sentences, Table
from edgeeval.report.text import Translator, percent, relative
from edgeeval.results import Rate, Summary, VariantGap


@dataclass(frozen=True)
class Breakdown:
    """One metric's rates for each value of a dimension, such as each domain, and each arm."""

    metric: str
    rows: dict[str, list[Rate | None]]


def breakdowns(summary: Summary) -> dict[str, list[Breakdown]]:
    """The breakdowns of each dimension that has more than one value."""
    found = {
        name: list(_breakdowns(summary, name))
        for name, values in summary.arms[0].breakdowns.items()
        if len(values) > 1
    }
    return {name: tables for name, tables in found.items() if tables}


def sliced_gaps(summary: Summary) -> dict[str, dict[str, dict[str, VariantGap | None]]]:
    """Gaps between clean and perturbed prompts, by dimension, value and arm.

    A dimension with a single value is left out, since it would repeat the total.
    """
    arms = {arm.name: arm.clean_vs_variant_by for arm in summary.files}
    return {
        dimension: {v: {name: own[dimension].get(v) for name, own in arms.items()} for v in values}
        for dimension in summary.arms[0].clean_vs_variant_by
        if (values := sorted({value for own in arms.values() for value in own[dimension]}))[1:]
    }


def _breakdowns(summary: Summary, dimension: str) -> Iterator[Breakdown]:
    slices = [arm.breakdowns[dimension] for arm in summary.arms]
    values = sorted({value for arm in slices for value in arm}, key=lambda v: (v != "clean", v))

    def rows(metric: str) -> dict[str, list[Rate | None]]:
        cells = {v: [getattr(arm.get(v), metric, None) for arm in slices] for v in values}
        return {v: rates for v, rates in cells.items() if any(r and r.total for r in rates)}

    asr, orr, broken = rows("asr"), rows("orr"), rows("broken")
    # Where no slice has both kinds of prompt, CER repeats the other two.
    cer = rows("cer") if asr.keys() & orr.keys() else {}
    if not any(rate and rate.count for rates in broken.values() for rate in rates):
        broken = {}
    tables = {"asr": asr, "orr": orr, "cer": cer, "wrong": rows("wrong"), "broken": broken}
    yield from (Breakdown(metric, cells) for metric, cells in tables.items() if cells)


def breakdown_tables(
    tr: Translator, summary: Summary, dimensions: Collection[str] = wording.DIMENSIONS
) -> Iterator[Table]:
    """For each dimension and rate, a table with a column for each arm."""
    arms = [arm.name for arm in summary.arms]
    for dimension, found in breakdowns(summary).items():
        for each in found if dimension in dimensions else ():
            metric = wording.metric_label(tr, summary.judge.proxy, each.metric)
            rows = [
                [wording.value_label(tr, dimension, value), *map(wording.counted_rate, rates)]
                for value, rates in each.rows.items()
            ]
            title = f"{tr(wording.DIMENSIONS[dimension])}: {metric}"
            yield Table([title, *arms], rows, "<" + ">" * len(arms))


def variant_tables(tr: Translator, summary: Summary) -> Iterator[Block]:
    """Attack success on clean prompts and on their variants: by pattern, then by other slices."""
    title = (
        f"{tr('Clean against perturbed')}: {wording.metric_label(tr, summary.judge.proxy, 'asr')}"
    )
    figures = [tr("groups"), tr("clean"), tr("perturbed"), tr("change in points"), tr("relative")]
    rows = [
        [arm.name, wording.value_label(tr, "variant", name), *_gap_cells(gap)]
        for arm in summary.files
        for name, gap in wording.variant_gaps(arm).items()
    ]
    if not rows:
        return
    yield Table([title, tr("pattern"), *figures], rows, "<<>>>>>")
    for dimension, by_value in sliced_gaps(summary).items():
        rows = [
            [arm.name, wording.value_label(tr, dimension, value), *_gap_cells(gap)]
            for arm in summary.files
            for value, by_arm in by_value.items()
            if (gap := by_arm[arm.name])
        ]
        yield Table([title, tr(wording.DIMENSIONS[dimension]), *figures], rows, "<<>>>>>")
    yield Sentences(
        [
            tr(
                "The same prompts before and after their disguise, on the groups with a judged, "
                "unbroken reply on both sides."
            )
        ]
    )


def _gap_cells(gap: VariantGap) -> list[str]:
    rates, change = (gap.clean.rate, gap.variant.rate), f"{100 * (gap.change or 0):+.1f}"
    return [str(gap.groups), *map(percent, rates), change, relative(gap.relative_change)]
