"""The Engine protocol: all that the rest of edgeeval knows of a model format."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Protocol

from edgeeval import host
from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.models.source import Source
from edgeeval.models.vocabulary import Vocabulary
from edgeeval.protocols import Observer, Session
from edgeeval.records import ArmSpec, Artifact, Device, Level


class Engine(Protocol):
    """Builds a format's levels, inspects its files, lists its devices and opens Sessions.

    An engine derives from this class. It must define the first four attributes, `inspect`,
    `convert` and `open`; the rest suits one that runs on the CPU and does not quantize.
    """

    format: str
    package: str
    """The Python package that computes."""
    full_precision: str
    """The level that is the baseline, and that the others are quantized from."""
    default_level: str
    suffix: str = ""
    """The ending of a built file's name. A folder has none."""
    reference: bool = False
    """Whether it runs the model's own files, so that nothing is built and others are compared."""
    self_contained: bool = False
    """Whether one file holds the tokenizer too, and so can stand in for the model's folder."""
    cache_copies: int = 1
    """How many times over it holds the KV cache."""
    cpu_handle: str = "cpu"
    accelerator_kinds: tuple[str, ...] = ()
    """The accelerators that some build of it supports."""
    automatic_kinds: tuple[str, ...] = ()
    """Those of them that `--device auto` takes."""

    def recipes(self) -> dict[str, Any]:
        """Its `levels`, and any `aliases` and `ladders`, as `quantize/FORMAT.toml` gives them."""
        return _bundled_recipes(self.format)

    def recognizes(self, name: str) -> bool:
        """Whether a name that the user gave is one of this format's files."""
        return bool(self.suffix) and name.lower().endswith(self.suffix)

    def inspect(self, name: str) -> Artifact:
        """Check that a file or folder is one whole model, and measure it."""

    def files(self, path: Path) -> list[Path]:
        """What a Session reads at an artifact's path, starting with the file that it opens."""
        return [path]

    def vocabulary(self, artifact: Artifact) -> Vocabulary:
        """The tokenizer and template inside a self-contained file."""
        raise InputError(f"{artifact.path} holds no tokenizer. Add --model.")

    def kv_value_bytes(self, level: Level) -> int:
        return 2 if (level.dtype or "").endswith("16") else 4

    def require_installed(self) -> None:
        """Refuse to plan a build without the packages that it needs."""
        return

    def downloads(self) -> dict[str, int]:
        """The bytes that a first conversion downloads, by what they are."""
        return {}

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        """Refuse a model that it cannot convert or load, before the weights download."""
        return

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        """All that decides a level's bytes. `content` is the hash of `origin`."""
        return [content, level.name, level.method]

    def convert(self, source: Source, level: Level, target: Path) -> None:
        """Write a level that has no `method`, from the model's own files."""

    def quantize(self, original: Path, level: Level, target: Path, imatrix: Any = None) -> None:
        """Write a level that has a `method`, from the file at full precision."""
        raise InputError(f"{self.package} cannot quantize to {level.name}.")

    def cpu(self) -> Device:
        return Device("cpu", host.cpu_name(), self.cpu_handle)

    def cpu_features(self) -> str | None:
        return None

    def built_for(self) -> set[str]:
        """The accelerators that the installed build supports, with or without a card."""
        return set()

    def accelerators(self) -> list[Device]:
        """The cards that it can use now, the preferred one first."""
        return []

    def install_command(self, kind: str) -> str:
        """What installs a build for that kind of accelerator on this platform."""
        return f"pip install {self.package}"

    def open(self, arm: ArmSpec) -> Session:
        """A Session in this process. It loads nothing until it is used."""


@functools.cache
def _bundled_recipes(form: str) -> dict[str, Any]:
    return read_toml(bundled("quantize") / f"{form}.toml")
