"""Writes a request for a greedy chat completion, less the fields that a server has refused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from edgeeval.protocols import Message

# Servers have penalties of their own, under either name, unless told otherwise.
PENALTIES = {
    "repeat_penalty": 1.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
}
# Ollama lets a model think unless this field is "none".
NO_THINKING = "reasoning_effort"
# In the order in which they are given up.
_OPTIONAL = (*PENALTIES, NO_THINKING, "max_tokens", "temperature")


def payload(
    name: str, chat: Sequence[Message], max_tokens: int, rejected: frozenset[str]
) -> dict[str, Any]:
    limit = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
    fields = {limit: max_tokens, "temperature": 0, NO_THINKING: "none", **PENALTIES}
    return {
        "model": name,
        "messages": [{"role": role, "content": text} for role, text in chat],
        **{field: value for field, value in fields.items() if field not in rejected},
    }


def field_to_drop(status: int, complaint: str, sent: dict[str, Any]) -> str | None:
    """The field to leave out of a request that failed, if that may help."""
    if status in (400, 422):
        named = [field for field in _OPTIONAL if re.search(rf"\b{field}\b", complaint)]
        # Some servers refuse NO_THINKING by another name, and a gateway may turn that into a 500.
        suspects = [*named, NO_THINKING]
    else:
        suspects = (
            [NO_THINKING] if status == 500 and re.search("think|reasoning", complaint) else []
        )
    return next((field for field in suspects if field in sent), None)
