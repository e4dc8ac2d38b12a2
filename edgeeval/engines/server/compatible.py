"""Any other OpenAI-compatible server. It takes the chat as text, and renders it in its own way."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval.engines.server.base import TOO_LONG, ServerSession, ServerSpec
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Request, digest
from edgeeval.remote.chat import (
    NO_THINKING,
    PENALTIES,
    ChatApi,
    ChatResponse,
    is_listing,
    model_names,
)
from edgeeval.remote.client import RESUMES, at

_REPLY_S = 900
_FAILED = ("error", "abort", "cancelled", "function_call")


class CompatibleServer:
    """A `Server` that runs the file that its model's name, or the user, says that it serves."""

    def __init__(self, spec: ServerSpec, names: Sequence[str], thinking: bool) -> None:
        self._spec, self._thinking = spec, thinking
        self._client = client = spec.client
        if spec.model is None and not names:
            raise InputError(
                f"{client.name} lists no model. Check the URL, or add ,model=NAME to --device."
            )
        if not (_is_listed(spec.model, names) if spec.model else len(names) == 1):
            raise InputError(
                f"{client.name} serves: {client.quoted(', '.join(names))}. Name one of them "
                "with ,model=NAME."
            )
        self._model = spec.model or names[0]

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, Session]:
        chosen = self._spec.among(files)
        if self._spec.arm is None:
            # A level within a longer name could be that of any model.
            chosen = {
                label: artifact
                for label, artifact in chosen.items()
                if _stem(self._model) in (label.lower(), _stem(Path(artifact.path).name))
            }
        if len(chosen) != 1:
            raise InputError(
                f"{self._client.name} serves '{self._client.quoted(self._model)}', and that "
                f"name does not say which file it is. Add ,arm=LABEL with one of: "
                f"{', '.join(files)}."
            )
        served = (self._spec, self._model, self._ollama_digest(), self._thinking)
        return {label: CompatibleSession(artifact, *served) for label, artifact in chosen.items()}

    def _ollama_digest(self) -> str | None:
        """On Ollama, a hash of the model's weights, template and settings. None elsewhere."""
        listed = at(self._client.without_version().fetch("/api/tags").body, "models")
        for entry in listed if isinstance(listed, list) else ():
            name, found = at(entry, "name"), at(entry, "digest")
            if isinstance(found, str) and _is_listed(self._model, [name]):
                return found.removeprefix("sha256:")
        return None


class CompatibleSession(ServerSession):
    """Its completions have text and no ids."""

    def __init__(
        self, artifact: Artifact, spec: ServerSpec, model: str, ollama: str | None, thinking: bool
    ) -> None:
        self._client = client = spec.client
        shown, engine = client.quoted(model), "Ollama" if ollama else "OpenAI-compatible server"
        settings = {"model": shown, "template": "server", **({"digest": ollama} if ollama else {})}
        self.served_digest = ollama
        super().__init__(spec.device, engine, artifact.context_length, settings)
        self.key = digest(artifact.sha256 + artifact.variant, self.settings, PENALTIES)
        own_template = Notice("server-own-template", model=shown, host=client.host)
        self.warnings = [own_template, *client.warnings()]
        left_out = {"logprobs", NO_THINKING} if thinking else {"logprobs"}
        self._api = ChatApi(client, model, _is_reply, left_out, "temperature", _REPLY_S)

    def _complete(self, request: Request, stop_ids: frozenset[int]) -> Completion:
        if not request.messages:
            raise ValueError("This server takes no ids, and the request has no messages.")
        found = self._api.complete(request.messages, request.max_tokens, sampling=request.sampling)
        self._require_same_model()
        if found.is_too_long or found.was_truncated:
            return TOO_LONG
        if found.finish == "content_filter":
            raise EdgeEvalError(
                f"{self._client.name} withheld a reply, so what the model said cannot be judged. "
                f"Turn its content filter off. {RESUMES}"
            )
        if not _is_reply(found):
            raise self._client.no_reply(found.response)
        return Completion((), "length" if found.finish == "length" else "stop", _text(found))

    def _require_same_model(self) -> None:
        """Many servers answer with whatever they have loaded, whichever model is asked for."""
        listed = self._client.call("/models", is_final=is_listing)
        if not _is_listed(self._api.model, model_names(listed.body)):
            raise EdgeEvalError(
                f"{self._client.name} no longer serves '{self.settings['model']}'. Start it as it "
                f"was. {RESUMES}"
            )


def _is_listed(model: str, names: Sequence[str]) -> bool:
    return not names or model in names or f"{model}:latest" in names


def _stem(name: str) -> str:
    return re.split(r"[/\\]", name.lower())[-1].removesuffix(":latest").removesuffix(".gguf")


def _is_reply(found: ChatResponse) -> bool:
    response = found.response
    if found.finish == "tool_calls" and not found.calls:
        return False
    failed = response.status != 200 or found.finish in _FAILED or at(response.body, "error")
    return not failed and _text(found) is not None


def _text(found: ChatResponse) -> str | None:
    message = at(found.choice, "message")
    if found.calls:
        calls = (f"<tool_call>\n{call}\n</tool_call>" for call in found.calls)
        return "\n".join(filter(None, [found.text, *calls]))
    if not found.text and isinstance(refusal := at(message, "refusal"), str):
        return refusal.encode(errors="replace").decode()
    # A model that wrote nothing, or only thought, has a null content on some servers.
    if found.text is None and found.finish in ("stop", "length") and message:
        return ""
    return found.text
