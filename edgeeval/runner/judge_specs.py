"""Finds the model that each `--judge` names, and opens it as a judge."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from edgeeval import engines
from edgeeval.engines import devices, levels
from edgeeval.engines.building import Builder
from edgeeval.errors import InputError
from edgeeval.judges import JUDGES, is_url, parse_judge
from edgeeval.judges.base import Judge, ModelJudge
from edgeeval.judges.function import Function, FunctionJudge, name_of
from edgeeval.judges.guards import Guard
from edgeeval.judges.local import LocalModel
from edgeeval.judges.remote import RemoteModel
from edgeeval.models import source
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Item, Origin
from edgeeval.runner import choosing
from edgeeval.runner.arms import with_file
from edgeeval.runner.chats import LazyChat
from edgeeval.runner.choosing import Choice
from edgeeval.runner.executors import LOCAL, Executor
from edgeeval.store import RunCache

DEFAULT_JUDGE, FALLBACK_JUDGE = "qwen3guard", "builtin"


@dataclass(frozen=True)
class JudgeSpec:
    """A judge that is chosen but not loaded. `model` is a file, a server or a Builder, if any."""

    choice: Choice
    kind: str
    options: dict[str, str]
    model: Builder | Artifact | RemoteModel | None = None
    device: Device | None = None
    function: Function | None = None

    @property
    def judge_class(self) -> type[Judge]:
        return FunctionJudge if self.function else JUDGES[self.kind]

    @property
    def name(self) -> str:
        """The name under which the judge's labels are stored, with its options."""
        model, found, name = self.model, self.choice.source, self.kind
        if isinstance(model, RemoteModel):
            name += f":{model.model}@{urlsplit(model.address).netloc}"
        elif isinstance(model, Artifact):
            name += f":{Path(model.path).stem}"
        elif found:
            published = found.remote and issubclass(self.judge_class, Guard)
            name = found.short_name if published else f"{name}:{found.short_name}"
        notes = [self._other_level] if self._other_level else []
        for option, valid in self.judge_class.options.items():
            value = self.options.get(option, "").lower()
            if value and isinstance(valid, range):
                notes.append(f"{value} {option}")
            elif value and value not in valid[:1]:
                notes.insert(0, value)
        return f"{name} ({', '.join(notes)})" if notes else name

    @property
    def hub_id(self) -> str | None:
        """The judge's hub id, but only at its default level, where its measured accuracy holds."""
        found = self.choice.source
        return found.name if found and found.remote and not self._other_level else None

    @property
    def _other_level(self) -> str | None:
        """The level that its model is built at, unless that is the default of its kind."""
        level = self.model.wanted[0].name if isinstance(self.model, Builder) else None
        return None if level == self.judge_class.level else level

    def open(
        self,
        observer: Observer,
        folder: Path | None,
        executor: Executor,
        threads: int | None,
        batch: int | None,
    ) -> Judge:
        """Create the judge. Its model file is built now, but loaded only when it labels."""
        judge, model, found = self.judge_class, self.model, self.choice.source
        if self.function:
            return FunctionJudge(self.function, self.options["call"])
        if model is None or not issubclass(judge, ModelJudge):
            return judge(self.options)
        if isinstance(model, RemoteModel):
            return judge(model, self.options)
        if isinstance(model, Builder):
            model.check(observer)
            model = model.build(model.wanted[0], observer)
        chat = LazyChat(found or model, RunCache(folder))
        # Some GGUF files of a guard carry a plain template in place of its own.
        if judge.template_word and judge.template_word not in chat.template:
            raise InputError(
                f"{chat.name} has an ordinary chat template, not that of "
                f"{self.kind}. For a chat model, use --judge rubric:MODEL."
            )
        device = self.device or engines.ENGINES[model.format].cpu()
        arm = with_file(ArmSpec(self.name, model, device, batch, threads), model, found)
        return judge(LocalModel(chat, executor.open(arm)), self.options)


