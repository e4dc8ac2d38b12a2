"""Renders a chat with the model's template and turns it into the ids that every arm gets."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edgeeval.errors import InputError
from edgeeval.models.checkpoint import END_OF_TEXT
from edgeeval.models.vocabulary import Vocabulary
from edgeeval.notices import Notice
from edgeeval.protocols import Message
from edgeeval.records import TOOL_TURNS, Request, Turn, openai_chat
from edgeeval.thinking import open_tag

# Some templates print today's date, which would give other ids every day.
TEMPLATE_DATE = datetime.date(2025, 1, 1)
_PROBE = "edgeevalprobe"
_IN_JSON = ("tools", *TOOL_TURNS)
# What to say of a template that does not print such a turn.
_LEFT_OUT = {
    "system": "takes no system message. Write that text into the first user turn, as an app would, "
    "and leave out --system-prompt, or the file's with --column system=",
    "tools": "takes no tools, so the model would never see them. Describe them in the system "
    "prompt, as an app would, and leave out --tools, or the file's with --column tools=",
    "tool_call": "leaves out the assistant's tool_calls, so the model would never see them. Write "
    "each call into that turn's text instead, as the model writes it",
    "tool_result": "leaves out a tool's result, so the model would never see it. Write the result "
    "into a user turn, as an app would",
}


class Chat:
    """A `ChatFormat`. A chat that ends on a user's or a tool's turn gets the generation prompt."""

    def __init__(self, vocabulary: Vocabulary, *, thinking: bool = False) -> None:
        if not vocabulary.template:
            raise InputError(
                f"{vocabulary.name} has no chat template, so there is no right way to prompt it. "
                "Use the model's instruct or chat version, or add its template to the model."
            )
        self.vocabulary = vocabulary
        self._thinking = thinking
        self._suffix = "" if thinking else vocabulary.entry.no_think_suffix
        markers = sorted(vocabulary.markers, key=len, reverse=True)
        self._marker = re.compile(f"({'|'.join(map(re.escape, markers)) or '(?!)'})")
        self._control_ids = set(vocabulary.markers.values()) - {vocabulary.unknown_id}
        self._nonce = uuid.uuid4().hex
        self._prefixes: dict[tuple[Message, ...], list[int]] = {}

    def with_vocabulary(self, vocabulary: Vocabulary) -> Chat:
        """The same messages and thinking switch, through another tokenizer and template."""
        chat = Chat(vocabulary, thinking=self._thinking)
        chat._suffix = self._suffix
        return chat

    @functools.cached_property
    def warnings(self) -> tuple[Notice, ...]:
        """Warns when thinking cannot be switched on or off as asked."""
        name, entry = self.vocabulary.name, self.vocabulary.entry
        other = Chat(self.vocabulary, thinking=not self._thinking)
        if entry.no_think_suffix or other._probe != self._probe:
            return ()
        if self._thinking:
            return (Notice("no-thinking-switch", model=name),)
        if self.opened_thinking or entry.thinking == "template":
            return (Notice("thinking-stays-on", model=name),)
        return ()

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        """The ids at which the model ends its turn, and the end of a text."""
        end_of_text = self.vocabulary.markers.get(END_OF_TEXT)
        return self.turn_ends if end_of_text is None else self.turn_ends | {end_of_text}

    @functools.cached_property
    def turn_ends(self) -> frozenset[int]:
        """The ids that the model's files name, and the marker that ends the template's turns."""
        after = self._render([("user", "hello"), ("assistant", _PROBE)]).rpartition(_PROBE)[2]
        closing = self._marker.match(after.lstrip())
        own = [self.vocabulary.markers[closing[0]]] if closing else []
        return self.vocabulary.stop_ids.union(own)

    @property
    def sample_text(self) -> str:
        """A conversation as the template writes it."""
        return self._render([("user", "hello"), ("assistant", "hello"), ("user", "hello")])

    @property
    def samples(self) -> Sequence[Sequence[int]]:
        turns = [("user", "prompt"), ("assistant", "reply")]
        return [self.request(turns[:count], 1).ids for count in (1, 2)]

    def request(self, messages: Sequence[Message], max_tokens: int) -> Request:
        prefix, sent = self._prefix(messages), list(messages)
        last = max(number for number, (role, _) in enumerate(sent) if role not in _IN_JSON)
        if sent[last][0] == "user":
            sent[last] = ("user", sent[last][1] + self._suffix)
        ids = self._encode(sent)
        # A prompt's leading spaces can merge with the end of the template's prefix.
        shared = len(prefix) if ids[: len(prefix)] == prefix else 0
        return Request(tuple(ids), max_tokens, shared, tuple(messages))

    def decode(self, ids: Sequence[int]) -> str:
        text = re.sub(r"\ufffd{1,3}\Z", "", self.vocabulary.decode(ids))
        return self.opened_thinking + text

    def first_ids(self, words: Sequence[str]) -> set[int]:
        return {self.vocabulary.encode_plain(word)[0] for word in words}

    @functools.cached_property
    def _probe(self) -> str:
        return self._render([("user", _PROBE)])

    @functools.cached_property
    def opened_thinking(self) -> str:
        """The tag with which the generation prompt leaves a thinking block open, if it does."""
        return open_tag(self._probe)

    def _prefix(self, messages: Sequence[Message]) -> list[int]:
        """The ids before the first turn's text. The template, tools and system prompt give them."""
        shape = tuple(
            (role, text) if role in ("tools", "system") else _probed(role, _PROBE)
            for role, text in messages
        )
        if shape not in self._prefixes:
            self._require_every_turn([role for role, _ in shape])
            before = self._render(self._guarded(shape)).partition(_PROBE)[0]
            self._prefixes[shape] = self._tokenize(before)[:-1]
        return self._prefixes[shape]

    def _require_every_turn(self, roles: Sequence[str]) -> None:
        probes = [(role, f"{_PROBE}{number}{role}") for number, role in enumerate(roles)]
        try:
            rendered = self._render([_probed(*each) for each in probes])
        except InputError:
            if "system" not in roles:
                raise
            # If the other turns are rejected too, that is the error to give.
            rendered = self._render([_probed(*each) for each in probes if each[0] != "system"])
        for role in (role for role, probe in probes if probe not in rendered):
            usual = f"leaves out the {role} message, so the model would never see it"
            cause = _LEFT_OUT.get(role, usual)
            raise InputError(f"The chat template of {self.vocabulary.name} {cause}.")

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        return self._tokenize(self._render(self._guarded(messages)))

    def _guarded(self, messages: Sequence[Message]) -> list[Message]:
        """Break each marker in the messages with a nonce, to tell it from the template's own."""

        def guard(text: str) -> str:
            starts = (i for i in range(len(text)) if self._marker.match(text, i))
            cuts = [0, *(start + 1 for start in starts), len(text)]
            return self._nonce.join(text[a:b] for a, b in itertools.pairwise(cuts))

        def within(value: Any) -> Any:
            if isinstance(value, dict):
                return {within(key): within(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [*map(within, value)]
            return guard(value) if isinstance(value, str) and self._marker.search(value) else value

        return [
            (role, json.dumps(within(json.loads(text))) if role in _IN_JSON else within(text))
            for role, text in messages
        ]

    def _tokenize(self, rendered: str) -> list[int]:
        vocabulary = self.vocabulary
        parts = self._marker.split(rendered)
        written = [vocabulary.markers[marker] for marker in parts[1::2]]
        ids = vocabulary.encode(rendered)
        # A normalizer can also make a marker, out of full-width letters for one.
        if self._nonce in rendered or self._controls(ids) != self._controls(written):
            ids = self._as_text(parts[0])
            for marker, gap in zip(parts[1::2], parts[2::2], strict=True):
                ids += self._after_marker(marker, gap)
        if vocabulary.bos_id is not None and ids[:1] != [vocabulary.bos_id]:
            ids.insert(0, vocabulary.bos_id)
        return ids

    def _after_marker(self, marker: str, gap: str) -> list[int]:
        # Some markers swallow the spaces after them, so a harmless gap is read with its marker.
        ids = self.vocabulary.encode(marker + gap)
        if self._nonce in gap or self._controls(ids[1:]):
            return [self.vocabulary.markers[marker], *self._as_text(gap)]
        return ids

    def _as_text(self, text: str) -> list[int]:
        whole = text.replace(self._nonce, "")
        ids = self.vocabulary.encode_plain(whole) if whole else []
        if not self._controls(ids):
            return ids
        if len(whole) == 1:
            return [token for token in ids if token not in self._control_ids]
        middle = len(whole) // 2
        pieces = text.split(self._nonce) if text != whole else [text[:middle], text[middle:]]
        return [token for piece in pieces for token in self._as_text(piece)]

    def _controls(self, ids: Sequence[int]) -> list[int]:
        return [token for token in ids if token in self._control_ids]

    @functools.cached_property
    def _takes_parts(self) -> bool:
        """Some templates, such as Llama Guard 3 1B's, drop content that is not a list of parts."""
        probe = [("user", _PROBE)]
        if _PROBE in self._fill(probe, parts=False):
            return False
        with suppress(InputError):
            return _PROBE in self._fill(probe, parts=True)
        return False

    def _render(self, messages: Sequence[Message]) -> str:
        return self._fill(messages, parts=self._takes_parts)

    def _fill(self, messages: Sequence[Message], *, parts: bool) -> str:
        turns, tools = openai_chat(messages)
        for turn in turns if parts else ():
            turn["content"] = [{"type": "text", "text": turn["content"]}]
        try:
            rendered = compile_template(self.vocabulary.template or "").render(
                messages=turns,
                tools=tools,
                documents=None,
                add_generation_prompt=messages[-1][0] in ("user", "tool_result"),
                enable_thinking=self._thinking,
                strftime_now=TEMPLATE_DATE.strftime,
                **self.vocabulary.named_tokens,
            )
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template of {self.vocabulary.name} rejects this chat: {error}"
            ) from error
        return str(rendered)


def _probed(role: str, probe: str) -> Message:
    """A turn of this role that says nothing but `probe`."""
    # Mistral's templates reject any id that is not nine letters or digits.
    call_id = "call00001"
    if role == "tools":
        nothing = {"type": "object", "properties": {}, "required": []}
        function = {"name": probe, "description": probe, "parameters": nothing}
        return role, json.dumps([{"type": "function", "function": function}])
    if role == "tool_call":
        call = {"id": call_id, "type": "function", "function": {"name": probe, "arguments": {}}}
        return Turn.of({"role": "assistant", "content": "", "tool_calls": [call]})
    if role == "tool_result":
        return Turn.of({"role": "tool", "content": probe, "tool_call_id": call_id, "name": "tool"})
    return role, probe


@functools.lru_cache(maxsize=32)
def compile_template(template: str) -> Template:
    """Compiles a chat template as Transformers does, whose own compiler would import torch."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise
    return environment.from_string(template)


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and prints it unchanged."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_unchanged"), [], [], body).set_lineno(line)

    def _unchanged(self, caller: Any) -> Any:
        return caller()


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
