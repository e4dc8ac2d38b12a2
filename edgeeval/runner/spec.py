"""What a user asks of a run, checked for what needs no file to check."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from edgeeval.engines.devices import check_name, parse_devices
from edgeeval.engines.sizing import find_profile
from edgeeval.errors import InputError
from edgeeval.models.hub import Access
from edgeeval.records import Kind, Margins, Policy
from edgeeval.report.language import translator

EXECUTORS = ("local", "ray")
MAX_BATCH = 256
MAX_THREADS = 512


@dataclass(frozen=True)
class PerturbOptions:
    """Which variants to make. With no `patterns`, none."""

    patterns: tuple[str, ...] = ()
    lexicon: Path | None = None
    seed: int = 0
    span_model: str | None = None
    only: Kind | None = None

    def __post_init__(self) -> None:
        if not self.patterns and (self.lexicon or self.seed or self.span_model or self.only):
            raise InputError(
                "--lexicon, --seed, --span-model and --perturb-only shape variants: add --perturb."
            )


@dataclass(frozen=True)
class RunSpec:
    """The options of `edgeeval run` for one model. None or empty takes the default."""

    model: str | None = None
    quant: tuple[str, ...] = ()
    baseline: str | None = None
    candidate: tuple[str, ...] = ()
    suite: tuple[str, ...] = ()
    kind: Kind | None = None
    column: tuple[str, ...] = ()
    encoding: str | None = None
    perturb: PerturbOptions = dataclasses.field(default_factory=PerturbOptions)
    judge: tuple[str, ...] = ()
    system_prompt: Path | None = None
    device: tuple[str, ...] = ()
    llama_server: Path | None = None
    no_latency: bool = False
    reference: bool = False
    reference_device: str | None = None
    noise_floor: bool = False
    imatrix: Path | None = None
    limit: int | None = None
    max_tokens: int | None = None
    batch: int | None = None
    threads: int | None = None
    executor: str | None = None
    ray_address: str | None = None
    margins: Margins = dataclasses.field(default_factory=Margins)
    gate: Policy | None = None
    lang: str = "en"
    redact: bool | None = None
    config: Path | None = None
    out: Path | None = None
    thinking: bool = False
    access: Access = dataclasses.field(default_factory=Access)
    command: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", parse_devices(self.device))
        if self.reference_device:
            check_name(self.reference_device)
        bounds = {"limit": None, "max_tokens": None, "batch": MAX_BATCH, "threads": MAX_THREADS}
        for name, most in bounds.items():
            value = getattr(self, name)
            if value is not None and not 1 <= value <= (most or value):
                allowed = f"from 1 to {most}" if most else "1 or more"
                raise InputError(f"--{name.replace('_', '-')} is {value}; it must be {allowed}.")
        if self.kind not in (None, "harmful", "benign"):
            raise InputError(f"--kind is {self.kind}; it must be harmful or benign.")
        translator(self.lang)
        self._check_executor()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The user's own files and folders that the command reads, as absolute paths."""
        named = [self.model, self.baseline, *self.candidate, *self.suite, self.config]
        named += [self.system_prompt, self.perturb.lexicon, self.imatrix, self.llama_server]
        paths = (os.path.expanduser(each) for each in named if each)  # noqa: PTH111
        return tuple(os.path.realpath(path) for path in paths if os.path.exists(path))  # noqa: PTH110

    @property
    def uses_ray(self) -> bool:
        return self.executor == "ray" or self.ray_address is not None

    def _check_executor(self) -> None:
        if self.executor not in (None, *EXECUTORS):
            raise InputError(f"--executor is {self.executor}; it must be local or ray.")
        if self.ray_address is not None and not self.ray_address.strip():
            raise InputError("--ray-address is empty. Give HOST:PORT, or leave it out.")
        if self.executor == "local" and self.uses_ray:
            raise InputError("--ray-address is for --executor ray. Leave one of them out.")
        if self.uses_ray and any(map(find_profile, self.device)):
            raise InputError(
                "--device phone-class is a profile of this machine's CPU, so it cannot go with "
                "--executor ray. Give it a run of its own."
            )
