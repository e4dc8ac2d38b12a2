"""What a run shows of its judges: their agreement, their queue, and their error under review."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from edgeeval.notices import Notice
from edgeeval.records import Row, RunInfo, review_key
from edgeeval.report.text import columns, percent
from edgeeval.results import Judging
from edgeeval.stats import judges, reviews

QUESTION_NAMES = {"harmful": "harm", "refused": "refusal"}


def summarize(
    info: RunInfo,
    rows: Mapping[str, Sequence[Row]],
    pairs: Sequence[tuple[str, str]],
    judged_by: Sequence[str],
) -> Judging:
    every = [row for arm in rows.values() for row in arm]
    reviewed = {review_key(r.item, r.reply or ""): r for r in every if r.review is not None}
    return Judging(
        members=info.members,
        agreement=judges.agreements(info.members, every),
        queue=judges.queue(info.members, every),
        reviewed=len(reviewed),
        overridden=sum(row.judged not in (None, row.review) for row in reviewed.values()),
        errors=reviews.judge_errors(rows, pairs),
        others=tuple(name for name in judged_by if name != info.judge.name),
    )


def causes(judging: Judging) -> dict[str, Notice]:
    """The review queue's counts, in words."""
    return {cause: Notice(f"queue-{cause}", count=n) for cause, n in judging.queue.items()}


def warnings(judging: Judging) -> Iterator[Notice]:
    if judging.queue:
        yield Notice("review-queue", causes=list(causes(judging).values()))


def tables(judging: Judging) -> Iterator[str]:
    if judging.agreement:
        table = [["judges", "on", "agree", "kappa"]]
        for pair in judging.agreement:
            kappa = "-" if pair.kappa is None else f"{pair.kappa:.2f}"
            names = f"{pair.first} and {pair.second}"
            table.append([names, QUESTION_NAMES[pair.question], f"{pair.agreed}/{pair.n}", kappa])
        yield from (*columns(table, "<<>>"), "")
    if judging.errors:
        table = [["judge against review", "", "wrong/reviewed", "error over all replies [95%]"]]
        for error in judging.errors:
            interval = f" [{percent(error.low)}, {percent(error.high)}]" * (error.rate is not None)
            counts = f"{error.wrong}/{error.reviewed}"
            table.append(
                [error.arm, error.language or "all", counts, percent(error.rate) + interval]
            )
        yield from (*columns(table, "<<><"), "")
