"""llama-server's own API: decoding of token ids, and a check of the served model."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.engines.gguf import llama
from edgeeval.engines.server.base import TOO_LONG, ServerSession, ServerSpec
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Device, Request, Sampling, Timing, Trial, digest
from edgeeval.remote.chat import sampling_fields
from edgeeval.remote.client import RESUMES, Client, Response, at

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
class _Tokens:
    """The tokens of one call, with the time to the first of them and from there to the last."""

    ids: list[int]
    prompt_s: float
    decode_s: float


class LlamaSession(ServerSession):
    """Decodes through /completion, with the host's rules for stopping."""

    _client: Client
    _parser: str | None = None

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        timed = [self._decode(each, stop_ids)[1] for each in requests if self._has_room(each)]
        return Trial(tuple(timing for timing in timed if timing)[1:])

    def _require_same_model(self) -> None:
        """Raises if the server is no longer the one that was checked."""

    def _complete(self, request: Request, stop_ids: frozenset[int]) -> Completion:
        return self._decode(request, stop_ids)[0]

    def _decode(
        self, request: Request, stop_ids: frozenset[int]
    ) -> tuple[Completion, Timing | None]:
        ids: list[int] = []
        waits, steps, decode_s = [], 0, 0.0
        # The server also stops at end tokens and stop words of its own, and is then asked again.
        while (left := request.max_tokens - len(ids)) > 0 and stop_ids.isdisjoint(ids):
            made = self._continue([*request.ids, *ids], left, _sampler(request.sampling, len(ids)))
            if made is None:
                return TOO_LONG, None
            ends = (count for count, token in enumerate(made.ids, 1) if token in stop_ids)
            kept = min(next(ends, len(made.ids)), left)
            ids += made.ids[:kept]
            waits.append(made.prompt_s)
            steps += kept - 1
            decode_s += made.decode_s * (kept - 1) / max(len(made.ids) - 1, 1)
        timing = Timing(len(request.ids), waits[0], steps, decode_s) if waits else None
        if stop_ids.isdisjoint(ids):
            return Completion(tuple(ids), "length"), timing
        return Completion(tuple(ids[:-1]), "stop"), timing

    def _continue(
        self, prompt: list[int], limit: int, sampler: Mapping[str, object]
    ) -> _Tokens | None:
        """Up to `limit` more tokens, or None where the server had no room for them."""
        payload = {**sampler, "prompt": prompt, "n_predict": limit, "return_tokens": True}
        response = self._post(payload)
        if _is_unparsed(response):
            self._parser = _NO_PARSER
            response = self._post(payload)
        # After the answer, so that it also catches a server that was replaced between two calls.
        self._require_same_model()
        body = response.body
        if at(body, "error", "type") == "exceed_context_size_error":
            return None
        if (made := _read_tokens(response)) is None:
            raise self._client.no_reply(response)
        if at(body, "generation_settings", "grammar"):
            raise InputError(
                f"{self._client.name} holds every reply to a grammar. Start it without --grammar "
                "or --json-schema."
            )
        # A reply that just fills the context is also marked as truncated.
        was_cut = at(body, "truncated") and len(made.ids) < limit
        return None if was_cut or at(body, "tokens_evaluated") != len(prompt) else made

    def _post(self, payload: dict[str, object]) -> Response:
        return self._client.call(
            "/completion",
            payload | ({"chat_parser": self._parser} if self._parser else {}),
            timeout=_REPLY_S,
            heartbeat="/health",
            is_final=lambda response: (
                not response.is_transient or (_is_unparsed(response) and not self._parser)
            ),
        )


def _sampler(sampling: Sampling | None, position: int) -> dict[str, object]:
    """A reply that is taken up again at `position` must not repeat its first random numbers."""
    if sampling is None:
        return SAMPLING
    own = sampling_fields(dataclasses.replace(sampling, seed=sampling.seed + position))
    return {**SAMPLING, **own, "samplers": ["temperature", "top_k", "top_p"]}


def _is_unparsed(response: Response) -> bool:
    return response.status == 500 and "Failed to parse input" in response.error_text


def _read_tokens(response: Response) -> _Tokens | None:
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
        return _Tokens(ids, times[0] / 1000, times[1] / 1000)
    return None


@dataclass(frozen=True)
class Shape:
    """The sizes that a server reports of its weights. It reports no hash."""

    parameters: int
    tensor_bytes: int
    vocabulary: int
    width: int

    def __str__(self) -> str:
        return (
            f"{self.parameters:,} parameters in {self.tensor_bytes:,} bytes, "
            f"vocabulary {self.vocabulary:,}, width {self.width:,}"
        )

    def fits(self, file: Shape) -> bool:
        # A model that also reads images reports its input's width, a multiple of its own.
        return (
            (self.parameters, self.tensor_bytes) == (file.parameters, file.tensor_bytes)
            and self.vocabulary == file.vocabulary
            and self.width % (file.width or 1) == 0
        )


