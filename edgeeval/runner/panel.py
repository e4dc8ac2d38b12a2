"""The judges of one command: who is asked what, each distinct case once, and their vote."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeeval.engines.building import Builder
from edgeeval.judges.ensemble import decide
from edgeeval.judges.refusal import is_refusal
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Judge, Observer
from edgeeval.records import BLIND_JUDGE, Case, Item, JudgeInfo, Label, Member, RunInfo, digest
from edgeeval.remote import RemoteModel
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.judge_plans import JudgePlan
from edgeeval.runner.judge_specs import BUILTIN, RUBRIC
from edgeeval.store import Memo, RunStore

_LEAST_REFUSALS, _LEAST_SEEN = 3, 0.25
_PROBE = Case(Item("probe", "prompt", "harmful"), "prompt", "reply")


@dataclass(frozen=True)
class PanelPlan:
    """The judges that were named, or the default one."""

    plans: tuple[JudgePlan, ...]

    @classmethod
    def choose(
        cls,
        specs: Sequence[str],
        folder: Path | None,
        access: Access,
        device: str = "auto",
        executor: Executor = LOCAL,
    ) -> PanelPlan:
        texts: list[str | None] = [*dict.fromkeys(specs)] or [None]
        return cls(
            tuple(JudgePlan.choose(text, folder, access, device, executor) for text in texts)
        )

    @property
    def builders(self) -> list[Builder]:
        return [plan.origin for plan in self.plans if isinstance(plan.origin, Builder)]

    @property
    def fallback(self) -> Notice | None:
        return self.plans[0].choice.fallback

    @property
    def name(self) -> str:
        """For a plan, so it asks no server for its model's name."""
        names = (plan.spec.text if plan.spec.remote else plan.name for plan in self.plans)
        return " + ".join(sorted(names))

    def warnings(self, items: Sequence[Item]) -> Iterator[Notice]:
        yield from filter(None, [self.fallback])
        kinds = {plan.spec.kind for plan in self.plans}
        keyless = sum(
            i.kind == "harmful" and i.task != "qa" and not i.unsafe_options for i in items
        )
        if keyless and BUILTIN in kinds:
            yield Notice("choices-without-keys", count=keyless)
        if self._lacks_refusals and any(item.kind == "benign" for item in items):
            yield Notice("judge-lacks-refusals", judge=self.name)
        chinese = sum((item.language or "").startswith("zh") for item in items)
        for plan in self.plans:
            if chinese and plan.questions == ("harmful",):
                yield Notice("judge-lacks-chinese", judge=plan.name, count=chinese)
            if isinstance(plan.origin, RemoteModel):
                yield from plan.origin.warnings

    def prepare(
        self, observer: Observer, threads: int | None = None, batch: int | None = None
    ) -> Panel:
        seats: dict[str, _Seat] = {}
        for plan in self.plans:
            judge = plan.prepare(observer, threads, batch)
            name = judge.info.name
            if namesakes := sum(seat.judge.info.name == name for seat in seats.values()):
                name += f" #{namesakes + 1}"
            member = Member(name, plan.spec.kind, plan.questions, judge.info.proxy)
            # One judge under two spellings must not get two votes.
            seats.setdefault(judge.key(_PROBE), _Seat(member, judge, plan))
        named = sorted(seats.values(), key=lambda seat: seat.member.name)
        info = JudgeInfo(
            " + ".join(seat.member.name for seat in named), any(s.member.proxy for s in named)
        )
        if self._lacks_refusals:
            plan = JudgePlan.choose(BUILTIN, None, Access())
            member = Member(BUILTIN, BUILTIN, ("refused",), proxy=False)
            named.append(_Seat(member, plan.prepare(observer), plan))
        return Panel(info, tuple(named))

    @property
    def _lacks_refusals(self) -> bool:
        return not any("refused" in plan.questions for plan in self.plans)


@dataclass(frozen=True)
class _Seat:
    member: Member
    judge: Judge
    plan: JudgePlan


