"""The Engine protocol: all that the rest of edgeeval knows of a model format."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from pathlib import Path
from typing import Any, Protocol

from edgeeval import host
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import bundled, read_toml
from edgeeval.models.source import Source
from edgeeval.models.vocabulary import Vocabulary
from edgeeval.protocols import Observer, Session
from edgeeval.records import ArmSpec, Artifact, Device, Level


class Engine(Protocol):
    """Builds a format's levels, inspects its files, lists its devices and opens Sessions.

    An engine derives from this class. It must define the first four attributes and `open`, and
    unless it is a `reference`, `convert` and `inspect`. The defaults suit one that runs on the CPU.
    """

    format: str
    package: str
    """The Python package that computes."""
    full_precision: str
    """The level that is the baseline, and that the others are quantized from."""
    default_level: str
    suffix: str = ""
    """The ending of a built file's name. A folder has none."""
    converter_script: str = ""
    """The script of a converter that it downloads to `converter/VERSION` for `package`."""
    reference: bool = False
    """Whether it runs the model's own files, so that nothing is built and others are compared."""
    self_contained: bool = False
    """Whether one file holds the tokenizer too, and so can stand in for the model's folder."""
    cache_copies: int = 1
    """How many copies of the KV cache it holds while it decodes."""
    cpu_handle: str = "cpu"
    accelerator_kinds: tuple[str, ...] = ()
    """The accelerators that some build of it supports."""
    automatic_kinds: tuple[str, ...] = ()
    """Those of them that `--device auto` takes."""

    def recipes(self) -> dict[str, Any]:
        """Its `levels`, and any `aliases`, `ladders` and `variants`: `quantize/FORMAT.toml`."""
        return bundled_recipes(self.format)

    def variants(self) -> list[str]:
        """The other ways to run one of its files, each named after a `+`."""
        return list(self.recipes().get("variants", ()))

    def find_level(self, name: str) -> Level | None:
        """A level that its recipes cannot list, because the name holds a number."""
        return None

    def recognizes(self, name: str) -> bool:
        """Whether a name that the user gave is one of this format's files."""
        return bool(self.suffix) and name.lower().endswith(self.suffix)

    def inspect(self, name: str) -> Artifact:
        """Check that a file or folder is one whole model, and measure it."""
        raise InputError(f"{name}: {self.package} runs a model's own folder. Pass it as --model.")

    def with_variant(self, artifact: Artifact, variant: str) -> Artifact:
        """The same file, to be run in one of its `variants`."""
        return dataclasses.replace(artifact, variant=variant)

    def files(self, path: Path) -> list[Path]:
        """The files of the artifact at `path`, starting with the one that a Session opens."""
        return [path]

    def vocabulary(self, artifact: Artifact) -> Vocabulary:
        """The tokenizer and template inside a self-contained file."""
        raise InputError(f"{artifact.path} holds no tokenizer. Add --model.")

    def kv_value_bytes(self, level: Level) -> int:
        """The size of one value in the KV cache."""
        return 2 if (level.dtype or "").endswith("16") else 4

    def require_installed(self) -> None:
        """Refuse to plan a build without the packages that it needs."""
        return

    def downloads(self) -> dict[str, int]:
        """The sizes of the tools that the next conversion must download, by name."""
        return {}

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        """Refuse a model that it cannot convert or load, before the weights download."""
        return

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        """All that decides a level's bytes. `content` is the hash of `origin`."""
        return [content, level.name, level.method]

    def convert(self, source: Source, level: Level, target: Path) -> None:
        """Write a level that has no `method`, from the model's own files."""
        raise InputError(f"{level.name} runs the model's own files, so there is nothing to write.")

    def quantize(self, original: Path, level: Level, target: Path, imatrix: Any = None) -> None:
        """Write a level that has a `method`, from the file at full precision."""
        raise InputError(f"{self.package} cannot quantize to {level.name}.")

    def read_imatrix(self, path: Path) -> Any:
        """An importance matrix for `quantize`. It has `metadata()` and `require_fit(original)`."""
        raise InputError(f"{self.package} takes no importance matrix.")

    def write_tiny_model(self, target: Path) -> None:
        """Write a full-precision model with random weights, to be checked with no download."""
        raise InputError(f"{self.package} has no built-in model. Pass --model.")

    def converter_folder(self) -> Path | None:
        """Where a converter that it has downloaded lies."""
        return None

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


def import_package(package: str, extra: str | None = None) -> Any:
    """Import an engine's library, or say how to repair it, or to install the `extra` with it."""
    try:
        return importlib.import_module(package)
    except (ImportError, OSError, RuntimeError) as error:
        if extra and isinstance(error, ModuleNotFoundError) and error.name == package:
            raise InputError(
                f'{package} is not installed. In a clone of edgeeval, run: pip install ".[{extra}]"'
            ) from error
        raise EdgeEvalError(
            f"{package} cannot be loaded ({error}). "
            f"Reinstall it: pip install --force-reinstall {package}"
        ) from error


@functools.cache
def bundled_recipes(form: str) -> dict[str, Any]:
    return read_toml(bundled("quantize") / f"{form}.toml")
