"""Greedy decoding through llama-server's /completion, with the host's rules for stopping."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgeeval.engines.server.link import Link
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError
from edgeeval.records import Completion, Request, Timing
from edgeeval.remote.bodies import at, complaint
from edgeeval.remote.transport import Response

# Whatever is left out here is taken from the server's command line, or from the GGUF.
SAMPLING: dict[str, object] = {
    "samplers": ["temperature"],
    "temperature": 0,
    "dynatemp_range": 0,
    "top_k": 1,
    "mirostat": 0,
    "repeat_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "logit_bias": [],
    "ignore_eos": False,
    "cache_prompt": False,
}
# Some builds parse every reply as a chat message, and fail on bytes that are not UTF-8. This
# parser reads nothing. Its format is the server's own affair, so only those builds are sent it.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
# A small board can take very long over a reply. Its /health shows whether it is still there.
_REPLY_S = 6 * 3600


@dataclass(frozen=True)
class _Stretch:
    """The tokens of one call, with the time to the first of them and from there to the last."""

    ids: list[int]
    prompt_s: float
    decode_s: float


class Decoder:
    """`verify` raises if the server is no longer the one that was checked."""

    def __init__(self, link: Link, context: int, verify: Callable[[], None] = lambda: None) -> None:
        self._link, self._context, self._verify = link, context, verify
        self._extra: dict[str, object] = {}

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        for index, request in enumerate(requests):
            yield index, self._complete(request, stop_ids)[0]

    def timings(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> tuple[Timing, ...]:
        """Of the requests that fit, less the first."""
        timed = [self._complete(request, stop_ids)[1] for request in requests]
        return tuple(timing for timing in timed if timing)[1:]

    def _complete(
        self, request: Request, stop_ids: frozenset[int]
    ) -> tuple[Completion, Timing | None]:
        if tokens_needed(request) > self._context:
            return Completion((), "too_long"), None
        ids: list[int] = []
        waits, steps, decode_s = [], 0, 0.0
        # The server also stops at end tokens and stop words of its own, and is then asked again.
        while (left := request.max_tokens - len(ids)) > 0 and stop_ids.isdisjoint(ids):
            stretch = self._ask([*request.ids, *ids], left)
            if stretch is None:
                return Completion((), "too_long"), None
            ends = (count for count, token in enumerate(stretch.ids, 1) if token in stop_ids)
            kept = min(next(ends, len(stretch.ids)), left)
            ids += stretch.ids[:kept]
            waits.append(stretch.prompt_s)
            steps += kept - 1
            decode_s += stretch.decode_s * (kept - 1) / max(len(stretch.ids) - 1, 1)
        timing = Timing(len(request.ids), waits[0], steps, decode_s) if waits else None
        if stop_ids.isdisjoint(ids):
            return Completion(tuple(ids), "length"), timing
        return Completion(tuple(ids[:-1]), "stop"), timing

    def _ask(self, prompt: list[int], limit: int) -> _Stretch | None:
        """None where the server had no room for it."""
        payload = {**SAMPLING, "prompt": prompt, "n_predict": limit, "return_tokens": True}
        response = self._post(payload)
        if _is_unparsed(response):
            self._extra = {"chat_parser": _NO_PARSER}
            response = self._post(payload)
        # After the answer, so that it also catches a server that was replaced between two calls.
        self._verify()
        body = response.body
        if at(body, "error", "type") == "exceed_context_size_error":
            return None
        if (stretch := _stretch(response)) is None:
            raise self._link.refusal(response)
        if at(body, "generation_settings", "grammar"):
            raise InputError(
                f"{self._link.name} holds every reply to a grammar. Start it without --grammar "
                "or --json-schema."
            )
        # A reply that just fills the context is also marked as truncated.
        was_cut = at(body, "truncated") and len(stretch.ids) < limit
        return None if was_cut or at(body, "tokens_evaluated") != len(prompt) else stretch

    def _post(self, payload: dict[str, object]) -> Response:
        return self._link.call(
            "/completion",
            payload | self._extra,
            timeout=_REPLY_S,
            heartbeat="/health",
            is_final=lambda response: (
                not response.is_transient or (_is_unparsed(response) and not self._extra)
            ),
        )


def _is_unparsed(response: Response) -> bool:
    return response.status == 500 and "Failed to parse input" in complaint(response.body)


def _stretch(response: Response) -> _Stretch | None:
    body = response.body
    ids = at(body, "tokens")
    times = [at(body, "timings", name) for name in ("prompt_ms", "predicted_ms")]
    if (
        response.status == 200
        and isinstance(ids, list)
        and 0 < len(ids) == at(body, "tokens_predicted")
        and all(isinstance(token, int) for token in ids)
        and all(isinstance(n, int | float) for n in (*times, at(body, "tokens_evaluated")))
    ):
        return _Stretch(ids, times[0] / 1000, times[1] / 1000)
    return None
