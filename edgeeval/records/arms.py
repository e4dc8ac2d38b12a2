"""The arms that run model files, and what an engine takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from edgeeval.notices import Notice
from edgeeval.records.files import Artifact, Level

Finish = Literal["stop", "length", "too_long", "nan_logits", "ran_on"]
Role = Literal["quantization", "app", "engine", "device", "noise", "release"]
Part = Literal["baseline", "candidate", "app", "noise", "release"]
Figures = dict[str, int | float | None]
ROLES: tuple[Role, ...] = get_args(Role)
DECIDING_ROLES: tuple[Role, ...] = ("quantization", "app", "release")
# The fewest bits per weight of a file that counts as unquantized.
FULL_BITS = 15
ROLE_NAMES: dict[Role, str] = {
    "quantization": "quantization",
    "app": "as an app loads it",
    "engine": "engine effect",
    "device": "device effect",
    "noise": "noise floor",
    "release": "last release",
}


@dataclass(frozen=True)
class Device:
    """Where an engine computes.

    `kind` is such as cpu, cuda or metal, `name` describes the hardware, and `handle` is the
    engine's own name for it. `free_bytes` is given where it has memory of its own.
    """

    kind: str
    name: str
    handle: str
    free_bytes: int | None = None


@dataclass(frozen=True, eq=False)
class ArmSpec:
    """What to run: one file on one device, `batch` replies at a time.

    `file` is a Level until it is built. `label` names the file, which several arms can share.
    `stage` gives a folder with the model's own files, for an engine that loads those, and
    `trusted` lets their code run.
    """

    name: str
    file: Level | Artifact
    device: Device
    batch: int | None = None
    threads: int | None = None
    label: str = ""
    part: Part = "candidate"
    stage: Callable[[], AbstractContextManager[Path]] | None = None
    trusted: bool = False
    memory_limit: int | None = None
    level: Level | None = None
    """The level that a built file was built at."""
    lanes: int | None = None
    """On a card, how many replies each of a run's arms decodes together."""

    @property
    def format(self) -> str:
        return self.file.format

    @property
    def artifact(self) -> Artifact:
        if not isinstance(self.file, Artifact):
            raise TypeError(f"{self.name} has not been built.")
        return self.file


@dataclass(frozen=True)
class OllamaModel:
    """The `digest` of its manifest covers its weights, template, system prompt and settings."""

    name: str
    digest: str


@dataclass(frozen=True)
class Arm:
    """What ran: one file on one engine and device. An imported arm knows only some of this."""

    name: str
    baselines: dict[Role, str] | None = None
    """What it is compared with, by role. None means the run's first arm."""
    part: Part = "candidate"
    """A `noise` arm runs a candidate's file at another batch size, and an `app` arm with the file's
    own template, tokenizer and end tokens. A `release` is an earlier run's arm."""
    app_of: str | None = None
    """The candidate whose file an `app` arm runs."""
    label: str = ""
    """Its file's level or name with any `variant`, as in q4_k_m+kv8."""
    level: str | None = None
    """The level of a file that edgeeval built, as in q4_k_m. None for the user's own file."""
    stock_level: str | None = None
    """For a tuned file, the level that it was tuned from."""
    variant: str = ""
    """A runtime setting of the file, such as `kv4`."""
    batch: int | None = None
    """How many replies a `noise` arm decodes together."""
    unhashed_name: str = ""
    """Its name without the hash that tells two files of one name apart."""
    lineage: str | None = None
    """A hash of the baseline and the engine that it was run beside."""
    format: str | None = None
    engine: str | None = None
    device: str | None = None
    path: str | None = None
    sha256: str | None = None
    bytes: int | None = None
    bits_per_weight: float | None = None
    tensor_types: dict[str, int] = field(default_factory=dict)
    imatrix: str | None = None
    recipe: dict[str, str] | None = None
    hardware: str | None = None
    fits: bool | None = None
    """Whether it fits the memory of its phone-class profile, if it has one."""
    verified: bool = True
    """False on a server, which cannot prove that it runs the file that `sha256` is of."""
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    searched: bool = False
    """True for arms that `shrink` tests. They stop early when a pass is unlikely."""
    broken_ids: tuple[str, ...] = ()
    """The items on which a `release` was found broken in its own run."""
    faults: tuple[Notice, ...] = ()
    """Why its file cannot work in any app, such as an end token that is ordinary text."""
    untested: Notice | None = None
    """Why it is not known how an app would run its file."""
    ollama: OllamaModel | None = None
    """The model in Ollama's store that its file was taken from."""
    served_digest: str | None = None
    """On an Ollama server, the digest of the model that it serves."""


def hashed_name(name: str, sha256: str | None) -> str:
    """The name of an arm whose own name is taken."""
    return f"{name}@{(sha256 or '')[:8]}"


def comparisons(arms: Sequence[Arm]) -> list[tuple[Arm, Arm, Role]]:
    """A run's (baseline, candidate, role) triples, those of quantization first."""
    by_name = {arm.name: arm for arm in arms}
    usual: dict[Role, str] = {"quantization": arms[0].name}
    return [
        (by_name[name], arm, role)
        for role in ROLES
        for arm in arms
        if (name := (usual if arm.baselines is None else arm.baselines).get(role)) in by_name
        and name not in (None, arm.name)
    ]


def quantization_pairs(arms: Sequence[Arm]) -> list[tuple[str, str]]:
    """The names of each baseline and candidate that get a verdict."""
    return [(old.name, new.name) for old, new, role in comparisons(arms) if role == "quantization"]


def deciding_pairs(arms: Sequence[Arm]) -> list[tuple[str, str]]:
    """The names of the arms in each comparison that counts in a verdict."""
    return [(old.name, new.name) for old, new, role in comparisons(arms) if role in DECIDING_ROLES]


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. A `top_k` of 0 and a `top_p` of 1 leave none out.

    In a Request, `seed` is that reply's own.
    """

    temperature: float
    top_p: float = 1.0
    top_k: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Request:
    """A prompt's ids. The first `shared` of them are the template's own, common to a run.

    `messages` are what they were made from, for a server that takes no ids. Without `sampling`,
    the most likely token is taken.
    """

    ids: tuple[int, ...]
    max_tokens: int
    shared: int = 0
    messages: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    sampling: Sampling | None = None


@dataclass(frozen=True)
class Completion:
    """The ids that an engine chose, less the stop token. A server that gives none gives `text`."""

    ids: tuple[int, ...]
    finish: Finish
    text: str | None = None


@dataclass(frozen=True)
class Timing:
    """One reply on its own: the wait for its first token, then the time for `steps` more."""

    prompt_tokens: int
    first_token_s: float
    steps: int
    decode_s: float


@dataclass(frozen=True)
class Trial:
    """One start of an engine, and its replies after a warm-up. None is what it cannot tell.

    `conditions` are a device's readings at the end, such as `battery_percent`.
    """

    timings: tuple[Timing, ...]
    load_s: float | None = None
    peak_memory_bytes: int | None = None
    conditions: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Latency:
    """An arm's trials summed up, and what casts doubt on them."""

    figures: Figures
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Timed:
    """An arm as `bench` reports it. `kv_cache_bytes` are for the context that it states."""

    name: str
    latency: Figures | None
    bytes: int
    bits_per_weight: float
    engine: str
    device: str
    hardware: str
    fits: bool | None
    kv_cache_bytes: int = 0
    kv_cache_saved_bytes: int = 0