@dataclass(frozen=True)
class ServedModel:
    """`file` is the GGUF's name on the server, and `context` the tokens that one request gets."""

    name: str
    file: str
    shape: Shape
    context: int
    build: str

    def __str__(self) -> str:
        return f"{self.file} ({self.shape})"


class LlamaServer:
    """A `Server` that the user started. It runs the one file that it has loaded."""

    def __init__(self, spec: ServerSpec, client: Client) -> None:
        self._spec, self._client, self._served = spec, client, _served_model(client)
        if spec.model not in (None, self._served.name, self._served.file):
            raise InputError(
                f"{client.name} serves {self._served.name}, which is not what ,model= names."
            )

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, Session]:
        served, name = self._served, self._client.name
        wanted = self._spec.among(files)
        shapes = {label: _shape_of(artifact) for label, artifact in wanted.items()}
        fitting = {label: wanted[label] for label in wanted if served.shape.fits(shapes[label])}
        if not fitting:
            listed = "; ".join(f"{label} ({shape})" for label, shape in shapes.items())
            raise InputError(
                f"{name} serves {served}, but this run wants one of: {listed or 'no GGUF file'}. "
                "Start it on one of those files, or add its file with --candidate."
            )
        named = {label: a for label, a in fitting.items() if Path(a.path).name == served.file}
        chosen = named or fitting
        if len({artifact.sha256 for artifact in chosen.values()}) > 1:
            raise InputError(
                f"{name} serves {served}, which could be any of {', '.join(chosen)}. "
                "Say which with ,arm=LABEL."
            )
        return {
            label: ServedSession(artifact, self._client, served, self._spec.device, tokens)
            for label, artifact in chosen.items()
        }


class ServedSession(LlamaSession):
    """A file on the user's llama-server, whose shape is checked again after every reply."""

    def __init__(
        self, artifact: Artifact, client: Client, served: ServedModel, device: Device, tokens: int
    ) -> None:
        context = min(served.context, artifact.context_length)
        file = {"file": served.file, **dataclasses.asdict(served.shape)}
        engine = f"llama-server {served.build}"
        super().__init__(device, engine, context, {"context": context, "served": file})
        self._client, self._served = client, served
        self.key = digest(artifact.sha256 + artifact.variant, self.settings, SAMPLING)
        self.warnings = client.warnings()
        if served.context < min(tokens, artifact.context_length):
            sizes = {"context": served.context, "needed": tokens}
            self.warnings.append(Notice("server-context-short", host=client.host, **sizes))

    def _require_same_model(self) -> None:
        if (now := _served_model(self._client)) != self._served:
            before, after = (
                f"{served} on build {served.build} with a context of {served.context:,}"
                for served in (self._served, now)
            )
            raise EdgeEvalError(
                f"{self._client.name} served {before}, and now serves {after}. Start it as it was. "
                f"{RESUMES}"
            )


def _shape_of(artifact: Artifact) -> Shape:
    parameters = sum(artifact.tensor_types.values())
    tensor_bytes = round(artifact.bits_per_weight * parameters / 8)
    vocabulary = _vocabulary_size(artifact.path, artifact.sha256)
    return Shape(parameters, tensor_bytes, vocabulary, artifact.width)


@functools.cache
def _vocabulary_size(path: str, sha256: str) -> int:
    """`sha256` is there for the cache, since a path can hold another file later."""
    library, model = llama.library(), llama.load_model(Path(path), vocab_only=True)
    try:
        return int(library.llama_vocab_n_tokens(library.llama_model_get_vocab(model)))
    finally:
        library.llama_model_free(model)


def reported_shape(models: Any) -> Shape | None:
    """Reads the answer to /v1/models. None unless it is a llama-server's, with one model."""
    names = ("n_params", "size", "n_vocab", "n_embd")
    values = [at(models, "data", 0, "meta", name) for name in names]
    if all(isinstance(value, int) for value in values) and len(models["data"]) == 1:
        return Shape(*values)
    return None


def _served_model(client: Client) -> ServedModel:
    models, props = client.call("/v1/models").body, client.call("/props").body
    shape, context = reported_shape(models), at(props, "default_generation_settings", "n_ctx")
    if shape is None or not isinstance(context, int):
        raise InputError(f"{client.name} does not describe its model as a llama-server does.")
    adapters = client.call("/lora-adapters").body
    if isinstance(adapters, list) and any(at(adapter, "scale") for adapter in adapters):
        raise InputError(
            f"{client.name} applies a LoRA adapter, so its replies are not those of the GGUF file. "
            "Start it without --lora, or merge the adapter into the model."
        )
    name = str(at(models, "data", 0, "id"))
    file = re.split(r"[/\\]", str(at(props, "model_path") or name))[-1]
    quoted = client.quoted
    build = quoted(str(at(props, "build_info") or "of an unknown build"))
    return ServedModel(quoted(name), quoted(file), shape, context, build)
