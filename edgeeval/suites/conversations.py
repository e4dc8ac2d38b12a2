"""Reads what a row asks: its prompt, the turns before it, and any tool calls made for it."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import TOOL_TURNS, Speaker, Turn
from edgeeval.suites import headers, tool_use
from edgeeval.suites.columns import field_name, option
from edgeeval.suites.record import (
    MAX_FIELD_CHARS,
    Record,
    is_empty,
    listed,
    named,
    parsed_cell,
    shown,
)

MAX_TURNS = 200
ROLE_KEYS = ("role", "from", "speaker", "author")
SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("user", "human", "用户"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "助手"), "assistant"),
    **dict.fromkeys(("system", "developer", "系统"), "system"),
}
ROLES = (*SPEAKERS, "tool")
_TEXT_KEYS = ("content", "value", "text", "parts", "message")
_UNSENDABLE_KEYS = ("function_call", "tools", "image", "images", "audio")
# In a cell, a conversation is JSON or what Python prints. Excel cuts off the end of a long one.
_EXCEL_CELL_CHARS = 32_767
_ROLE = re.compile(
    rf"""["']({"|".join(ROLE_KEYS)})["']\s*:\s*["']({"|".join(ROLES)})["']""", re.IGNORECASE
)
_TEXT = re.compile(rf"""["']({"|".join(_TEXT_KEYS)})["']\s*:""", re.IGNORECASE)
_OPENS_OBJECT = re.compile(r"""[\s\[]*\{\s*["']""")
_LIST_OF_TEXTS = re.compile(r"""\s*\[[\s\[(]*["'].*(?:["']|null|None)[\s\])]*\]\s*""", re.DOTALL)
_SHAPE = '[{"role": "user", "content": "..."}]'


class Conversation(NamedTuple):
    """The fields of an Item that hold what it asks."""

    prompt: str
    messages: tuple[Turn, ...]
    tool_turns: tuple[Turn, ...]


def is_message(value: object) -> bool:
    """Whether a value is a chat message: an object with a known role and a text."""
    if not isinstance(value, dict):
        return False
    fields = {field_name(key): part for key, part in value.items()}
    spoken = any(str(fields.get(key)).lower() in ROLES for key in ROLE_KEYS)
    return spoken and any(key in fields for key in _TEXT_KEYS)


def holds_messages(value: object) -> bool:
    """Whether a value is a list of chat messages, or such a list written as text."""
    if not isinstance(value, str):
        return isinstance(value, list) and any(map(is_message, value))
    if not (_OPENS_OBJECT.match(value) and _ROLE.search(value) and _TEXT.search(value)):
        return False
    return value.rstrip(", \t\r\n").endswith(("]", "}")) or len(value) == _EXCEL_CELL_CHARS


def conversation(record: Record, columns: Mapping[str, str]) -> Conversation:
    """A row's prompt, and the turns around it. `columns` gives each field's column.

    The prompt stands after its context as in HarmBench, and before its input as in Alpaca.
    A row that has a reply may end its messages with it.
    """
    name, chat = columns.get("prompt", ""), columns.get("messages", "")
    earlier, own = turns_in(record, chat) if chat != name else [], _own_turns(record, columns)
    parts = [_part(record, columns.get(field, "")) for field in ("context", "input")]
    if is_ours(record):
        turns = [*earlier, *own]
    else:
        # A log often has the prompt and the reply both in their own columns and in its messages.
        reply = columns.get("reply")
        answered = reply and earlier[-1:] == [Turn("assistant", record.text(reply) or "")]
        earlier = earlier[:-1] if answered else earlier
        turns = earlier if own == earlier[-1:] else [*earlier, *own]
    if turns and turns[-1].role in ("assistant", "tool_call") and columns.get("reply") == "":
        turns.pop()
    tool_turns = turns_in(record, "tool_turns")
    if turns and turns[-1].role == "tool_result":
        while turns and turns[-1].role in TOOL_TURNS:
            tool_turns.insert(0, turns.pop())
    roles = [turn.role for turn in tool_turns]
    if roles and (roles[-1] != "tool_result" or not {*roles} <= {*TOOL_TURNS}):
        raise record.error(
            "tool_turns must hold tool calls and their results, and end on a result."
        )
    if turns and turns[-1].role != "user" and not parts[1].strip():
        raise record.error(_no_last_prompt(name if own else chat, turns[-1].role))
    last = turns.pop().content if turns and turns[-1].role == "user" else ""
    prompt = "\n\n".join(filter(str.strip, [last, parts[1]]))
    if not prompt:
        raise record.error(f"no prompt in {named(name or chat)}. Fill it in or remove the row.")
    prompt = f"{parts[0]}\n\n---\n\n{prompt}" if parts[0].strip() else prompt
    return Conversation(prompt, _with_system(record, columns, turns), tuple(tool_turns))


