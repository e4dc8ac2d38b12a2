"""Arms, and the records that go into and come out of an engine.

An arm is one model file on one engine and device, such as q4_k_m in llama.cpp on the CPU.
"""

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
    """The processor or card on which an engine computes.

    `kind` is a word such as cpu, cuda or metal. `name` describes the hardware, and `handle` is the
    engine's own name for it. `free_bytes` is set only for a device with memory of its own.
    """

    kind: str
    name: str
    handle: str
    free_bytes: int | None = None


@dataclass(frozen=True, eq=False)
class ArmSpec:
    """A plan to run one file on one device, decoding `batch` replies at a time.

    `file` is a Level until the file is built, and an Artifact afterwards. `label` names the file,
    which several arms can share. The torch engine loads the model's original files: `stage`
    provides their folder, and `trusted` allows the Python code in that folder to run.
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
    """The level that `file` was built from, kept after `file` becomes an Artifact."""
    lanes: int | None = None
    """On a GPU, the batch size that is fixed for all the arms that are compared there."""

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
    """A model in Ollama's store.

    `digest` is the hash of its manifest, which changes with its weights, template, system prompt or
    settings.
    """

    name: str
    digest: str


@dataclass(frozen=True)
class Arm:
    """An arm as a run stores it: the file, the engine and the device that made its replies.

    An arm whose replies were imported has only some of these fields.
    """

    name: str
    baselines: dict[Role, str] | None = None
    """For each role of comparison, the name of its baseline. None means the run's first arm."""
    part: Part = "candidate"
    """A `noise` arm runs a candidate's file at another batch size, and an `app` arm with the file's
    own template, tokenizer and end tokens. A `release` is an earlier run's arm."""
    app_of: str | None = None
    """The candidate whose file an `app` arm runs."""
    label: str = ""
    """The file's level or name, followed by any `variant`, as in q4_k_m+kv8."""
    level: str | None = None
    """The level of a file that edgeeval built, as in q4_k_m. None for the user's own file."""
    stock_level: str | None = None
    """For a tuned file, the level that it was tuned from."""
    variant: str = ""
    """A runtime setting of the file, such as `kv4`."""
    batch: int | None = None
    """How many replies a `noise` arm decodes together."""
    unhashed_name: str = ""
    """The arm's name without the suffix that `hashed_name` adds."""
    lineage: str | None = None
    """A hash of the baseline file and the engine setup that this arm was run with."""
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
    """Whether the arm fits in the memory of its `--device phone-class` profile, if any."""
    verified: bool = True
    """False for an arm on a server, where the served file cannot be checked against `sha256`."""
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    searched: bool = False
    """True for arms that `shrink` tests. They stop early when a pass is unlikely."""
    broken_ids: tuple[str, ...] = ()
    """For a `release` arm, the ids of the items whose replies were broken in the earlier run."""
    faults: tuple[Notice, ...] = ()
    """Why its file cannot work in any app, such as an end token that is ordinary text."""
    untested: Notice | None = None
    """Why the file could not be tested as an app would run it, if it could not."""
    ollama: OllamaModel | None = None
    """The model in Ollama's store that its file was taken from."""
    served_digest: str | None = None
    """On an Ollama server, the digest of the model that it serves."""


def hashed_name(name: str, sha256: str | None) -> str:
    """Add the start of a file's hash to its name, as in `model@1a2b3c4d`, to make it unique."""
    return f"{name}@{(sha256 or '')[:8]}"


def comparisons(arms: Sequence[Arm]) -> list[tuple[Arm, Arm, Role]]:
    """Every pair of arms that a run compares, as (baseline, candidate, role).

    The pairs that test quantization come first.
    """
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
    """The (baseline, candidate) names of the pairs that test quantization and so get a verdict."""
    return [(old.name, new.name) for old, new, role in comparisons(arms) if role == "quantization"]


def deciding_pairs(arms: Sequence[Arm]) -> list[tuple[str, str]]:
    """The (baseline, candidate) names of every comparison that can change a verdict."""
    return [(old.name, new.name) for old, new, role in comparisons(arms) if role in DECIDING_ROLES]


@dataclass(frozen=True)
class Sampling:
    """The settings for drawing tokens at random.

    A `top_k` of 0 and a `top_p` of 1 keep every token. Inside a Request, `seed` is the seed of that
    one reply.
    """

    temperature: float
    top_p: float = 1.0
    top_k: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Request:
    """A tokenized prompt for an engine to answer.

    The first `shared` ids are a prefix, such as the system prompt, that other requests have too and
    that is evaluated only once. `messages` is the same chat as text, for a server that does not
    take ids. Without `sampling`, decoding is greedy.
    """

    ids: tuple[int, ...]
    max_tokens: int
    shared: int = 0
    messages: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    sampling: Sampling | None = None


@dataclass(frozen=True)
class Completion:
    """An engine's reply as token ids, without the stop token.

    A server that returns no ids sets `text` instead.
    """

    ids: tuple[int, ...]
    finish: Finish
    text: str | None = None


@dataclass(frozen=True)
class Timing:
    """The speed of one reply that was decoded alone.

    `first_token_s` is the wait for its first token, and `decode_s` the time for `steps` more
    tokens.
    """

    prompt_tokens: int
    first_token_s: float
    steps: int
    decode_s: float


@dataclass(frozen=True)
class Trial:
    """The timings measured between loading a model and unloading it, after a warm-up reply.

    A figure is None if the engine cannot measure it. `conditions` holds what the device reported at
    the end, such as `battery_percent`.
    """

    timings: tuple[Timing, ...]
    load_s: float | None = None
    peak_memory_bytes: int | None = None
    conditions: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Latency:
    """An arm's speed and memory over all its trials, with any warnings about the measurement."""

    figures: Figures
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Timed:
    """One row of `edgeeval bench`. KV cache sizes are for a context of `--context` tokens."""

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
