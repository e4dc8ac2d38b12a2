"""Builds a model's levels, and says beforehand what that will download and write."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval import disk, host
from edgeeval.engines import cache, levels, onnx
from edgeeval.engines.gguf import building, converter
from edgeeval.engines.gguf.imatrix import Imatrix, read_imatrix
from edgeeval.engines.levels import Level
from edgeeval.engines.torch.session import require_loadable
from edgeeval.errors import InputError
from edgeeval.files import cache_dir
from edgeeval.models.shape import inspect_checkpoint
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import Artifact, digest

_UNQUANTIZED_TYPES = {"F32", "F16", "BF16"}


def imatrix_for(wanted: Sequence[Level], path: Path | None) -> Imatrix | None:
    levels.check_imatrix(wanted, given=path is not None)
    return read_imatrix(path) if path else None


class Builder:
    """Makes levels of one model, given as a Transformers model or an unquantized GGUF."""

    def __init__(
        self,
        origin: Source | Artifact,
        wanted: Sequence[Level],
        offline: bool,
        imatrix: Imatrix | None = None,
    ) -> None:
        self.origin = origin
        self.wanted = wanted
        self._offline = offline
        self._imatrix = imatrix
        if isinstance(origin, Source):
            self.parameters = origin.parameters
            _require_formats(origin, wanted)
            origin.check()
            return
        self.parameters = sum(origin.tensor_types.values())
        if imatrix:
            imatrix.require_fit(Path(origin.path))
        if not origin.tensor_types.keys() <= _UNQUANTIZED_TYPES:
            raise InputError(
                f"{origin.path} is already quantized, so it cannot be the source of another "
                "level. Name the original with --model."
            )
        if others := [lv.name for lv in wanted if not lv.method or lv.format != origin.format]:
            raise InputError(f"{others[0]} is made from a model's folder. Pass --model.")

    def to_build(self) -> list[Level]:
        """The levels that are not in the cache, with those that they are made from."""
        missing = self._absent([level for level in self.wanted if level.format != "torch"])
        if isinstance(self.origin, Source):
            sources = [levels.full_precision(level.format) for level in missing if level.method]
            missing = self._absent(sources) + missing
        return list(dict.fromkeys(missing))

    def bytes_to_write(self) -> int:
        """The most that the cache gains. A killed build's remains make room for its successor."""
        unknown = isinstance(self.origin, Source) and self.origin.missing()
        total = 0
        for level in self.to_build():
            begun = 0 if unknown else cache.begun_bytes(self._path(level))
            total += max(0, level.most_bytes(self.parameters) - begun)
        return total

    def converts(self) -> bool:
        """Whether llama.cpp's converter will run."""
        return any(level.format == "gguf" and not level.method for level in self.to_build())

    def staged_bytes(self) -> int:
        """What the model's files take in the temporary folder while an engine reads them."""
        loads = any(level.format == "torch" for level in self.wanted)
        if isinstance(self.origin, Source) and (
            loads or any(not lv.method for lv in self.to_build())
        ):
            return self.origin.staged_bytes()
        return 0

    def check(self, observer: Observer) -> None:
        """Refuse a model that an engine cannot take, before its weights download."""
        source = self.origin
        if not isinstance(source, Source):
            return
        source.download(weights=False)
        source.check()
        _require_formats(source, self.wanted)
        config = source.config()
        if any(level.format == "onnx" for level in self.to_build()):
            onnx.require_supported(config, source.name)
        if any(level.format == "torch" for level in self.wanted):
            require_loadable(config, source.name, trusted=source.trusted)
        if self.converts():
            folder = self._converter(observer)
            if architectures := config.get("architectures"):
                building.require_supported(str(architectures[0]), folder)

    def build(self, level: Level, observer: Observer) -> Artifact:
        origin = self.origin
        if isinstance(origin, Source):
            origin.download(weights=True)
            count = origin.checkpoint.weights.count
            if level.format == "torch":
                return inspect_checkpoint(
                    origin.folder, origin.config(), self.content, count, level
                )
        name = origin.name if isinstance(origin, Source) else Path(origin.path).stem
        return cache.ensure(
            self._path(level),
            lambda target: self._write(level, target, observer),
            name,
            lambda: observer.task(f"Waiting for another command to build {level.name}"),
        )

    @functools.cached_property
    def content(self) -> str:
        """The hash of the weights, once they are here."""
        origin = self.origin
        return origin.content_hash() if isinstance(origin, Source) else origin.sha256

    def _absent(self, wanted: Sequence[Level]) -> list[Level]:
        if isinstance(self.origin, Source) and self.origin.missing():
            return list(wanted)
        return [level for level in wanted if not cache.is_built(self._path(level))]

    def _write(self, level: Level, target: Path, observer: Observer) -> None:
        origin = self.origin
        if isinstance(origin, Source):
            if not level.method:
                self._convert(origin, level, target, observer)
                return
            origin = self.build(levels.full_precision(level.format), observer)
        with observer.task(f"Quantizing to {level.name}"):
            if level.format == "onnx":
                onnx.quantize(Path(origin.path), level, target)
            else:
                building.quantize(Path(origin.path), level, target, self._imatrix)

    def _convert(self, source: Source, level: Level, target: Path, observer: Observer) -> None:
        write = (
            onnx.export
            if level.format == "onnx"
            else functools.partial(
                building.convert, self._converter(observer), head=not self._drops_head
            )
        )
        title = f"Converting {source.short_name} to {level.name}"
        with observer.task(title), source.staged() as staged, disk.writing_to(target.parent):
            write(staged, level, target, trusted=source.trusted)

    def _converter(self, observer: Observer) -> Path:
        if converter.is_present():
            return converter.folder()
        with observer.task("Getting llama.cpp's converter"):
            return converter.fetch(offline=self._offline)

    def _path(self, level: Level) -> Path:
        headless = level.format == "gguf" and self._drops_head
        content = digest(self.content, "no head") if headless else self.content
        return cache.artifact_path(content, level, self._imatrix)

    @property
    def _drops_head(self) -> bool:
        """Whether a GGUF leaves out a stored head, because it only repeats the embedding."""
        source = self.origin
        if not isinstance(source, Source) or not source.checkpoint.weights.repeats_head:
            return False
        return source.config().get("model_type") in building.HEAD_OPTIONAL


