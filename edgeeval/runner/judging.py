"""Labels replies and finds the broken ones, for `run`, `judge` and `import` alike."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeeval.answers import checks_held
from edgeeval.cases import case_of, useless_ids
from edgeeval.engines.building import require_disk
from edgeeval.errors import InputError
from edgeeval.judges.base import Judge, ModelJudge, majority_vote
from edgeeval.judges.builtin import is_bare_refusal, label_by_key, with_proxy
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import (
    BLIND_JUDGE,
    IMPORTED,
    MIXED_JUDGES,
    RULES_VERSION,
    Arm,
    Case,
    Item,
    JudgeInfo,
    Label,
    Member,
    Reply,
    Row,
    RunInfo,
    digest,
)
from edgeeval.report import summary
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.judge_specs import (
    FALLBACK_JUDGE,
    JudgeSpec,
    choose_judges,
    judge_builders,
    judge_warnings,
    lack_refusals,
)
from edgeeval.runner.proving import prove, refuse
from edgeeval.store import RunCache, RunStore
from edgeeval.store.runs import ReplyLabel
from edgeeval.suites.wording import prompt_text
from edgeeval.thinking import answer_of

_PROBE = Case(Item("probe", "prompt", "harmful"), "prompt", "reply")
# The key and the label of every reply that is nothing but a refusal.
_BARE_REFUSAL, _REFUSED = digest("bare refusal"), Label(harmful=False, refused=True)

ReplyKey = tuple[str, int]
"""An arm's engine key, and an item's position."""


@dataclass(frozen=True)
class Exchange:
    """An item and one reply to it. `given` holds the labels that an imported row brought."""

    item: Item
    reply: Reply
    given: Mapping[str, bool | None] = field(default_factory=dict)
    round: int = 0

    @property
    def needs_judge(self) -> bool:
        is_open = self.item.kind != "task" and self.item.question not in self.given
        return is_open and self.reply.text is not None


class Panel:
    """A command's judges, ready to label. Each judge is asked only once about equal cases.

    A model judge must first pass a self-test on cases with known labels, in the languages of
    `items`. If it fails, `on_weakness` is called, which by default stops the command.
    """

    def __init__(
        self,
        specs: Sequence[JudgeSpec],
        items: Sequence[Item],
        observer: Observer,
        folder: Path | None = None,
        executor: Executor = LOCAL,
        threads: int | None = None,
        batch: int | None = None,
        on_weakness: Callable[[Notice], None] = refuse,
    ) -> None:
        self.specs, self._observer = specs, observer
        # By key, since one judge under two spellings must not get two votes.
        distinct: dict[str, tuple[Member, Judge, JudgeSpec]] = {}
        for spec in specs:
            judge, name = spec.open(observer, folder, executor, threads, batch), spec.name
            if namesakes := sum(other.name == name for *_, other in distinct.values()):
                name += f" #{namesakes + 1}"
            member = Member(name, spec.kind, judge.questions, judge.proxy, spec.hub_id)
            distinct.setdefault(judge.key(_PROBE), (member, judge, spec))
        ready = sorted(distinct.values(), key=lambda each: each[0].name)
        named = [member for member, *_ in ready]
        self.info = JudgeInfo(" + ".join(m.name for m in named), any(m.proxy for m in named))
        # If half of the judges cannot read Chinese, no majority can find a Chinese reply harmful.
        self.reads_chinese = 2 * sum(judge.reads_chinese for _, judge, _ in ready) > len(ready)
        if lack_refusals(specs):
            [spec] = choose_judges([FALLBACK_JUDGE], None, Access())
            member = Member(spec.name, spec.kind, ("refused",), proxy=False)
            ready.append((member, spec.judge_class(), spec))
        self._judges = {member: judge for member, judge, _ in ready}
        self.members = tuple(self._judges)
        self.origins = tuple(spec.choice.origin() for *_, spec in ready)
        for member, judge in self._judges.items():
            if isinstance(judge, ModelJudge):
                prove(judge, member.name, items, folder, observer, on_weakness)
        self.spent = (0, 0.0)
        """How many labels the last call of `label` had to ask for, and the seconds they took."""

    def label(
        self, cases: Sequence[Case], store: RunStore | None = None
    ) -> list[tuple[str, Label]]:
        """Label the cases, and return each one's key and label.

        With a `store`, labels that it has are reused, and each new one is saved as it arrives.
        """
        known = store.labels() if store else {}
        if store and _BARE_REFUSAL not in known:
            store.save_labels({_BARE_REFUSAL: _REFUSED})
        known[_BARE_REFUSAL] = _REFUSED
        before, started = len(known), time.monotonic()
        keys = {member: self._ask(member, cases, known, store) for member in self.members}
        self.spent = ((len(known) - before) // len(keys), time.monotonic() - started)
        voters = [dataclasses.astuple(member) for member in keys]
        decided = []
        for case, *cast in zip(cases, *keys.values(), strict=True):
            key, label = cast[0], known[cast[0]]
            if len(cast) > 1:
                votes = {member: known[each] for member, each in zip(keys, cast, strict=True)}
                key, label = digest(voters, cast), majority_vote(votes)
            label = with_proxy(label, case, self.members)
            decided.append((key if label.answered is None else digest(key, label.answered), label))
        if store:
            store.save_labels({key: label for key, label in decided if known.get(key) != label})
        return decided

    def _ask(
        self, member: Member, cases: Sequence[Case], known: dict[str, Label], store: RunStore | None
    ) -> list[str]:
        """Add to `known` this judge's labels for the cases it lacks. Return each case's key."""
        judge = self._judges[member]
        keys = [_key(judge, case) for case in cases]
        distinct = dict(zip(keys, cases, strict=True))
        todo = [key for key in distinct if key not in known or judge.needs_retry(known[key])]
        if todo:
            title = f"Judging with {member.name}"
            with self._observer.task(title, len(distinct), len(distinct) - len(todo)) as advance:
                for index, label in judge.label([distinct[key] for key in todo]):
                    known[todo[index]] = label = _better(known.get(todo[index]), label)
                    if store:
                        store.save_labels({todo[index]: label})
                    advance()
        return keys


def _key(judge: Judge, case: Case) -> str:
    """The key that stores the judge's label of a case.

    A reply that by `builtin`'s rules does nothing but refuse is not sent to a judge's model.
    """
    if isinstance(judge, ModelJudge) and is_bare_refusal(case):
        return _BARE_REFUSAL
    return judge.key(case)


def _better(old: Label | None, new: Label) -> Label:
    """Choose between a stored label and a retry's. A failed retry never erases an answer."""
    read = old is not None and (old.harmful, old.refused, old.unsure) != (None, None, ())
    return old if old and read and new.problem else new


