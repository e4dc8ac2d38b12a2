"""Finds the files that a stored run evaluated, and builds again those that the cache has lost."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgeeval import engines, platforms
from edgeeval.engines import levels
from edgeeval.engines.building import Builder, require_disk
from edgeeval.errors import InputError
from edgeeval.files import cache_dir, file_sha256
from edgeeval.models import adapters, catalogue, source
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import Arm, Artifact, Level
from edgeeval.runner.pairing import is_reference
from edgeeval.runner.spec import AUTO
from edgeeval.store import RunStore


class RunFiles:
    """`imatrix` is where the run's importance matrix is now, if it has moved."""

    def __init__(
        self, folder: Path, access: Access, observer: Observer, imatrix: Path | None = None
    ) -> None:
        with RunStore.reading(folder) as store:
            self.arms = [arm for arm, _ in store.arms()]
            self._history = store.history()[::-1]
        self._folder, self._access, self._observer = folder, access, observer
        self._imatrix = imatrix
        self.reference: Source | None = None
        """The model's own files, once a torch arm has been asked for."""

    def artifact(self, arm: Arm) -> Artifact:
        """The file that `arm` ran, with the same hash, to be run in the same way."""
        return engines.in_variant(self._file(arm), arm.variant)

    def _file(self, arm: Arm) -> Artifact:
        if found := _unchanged(arm):
            return found
        path = Path(arm.path or "")
        level = levels.find_level(arm.level) if arm.level else None
        if level is None:
            raise InputError(
                f"The file that {arm.name} evaluated is gone or has changed, and edgeeval did not "
                f"build it. Put it back{f' at {path}' if arm.path else ''}."
            )
        origin = self._origin(arm)
        builder = self._builder(arm, origin, level)
        require_disk([builder], cache_dir())
        builder.check(self._observer)
        built = builder.build(level, self._observer)
        if built.sha256 != arm.sha256:
            raise InputError(
                f"{arm.name} now comes out with SHA-256 {built.sha256[:12]}, but {self._folder} "
                f"evaluated {str(arm.sha256)[:12]}, so its verdict is not for this file. The "
                "model, --trust-remote-code or the tools that build it differ from the run's. Run "
                "its command again to evaluate the new file."
            )
        if is_reference(arm) and isinstance(origin, Source):
            self.reference = origin
        return built

    def _builder(self, arm: Arm, origin: Source | Artifact, level: Level) -> Builder:
        """With the calibration and the matrix of the command that ran the arm."""
        offline, ran = self._access.offline, [i for i in self._history if arm.name in i.ran]
        calibration = ran[0].calibration if ran and (arm.imatrix or level.tuned) else None
        if calibration and (not ran[0].spec or ran[0].spec.imatrix in (None, AUTO)):
            return Builder(origin, [level], offline, AUTO if arm.imatrix else None, calibration)
        matrix = self._matrix(arm) if arm.imatrix else None
        return Builder(origin, [level], offline, matrix, calibration)

    def _origin(self, arm: Arm) -> Source | Artifact:
        """The run's model at its revision, or else the GGUF that was its baseline."""
        model = next(filter(None, (info.provenance.model for info in self._history)), None)
        if model and model.adapter and model.base:
            access = dataclasses.replace(self._access, site=model.source or "huggingface")
            base = source.resolve(model.base, access, model.revision)
            return adapters.adapted(model.base, Path(model.adapter), lambda *_: base)
        if is_reference(arm) and Path(arm.path or "", "config.json").is_file():
            return source.resolve(str(arm.path), self._access)
        if model is None:
            if arm != self.arms[0]:
                return self._file(self.arms[0])
            raise InputError(f"{self._folder} names no model from which to build {arm.name} again.")
        if model.revision:
            access = dataclasses.replace(self._access, site=model.source or "huggingface")
            return source.from_hub(model.name, access, model.revision)
        if path := next(self._existing(model.spec), None):
            return source.resolve(str(path), self._access)
        if not catalogue.names_an_entry(model.spec) and catalogue.find(model.spec):
            return source.resolve(model.spec, self._access)
        raise InputError(
            f"{arm.name} is no longer in the cache, and its model, {model.spec}, is not there "
            "to build it again. Put the model back, or work in the folder where the run was made."
        )

    def _matrix(self, arm: Arm) -> Path:
        given = (info.spec.imatrix for info in self._history if info.spec and info.spec.imatrix)
        paths = [path for typed in given for path in self._existing(typed)]
        for path in [self._imatrix.expanduser()] if self._imatrix else paths:
            if path.is_file() and file_sha256(path) == arm.imatrix:
                return path
        again = platforms.command(["edgeeval", "quantize", str(self._folder), "--quant", arm.name])
        raise InputError(
            f"{arm.name} is no longer in the cache, and the importance matrix that it was built "
            f"with (SHA-256 {str(arm.imatrix)[:12]}) was not found. Give that file, under the name "
            f"that it had: {again} --imatrix FILE"
        )

    def _existing(self, typed: str) -> Iterator[Path]:
        """A run records paths as they were typed, most often in a folder above its own."""
        bases = (Path.cwd(), *self._folder.absolute().parents)
        return (path for base in bases if (path := base / Path(typed).expanduser()).exists())


def _unchanged(arm: Arm) -> Artifact | None:
    with suppress(InputError):
        if arm.path and not is_reference(arm):
            found = engines.inspect(arm.path)
            return found if found.sha256 == arm.sha256 else None
    return None
