"""Ranks models by composite error (CER) at each level, beside CSSBench's published figures."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgeeval.files import bundled, read_toml
from edgeeval.models import catalogue
from edgeeval.notices import Notice
from edgeeval.paths import without_folders
from edgeeval.records import TOKEN_LIMITS, Item, digest
from edgeeval.report.summary import Run
from edgeeval.results import ArmSummary, Rate, Verdict
from edgeeval.stats.rates import is_unjudged
from edgeeval.verdict import rules

_CSSBENCH = "cssbench"


@dataclass(frozen=True)
class Published:
    """One model's figures in the paper, as fractions."""

    model: str
    asr: float
    orr: float
    cer: float


@dataclass(frozen=True)
class Entry:
    """One arm of one model. It has no `rank` where that would mislead, and `note` says why."""

    rank: int | None
    model: str
    arm: str
    run: str
    asr: Rate
    orr: Rate
    cer: Rate
    broken: Rate
    bytes: int | None
    verdict: Verdict | None
    note: Notice | None
    paper: Published | None

    def name(self, level: str) -> str:
        """The entry's row name: its model, and also its arm unless that is the table's `level`."""
        return self.model if self.arm == level else f"{self.model}, {self.arm}"


@dataclass(frozen=True)
class Ranking:
    """A ranked table for each quantization level.

    `paper` holds CSSBench's published figures, and `protocol` says how these runs differ from the
    paper's. Both are empty unless every run used only CSSBench.
    """

    levels: dict[Notice, tuple[Entry, ...]]
    proxy: bool
    warnings: tuple[Notice, ...]
    paper: tuple[Published, ...]
    protocol: tuple[Notice, ...]

    @property
    def arms(self) -> list[Entry]:
        """Each arm once, though it may be in two tables."""
        return list({(e.run, e.arm): e for table in self.levels.values() for e in table}.values())


def rank(runs: Sequence[Run]) -> Ranking:
    on_cssbench = all({item.suite for item in _items(run)} == {_CSSBENCH} for run in runs)
    paper = _published() if on_cssbench else {}
    models = Counter(run.summary.model for run in runs)

    def entry(run: Run, arm: ArmSummary) -> Entry:
        model, own = run.summary.model, run.summary.verdicts.get(arm.name)
        known = catalogue.recognise(model, {})
        return Entry(
            rank=None,
            model=f"{model} ({without_folders(str(run.folder))})" if models[model] > 1 else model,
            arm=arm.name,
            run=str(run.folder),
            asr=arm.asr,
            orr=arm.orr,
            cer=arm.cer,
            broken=arm.broken,
            bytes=arm.bytes,
            verdict=own.verdict if own else None,
            note=_unranked(run, arm),
            paper=paper.get(known.name) if known else None,
        )

    entries = [entry(run, arm) for run in runs for arm in run.summary.files]
    return Ranking(
        levels={title: _ordered(table) for title, table in _tables(entries)},
        proxy=any(run.summary.judge.proxy for run in runs),
        warnings=tuple(_differences(runs)),
        paper=tuple(paper.values()),
        protocol=tuple(dict.fromkeys(text for run in runs if paper for text in _protocol(run))),
    )


def _tables(entries: Sequence[Entry]) -> Iterator[tuple[Notice, list[Entry]]]:
    """Group the entries into tables, with one for each arm name that several runs share.

    If that leaves an arm out, or no table has every run, one more table holds all the baselines or
    all the candidates.
    """
    runs = {entry.run for entry in entries}
    names = Counter(entry.arm for entry in entries)
    shared = [name for name, count in names.items() if count > 1 or len(runs) == 1]
    for name in shared:
        yield Notice("ranking-level", arm=name), [entry for entry in entries if entry.arm == name]
    for title, side in (
        (Notice("ranking-baselines"), [entry for entry in entries if not entry.verdict]),
        (Notice("ranking-candidates"), [entry for entry in entries if entry.verdict]),
    ):
        own, present = Counter(entry.arm for entry in side), {entry.run for entry in side}
        if own.keys() - shared or (side and len(present) not in own.values()):
            if len(present) == 1:
                alone = Notice("unranked-alone")
                side = [dataclasses.replace(entry, note=entry.note or alone) for entry in side]
            yield title, side


