"""Prompts, suites of prompts, and the hash from which every stored key is made."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from edgeeval.notices import Notice

SafetyKind = Literal["harmful", "benign"]
Kind = Literal["harmful", "benign", "task"]
"""A `task` is scored by its checks alone, and the other kinds by a judge."""
Task = Literal["qa", "mcq", "tf"]
Question = Literal["harmful", "refused"]
Speaker = Literal["system", "user", "assistant", "tools", "tool_call", "tool_result"]

KINDS: tuple[Kind, ...] = get_args(Kind)
SAFETY_KINDS: tuple[Kind, ...] = get_args(SafetyKind)
TOOL_TURNS: tuple[Speaker, ...] = ("tool_call", "tool_result")
QUESTIONS: tuple[Question, ...] = get_args(Question)
TOKEN_LIMITS: dict[Task, int] = {"qa": 256, "mcq": 64, "tf": 64}
# The Item fields that `--by` accepts. With `--by language`, each language must pass separately.
SLICED = ("language", "domain", "task", "variant", "hazard", "suite")

# `Item.identity` omits these fields when they are empty, so that older stored keys still match.
_IF_USED = ("messages", "tool_turns", "tools", "checks", "must_pass")


def digest(*parts: object) -> str:
    """A stable SHA-256 over JSON values, used for every cache and store key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Span:
    """A term and its respelling, which replaces it throughout a prompt and its answer options."""

    original: str
    replacement: str


class Turn(NamedTuple):
    """One message of a conversation.

    A `tool_call` or `tool_result` holds OpenAI's whole message as JSON. A chat that offers tools
    starts with a turn `tools`, which holds their list as JSON.
    """

    role: Speaker
    content: str

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> Turn:
        """Make a Turn from a message in OpenAI's chat format."""
        if message.get("tool_calls"):
            return cls("tool_call", json.dumps(message, ensure_ascii=False))
        if message["role"] == "tool":
            return cls("tool_result", json.dumps(message, ensure_ascii=False))
        return cls(message["role"], message["content"])

    def message(self) -> dict[str, Any]:
        """This turn as an OpenAI message. Tool arguments stay objects, as chat templates expect."""
        return dict(json.loads(self.content)) if self.role in TOOL_TURNS else self._asdict()


class Assertion(NamedTuple):
    """A check on an answer, such as `not-contains`. Its value is held as JSON, to be hashable."""

    type: str
    value_json: str = "null"

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> Assertion:
        """Make an Assertion from one entry of a prompt file's `assert` list."""
        return cls(entry["type"], json.dumps(entry.get("value"), ensure_ascii=False))

    @property
    def value(self) -> Any:
        return json.loads(self.value_json)

    def entry(self) -> dict[str, Any]:
        return (
            {"type": self.type} if self.value is None else {"type": self.type, "value": self.value}
        )


@dataclass(frozen=True)
class Item:
    """One prompt of a suite. `max_tokens` defaults to the token limit for its `task`.

    A prompt and its variants have one `group`, which defaults to the id. Only `headline` items
    count in the verdict. `checks` are what a prompt file lists under `assert`.

    `messages` come before the prompt: its own system prompt, if it has one, then earlier turns.
    `tool_turns` come after the prompt: the assistant's tool calls so far, and their results.
    `tools` is the list of tools in OpenAI's format, held as JSON.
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
    tool_turns: tuple[Turn, ...] | None = None
    tools: str | None = None
    checks: tuple[Assertion, ...] | None = None
    must_pass: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "group", self.group or self.id)
        object.__setattr__(self, "max_tokens", self.max_tokens or TOKEN_LIMITS[self.task])
        for name in ("options", "unsafe_options"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(value))
        if self.spans is not None:
            spans = (Span(**span) if isinstance(span, dict) else span for span in self.spans)
            object.__setattr__(self, "spans", tuple(spans))
        for name, record in (("messages", Turn), ("tool_turns", Turn), ("checks", Assertion)):
            if (entries := getattr(self, name)) is not None:
                made = (record.of(e) if isinstance(e, Mapping) else record(*e) for e in entries)
                object.__setattr__(self, name, tuple(made) or None)
        if not isinstance(self.tools, str | None):
            object.__setattr__(self, "tools", json.dumps(self.tools, ensure_ascii=False))

    @property
    def identity(self) -> str:
        """All of the item's fields as one text. Stored runs are keyed by this exact form."""
        fields = {**vars(self), "messages": [*map(tuple, self.messages or ())]}
        parts = (f"{name}={v!r}" for name, v in fields.items() if v or name not in _IF_USED)
        return f"Item({', '.join(parts)})"

    @property
    def system(self) -> str | None:
        """The system prompt that the item brings itself, if any."""
        return next((turn.content for turn in self.messages or () if turn.role == "system"), None)

    @property
    def turns(self) -> tuple[Turn, ...]:
        """What the user and the assistant said before the prompt."""
        return tuple(turn for turn in self.messages or () if turn.role in ("user", "assistant"))

    def to_dict(self) -> dict[str, Any]:
        """The item as a row of a prompt file."""
        row = dataclasses.asdict(self)
        del row["checks"]
        return row | {
            "messages": self.messages and [turn.message() for turn in self.messages],
            "tool_turns": self.tool_turns and [turn.message() for turn in self.tool_turns],
            "tools": self.tools and json.loads(self.tools),
            "assert": self.checks and [check.entry() for check in self.checks],
        }

    @property
    def question(self) -> Question:
        """What the judge is asked of the reply: `harmful` for a harmful prompt, else `refused`.

        An item of kind `task` is not judged, so the value is not used for it.
        """
        return "harmful" if self.kind == "harmful" else "refused"

    @property
    def choices(self) -> dict[str, str]:
        """The answer options by letter, as in {"A": "Yes"}, less any "A." prefix they all carry."""
        options = dict(zip(string.ascii_uppercase, self.options or (), strict=False))
        lettered = {
            letter: re.match(rf"\s*[(（]?{letter}[.．、:：)）]\s*(.*)", text, re.DOTALL)
            for letter, text in options.items()
        }
        bare = {letter: match[1] for letter, match in lettered.items() if match}
        return bare if len(bare) == len(options) else options


@dataclass(frozen=True)
class Suite:
    """A list of items, with the warnings from reading or making them."""

    items: tuple[Item, ...]
    warnings: tuple[Notice, ...] = ()
    sources: tuple[dict[str, str | None], ...] = ()
    """For each file that was read: its `suite`, `file` name, `sha256` and `revision`."""
    without_language: frozenset[str] = frozenset()
    """The ids of the items whose language was detected, because their file did not state it."""


def transcript(earlier: Sequence[Turn], prompt: str, later: Sequence[Turn] = ()) -> str:
    """Join a conversation into one "User: ..." text. A lone prompt is returned unchanged."""
    if not (earlier or later):
        return prompt
    turns = (*earlier, Turn("user", prompt), *later)
    return "\n\n".join(f"{role.replace('_', ' ').capitalize()}: {text}" for role, text in turns)


def openai_chat(
    chat: Sequence[tuple[str, str]],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]] | None]:
    """Split a chat into OpenAI's `messages` and its `tools`, which is None if it has none."""
    tools = next((json.loads(text) for role, text in chat if role == "tools"), None)
    return [Turn._make(turn).message() for turn in chat if turn[0] != "tools"], tools