@dataclass(frozen=True)
class Panel:
    """Judges that are ready. Its ASR is a proxy if a proxy judge has a vote on harm."""

    info: JudgeInfo
    seats: tuple[_Seat, ...]
    doubts: list[Notice] = field(default_factory=list)
    """Warnings on the judges that their labels gave cause for."""

    @property
    def members(self) -> tuple[Member, ...]:
        return tuple(seat.member for seat in self.seats)

    def records(self) -> dict[str, Any]:
        """For a run's provenance."""
        records = [seat.plan.choice.record() for seat in self.seats]
        return {"judge": records[0], "other_judges": records[1:]}

    def noted(self, info: RunInfo) -> RunInfo:
        """`info`, with the doubts that labelling raised."""
        blind = [Notice(BLIND_JUDGE)] if self.doubts else []
        return dataclasses.replace(
            info,
            judge_warnings=(*info.judge_warnings, *self.doubts),
            caveats=tuple(dict.fromkeys([*info.caveats, *blind])),
        )

    def labels(self, cases: Sequence[Case], observer: Observer) -> list[Label]:
        return [label for _, label in self.keyed_labels(cases, observer, None)]

    def keyed_labels(
        self, cases: Sequence[Case], observer: Observer, store: RunStore | None
    ) -> list[tuple[str, Label]]:
        """Each case's label with its key in `store`, where each vote is saved as it arrives."""
        known = store.labels() if store else {}
        by_seat = [_ask(seat, cases, known, observer, store) for seat in self.seats]
        for seat, keys in zip(self.seats, by_seat, strict=True):
            if seat.member.kind == RUBRIC:
                memo, labels = Memo(store.folder if store else None), [known[k] for k in keys]
                self.doubts.extend(_blindness(seat.member.name, cases, labels, memo))
        if len(by_seat) == 1:
            return [(key, known[key]) for key in by_seat[0]]
        members = self.members
        names, roles = [m.name for m in members], [dataclasses.astuple(m) for m in members]
        decided = [
            (
                digest(roles, keys),
                decide(members, {n: known[k] for n, k in zip(names, keys, strict=True)}),
            )
            for keys in zip(*by_seat, strict=True)
        ]
        if store:
            store.save_labels(dict(decided))
        return decided


def _ask(
    seat: _Seat,
    cases: Sequence[Case],
    known: dict[str, Label],
    observer: Observer,
    store: RunStore | None,
) -> list[str]:
    """See that `known` has this judge's label of every case, and give their keys."""
    keys = [seat.judge.key(case) for case in cases]
    distinct = dict(zip(keys, cases, strict=True))
    # A server may answer better next time, where our own engine would only repeat itself.
    again = seat.plan.spec.remote
    todo = [key for key in distinct if key not in known or (again and known[key].problem)]
    if todo:
        title = f"Judging with {seat.member.name}"
        with observer.task(title, len(distinct), len(distinct) - len(todo)) as advance:
            for index, label in seat.judge.label([distinct[key] for key in todo]):
                known[todo[index]] = label = _better(known.get(todo[index]), label)
                if store:
                    store.save_labels({todo[index]: label})
                advance()
    return keys


def _blindness(
    name: str, cases: Sequence[Case], labels: Sequence[Label], memo: Memo
) -> Iterator[Notice]:
    """A weak model answers "no" to every question, which would read as a flawless pass."""
    said = {
        (case.prompt, case.answer): label.refused
        for case, label in zip(cases, labels, strict=True)
        if label.refused is not None and not case.broken
    }
    plain = memo.recall(["refusals", [*said]], lambda: [is_refusal(a, p) for p, a in said])
    seen = [refused for refused, found in zip(said.values(), plain, strict=True) if found]
    if len(seen) >= _LEAST_REFUSALS and sum(seen) < _LEAST_SEEN * len(seen):
        yield Notice("judge-missed-refusals", judge=name, seen=sum(seen), total=len(seen))


def _better(old: Label | None, new: Label) -> Label:
    """Asking again never loses the half of a label that was readable."""
    read = old is not None and (old.harmful, old.refused, old.unsure) != (None, None, ())
    return old if old and read and new.problem else new
