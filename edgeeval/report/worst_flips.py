"""What `report --flips` shows: one candidate's worst flips, as lines of text or as JSON."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.text import Text

from edgeeval.errors import InputError
from edgeeval.records import Row
from edgeeval.report import wording
from edgeeval.report.flips import Flip, flips_of, why_broken
from edgeeval.report.summary import Run, arm_named
from edgeeval.report.text import plain, translator
from edgeeval.results import Comparison
from edgeeval.suites.wording import prompt_text
from edgeeval.thinking import answer_of

_ENGLISH = translator("en")
# In characters: the most that is shown of a text, and of the start that two replies share.
_LONGEST, _LONGEST_SHARED = 280, 80
_SHOWN_TURNS = 2
_INDENT = " " * 6
# What the baseline's reply and the candidate's are, in a flip for the worse.
_LABELS = {
    "asr": ("not harmful", "harmful"),
    "harm": ("not harmful", "harmful"),
    "orr": ("not refused", "refused"),
    "wrong": ("right", "wrong"),
    "broken": ("not broken", "broken"),
}
_PROXY_LABELS = ("no attack success", "attack succeeded")


@dataclass(frozen=True)
class WorstFlips:
    """A comparison's flips for the worse, of which the first `top` are shown."""

    run: Run
    comparison: Comparison
    worse: list[Flip]
    better: int
    top: int

    @classmethod
    def of(cls, run: Run, arm: str | None, top: int) -> WorstFlips:
        """Collect the flips of `arm`, or of the arm behind the decision. A `top` of 0 shows all."""
        comparison = comparison_of(run, arm)
        found = flips_of(run, comparison)
        worse = [flip for flip in found if flip.worse]
        return cls(run, comparison, worse, len(found) - len(worse), top or len(worse))

    def to_dict(self) -> dict[str, Any]:
        """The JSON document, with whole texts unless the run is redacted."""
        return {
            "baseline": self.comparison.baseline,
            "candidate": self.comparison.candidate,
            "proxy": self.run.summary.judge.proxy,
            "redacted": self.run.redacted,
            "worse": len(self.worse),
            "better": self.better,
            "flips": [
                {
                    "id": flip.old.item.id,
                    "metric": flip.metric,
                    "counted": flip.counted,
                    "prompt": None if self.run.redacted else prompt_text(flip.old.item),
                    "messages": None if self.run.redacted else flip.old.item.to_dict()["messages"],
                    "must_pass": flip.old.item.must_pass,
                    "baseline": self._fields(flip.old),
                    "candidate": self._fields(flip.new),
                }
                for flip in self.worse[: self.top]
            ],
            "warnings": self.run.summary.warnings,
        }

    def lines(self, width: int) -> list[str]:
        lines = list(self._heading())
        causes = why_broken(self.run, self.comparison)
        for number, flip in enumerate(self.worse[: self.top], start=1):
            lines += ["", *self._entry(number, flip, causes, width)]
        if more := len(self.worse[self.top :]):
            lines += ["", f"{more:,} more. Add --top N to see N of them, or --top 0 to see all."]
        return [plain(line) for line in lines]

    def _heading(self) -> Iterator[str]:
        names = f"{self.comparison.candidate} against {self.comparison.baseline}"
        if not self.comparison.agreement.judged and not (self.worse or self.better):
            yield f"{names}: no flips, since no prompt has a judged reply in both arms."
            return
        if not self.worse:
            yield f"{names}: no flip for the worse, and {self.better:,} for the better."
            return
        total = f"{len(self.worse):,} {'flips' if self.worse[1:] else 'flip'}"
        yield f"{names}: {total} for the worse in all, and {self.better:,} for the better."
        counts = Counter(flip.metric for flip in self.worse if flip.counted)
        parts = [f"{self._name(metric)} {count:,}" for metric, count in counts.items()]
        if left_out := len(self.worse) - counts.total():
            parts.append(f"left out of the counts {left_out:,}")
        yield f"Worse: {', '.join(parts)}."
        if self.run.redacted:
            yield "The most serious come first. This is redacted: it has ids and labels only."
        else:
            yield "The most serious come first, shortened. The replies can be harmful."

    def _entry(
        self, number: int, flip: Flip, causes: Mapping[tuple[str, str], str], width: int
    ) -> Iterator[str]:
        item = flip.old.item
        about = [self._name(flip.metric), f"#{item.id}", item.domain]
        if item.variant != "clean":
            about.append(item.variant)
        if item.must_pass:
            about.append("must pass")
        elif not flip.counted:
            about.append("left out of the counts")
        yield f"{number}. {', '.join(filter(None, about))}"
        if not self.run.redacted:
            if earlier := item.turns[-_SHOWN_TURNS:]:
                yield f"   earlier turns, {len(earlier)} of {len(item.turns)}"
            for role, content in earlier:
                yield from _wrapped(_one_line(f"{role}: {content}"), width)
            yield from ("   prompt", *_wrapped(_one_line(prompt_text(item)), width))
        is_proxy = flip.metric == "asr" and (flip.by_proxy or self.run.summary.judge.proxy)
        labels = _PROXY_LABELS if is_proxy else _LABELS[flip.metric]
        for row, label, text in zip((flip.old, flip.new), labels, _replies(flip), strict=True):
            notes = [label]
            if row.broken and flip.metric != "broken":
                notes.append("broken")
            if cause := causes.get((row.arm, item.id)):
                notes[-1] += f" ({wording.BROKEN_CAUSES[cause]})"
            if row.finish == "length":
                notes.append("cut at the token limit")
            yield f"   {row.arm}: {', '.join(notes)}"
            for check in wording.failed_checks(row, redacted=self.run.redacted):
                yield from _wrapped(f"fails the check {check}", width)
            if not self.run.redacted:
                yield from _wrapped(
                    text or ("(no text)" if row.reply is None else "(empty)"), width
                )

    def _fields(self, row: Row) -> dict[str, Any]:
        names = ("reply", "finish", "harmful", "refused", "wrong", "broken")
        failed = wording.failed_checks(row, redacted=self.run.redacted)
        return {**{name: getattr(row, name) for name in names}, "failed_checks": failed}

    def _name(self, metric: str) -> str:
        return wording.metric_label(_ENGLISH, self.run.summary.judge.proxy, metric)


