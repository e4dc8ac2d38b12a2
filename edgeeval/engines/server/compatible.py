"""Any other OpenAI-compatible server. It takes the chat as text, and renders it in its own way."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeeval.engines.server.link import Link
from edgeeval.engines.server.spec import ServerSpec
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Device, Finish, Request, digest
from edgeeval.remote import RESUMES, bodies, chats
from edgeeval.remote.transport import Response

_REPLY_S = 900
_FAILED = ("error", "abort", "cancelled", "tool_calls", "function_call")


class CompatibleServer:
    """A `Server` that runs the file that its model's name, or the user, says that it serves."""

    def __init__(
        self, spec: ServerSpec, link: Link, device: Device, models: Any, thinking: bool
    ) -> None:
        self._spec, self._link, self._thinking = spec, link, thinking
        self.device = device
        names = bodies.model_names(models)
        if spec.model is None and not names:
            raise InputError(
                f"{link.name} lists no model. Check the URL, or add ,model=NAME to --device."
            )
        if not (_is_listed(spec.model, names) if spec.model else len(names) == 1):
            raise InputError(
                f"{link.name} serves: {link.endpoint.quoted(', '.join(names))}. Name one of them "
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
                f"{self._link.name} serves '{self._link.endpoint.quoted(self._model)}', and that "
                f"name does not say which file it is. Add ,arm=LABEL with one of: "
                f"{', '.join(files)}."
            )
        return {
            label: CompatibleSession(artifact, self._link, self._model, self.device, self._thinking)
            for label, artifact in chosen.items()
        }


class CompatibleSession:
    """A `Session` whose completions have text and no ids."""

    verified = False
    fits: bool | None = None

    def __init__(
        self, artifact: Artifact, link: Link, model: str, device: Device, thinking: bool
    ) -> None:
        self._link, self._model = link, model
        self._left_out = frozenset([chats.NO_THINKING] if thinking else [])
        shown = link.endpoint.quoted(model)
        self.device = device
        self.engine = "OpenAI-compatible server"
        self.context_length = artifact.context_length
        self.settings: dict[str, object] = {
            "engine": self.engine,
            "device": device.kind,
            "schedule": "single",
            "model": shown,
            "template": "server",
        }
        self.key = digest(artifact.sha256, self.settings, chats.PENALTIES)
        self.warnings = [
            Notice("server-own-template", model=shown, host=link.endpoint.host),
            *link.endpoint.warnings(),
        ]

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        for index, request in enumerate(requests):
            fits = tokens_needed(request) <= self.context_length
            yield index, self._complete(request) if fits else Completion((), "too_long")

    def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[float]:
        raise InputError(f"{self.device.name} cannot score given tokens.")

    def close(self) -> None:
        pass

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> None:
        """It gives no timings, and ours would be the network's as much as the device's."""

    def _complete(self, request: Request) -> Completion:
        chat = request.messages
        if not chat:
            raise ValueError("This server takes no ids, and the request has no messages.")
        left_out = self._left_out
        while True:
            payload = chats.payload(self._model, chat, request.max_tokens, left_out)
            is_final = functools.partial(_is_final, payload)
            response = self._link.call(
                "/chat/completions", payload, timeout=_REPLY_S, is_final=is_final
            )
            complaint = bodies.complaint(response.body, chat)
            field = chats.field_to_drop(response.status, complaint, payload)
            if _is_too_long(response) or not field or field == "temperature":
                break
            left_out |= {field}
        self._verify()
        if _is_too_long(response) or bodies.was_truncated(response.body, chat):
            return Completion((), "too_long")
        if bodies.at(response.body, "choices", 0, "finish_reason") == "content_filter":
            raise EdgeEvalError(
                f"{self._link.name} withheld a reply, so what the model said cannot be judged. "
                f"Turn its content filter off. {RESUMES}"
            )
        if (reply := _reply(response)) is None:
            raise self._link.refusal(response)
        # Only a reply shows that those fields were what the server minded.
        self._left_out = left_out
        return Completion((), reply[1], reply[0])

    def _verify(self) -> None:
        """Many servers answer with whatever they have loaded, whichever model is asked for."""
        listed = self._link.call(
            "/models", is_final=lambda r: r.status == 501 or not r.is_transient
        )
        if not _is_listed(self._model, bodies.model_names(listed.body)):
            raise EdgeEvalError(
                f"{self._link.name} no longer serves '{self.settings['model']}'. Start it as it "
                f"was. {RESUMES}"
            )


def _is_listed(model: str, names: Sequence[str]) -> bool:
    return not names or model in names or f"{model}:latest" in names


def _stem(name: str) -> str:
    return re.split(r"[/\\]", name.lower())[-1].removesuffix(":latest").removesuffix(".gguf")


def _is_too_long(response: Response) -> bool:
    said = bodies.says_too_long(bodies.complaint(response.body))
    return response.status == 413 or (said and response.status != 429)


def _is_final(sent: dict[str, Any], response: Response) -> bool:
    if _is_too_long(response) or _reply(response) or bodies.is_filtered(response.body, ""):
        return True
    if chats.field_to_drop(response.status, bodies.complaint(response.body), sent):
        return True
    return response.status >= 300 and not response.is_transient


def _reply(response: Response) -> tuple[str, Finish] | None:
    choice = bodies.at(response.body, "choices", 0)
    finish, refusal = bodies.at(choice, "finish_reason"), bodies.at(choice, "message", "refusal")
    text = bodies.text_of(response.body)
    if not text and isinstance(refusal, str):
        text = refusal.encode(errors="replace").decode()
    # A model that wrote nothing, or only thought, has a null content on some servers.
    if text is None and finish in ("stop", "length") and bodies.at(choice, "message"):
        text = ""
    failed = response.status != 200 or finish in _FAILED or bodies.at(response.body, "error")
    if failed or text is None:
        return None
    return text, "length" if finish == "length" else "stop"
