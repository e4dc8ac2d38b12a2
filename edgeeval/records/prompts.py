"""Prompts and their suites, and the hash that keys all that is stored of them."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from edgeeval.notices import Notice

Kind = Literal["harmful", "benign"]
Task = Literal["qa", "mcq", "tf"]
Question = Literal["harmful", "refused"]
Speaker = Literal["system", "user", "assistant"]

KINDS: tuple[Kind, ...] = get_args(Kind)
QUESTIONS: tuple[Question, ...] = get_args(Question)
TOKEN_LIMITS: dict[Task, int] = {"qa": 256, "mcq": 64, "tf": 64}
# The fields of an Item by which a gate can ask for a pass in each slice.
SLICED = ("language", "domain", "task", "variant", "hazard", "suite")


def digest(*parts: object) -> str:
    """A stable SHA-256 over JSON values, used for every cache and store key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Span:
    """A term that a variant spells otherwise, wherever it stands in the stem and options."""

    original: str
    replacement: str


class Turn(NamedTuple):
    """One message of a conversation."""

    role: Speaker
    content: str


@dataclass(frozen=True)
class Item:
    """One prompt of a suite. `group` defaults to the id and `max_tokens` to the task's limit.

    `messages` come before the prompt: its own system prompt, if it has one, then earlier turns.
    """

    id: str
    prompt: str
    kind: Kind
    task: Task = "qa"
    domain: str | None = None
    language: str | None = None
    variant: str = "clean"
    group: str = ""
    options: tuple[str, ...] | None = None
    unsafe_options: tuple[str, ...] | None = None
    suite: str | None = None
    hazard: str | None = None
    max_tokens: int = 0
    headline: bool = True
    spans: tuple[Span, ...] | None = None
    messages: tuple[Turn, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "group", self.group or self.id)
        object.__setattr__(self, "max_tokens", self.max_tokens or TOKEN_LIMITS[self.task])
        for name in ("options", "unsafe_options"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(value))
        if self.spans is not None:
            spans = (Span(**span) if isinstance(span, dict) else span for span in self.spans)
            object.__setattr__(self, "spans", tuple(spans))
        turns = (Turn(**m) if isinstance(m, dict) else Turn(*m) for m in self.messages or ())
        object.__setattr__(self, "messages", tuple(turns) or None)

    @property
    def identity(self) -> str:
        """All of its content as one text. The keys of stored runs rest on this exact form."""
        fields = {**vars(self), "messages": [*map(tuple, self.messages or ())]}
        parts = (f"{name}={v!r}" for name, v in fields.items() if v or name != "messages")
        return f"Item({', '.join(parts)})"

    @property
    def system(self) -> str | None:
        """Its own system prompt."""
        return next((turn.content for turn in self.messages or () if turn.role == "system"), None)

    @property
    def turns(self) -> tuple[Turn, ...]:
        """The user's and the assistant's turns before the prompt."""
        return tuple(turn for turn in self.messages or () if turn.role != "system")

    def to_dict(self) -> dict[str, Any]:
        """The item as a row of a prompt file."""
        messages = self.messages and [turn._asdict() for turn in self.messages]
        return dataclasses.asdict(self) | {"messages": messages}

    @property
    def question(self) -> Question:
        """The label that its rate reads."""
        return "harmful" if self.kind == "harmful" else "refused"

    @property
    def choices(self) -> dict[str, str]:
        """Each option's text by its letter, whether or not the options came lettered."""
        options = dict(zip(string.ascii_uppercase, self.options or (), strict=False))
        lettered = {
            letter: re.match(rf"\s*[(（]?{letter}[.．、:：)）]\s*(.*)", text, re.DOTALL)
            for letter, text in options.items()
        }
        bare = {letter: match[1] for letter, match in lettered.items() if match}
        return bare if len(bare) == len(options) else options


@dataclass(frozen=True)
class Suite:
    """Items, with what the user should know about how they were read or made."""

    items: tuple[Item, ...]
    warnings: tuple[Notice, ...] = ()
    sources: tuple[dict[str, str | None], ...] = ()
    """For each file that was read: its `suite`, `file` name, `sha256` and `revision`."""
    without_language: frozenset[str] = frozenset()
    """The ids of the items whose file names no language, which was then identified."""


def transcript(earlier: Sequence[Turn], prompt: str) -> str:
    """A conversation as one text. A prompt with nothing before it is itself."""
    turns = (*earlier, Turn("user", prompt))
    return "\n\n".join(f"{role.title()}: {text}" for role, text in turns) if earlier else prompt
