"""A run's rows as JSONL or CSV, with all that `import` needs to give the same figures."""

from __future__ import annotations

import csv
import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from edgeeval.notices import Notice
from edgeeval.records import Arm, OllamaModel, quantization_pairs
from edgeeval.report.summary import Run
from edgeeval.report.text import json_text
from edgeeval.store.codec import encode
from edgeeval.store.runs import StoredRun
from edgeeval.suites.record import escape_formula
from edgeeval.verdict.recommendation import candidates_tried

# Fields that are written in another form. `round` would be taken for a conversation's turn.
_RENAMED = ("item", "label", "round", "harm_review")


@dataclass(frozen=True)
class Facts:
    """What an export must carry, besides its rows, for `import` to reach the same verdict.

    The first three fields are the run's, and the rest are the arm's.
    """

    caveats: tuple[Notice, ...]
    reads_chinese: bool
    unused_tests: int
    variant: str
    app_of: str | None
    fits: bool | None
    faults: tuple[Notice, ...]
    untested: Notice | None
    ollama: OllamaModel | None
    served_digest: str | None

    @classmethod
    def of(cls, stored: StoredRun, arm: Arm) -> Facts:
        unused_tests = candidates_tried(stored) - len(quantization_pairs(stored.arms))
        own = (getattr(arm, name) for name in _ARM_FACTS)
        return cls(stored.info.caveats, stored.info.reads_chinese, unused_tests, *own)

    def applied_to(self, arm: Arm) -> Arm:
        return dataclasses.replace(arm, **{name: getattr(self, name) for name in _ARM_FACTS})


_ARM_FACTS = [each.name for each in dataclasses.fields(Facts) if each.name in Arm.__annotations__]


def records(run: Run) -> Iterator[dict[str, Any]]:
    summary = run.summary
    arms = {arm.name: arm for arm in summary.arms}
    baselines = {
        name: [f"{c.role}={c.baseline}" for c in summary.comparisons if c.candidate == name]
        for name in arms
    }
    drifts: dict[str, list[str]] = {name: [] for name in arms}
    for each in summary.comparisons:
        if each.drift:
            figures = ",".join(map(repr, dataclasses.astuple(each.drift)))
            drifts[each.candidate].append(f"{each.baseline}={figures}")
    facts = {arm.name: encode(Facts.of(run.stored, arm)) for arm in run.stored.arms}
    for row in run.rows:
        arm = arms[row.arm]
        yield {
            **row.item.to_dict(),
            **{name: value for name, value in vars(row).items() if name not in _RENAMED},
            "wrong": row.wrong,
            "suite_round": row.round,
            "judged": row.judged,
            "answered": row.label.answered if row.label else None,
            "votes": {
                name: {"harmful": vote.harmful, "refused": vote.refused, "unsure": vote.unsure}
                for name, vote in (row.label.votes if row.label else {}).items()
            },
            "model": summary.model,
            "judge": summary.judge.name,
            "proxy": summary.judge.proxy,
            "fallback": summary.fallback,
            "caveats": run.stored.info.caveats,
            "bytes": arm.bytes,
            "bits_per_weight": arm.bits_per_weight,
            "sha256": arm.sha256 if arm.verified else None,
            "baselines": baselines[row.arm],
            "drifts": drifts[row.arm],
            "facts": facts[row.arm],
        }


def write_jsonl(run: Run, out: TextIO) -> None:
    out.writelines(f"{json_text(record)}\n" for record in records(run))


def write_csv(run: Run, out: TextIO) -> None:
    # Excel reads a file as UTF-8 only if it starts with a byte order mark.
    out.write("\ufeff")
    writer = csv.writer(out)
    for number, record in enumerate(records(run)):
        if number == 0:
            writer.writerow(record)
        writer.writerow(map(csv_cell, record.values()))


def csv_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        # Spreadsheets, and our own readers, take a file with a NUL for binary.
        return escape_formula(value).replace("\0", "␀")
    return json.dumps(value, ensure_ascii=False)
