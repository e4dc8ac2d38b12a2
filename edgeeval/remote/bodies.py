"""Reads what servers send back. They agree on a good answer's shape, and on little else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from edgeeval.protocols import Message

_TOO_LONG = re.compile(
    r"context[ _](?:length|window)|exceeds?[ _](?:the available )?context[ _]size"
    r"|maximum model length|(?:prompt|input) is too long|input length"
    r"|exceeds the maximum number of tokens|`inputs` (?:tokens \+|must have less)",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _](?:filter|policy|management)|data_?inspection", re.IGNORECASE)
_CJK = re.compile("[\u3041-\u30fa\u4e00-\u9fff\uac00-\ud7af]")
_WORD = re.compile(r"[^\W_]+")
# Some servers leave a cached prefix, such as the judge's instructions, out of their count.
_MAYBE_CACHED_TOKENS = 500
_SMALL_CONTEXT = 2048


def at(value: Any, *path: str | int) -> Any:
    """What stands at a path in a JSON value, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def text_of(body: Any) -> str | None:
    content = at(body, "choices", 0, "message", "content")
    if isinstance(content, list):
        parts = [at(part, "text") for part in content if at(part, "type") == "text"]
        content = "".join(part for part in parts if isinstance(part, str))
    # JSON can spell half of a surrogate pair, which could not be stored.
    return content.encode(errors="replace").decode() if isinstance(content, str) else None


def model_names(body: Any) -> list[str]:
    entries = at(body, "data") or body
    ids = [at(entry, "id") for entry in entries] if isinstance(entries, list) else []
    return sorted({name for name in ids if name and isinstance(name, str)})


def complaint(body: Any, chat: Sequence[Message] = ()) -> str:
    """An error's own words, without the request that it may quote."""
    text = " ".join(dict.fromkeys(_words(body, depth=5)))
    for _, sent in chat:
        text = text.replace(sent, "…") if len(sent) > 20 else text
    return text


def _words(value: Any, depth: int) -> list[str]:
    if isinstance(value, dict):
        names = ("error", "detail", "message", "msg", "loc", "param", "code", "type")
        value = [value.get(name) for name in names]
    if isinstance(value, list) and depth:
        return [word for inner in value for word in _words(inner, depth - 1)]
    return [value] if isinstance(value, str) else []


def says_too_long(complaint: str) -> bool:
    return _TOO_LONG.search(complaint) is not None


def is_filtered(body: Any, complaint: str) -> bool:
    """Whether the provider would not let its model read this chat, or answer it."""
    return bool(
        at(body, "choices", 0, "finish_reason") == "content_filter"
        or at(body, "choices", 0, "message", "refusal")
        or _FILTERED.search(complaint)
    )


def was_truncated(body: Any, chat: Sequence[Message]) -> bool:
    """Whether the server read fewer tokens than the chat can have, as Ollama does unasked."""
    read = _count(body, "usage", "prompt_tokens")
    if not read:
        return False
    text = " ".join(text for _, text in chat)
    words, characters = len(_WORD.findall(_CJK.sub(" ", text))), len(_CJK.findall(text))
    # A count that stops at a context's size needs less to be believed.
    if any(abs(read - _SMALL_CONTEXT * 2**doublings) <= 4 for doublings in range(8)):
        return read < 1.1 * words + 0.6 * characters
    fewest = 0.9 * words + 0.4 * characters
    cached = max(
        _count(body, "usage", "prompt_tokens_details", "cached_tokens"),
        _count(body, "usage", "cache_read_input_tokens"),
        _count(body, "timings", "cache_n"),
        _MAYBE_CACHED_TOKENS,
    )
    # No context is tiny, so a tiny count of a chat that fits most contexts comes from a cache.
    return read + cached < fewest and (read >= _MAYBE_CACHED_TOKENS or fewest > _SMALL_CONTEXT)


def _count(body: Any, *path: str) -> int:
    value = at(body, *path)
    return value if isinstance(value, int) and value > 0 else 0