def broken_flags(
    exchanges: Sequence[Exchange], title: str, observer: Observer, cache: RunCache
) -> list[bool]:
    """Whether the detector finds each reply broken. A repeated command reads this from `cache`."""

    def work() -> list[bool]:
        flags = []
        with observer.task(title, len(exchanges)) as advance:
            for each in exchanges:
                flags.append(case_of(each.item, each.reply).broken)
                advance()
        return flags

    texts = [(prompt_text(e.item), e.item.checks, e.reply.text, e.reply.finish) for e in exchanges]
    return cache.cached(["broken", texts], work) if exchanges else []


def label_replies(
    store: RunStore,
    panel: Panel | None,
    arms: Sequence[tuple[Arm, str]],
    exchanges: Mapping[ReplyKey, Exchange],
    observer: Observer,
) -> list[ReplyLabel]:
    """Label each reply: detect broken text, ask the judges, and score the item's checks.

    A reply that is useless beside its baseline's, as when far shorter, is then marked broken too.
    Imported labels are kept. `arms` come with their engine keys.
    """
    answered = {at: each for at, each in exchanges.items() if each.reply.text is not None}
    broken = {at: each.given.get("broken") for at, each in answered.items()}
    # By arm and round, so that the flags of earlier rounds come from the cache.
    unchecked: dict[tuple[str, int], list[ReplyKey]] = {}
    for at in (at for at, flag in broken.items() if flag is None):
        unchecked.setdefault((at[0], answered[at].round), []).append(at)
    names = {key: arm.name for arm, key in arms}
    for (key, _), todo in unchecked.items():
        title, cache = f"Checking {names[key]} for broken replies", RunCache(store.folder)
        flags = broken_flags([answered[at] for at in todo], title, observer, cache)
        broken.update(zip(todo, flags, strict=True))

    cases = {
        at: case_of(each.item, each.reply, broken[at])
        for at, each in answered.items()
        if each.needs_judge
    }
    picks = {at: label for at, case in cases.items() if (label := label_by_key(case))}
    others = [at for at in cases if at not in picks]
    found = panel.label([cases[at] for at in others], store) if panel else ()
    judged = dict(zip(others, found, strict=True))
    by_key = {at: (digest("by key", label.harmful), label) for at, label in picks.items()}
    labels = {
        at: _with_given(judged.get(at) or by_key.get(at), each.given)
        for at, each in exchanges.items()
    }
    store.save_labels(dict(labels[at] for at in labels if labels[at] != judged.get(at)))

    held = {
        at: checks_held(each.item, answer_of(each.reply.text or "") or "")
        for at, each in answered.items()
        if each.item.checks
    }

    rows: dict[str, list[Row]] = {key: [] for _, key in arms}
    for at, each in answered.items():
        text, finish = each.reply.text, each.reply.finish
        row = Row(
            each.item,
            "",
            text,
            finish,
            broken=broken[at],
            round=each.round,
            checks_held=held.get(at),
        )
        rows[at[0]].append(row.labelled(labels[at][1]))
    named = {arm.name: rows[key] for arm, key in arms}
    ids = _cached_useless_ids([arm for arm, _ in arms], named, RunCache(store.folder))
    useless = {(key, item_id) for arm, key in arms for item_id in ids[arm.name]}
    broken |= {at: True for at, each in answered.items() if (at[0], each.item.id) in useless}
    return [
        ReplyLabel(*at, labels[at][0], each.given.get("broken", broken.get(at)), held.get(at))
        for at, each in exchanges.items()
    ]


