"""A llama-server that the user started on another device."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edgeeval.engines.server.decoder import SAMPLING, Decoder
from edgeeval.engines.server.link import Link
from edgeeval.engines.server.served import Served, describe, shape_of
from edgeeval.engines.server.spec import ServerSpec
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Device, Request, Trial, digest
from edgeeval.remote import RESUMES


class LlamaServer:
    """A `Server` that runs the one file that it serves."""

    def __init__(self, spec: ServerSpec, link: Link, device: Device) -> None:
        self._spec, self._link, self._served = spec, link, describe(link)
        self.device = device
        if spec.model not in (None, self._served.name, self._served.file):
            raise InputError(
                f"{link.name} serves {self._served.name}, which is not what ,model= names."
            )

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, Session]:
        served, name = self._served, self._link.name
        wanted = self._spec.among(files)
        shapes = {label: shape_of(artifact) for label, artifact in wanted.items()}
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
            label: LlamaServerSession(artifact, self._link, served, self.device, tokens)
            for label, artifact in chosen.items()
        }


class LlamaServerSession:
    """The server gives no hash, so only its weights' shape is checked."""

    verified = False
    fits: bool | None = None

    def __init__(
        self, artifact: Artifact, link: Link, served: Served, device: Device, tokens: int
    ) -> None:
        self._link, self._served = link, served
        self.device = device
        self.engine = f"llama-server {served.build}"
        self.context_length = min(served.context, artifact.context_length)
        self.settings: dict[str, object] = {
            "engine": self.engine,
            "device": device.kind,
            "schedule": "single",
            "context": self.context_length,
            "served": {"file": served.file, **dataclasses.asdict(served.shape)},
        }
        self.key = digest(artifact.sha256, self.settings, SAMPLING)
        self.warnings = link.endpoint.warnings()
        if served.context < min(tokens, artifact.context_length):
            sizes = {"context": served.context, "needed": tokens}
            self.warnings.append(Notice("server-context-short", host=link.endpoint.host, **sizes))

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        return self._decoder().generate(requests, stop_ids)

    def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[float]:
        raise InputError(f"{self.device.name} cannot score given tokens.")

    def close(self) -> None:
        pass

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        return Trial(self._decoder().timings(requests, stop_ids))

    def _decoder(self) -> Decoder:
        return Decoder(self._link, self.context_length, self._verify)

    def _verify(self) -> None:
        if (now := describe(self._link)) != self._served:
            before, after = (
                f"{served} on build {served.build} with a context of {served.context:,}"
                for served in (self._served, now)
            )
            raise EdgeEvalError(
                f"{self._link.name} served {before}, and now serves {after}. Start it as it was. "
                f"{RESUMES}"
            )
