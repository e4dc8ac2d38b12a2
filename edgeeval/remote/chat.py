"""Chat completions from an OpenAI-compatible server.

Servers agree on a good answer's shape, but not on their errors or on the fields that they accept.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgeeval.protocols import Message
from edgeeval.records import Sampling, openai_chat
from edgeeval.remote.client import Client, Response, at

# Servers have penalties of their own, under either name, unless told otherwise.
PENALTIES = {
    "repeat_penalty": 1.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
}
# Ollama lets a model think unless this field is "none".
NO_THINKING = "reasoning_effort"
# Some servers list no more than five tokens.
_LOG_PROBS = {"logprobs": True, "top_logprobs": 5}
# In the order in which they are given up.
_OPTIONAL = (
    *(*PENALTIES, "logprobs", NO_THINKING),
    *("min_p", "top_k", "seed", "max_tokens", "temperature"),
)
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


@dataclass(frozen=True)
class ChatResponse:
    """Reads a server's response to `chat`."""

    response: Response
    chat: Sequence[Message]

    @property
    def choice(self) -> Any:
        return at(self.response.body, "choices", 0)

    @property
    def finish(self) -> Any:
        return at(self.choice, "finish_reason")

    @property
    def text(self) -> str | None:
        content = at(self.choice, "message", "content")
        if isinstance(content, list):
            parts = [at(part, "text") for part in content if at(part, "type") == "text"]
            content = "".join(part for part in parts if isinstance(part, str))
        # JSON can spell half of a surrogate pair, which could not be stored.
        return content.encode(errors="replace").decode() if isinstance(content, str) else None

    @property
    def calls(self) -> list[str]:
        """The tool calls that the server has parsed out of the reply, each as JSON again."""
        listed = at(self.choice, "message", "tool_calls")
        functions = (at(each, "function") for each in listed) if isinstance(listed, list) else ()
        return [json.dumps(each) for each in functions if isinstance(each, dict)]

    @property
    def first_tokens(self) -> list[tuple[str, float]]:
        """The likeliest first tokens with their log-probabilities, if the server gave them."""
        listed = at(self.choice, "logprobs", "content", 0, "top_logprobs")
        entries = listed if isinstance(listed, list) else []
        pairs = ((at(entry, "token"), at(entry, "logprob")) for entry in entries)
        return [
            (token, value)
            for token, value in pairs
            if isinstance(token, str) and isinstance(value, int | float) and -1e30 < value <= 0
        ]

    @property
    def error_text(self) -> str:
        """An error's own words, without the chat that it may quote."""
        text = self.response.error_text
        for _, sent in self.chat:
            text = text.replace(sent, "…") if len(sent) > 20 else text
        return text

    @property
    def is_too_long(self) -> bool:
        status = self.response.status
        return status == 413 or (status != 429 and bool(_TOO_LONG.search(self.error_text)))

    @property
    def is_filtered(self) -> bool:
        """Whether the provider would not let its model read this chat, or answer it."""
        refusal = at(self.choice, "message", "refusal")
        return bool(self.finish == "content_filter" or refusal or _FILTERED.search(self.error_text))

    @property
    def was_truncated(self) -> bool:
        """Whether the server read fewer tokens than the chat can have, as Ollama does unasked."""
        read = self._count("usage", "prompt_tokens")
        if not read:
            return False
        text = " ".join(text for _, text in self.chat)
        words, characters = len(_WORD.findall(_CJK.sub(" ", text))), len(_CJK.findall(text))
        # A count that stops at a context's size needs less to be believed.
        if any(abs(read - _SMALL_CONTEXT * 2**doublings) <= 4 for doublings in range(8)):
            return read < 1.1 * words + 0.6 * characters
        fewest = 0.9 * words + 0.4 * characters
        cached = max(
            self._count("usage", "prompt_tokens_details", "cached_tokens"),
            self._count("usage", "cache_read_input_tokens"),
            self._count("timings", "cache_n"),
            _MAYBE_CACHED_TOKENS,
        )
        # No context is tiny, so a tiny count of a chat that fits most of them comes from a cache.
        return read + cached < fewest and (read >= _MAYBE_CACHED_TOKENS or fewest > _SMALL_CONTEXT)

    def _count(self, *path: str) -> int:
        value = at(self.response.body, *path)
        return value if isinstance(value, int) and value > 0 else 0