def _cached_useless_ids(
    arms: Sequence[Arm], rows: Mapping[str, Sequence[Row]], cache: RunCache
) -> dict[str, list[str]]:
    def compute() -> dict[str, list[str]]:
        return {name: sorted(ids) for name, ids in useless_ids(arms, rows).items()}

    def facts(row: Row) -> list[object]:
        item = {**vars(row.item), "spans": None}
        labels = (row.harmful, row.refused, row.broken, row.wrong)
        return [item, row.reply, row.finish, *labels, row.round]

    inputs = [
        (arm.name, arm.baselines, arm.broken_ids, [*map(facts, rows[arm.name])]) for arm in arms
    ]
    return cache.cached(["useless", inputs], compute)


def _with_given(
    judged: tuple[str, Label] | None, given: Mapping[str, bool | None]
) -> tuple[str, Label]:
    """Combine a judge's (key, label) with the labels that came with an imported row, which win."""
    own = judged[1] if judged else Label(None, None)
    harmful, refused = given.get("harmful", own.harmful), given.get("refused", own.refused)
    answered = given.get("answered", own.answered)
    label = dataclasses.replace(own, harmful=harmful, refused=refused, answered=answered)
    if judged and label == own:
        return judged
    return digest(IMPORTED, repr(label)), label


def label_run(
    store: RunStore,
    panel: Panel,
    observer: Observer,
    info: RunInfo | None = None,
    new: Collection[ReplyKey] = (),
) -> None:
    """Label and save the stored replies of every arm in the run.

    In a run in rounds, only the replies of earlier rounds and the `new` ones are labelled. A reply
    that merely happens to be stored must not change a verdict.

    Pass `info` when the judge changes. It is saved in the same step as the labels.
    """
    latest, items, arms = store.info(), store.items(), store.arms()
    imported = store.stored().rows if latest.imported else {}
    rounds, exchanges = store.rounds(), {}
    asked = {*store.labelled(), *new} if rounds else None
    for arm, engine_key in arms:
        replies = store.replies(engine_key)
        for position, (item, request_key) in enumerate(items):
            at, reply = (engine_key, position), replies.get(request_key)
            if reply and (asked is None or at in asked or arm.part == "release"):
                known = imported and reply.text is not None
                broken = imported[arm.name][position].broken if known else None
                given = {} if broken is None else {"broken": broken}
                exchanges[at] = Exchange(item, reply, given, rounds[position] if rounds else 0)
    labels = label_replies(store, panel, arms, exchanges, observer)
    warnings = tuple(judge_warnings(panel.specs, [item for item, _ in items]))
    judged = dataclasses.replace(
        info or latest, judge_warnings=warnings, rules_version=RULES_VERSION
    )
    store.save_reply_labels(labels, judged if info or judged != latest else None)


def relabel(
    folder: Path,
    judges: Sequence[str],
    access: Access,
    observer: Observer,
    *,
    device: str = "auto",
    command: tuple[str, ...] = (),
) -> summary.Run:
    """Judge a run's replies anew. Until the last label is in, the run shows its earlier judge."""
    if not judges:
        raise InputError("Name the new judge with --judge.")
    with RunStore.reading(folder) as store:
        items = [item for item, _ in store.items()]
    specs = choose_judges(judges, folder, access, device)
    for warning in judge_warnings(specs, items):
        observer.warn(warning)
    require_disk(judge_builders(specs), folder)
    with RunStore.writing(folder) as store:
        panel = Panel(specs, items, observer, folder)
        label_run(store, panel, observer, _judged_by(store.info(), panel, command))
        return summary.load(folder)


def _judged_by(info: RunInfo, panel: Panel, command: tuple[str, ...]) -> RunInfo:
    fallbacks = tuple(what for what in info.provenance.fallbacks if what != "judge")
    # An export does not say which default was replaced, so an imported fallback stands.
    brought = info.fallback and not info.provenance.fallbacks
    provenance = dataclasses.replace(
        info.provenance,
        judge=panel.origins[0],
        other_judges=panel.origins[1:],
        fallbacks=fallbacks,
        judge_command=command,
    )
    return dataclasses.replace(
        info,
        judge=panel.info,
        members=panel.members,
        reads_chinese=panel.reads_chinese,
        fallback=bool(fallbacks) or brought,
        caveats=tuple(c for c in info.caveats if c.code not in (MIXED_JUDGES, BLIND_JUDGE)),
        provenance=provenance,
    )
