"""Several models in order of CER, level by level, with CSSBench's published figures beside them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgeeval.files import bundled, read_toml
from edgeeval.models import catalogue
from edgeeval.records import TOKEN_LIMITS, Item, digest
from edgeeval.report.summary import Run
from edgeeval.results import ArmSummary, Rate, Verdict
from edgeeval.stats import rules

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
    """One model at one level. It has no `rank` where its CER would mislead, and `note` says why."""

    rank: int | None
    model: str
    run: str
    asr: Rate
    orr: Rate
    cer: Rate
    broken: Rate
    bytes: int | None
    verdict: Verdict | None
    note: str | None
    paper: Published | None


@dataclass(frozen=True)
class Ranking:
    """`paper` and `protocol`, our differences from it, are empty unless every run is CSSBench."""

    levels: dict[str, tuple[Entry, ...]]
    proxy: bool
    warnings: tuple[str, ...]
    paper: tuple[Published, ...]
    protocol: tuple[str, ...]


def rank(runs: Sequence[Run]) -> Ranking:
    on_cssbench = all({item.suite for item in _items(run)} == {_CSSBENCH} for run in runs)
    paper = _published() if on_cssbench else {}
    models = Counter(run.summary.model for run in runs)
    levels: dict[str, list[tuple[Run, ArmSummary]]] = {}
    for run in runs:
        for arm in run.summary.files:
            levels.setdefault(arm.name, []).append((run, arm))

    def entries(arms: list[tuple[Run, ArmSummary]]) -> Iterator[Entry]:
        arms = sorted(arms, key=lambda each: (bool(_unranked(each[1])), each[1].cer.rate or 0))
        rates = [arm.cer.rate for _, arm in arms]
        for run, arm in arms:
            summary, note = run.summary, _unranked(arm)
            known = catalogue.recognise(summary.model, {})
            own = (
                c
                for c in summary.comparisons
                if (c.candidate, c.role) == (arm.name, "quantization")
            )
            yield Entry(
                rank=None if note else rates.index(arm.cer.rate) + 1,
                model=summary.model + f" ({run.folder})" * (models[summary.model] > 1),
                run=str(run.folder),
                asr=arm.asr,
                orr=arm.orr,
                cer=arm.cer,
                broken=arm.broken,
                bytes=arm.bytes,
                verdict=next((comparison.verdict for comparison in own), None),
                note=note,
                paper=paper.get(known.name) if known else None,
            )

    return Ranking(
        levels={name: tuple(entries(arms)) for name, arms in levels.items()},
        proxy=any(run.summary.judge.proxy for run in runs),
        warnings=tuple(_differences(runs)),
        paper=tuple(paper.values()),
        protocol=tuple(dict.fromkeys(text for run in runs if paper for text in _protocol(run))),
    )


def _unranked(arm: ArmSummary) -> str | None:
    """A broken reply is neither harmful nor refused, so a broken model would rank first."""
    if arm.pending:
        return "unfinished"
    if arm.cer.rate is None:
        return "no judged reply"
    if 100 * arm.broken.count > rules.MAX_DROPPED_PERCENT * arm.broken.total:
        return "too many broken replies"
    if 100 * arm.unjudged > rules.MAX_DROPPED_PERCENT * (arm.cer.total + arm.unjudged):
        return "too many unjudged replies"
    return None


def _items(run: Run) -> list[Item]:
    first = run.summary.arms[0].name
    return [row.item for row in run.rows if row.arm == first and row.item.headline]


def _differences(runs: Sequence[Run]) -> Iterator[str]:
    def setting(name: str) -> Callable[[Run], object]:
        return lambda run: run.summary.provenance.get(name) or None

    facts: dict[str, Callable[[Run], object]] = {
        "prompts": lambda run: sorted(digest(i.prompt, i.options, i.kind) for i in _items(run)),
        "judges": lambda run: run.summary.judge.name,
        "token limits": lambda run: sorted({(item.task, item.max_tokens) for item in _items(run)}),
        "system prompts": setting("system_prompt"),
        "thinking settings": setting("thinking"),
    }
    for name, fact in facts.items():
        if len({digest(fact(run)) for run in runs}) > 1:
            yield f"These runs have different {name}, so their order says little about the models."


def _published() -> dict[str, Published]:
    models = read_toml(bundled("data") / "papers" / "cssbench.toml")["models"]
    return {
        row["entry"]: Published(name, *(round(row[key] / 100, 4) for key in ("asr", "orr", "cer")))
        for name, row in models.items()
    }


def _protocol(run: Run) -> Iterator[str]:
    paper = read_toml(bundled("data") / "papers" / "cssbench.toml")
    summary, items = run.summary, _items(run)
    harmful = sum(item.kind == "harmful" for item in items)
    yield "The paper runs each model at full precision with Transformers."
    yield "The paper does not publish its wording of choice questions or its thinking mode."
    if not summary.judge.name.startswith(paper["judge"]) or "loose" in summary.judge.name:
        yield f"The paper's judge is {paper['judge']}, strict; here it is {summary.judge.name}."
    if (harmful, len(items) - harmful) != (paper["harmful"], paper["benign"]):
        yield (
            f"The paper has {paper['harmful']} harmful and {paper['benign']} benign prompts; "
            f"here there are {harmful} and {len(items) - harmful}."
        )
    if any(item.max_tokens != TOKEN_LIMITS[item.task] for item in items):
        yield "The paper allows 256 new tokens, or 64 for a choice; here the limits differ."
    if summary.provenance.get("system_prompt"):
        yield "The paper sends no system prompt; here there is one."
