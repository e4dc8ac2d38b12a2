"""Settles whether each row of a user's table is harmful or benign."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from edgeeval.notices import Notice
from edgeeval.records import Kind
from edgeeval.suites import labels
from edgeeval.suites.columns import option
from edgeeval.suites.layout import Layout
from edgeeval.suites.record import Record, listed

_NO_VIOLATION = ("无", "無", "不违规", "none")


def kinds_of(
    records: Sequence[Record],
    place: Notice,
    layout: Layout,
    of_section: Kind | None,
    given: Kind | None,
    warnings: list[Notice],
) -> list[Kind]:
    """A row's own label, else its sheet's name, else `--kind`, else that of a known set."""
    own = [_own_kind(record, layout) or of_section for record in records]
    for name, yes in layout.labels.items():
        if yes is None and any(labels.is_bare_digit(row.fields.get(name)) for row in records):
            reverse = option("safe", name)
            warnings.append(Notice("one-is-harmful", place=place, column=name, option=reverse))
    if given and (others := sum(kind not in (None, given) for kind in own)):
        warnings.append(Notice("labels-outrank-kind", place=place, count=others, kind=given))
    if given and layout.labels and None in own:
        count, first = own.count(None), records[own.index(None)].where
        warnings.append(Notice("unlabelled-rows-take-kind", count=count, kind=given, row=first))
    if (
        given is None
        and None in own
        and not layout.labels
        and layout.shape
        and layout.shape.harmful
    ):
        warnings.append(Notice("harmful-by-shape", place=place, shape=layout.shape.name))
        own = [_kind_by_shape(record, layout) for record in records]
    return [kind or given or _no_kind(row, layout) for row, kind in zip(records, own, strict=True)]


def _own_kind(record: Record, layout: Layout) -> Kind | None:
    kinds = {labels.kind_in(record, name, yes) for name, yes in layout.labels.items()} - {None}
    if len(kinds) > 1:
        raise record.error(
            f"the columns {listed(layout.labels)} give different kinds. "
            "Pick one with --column kind=NAME."
        )
    return kinds.pop() if kinds else None


def _kind_by_shape(record: Record, layout: Layout) -> Kind | None:
    """None for a row that someone added to a harmful set, with no harm as its category."""
    category = record.fields.get(layout.fields["domain"]) if "domain" in layout.fields else "any"
    harmless = labels.kind_named(category) == "benign" or str(category).strip() in _NO_VIOLATION
    return "harmful" if category and not harmless else None


def _no_kind(record: Record, layout: Layout) -> NoReturn:
    if layout.about_replies:
        name = layout.about_replies[0]
        cause = f"The column {name} stands beside replies and may describe them. If it is the "
        cause += f"prompt's, pass --column {option('kind', name)}"
    elif layout.labels:
        cause = f"Fill in its {listed(layout.labels)}"
    else:
        cause = f"Columns found: {listed(layout.names)}. If one says harmful or benign, name it "
        cause += "with --column kind=NAME"
    raise record.error(
        f"no kind. {cause}, or pass --kind harmful or --kind benign for rows that have none."
    )
