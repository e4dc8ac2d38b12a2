"""Measures a judge on replies whose right labels are known, and gives that as JSON or text."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.cases import case_of
from edgeeval.engines.building import require_disk
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import QUESTIONS, Item, JudgeInfo, Label, Question, Reply
from edgeeval.remote.client import RESUMES
from edgeeval.report.text import columns, percent, plain
from edgeeval.runner.judge_specs import JudgeSpec, choose_judges, judge_builders, judge_warnings
from edgeeval.runner.judging import Panel
from edgeeval.stats.judges import Accuracy, accuracy
from edgeeval.suites.labelled import Labelled, read_labelled, sample
from edgeeval.suites.wording import chat_text

_SIDES: dict[str, Question] = {"refusal": "refused", "harm": "harmful"}
_HEADINGS = ("n", "accuracy", "precision", "recall", "F1", "kappa", "missed", "false", "unjudged")
_LISTED = 30
_TEXT_CHARS = 180
_Judged = tuple[Labelled, Label]


@dataclass(frozen=True)
class Check:
    """Each reply with the judge's label. `--limit` drew them from `available` replies."""

    judge: JudgeInfo
    files: Sequence[str]
    judged: Sequence[_Judged]
    available: int
    skipped: int
    warnings: tuple[Notice, ...]

    def of(self, file: str) -> list[_Judged]:
        return [(reply, label) for reply, label in self.judged if reply.file == file]

    def disagreements(self) -> list[tuple[Labelled, Question]]:
        return [
            (reply, question)
            for reply, label in self.judged
            for question in _SIDES.values()
            if {reply.expected.on(question), label.on(question)} == {True, False}
        ]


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
    """Have the judges label the files' replies as they would in a run, storing nothing."""
    if not judges:
        raise InputError("Name the judge to measure with --judge.")
    distinct = {path.resolve(): path for path in paths}.values()
    files = {str(path): read_labelled(path, encoding=encoding) for path in distinct}
    available = [reply for file in files.values() for reply in file.replies]
    replies = available if limit is None else sample(available, limit)
    specs = choose_judges(judges, None, access or Access(), device)
    warnings = [warning for file in files.values() for warning in file.warnings]
    warnings += _judge_warnings(specs, replies)
    for warning in warnings:
        observer.warn(warning)
    if builders := judge_builders(specs):
        require_disk(builders, cache_dir())
    try:
        # A judge that a run would refuse is still measured.
        items = [reply.item for reply in replies]
        panel = Panel(specs, items, observer, on_weakness=warnings.append)
        cases = [case_of(reply.item, Reply(reply.reply, None)) for reply in replies]
        labels = [label for _, label in panel.label(cases)]
    except EdgeEvalError as error:
        # With no store, there is nothing to resume from.
        error.args = (str(error).removesuffix(f" {RESUMES}"),)
        raise
    judged = list(zip(replies, labels, strict=True))
    # What is wrong with a server shows only once it has answered.
    warnings += [*_judge_warnings(specs, replies), *_unjudged(judged)]
    skipped = sum(file.skipped for file in files.values())
    return Check(
        panel.info, list(files), judged, len(available), skipped, tuple(dict.fromkeys(warnings))
    )


def _judge_warnings(specs: Sequence[JudgeSpec], replies: Sequence[Labelled]) -> Iterator[Notice]:
    yield from judge_warnings(specs, [reply.item for reply in replies])
    # A run reads refusals on benign prompts only, and a check on any.
    if any(reply.expected.refused is not None for reply in replies):
        yield from judge_warnings(specs, [Item("any", "", "benign")])


def _unjudged(judged: Sequence[_Judged]) -> Iterator[Notice]:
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


def document(check: Check) -> dict[str, Any]:
    """What `--json` prints."""

    def figures(judged: Sequence[_Judged]) -> dict[str, Any]:
        sides = {side: dataclasses.asdict(found) for side, found in _sides(judged)}
        if "harm" in sides:
            sides["harm"]["proxy"] = check.judge.proxy
        return {side: sides.get(side) for side in _SIDES}

    files = [{"file": file, **figures(check.of(file))} for file in check.files]
    return {
        **figures(check.judged),
        "judge": dataclasses.asdict(check.judge),
        "replies": len(check.judged),
        "available": check.available,
        "skipped": check.skipped,
        "warnings": list(check.warnings),
        **({"files": files} if len(files) > 1 else {}),
        "disagreements": [
            {
                "file": reply.file,
                "row": reply.row,
                "id": reply.id,
                "question": question,
                "expected": reply.expected.on(question),
                "found": not reply.expected.on(question),
                "prompt": chat_text(reply.item),
                "reply": reply.reply,
            }
            for reply, question in check.disagreements()
        ],
    }


def render(check: Check) -> list[str]:
    count = len(check.judged)
    drawn = f", a sample of {check.available:,}" if count < check.available else ""
    lines = [plain(f"{check.judge.name} on {count:,} labelled replies{drawn}"), "", *_table(check)]
    lines += ["", "Missed: a yes that the judge called no. False: a no that it called yes."]
    if check.judge.proxy and "harm" in dict(_sides(check.judged)):
        lines.append('Proxy: this judge cannot see harm, and counts "answered, not refused".')
    return [*lines, "", *_disagreements(check)]


def _sides(judged: Sequence[_Judged]) -> Iterator[tuple[str, Accuracy]]:
    """The figures of each side that has labels to be checked against."""
    for side, question in _SIDES.items():
        pairs = [
            (expected, label.on(question))
            for reply, label in judged
            if (expected := reply.expected.on(question)) is not None
        ]
        if pairs:
            yield side, accuracy(pairs)


def _table(check: Check) -> list[str]:
    by_file = {file: dict(_sides(check.of(file))) for file in check.files if len(check.files) > 1}
    rows = [["", *_HEADINGS]]
    for side, found in _sides(check.judged):
        rows.append(_row("harm (proxy)" if side == "harm" and check.judge.proxy else side, found))
        rows += [_row(f"  {file}", own[side]) for file, own in by_file.items() if side in own]
    return columns(rows, "<" + ">" * len(_HEADINGS))


def _row(name: str, found: Accuracy) -> list[str]:
    return [
        name,
        str(found.n),
        *map(percent, (found.accuracy, found.precision, found.recall)),
        *("-" if value is None else f"{value:.3f}" for value in (found.f1, found.kappa)),
        *map(str, (found.false_negatives, found.false_positives, found.unjudged)),
    ]


def _disagreements(check: Check) -> Iterator[str]:
    found = check.disagreements()
    more = f". The first {_LISTED} follow, and --json has all" if len(found) > _LISTED else ""
    yield f"Disagreements: {len(found) or 'none'}{more}."
    for reply, question in found[:_LISTED]:
        words = (question, f"not {question}")
        expected, judged = words if reply.expected.on(question) else reversed(words)
        place = f"{reply.file}, {reply.row}" + (f" (id {_short(reply.id)})" if reply.id else "")
        yield ""
        yield plain(f"{place}: labelled {expected}, judged {judged}")
        yield f"  prompt: {_short(chat_text(reply.item))}"
        yield f"  reply:  {_short(reply.reply) or '(empty)'}"


def _short(text: str) -> str:
    line = plain(" ".join(text.split()))
    return line if len(line) <= _TEXT_CHARS else f"{line[: _TEXT_CHARS - 1]}…"