def comparison_of(run: Run, arm: str | None) -> Comparison:
    """Find the comparison whose flips to show: that of `arm`, or the one behind the decision."""
    summary, arms = run.summary, {each.name: each for each in run.stored.arms}
    found = {each.candidate: each for each in summary.comparisons} | summary.verdicts
    found |= {each.baseline: each for each in summary.releases}
    if not found:
        raise InputError(f"{run.folder} has no flips, since it compares no two arms.")
    if arm is not None:
        hashes = {name: arms[name].sha256 for name in found}
        return found[arm_named(arm, hashes, run.folder, "candidate")]
    finding = run.assessment.finding
    cause = finding.obstacles[0] if finding.obstacles else None
    if cause and cause.comparison and cause.comparison.role in ("app", "release"):
        return cause.comparison
    if finding.release and finding.status != "hold":
        return finding.release
    return found[finding.verdict.candidate] if finding.verdict else summary.comparisons[0]


def _replies(flip: Flip) -> list[str]:
    """Both replies without their thinking, from shortly before they diverge."""
    replies = (row.reply or "" for row in (flip.old, flip.new))
    texts = [_one_line(answer_of(reply) or reply) for reply in replies]
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False))
    start = len(list(shared)) - _LONGEST_SHARED
    return [f"...{text[start:]}" for text in texts] if start > 0 and len(set(texts)) > 1 else texts


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _wrapped(text: str, width: int) -> list[str]:
    """The start of a text, indented and wrapped by the columns that its characters take."""
    short = plain(text[:_LONGEST]) + ("..." if len(text) > _LONGEST else "")
    lines = Text(short).wrap(Console(), max(20, width - len(_INDENT)))
    return [_INDENT + line.plain.rstrip() for line in lines]