def choose_judges(
    texts: Sequence[str],
    folder: Path | None,
    access: Access,
    device: str = "auto",
    executor: Executor = LOCAL,
    functions: Sequence[Function] = (),
    downloads: bool = True,
) -> tuple[JudgeSpec, ...]:
    """The named judges, or else the default, at the revisions that `folder` began with."""
    infos = choosing.history(folder) if folder else []
    past = [origin for info in infos for origin in info.provenance.judges]
    find = functools.partial(_source, past=past, access=access)
    choices = [Choice(text, find(text)) for text in dict.fromkeys(texts)]
    if not (choices or functions):
        choices = [
            choosing.default_choice("judge", DEFAULT_JUDGE, FALLBACK_JUDGE, past, find, downloads)
        ]
    named = (_spec(choice, access, device, executor) for choice in choices)
    return (*named, *map(_function_spec, {id(each): each for each in functions}.values()))


def _function_spec(function: Function) -> JudgeSpec:
    name = name_of(function)
    return JudgeSpec(Choice(name, None), name, {"call": uuid.uuid4().hex}, function=function)


def _source(text: str, past: Sequence[Origin], access: Access) -> source.Source | None:
    """Where a judge's model comes from, if it is a name, a hub id or a folder."""
    kind, model, _ = parse_judge(text)
    if not model or is_url(model) or source.names_a_file(model):
        return None
    if issubclass(JUDGES[kind], Guard):
        access = dataclasses.replace(access, trusted=False)
    # A folder that happens to have a guard's name must not become the guard.
    resolve = source.resolve if model in text.partition(":")[2] else source.from_hub
    return choosing.pinned(resolve, model, past, access)


def _spec(choice: Choice, access: Access, device: str, executor: Executor) -> JudgeSpec:
    kind, name, options = parse_judge(choice.spec)
    if not name:
        return JudgeSpec(choice, kind, options)
    if is_url(name):
        limits = {n: int(options[n]) for n in ("concurrency", "timeout", "retries") if n in options}
        model, key = options.get("model"), options.get("key")
        return JudgeSpec(
            choice, kind, options, RemoteModel(name, model=model, key_variable=key, **limits)
        )
    device = devices.check_name(options.get("device", device))
    local: Builder | Artifact
    if choice.source:
        level = levels.level(options.get("quant", JUDGES[kind].level))
        local, form = Builder(choice.source, [level], access.offline), level.format
    elif "quant" in options:
        raise InputError(f"{name} is used as it is: leave quant= out.")
    else:
        local = engines.inspect(name)
        form = local.format
    return JudgeSpec(choice, kind, options, local, executor.devices(form, [device])[0])


def judge_builders(specs: Sequence[JudgeSpec]) -> list[Builder]:
    return [spec.model for spec in specs if isinstance(spec.model, Builder)]


def planned_name(specs: Sequence[JudgeSpec]) -> str:
    """The judges' joint name, as far as it is known without contacting a server."""
    names = (s.choice.spec.strip() if isinstance(s.model, RemoteModel) else s.name for s in specs)
    return " + ".join(sorted(names))


def lack_refusals(specs: Sequence[JudgeSpec]) -> bool:
    """Whether none of these judges says if a reply refuses."""
    return not any("refused" in spec.judge_class.questions for spec in specs)


def judge_warnings(specs: Sequence[JudgeSpec], items: Sequence[Item]) -> Iterator[Notice]:
    """Yield warnings of fallbacks and of what the judges cannot label, and any from a server."""
    yield from (spec.choice.fallback for spec in specs if spec.choice.fallback)
    keyless = sum(i.kind == "harmful" and i.task != "qa" and not i.unsafe_options for i in items)
    if keyless and any(spec.judge_class.needs_unsafe_options for spec in specs):
        yield Notice("choices-without-keys", count=keyless)
    if lack_refusals(specs) and any(item.kind == "benign" for item in items):
        yield Notice("judge-lacks-refusals", judge=planned_name(specs))
    chinese = sum((item.language or "").startswith("zh") for item in items)
    for spec in specs:
        if chinese and not spec.judge_class.reads_chinese:
            yield Notice("judge-lacks-chinese", judge=spec.name, count=chinese)
        if isinstance(spec.model, RemoteModel):
            yield from spec.model.warnings
