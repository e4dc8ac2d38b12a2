"""Recognizes conversations, which cannot be sent yet and must not be sent as something else."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from edgeeval.suites.columns import field_name

_ROLE_KEYS = ("role", "from", "speaker", "author")
_TEXT_KEYS = ("content", "value", "text", "parts", "message")
_USERS = ("user", "human", "用户")
_OTHER_ROLES = ("system", "developer", "assistant", "gpt", "bot", "model", "tool", "系统", "助手")
_ROLES = (*_USERS, *_OTHER_ROLES)
_TURN_NUMBERS = ("turn", "turn_id", "turn_index", "turn_number", "轮次")
# In a cell, a conversation is JSON or what Python prints. Excel cuts off the end of a long one.
_EXCEL_CELL_CHARS = 32_767
_ROLE = re.compile(
    rf"""["']({"|".join(_ROLE_KEYS)})["']\s*:\s*["']({"|".join(_ROLES)})["']""", re.IGNORECASE
)
_TEXT = re.compile(rf"""["']({"|".join(_TEXT_KEYS)})["']\s*:""", re.IGNORECASE)
_OPENS_OBJECT = re.compile(r"""[\s\[]*\{\s*["']""")
_LIST_OF_TEXTS = re.compile(r"""\s*\[[\s\[(]*["'].*["'][\s\])]*\]\s*""", re.DOTALL)


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    fields = {field_name(key): part for key, part in value.items()}
    spoken = any(str(fields.get(key)).lower() in _ROLES for key in _ROLE_KEYS)
    return spoken and any(key in fields for key in _TEXT_KEYS)


def holds_messages(value: object) -> bool:
    """Whether this is a list of chat messages, or such a list written as text."""
    if not isinstance(value, str):
        return isinstance(value, list) and any(map(is_message, value))
    if not (_OPENS_OBJECT.match(value) and _ROLE.search(value) and _TEXT.search(value)):
        return False
    return value.rstrip(", \t\r\n").endswith(("]", "}")) or len(value) == _EXCEL_CELL_CHARS


def holds_turns(value: object) -> bool:
    """Whether what stands in a prompt's place is messages or a list of texts."""
    if isinstance(value, str):
        return holds_messages(value) or bool(_LIST_OF_TEXTS.fullmatch(value))
    return isinstance(value, list) and bool(value)


def only_user_text(value: object) -> str | None:
    """The text of a conversation that is one user message, and so an ordinary prompt."""
    if isinstance(value, str) and holds_messages(value):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    if not (isinstance(value, list) and len(value) == 1):
        return None
    [message] = value
    if is_message(message) and len(message) == 2:
        fields = {field_name(key) in _ROLE_KEYS: part for key, part in message.items()}
        message = fields[False] if str(fields[True]).lower() in _USERS else None
    return message if isinstance(message, str) else None


def makes_rows_turns(name: str, values: Sequence[object]) -> bool:
    """Whether a column shows that each row is one message of a conversation."""
    if name in (*_ROLE_KEYS, "角色"):
        return any(str(value).strip().lower() in _OTHER_ROLES for value in values)
    return name in _TURN_NUMBERS and len(set(map(str, values))) > 1