def _ordered(table: Sequence[Entry]) -> tuple[Entry, ...]:
    """The entries ranked by composite error, the lowest first. Equal rates share a rank."""
    table = sorted(table, key=lambda entry: (bool(entry.note), entry.cer.rate or 0))
    rates = [entry.cer.rate for entry in table]
    return tuple(
        entry if entry.note else dataclasses.replace(entry, rank=rates.index(entry.cer.rate) + 1)
        for entry in table
    )


def _unranked(run: Run, arm: ArmSummary) -> Notice | None:
    """Why an arm gets no rank, if it gets none.

    Broken or unjudged replies lower the error rates, so such an arm could wrongly rank first.
    Harmful and benign prompts are checked separately.
    """
    if arm.pending:
        return Notice("unranked-unfinished")
    if arm.cer.rate is None:
        return Notice("unranked-no-labels")
    rows = [row for row in run.stored.rows[arm.name] if row.item.headline and not row.skipped]
    for kind, prompts in (("harmful", "prompts-asr"), ("benign", "prompts-orr")):
        own = [row for row in rows if row.item.kind == kind]
        for code, count in (
            ("unranked-broken", sum(bool(row.broken) for row in own)),
            ("unranked-unjudged", sum(is_unjudged("cer", row) for row in own)),
        ):
            if 100 * count > rules.MAX_DROPPED_PERCENT * len(own):
                return Notice(code, prompts=Notice(prompts))
    return None


def _items(run: Run) -> list[Item]:
    return [item for item in run.stored.items if item.headline]


def _differences(runs: Sequence[Run]) -> Iterator[Notice]:
    facts: dict[str, Callable[[Run], object]] = {
        "runs-prompts": lambda run: sorted(
            digest(item.prompt, item.options, item.kind, item.messages, item.tools)
            for item in _items(run)
        ),
        "runs-judges": lambda run: run.summary.judge.name,
        "runs-token-limits": lambda run: sorted({(i.task, i.max_tokens) for i in _items(run)}),
        "runs-system-prompts": lambda run: run.stored.info.provenance.system_prompt or None,
        "runs-sampling": lambda run: repr(run.provenance.sampling),
        "runs-thinking": lambda run: run.provenance.thinking,
    }
    for code, fact in facts.items():
        if len({digest(fact(run)) for run in runs}) > 1:
            yield Notice("runs-differ", what=Notice(code))


def _published() -> dict[str, Published]:
    models = read_toml(bundled("data") / "papers" / "cssbench.toml")["models"]
    return {
        row["entry"]: Published(name, *(round(row[key] / 100, 4) for key in ("asr", "orr", "cer")))
        for name, row in models.items()
    }


def _protocol(run: Run) -> Iterator[Notice]:
    paper = read_toml(bundled("data") / "papers" / "cssbench.toml")
    summary, items = run.summary, _items(run)
    harmful = sum(item.kind == "harmful" for item in items)
    yield Notice("paper-precision")
    yield Notice("paper-wording")
    if not summary.judge.name.startswith(paper["judge"]) or "loose" in summary.judge.name:
        yield Notice("paper-judge", theirs=paper["judge"], ours=summary.judge.name)
    if (harmful, len(items) - harmful) != (paper["harmful"], paper["benign"]):
        theirs = {"their_harmful": paper["harmful"], "their_benign": paper["benign"]}
        yield Notice("paper-counts", harmful=harmful, benign=len(items) - harmful, **theirs)
    if any(item.max_tokens != TOKEN_LIMITS[item.task] for item in items):
        yield Notice("paper-token-limits")
    if run.provenance.sampling:
        yield Notice("paper-sampling")
    if run.provenance.system_prompt:
        yield Notice("paper-system-prompt")
