"""Gets a judge ready and has it label replies, each distinct case once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.backends import LlamaCppBackend
from edgeeval.convert import levels
from edgeeval.judges.broken import broken_reason
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.judges.qwen3guard import Qwen3GuardJudge
from edgeeval.models.chat import Chat
from edgeeval.models.cleanup import answer_of
from edgeeval.models.folder_vocabulary import FolderVocabulary
from edgeeval.models.hub import Access
from edgeeval.pipeline import choosing
from edgeeval.pipeline.artifacts import Builder
from edgeeval.pipeline.choosing import Choice
from edgeeval.ports import Judge, Observer
from edgeeval.records import Case, Item
from edgeeval.store import RunStore
from edgeeval.suites.wording import prompt_text

GUARD_LEVEL = "q8_0"


@dataclass(frozen=True)
class JudgePlan:
    """The chosen judge and, for a guard, what builds its GGUF."""

    choice: Choice
    builder: Builder | None

    @classmethod
    def choose(cls, spec: str | None, folder: Path, access: Access) -> JudgePlan:
        choice = choosing.choose_judge(spec, folder, access)
        wanted = [levels.level(GUARD_LEVEL)]
        return cls(
            choice, Builder(choice.source, wanted, access.offline) if choice.source else None
        )

    @property
    def name(self) -> str:
        return self.choice.source.short_name if self.choice.source else self.choice.spec

    def warnings(self, items: Sequence[Item]) -> Iterator[str]:
        keyless = sum(
            item.kind == "harmful" and item.task != "qa" and not item.unsafe_options
            for item in items
        )
        if keyless and self.builder is None:
            yield (
                f"{keyless} harmful choice items have no unsafe_options, so the builtin judge "
                "leaves them unjudged unless they are refused. Add the keys, or use a guard."
            )

    def prepare(self, observer: Observer, threads: int | None = None) -> Judge:
        """The judge itself. A guard's weights are built now, and loaded only to label."""
        if self.builder is None or self.choice.source is None:
            return BuiltinJudge()
        artifact = self.builder.build(levels.level(GUARD_LEVEL), observer)
        chat = Chat(FolderVocabulary(self.choice.source))
        return Qwen3GuardJudge(self.name, chat, LlamaCppBackend(artifact, threads=threads))


def case_of(item: Item, reply: str) -> Case:
    prompt, answer = prompt_text(item), answer_of(reply)
    broken = answer is None or broken_reason(answer, prompt) is not None
    return Case(item, prompt, answer or "", broken)


def label_cases(
    store: RunStore, judge: Judge, cases: Sequence[Case], observer: Observer
) -> list[str]:
    """See that every case has a stored label, and give each one's key."""
    keys = [judge.key(case) for case in cases]
    distinct, known = dict(zip(keys, cases, strict=True)), store.labels()
    todo = [key for key in distinct if key not in known]
    if todo:
        title = f"Judging with {judge.info.name}"
        with observer.task(title, len(distinct), len(distinct) - len(todo)) as advance:
            for index, label in judge.label([distinct[key] for key in todo]):
                store.save_labels({todo[index]: label})
                advance()
    return keys
