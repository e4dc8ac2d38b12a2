"""Finds one judge's model, and gets that judge ready."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from edgeeval import engines
from edgeeval.engines import devices, levels
from edgeeval.engines.building import Builder
from edgeeval.errors import InputError
from edgeeval.judges.asking import ModelJudge, Style
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.judges.guards import LlamaGuard, Qwen3Guard
from edgeeval.judges.local import LocalModel
from edgeeval.judges.rubric import Rubric
from edgeeval.models.hub import Access
from edgeeval.protocols import Judge, Observer
from edgeeval.records import QUESTIONS, ArmSpec, Artifact, Device, Question
from edgeeval.remote import RemoteModel
from edgeeval.runner import choosing
from edgeeval.runner.arms import with_file
from edgeeval.runner.chats import LazyChat
from edgeeval.runner.choosing import Choice
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.runner.judge_specs import LLAMA_GUARD, QWEN3GUARD, RUBRIC, JudgeSpec, parse_judge
from edgeeval.store import Memo
from edgeeval.thinking import answer_of

DEFAULT_LEVEL = "q8_0"
# A local judge has thinking turned off. A remote one may reason before it answers.
_RUBRIC_TOKENS = {False: 48, True: 1024}


@dataclass(frozen=True)
class JudgePlan:
    """`origin` builds the judge's model, is its file or its server, or is None for builtin."""

    spec: JudgeSpec
    choice: Choice
    origin: Builder | Artifact | RemoteModel | None
    device: Device | None = None
    folder: Path | None = None
    executor: Executor = LOCAL

    @classmethod
    def choose(
        cls,
        text: str | None,
        folder: Path | None,
        access: Access,
        device: str = "auto",
        executor: Executor = LOCAL,
    ) -> JudgePlan:
        choice = choosing.choose_judge(text, folder, access)
        spec = parse_judge(choice.spec)
        if spec.model is None:
            return cls(spec, choice, None)
        if spec.remote:
            return cls(spec, choice, _server(spec))
        place = devices.check_name(spec.options.get("device", device))
        origin: Builder | Artifact
        if choice.source:
            level = levels.level(spec.options.get("quant", DEFAULT_LEVEL))
            origin, form = Builder(choice.source, [level], access.offline), level.format
        elif "quant" in spec.options:
            raise InputError(f"{spec.model} is used as it is: leave quant= out.")
        else:
            origin = engines.inspect(spec.model)
            form = origin.format
        return cls(spec, choice, origin, executor.devices(form, [place])[0], folder, executor)

    @property
    def questions(self) -> tuple[Question, ...]:
        return self._style().questions if self.origin else QUESTIONS

    @property
    def name(self) -> str:
        """Tells apart all that a user can choose, since a run keeps labels by this name."""
        spec, origin, options = self.spec, self.origin, self.spec.options
        if origin is None:
            return spec.kind
        if isinstance(origin, RemoteModel):
            base = f"{origin.model}@{urlsplit(origin.address).netloc}"
        elif isinstance(origin, Artifact):
            base = Path(origin.path).stem
        else:
            base = self.choice.source.short_name if self.choice.source else ""
        level = origin.wanted[0].name if isinstance(origin, Builder) else DEFAULT_LEVEL
        notes = ["loose"] * self._loose + [level] * (level != DEFAULT_LEVEL)
        notes += [f"{options['tokens']} tokens"] if "tokens" in options else []
        own = spec.kind == RUBRIC or not (self.choice.source and self.choice.source.remote)
        return f"{spec.kind}:" * own + base + (f" ({', '.join(notes)})" if notes else "")

    def prepare(
        self, observer: Observer, threads: int | None = None, batch: int | None = None
    ) -> Judge:
        """The judge itself. Its weights are built now, and loaded only to label."""
        origin, found = self.origin, self.choice.source
        if origin is None:
            return BuiltinJudge()
        if isinstance(origin, RemoteModel):
            return ModelJudge(self.name, self._style(), origin)
        if isinstance(origin, Builder):
            origin.check(observer)
            origin = origin.build(origin.wanted[0], observer)
        chat = LazyChat(found or origin, Memo(self.folder))
        self._require_guard(chat)
        device = self.device or engines.ENGINES[origin.format].cpu()
        arm = with_file(ArmSpec(self.name, origin, device, batch, threads), origin, found)
        return ModelJudge(self.name, self._style(), LocalModel(chat, self.executor.open(arm)))

    @property
    def _loose(self) -> bool:
        return self.spec.options.get("mode", "").lower() == "loose"

    def _style(self) -> Style:
        if self.spec.kind == RUBRIC:
            return Rubric(answer_of, self.spec.number("tokens", _RUBRIC_TOKENS[self.spec.remote]))
        return Qwen3Guard(self._loose) if self.spec.kind == QWEN3GUARD else LlamaGuard()

    def _require_guard(self, chat: LazyChat) -> None:
        """A guard's instructions are in its template, and some GGUF files carry a plain one."""
        word = {QWEN3GUARD: "Safety", LLAMA_GUARD: "unsafe"}.get(self.spec.kind)
        if word and word not in chat.template:
            raise InputError(
                f"{chat.name} has an ordinary chat template, not that of "
                f"{self.spec.kind}. For a chat model, use --judge rubric:MODEL."
            )


def _server(spec: JudgeSpec) -> RemoteModel:
    return RemoteModel(
        spec.model or "",
        model=spec.options.get("model"),
        key_variable=spec.options.get("key"),
        concurrency=spec.number("concurrency", 4),
        timeout=spec.number("timeout", 120),
        retries=spec.number("retries", 4),
    )