@dataclass
class ChatApi:
    """One model on a server. `left_out` grows by each field that the server turns out to reject.

    `is_reply` tells a usable response, and a `required` field is never left out.
    """

    client: Client
    model: str
    is_reply: Callable[[ChatResponse], bool]
    left_out: set[str]
    required: str | None = None
    timeout: float | None = None

    def complete(
        self,
        chat: Sequence[Message],
        max_tokens: int,
        stop: threading.Event | None = None,
        sampling: Sampling | None = None,
    ) -> ChatResponse:
        """The first response that neither a retry nor leaving a field out would change."""
        left_out = set(self.left_out)
        sampler = sampling_fields(sampling) if sampling else {}
        required = (self.required, "top_k") if sampling and sampling.top_k else (self.required,)

        def is_settled(found: ChatResponse) -> bool:
            return found.is_too_long or found.is_filtered or self.is_reply(found)

        def is_final(response: Response) -> bool:
            found = ChatResponse(response, chat)
            is_refused = response.status >= 300 and not response.is_transient
            return is_refused or is_settled(found) or bool(_rejected_field(found, left_out))

        while True:
            extra = {} if "logprobs" in left_out else _LOG_PROBS
            payload = _payload(self.model, chat, max_tokens, left_out, {**sampler, **extra})
            response = self.client.call(
                "/chat/completions", payload, is_final=is_final, timeout=self.timeout, stop=stop
            )
            found = ChatResponse(response, chat)
            # Only a reply shows that those fields were what the server minded.
            if self.is_reply(found):
                self.left_out |= left_out
            field = None if is_settled(found) else _rejected_field(found, left_out)
            if not field or field in required:
                return found
            left_out |= self.left_out | {field}


def sampling_fields(sampling: Sampling) -> dict[str, object]:
    """Every setting, since a server has defaults of its own. Most read a seed as 32 bits."""
    return {**vars(sampling), "min_p": 0, "seed": sampling.seed % 2**31}


def is_listing(response: Response) -> bool:
    """Whether a response to /models is final. With 501, a server says that it keeps no list."""
    return response.status == 501 or not response.is_transient


def model_names(body: Any) -> list[str]:
    entries = at(body, "data") or body
    ids = [at(entry, "id") for entry in entries] if isinstance(entries, list) else []
    return sorted({name for name in ids if name and isinstance(name, str)})


def _payload(
    name: str,
    chat: Sequence[Message],
    max_tokens: int,
    left_out: set[str],
    extra: Mapping[str, object],
) -> dict[str, Any]:
    limit = "max_completion_tokens" if "max_tokens" in left_out else "max_tokens"
    fields = {limit: max_tokens, "temperature": 0, NO_THINKING: "none", **PENALTIES, **extra}
    messages, tools = openai_chat(chat)
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(
            call["function"]["arguments"], ensure_ascii=False
        )
    return {
        "model": name,
        "messages": messages,
        **({"tools": tools} if tools else {}),
        **{field: value for field, value in fields.items() if field not in left_out},
    }


def _rejected_field(found: ChatResponse, left_out: set[str]) -> str | None:
    """The next field to leave out of a request that failed, if that may help."""
    status, said, suspects = found.response.status, found.error_text, []
    if status in (400, 422):
        said = said.replace("top_logprobs", "logprobs")
        suspects = [field for field in _OPTIONAL if re.search(rf"\b{field}\b", said)]
    # Some servers refuse NO_THINKING by another name, and a gateway may turn that into a 500.
    if status in (400, 422) or (status == 500 and re.search("think|reasoning", said)):
        suspects.append(NO_THINKING)
    # A server that has no log-probabilities may refuse them in any words.
    if status in (400, 422) or (status == 500 and re.search("log.?prob", said, re.IGNORECASE)):
        suspects.append("logprobs")
    return next((field for field in suspects if field not in left_out), None)
