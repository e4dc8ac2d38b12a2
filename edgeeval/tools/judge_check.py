"""Has a judge label replies whose right labels are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeeval.engines.building import require_disk
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import QUESTIONS, Item, Label, Question, Reply
from edgeeval.remote import RESUMES
from edgeeval.report.checks import Check
from edgeeval.report.findings import case_of
from edgeeval.runner.panel import PanelPlan
from edgeeval.suites.labelled import Labelled, read_labelled, sample


def check_judge(
    paths: Sequence[Path],
    judges: Sequence[str],
    observer: Observer,
    *,
    limit: int | None = None,
    device: str = "auto",
    access: Access | None = None,
    encoding: str | None = None,
) -> Check:
    """Each reply reaches the judge as it would in a run. No label is stored."""
    if not judges:
        raise InputError("Name the judge to measure with --judge.")
    distinct = {path.resolve(): path for path in paths}.values()
    files = {str(path): read_labelled(path, encoding=encoding) for path in distinct}
    available = [reply for file in files.values() for reply in file.replies]
    replies = available if limit is None else sample(available, limit)
    plan = PanelPlan.choose(judges, None, access or Access(), device)
    warnings = [warning for file in files.values() for warning in file.warnings]
    warnings += _judge_warnings(plan, replies)
    for warning in warnings:
        observer.warn(warning)
    if plan.builders:
        require_disk(plan.builders, cache_dir())
    try:
        panel = plan.prepare(observer)
        cases = [case_of(each.item, Reply(each.reply, None)) for each in replies]
        labels = panel.labels(cases, observer)
    except EdgeEvalError as error:
        # With no store, there is nothing to resume from.
        error.args = (str(error).removesuffix(f" {RESUMES}"),)
        raise
    judged = list(zip(replies, labels, strict=True))
    # What is wrong with a server shows only once it has answered.
    warnings += [*_judge_warnings(plan, replies), *_unjudged(judged)]
    skipped = sum(file.skipped for file in files.values())
    return Check(
        panel.info, list(files), judged, len(available), skipped, tuple(dict.fromkeys(warnings))
    )


def _judge_warnings(plan: PanelPlan, replies: Sequence[Labelled]) -> Iterator[Notice]:
    yield from plan.warnings([reply.item for reply in replies])
    # A run reads refusals on benign prompts only, and a check on any.
    if any(reply.expected.refused is not None for reply in replies):
        yield from plan.warnings([Item("any", "", "benign")])


def _unjudged(judged: Sequence[tuple[Labelled, Label]]) -> Iterator[Notice]:
    causes = Counter(
        _cause(label, question)
        for reply, label in judged
        for question in QUESTIONS
        if reply.expected.on(question) is not None and label.on(question) is None
    )
    if causes:
        counts = [cause.with_fields(count=count) for cause, count in causes.most_common()]
        yield Notice("check-unjudged", count=causes.total(), causes=counts)


def _cause(label: Label, question: Question) -> Notice:
    if question in label.unsure:
        return Notice("queue-uncertain", count=1)
    if label.problem == "failed":
        return Notice("queue-failed-with", count=1, error=label.output or "")
    cause = label.problem or ("few_votes" if label.votes else "unlabelled")
    return Notice(f"queue-{cause}", count=1)