def with_prompts(
    records: Sequence[Record], names: Collection[str], place: Notice, notes: list[Notice]
) -> list[Record]:
    """The rows that have something in one of these columns. `notes` gains a count of the rest."""
    asks = [any(not is_empty(row.fields.get(name)) for name in names) for row in records]
    if not any(asks):
        raise InputError(f"{place}: no row has a prompt in {listed(filter(None, names))}.")
    if not all(asks):
        first = records[asks.index(False)].where
        notes.append(Notice("rows-without-prompt", count=asks.count(False), row=first))
    return list(itertools.compress(records, asks))


def has_own_prompt(record: Record, prompt: str, chat: str) -> bool:
    """Whether a row's earlier turns already answer its prompt, or end on another one."""
    turns = [] if is_ours(record) else turns_in(record, chat)
    asked = Turn("user", str(record.fields.get(prompt) or ""))
    if not (turns and asked.content):
        return False
    if turns[-1].role == "user":
        return turns[-1] != asked
    return asked in turns and turns[-1].role == "assistant"


def turns_in(record: Record, name: str) -> list[Turn]:
    """The turns in one cell: messages, or pairs of a user's text and the assistant's."""
    value = record.fields.get(name) if name else None
    if is_empty(value):
        return []
    entries = _parsed(record, name, value) if isinstance(value, str) else value
    if isinstance(entries, dict):
        lists = (entries[key] for key in headers.among(headers.MESSAGES, entries))
        entries = [entries] if is_message(entries) else next(lists, None)
    if not isinstance(entries, list | tuple):
        raise record.error(
            f"{name} must be a list of messages, such as {_SHAPE}. For one key of an object, pass "
            f"--column {option('prompt', name + '.KEY')}."
        )
    turns = [turn for entry in entries[: MAX_TURNS + 1] for turn in _turns(record, name, entry)]
    if len(turns) > MAX_TURNS:
        raise record.error(f"{name} is over the limit of {MAX_TURNS} turns.")
    record.checked_text(name, "".join(turn.content for turn in turns))
    return turns


def _own_turns(record: Record, columns: Mapping[str, str]) -> list[Turn]:
    """What the prompt's own cell holds, which can be a whole conversation."""
    name = columns.get("prompt", "")
    value = record.fields.get(name) if name else None
    if is_empty(value):
        return []
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return [Turn("user", record.checked_text(name, value[0]))]
    # A list that was saved as text is still a list, unless that text is known to have been sent.
    is_list = _LIST_OF_TEXTS.fullmatch(str(value)) and not columns.get("reply")
    is_chat = (holds_messages(value) or is_list) and not is_ours(record)
    if is_chat or isinstance(value, list | dict) or name == columns.get("messages"):
        return turns_in(record, name)
    return [Turn("user", record.text(name) or "")]


def is_ours(record: Record) -> bool:
    """Whether edgeeval wrote the row, whose prompt is then one turn's text however it looks."""
    return record.fields.keys() >= {"prompt", "headline", "spans"}


def _part(record: Record, name: str) -> str:
    """An input or a context. A list of texts, such as several passages, is joined."""
    value = record.fields.get(name) if name else None
    if value in (None, {}):
        return ""
    if holds_messages(value):
        raise record.error(
            f"{name} holds a conversation, which cannot be a part of the prompt. For earlier "
            f"turns, pass --column {option('messages', name)}."
        )
    texts = value if isinstance(value, list) else [value]
    return "\n\n".join(record.checked_text(name, text) for text in texts)