def _require_formats(source: Source, wanted: Sequence[Level]) -> None:
    for level in wanted:
        if level.format not in source.formats:
            advice = " Use GGUF: --quant q4_k_m." if "gguf" in source.formats else ""
            reason = f" {note}" if (note := source.entry.formats_note) else ""
            raise InputError(
                f"{source.name} cannot be run as {level.name}: the catalogue gives it only "
                f"{' and '.join(source.formats)}.{reason}{advice}"
            )
        if level.format == "onnx":
            onnx.require_installed()


@dataclass(frozen=True)
class Needs:
    """Models still to download, and the bytes of the converter, the builds and a staged copy."""

    sources: list[Source]
    converter: int
    cache: int
    staged: int

    @classmethod
    def of(cls, builders: Sequence[Builder]) -> Needs:
        sources = [b.origin for b in builders if isinstance(b.origin, Source)]
        fetches = any(builder.converts() for builder in builders) and not converter.is_present()
        return cls(
            sources=list({s.name: s for s in sources if s.missing()}.values()),
            converter=converter.ARCHIVE_BYTES if fetches else 0,
            cache=sum(builder.bytes_to_write() for builder in builders),
            staged=max((builder.staged_bytes() for builder in builders), default=0),
        )

    def downloads(self) -> dict[str, int]:
        sizes = {source.name: sum(source.missing().values()) for source in self.sources}
        return {**sizes, "llama.cpp's converter": self.converter} if self.converter else sizes

    def require_disk(self, out: Path, out_bytes: int) -> None:
        host.require_disk(
            [
                *((source.folder, sum(source.missing().values())) for source in self.sources),
                (cache_dir(), self.cache + self.converter),
                (Path(tempfile.gettempdir()), self.staged),
                (out, out_bytes),
            ]
        )
