"""Where a run came from: its command, its model and judges, its prompts and its machine."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from edgeeval import platforms
from edgeeval.notices import Notice
from edgeeval.records.arms import Sampling
from edgeeval.records.prompts import SafetyKind

Defaulted = Literal["model", "judge"]


@dataclass(frozen=True)
class Origin:
    """The model or judge that a run used. `spec` is the name that it was asked for by.

    `source` is the hub that it came from, if any. If it stood in for a default that was
    unavailable, `fallback` says why. For a LoRA, `adapter` was merged into `base`.
    """

    spec: str
    name: str
    source: str | None = None
    revision: str | None = None
    defaulted: bool = False
    fallback: Notice | None = None
    adapter: str | None = None
    base: str | None = None


@dataclass(frozen=True)
class Perturbation:
    """The settings with which `--perturb` made respelled variants of the prompts."""

    patterns: tuple[str, ...]
    seed: int
    lexicon: tuple[str, ...]
    span_model: str | None
    only: SafetyKind | None


@dataclass(frozen=True)
class RunSampling(Sampling):
    """A run's sampling settings, with the number of replies sampled for each prompt."""

    samples: int = 1


@dataclass(frozen=True)
class EarlierRun:
    """The run that `--against` named."""

    folder: str
    model: str


@dataclass(frozen=True)
class Provenance:
    """All that is needed to repeat a run: its command, model, judges, prompts and machine.

    A command is stored as a list of words. `suite_prompts` is the number of prompts before
    `--limit`, and `engine` holds the settings of the first arm. An imported run has only its
    command, its judges, its versions and the hash of its file.
    """

    command: tuple[str, ...] = ()
    judge_command: tuple[str, ...] = ()
    model: Origin | None = None
    judge: Origin | None = None
    other_judges: tuple[Origin, ...] = ()
    fallbacks: tuple[Defaulted, ...] = ()
    imported_sha256: str | None = None
    suites: tuple[str, ...] = ()
    suite_files: tuple[dict[str, str | None], ...] = ()
    perturb: Perturbation | None = None
    items_sha256: str | None = None
    suite_prompts: int = 0
    calibration_sha256: str | None = None
    against: EarlierRun | None = None
    limit: int | None = None
    max_tokens: int | None = None
    system_prompt: str | None = None
    thinking: bool = False
    sampling: RunSampling | None = None
    template_date: str | None = None
    choice_requests: dict[str, str] = field(default_factory=dict)
    stop_ids: tuple[int, ...] = ()
    engine: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, str | int] = field(default_factory=dict)

    @property
    def judges(self) -> list[Origin]:
        return [self.judge, *self.other_judges] if self.judge else []

    @property
    def commands(self) -> list[str]:
        """The shell commands that repeat the run: its own, then any that judged it again."""
        return [platforms.command(words) for words in (self.command, self.judge_command) if words]

    def to_dict(self) -> dict[str, Any]:
        """This record as JSON values for the Summary, with each command joined into one line."""
        record = dataclasses.asdict(self, dict_factory=_as_json)
        commands = {"command": self.command, "judge_command": self.judge_command}
        return record | {name: platforms.command(words) or None for name, words in commands.items()}


def _as_json(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Turn tuples into lists, and leave out `adapter` and `base` where they are empty."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields
        if value or name not in ("adapter", "base")
    }