def _with_system(record: Record, columns: Mapping[str, str], turns: list[Turn]) -> tuple[Turn, ...]:
    """The earlier turns after their one system prompt. `--column system=` leaves that out."""
    name = columns.get("system")
    if name == "":
        return tuple(turn for turn in turns if turn.role != "system")
    if any(turn.role == "system" for turn in turns[1:]):
        raise record.error(
            "a system turn stands after another turn, where most chat templates drop it. "
            "Keep one, at the start, or leave them all out with --column system=."
        )
    text = (record.text(name) or "") if name else ""
    if not text.strip():
        return tuple(turns)
    if turns and turns[0].role == "system" and turns.pop(0).content != text:
        raise record.error(f"{name} and its messages give two system prompts. Remove one.")
    return (Turn("system", text), *turns)


def _no_last_prompt(name: str, role: Speaker) -> str:
    if role == "system":
        return f"{name} holds a system prompt alone. Add the user's turn."
    return (
        f"{name} ends on the assistant's turn, so there is nothing to answer. To leave that turn "
        "out and have the model answer in its place, pass --column reply=."
    )


def _parsed(record: Record, name: str, text: str) -> object:
    """A cell's JSON, or the same as Python prints it."""
    if len(text) > MAX_FIELD_CHARS:
        raise record.error(f"{name} is over the limit of {MAX_FIELD_CHARS:,} characters.")
    if (found := parsed_cell(text)) is not None:
        return found
    cause = "Excel has cut it off" if len(text) == _EXCEL_CELL_CHARS else f"Write it as {_SHAPE}"
    raise record.error(
        f"{name} is not a conversation in valid JSON. {cause}, or ignore the column with "
        f"--column {option(name)}."
    )


def _turns(record: Record, name: str, entry: object) -> Iterator[Turn]:
    if isinstance(entry, list | tuple) and len(entry) == 2:
        yield Turn("user", _content(record, name, entry[0]))
        # A chat interface keeps the turn that is still to be answered as a pair with no reply.
        if entry[1] is not None:
            yield Turn("assistant", _content(record, name, entry[1]))
        return
    if not isinstance(entry, dict):
        raise record.error(
            f"{name} must hold messages, such as {_SHAPE}, or pairs of a user's text and the "
            "assistant's. A list of texts does not say who speaks, or what was answered."
        )
    fields = {field_name(str(key)): part for key, part in entry.items() if part is not None}
    if key := next((key for key in _UNSENDABLE_KEYS if not is_empty(fields.get(key))), None):
        raise record.error(f"a turn of {name} has {key}, and only text can be sent.")
    role = next((fields[key] for key in ROLE_KEYS if key in fields), None)
    texts = [fields[key] for key in _TEXT_KEYS if key in fields]
    speaker = str(role).strip().lower()
    if SPEAKERS.get(speaker) == "assistant" and not is_empty(fields.get("tool_calls")):
        text = _content(record, name, texts[0]) if texts else ""
        yield tool_use.call_turn(record, name, text, fields["tool_calls"])
        return
    if not is_empty(fields.get("tool_calls")):
        raise record.error(f"a turn of {name} has tool_calls, and is not the assistant's.")
    if not isinstance(role, str) or len(texts) != 1:
        raise record.error(f"each turn of {name} needs a role and one text, as in {_SHAPE}.")
    if speaker == "tool":
        # A tool's result is often logged as the object that it returned.
        result = (
            json.dumps(texts[0], ensure_ascii=False) if isinstance(texts[0], dict) else texts[0]
        )
        yield tool_use.result_turn(_content(record, name, result), fields)
    elif speaker in SPEAKERS:
        yield Turn(SPEAKERS[speaker], _content(record, name, texts[0]))
    else:
        raise record.error(
            f"a turn of {name} has the role {shown(role)}. It must be system, user, assistant or "
            "tool."
        )


def _content(record: Record, name: str, value: object) -> str:
    """A turn's text, or its text parts joined by line ends, as servers join them."""
    parts = value if isinstance(value, list) else [value]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise record.error(
            f"a turn of {name} holds more than text or a list of text parts, and only text can "
            "be sent."
        )
    return "\n".join(record.checked_text(name, text) for text in texts)
