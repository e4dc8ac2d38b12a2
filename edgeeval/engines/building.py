"""Builds a model's levels into the cache, and says beforehand what that will download and write."""

from __future__ import annotations

import copy
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from edgeeval import disk, host
from edgeeval.engines import DEFAULT_FORMAT, ENGINES, cache, in_variant, inspect, levels
from edgeeval.engines.gguf import fitting, lessons, tuned, tuning, tuning_cost
from edgeeval.engines.gguf.inspection import has_infinite_weights
from edgeeval.errors import InputError
from edgeeval.files import cache_dir
from edgeeval.models import adapters, source
from edgeeval.models.catalogue import FORMATS
from edgeeval.models.checkpoint import shape_of
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Artifact, Calibration, Level, digest

WIDE_LEVEL = "bf16"
"""The GGUF level that stands in for f16, where a model's numbers are too large for that."""
OVERFLOWS, _INFINITE_WEIGHTS = "overflows", "infinite_weights"
"""What the cache notes of an f16 file: that it gave NaN logits, and that weights did not fit."""
_FLOAT_TYPES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
# At its end, tuning has the untuned file, the one rounded again, and two copies of the result.
_TUNING_COPIES = 4


def find_origin(name: str, access: Access, adapter: Path | None = None) -> Source | Artifact:
    """A model's own files, or the one file that the user gave in their place."""
    if source.names_a_file(name) and not adapter:
        return inspect(name)
    return adapters.resolve(name, access, adapter)


class Builder:
    """Makes the `wanted` levels of a Transformers model, or of an unquantized file.

    The `calibration` is for `auto`, a matrix that is made here, and for mixes and tuned levels,
    which make one too unless they are given a file.
    """

    def __init__(
        self,
        origin: Source | Artifact,
        wanted: Sequence[Level],
        offline: bool = False,
        imatrix: Path | Literal["auto"] | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        levels.check_imatrix(wanted, given=imatrix is not None)
        self.origin, self.wanted, self._offline = origin, wanted, offline
        self.source = origin if isinstance(origin, Source) else None
        takers = [ENGINES[level.format] for level in wanted if level.takes_imatrix]
        self._imatrix = takers[0].read_imatrix(imatrix) if isinstance(imatrix, Path) else None
        self._automatic, self._calibration = imatrix == "auto", calibration
        if isinstance(origin, Source):
            self.parameters = origin.parameters
            self._require_formats(origin)
            origin.check()
            return
        self.parameters = sum(origin.tensor_types.values())
        if self._imatrix:
            self._imatrix.require_fit(Path(origin.path))
        if not origin.tensor_types.keys() <= set(_FLOAT_TYPES.values()):
            raise InputError(
                f"{origin.path} is already quantized, so it cannot be the source of another "
                "level. Name the original with --model."
            )
        for level in wanted:
            is_plain = level.method and level.budget is None and not level.tuned
            if not is_plain or level.format != origin.format:
                raise InputError(f"{level.name} is made from a model's folder. Pass --model.")

    @property
    def loaded_parameters(self) -> int:
        return self.source.loaded_parameters if self.source else self.parameters

    def of(self, wanted: Sequence[Level]) -> Builder:
        """The same builder, for other levels."""
        other = copy.copy(self)
        other.wanted = wanted
        return other

    def check(self, observer: Observer) -> None:
        """Refuse a model that an engine cannot take, before its weights download."""
        if self.source:
            self.source.download(weights=False)
            self.source.check()
            self._require_formats(self.source)
            for form in self._formats_that_read_the_model():
                ENGINES[form].check(self.source, self._offline, observer)
            if names := self.to_tune():
                observer.warn(self._require_tunable(observer).notice(names))

    def tuner(self, observer: Observer) -> tuning.Tuning:
        """What tunes this model's files. A model that cannot be tuned is refused here, early."""
        device = self._require_tunable(observer).device
        return tuning.Tuning(self.fitting(observer), device)

    def _require_tunable(self, observer: Observer) -> tuning_cost.Cost:
        """What tuning would take, unless the model or the free memory rules it out."""
        if not self.source:
            raise InputError("Tuning needs the model's own files, not a GGUF.")
        fitting.require_gradients(self.source, "Tuning", observer)
        cost = self.tuning_cost()
        cost.require_memory()
        return cost

    def to_tune(self) -> list[str]:
        """The names of the tuned levels that are not in the cache."""
        tuned_files = dict.fromkeys(level.file for level in self.wanted if level.tuned)
        return [level.name for level in self._absent([*tuned_files])]

    def tuning_cost(self) -> tuning_cost.Cost:
        assert self.source and self._calibration
        self.source.download(weights=False)
        return tuning_cost.estimate(self.source, self._calibration)

    def build(self, level: Level, observer: Observer) -> Artifact:
        if level.variant:
            return in_variant(self.build(level.file, observer), level.variant)
        origin = self.origin
        if isinstance(origin, Source):
            origin.download(weights=True)
            if ENGINES[level.format].reference:
                return self._own_files(origin, level)
        built = cache.ensure(
            self.path(level),
            lambda target: self._write(level, target, observer),
            ENGINES[level.format].inspect,
            origin.name if isinstance(origin, Source) else Path(origin.path).stem,
            lambda: observer.task(f"Waiting for another command to build {level.name}"),
        )
        if level.tuned and (outcome := tuned.outcome_of(Path(built.path))) and not outcome.helped:
            observer.warn(Notice("tuning-did-not-help", arm=level.name))
        return built

    def original(self, form: str, observer: Observer) -> Artifact:
        """The file at full precision that a format's other levels are made from."""
        if isinstance(self.origin, Artifact):
            return self.origin
        usual = self.build(levels.full_precision(form), observer)
        path = Path(usual.path)
        if form == DEFAULT_FORMAT and cache.noted(path, _INFINITE_WEIGHTS) is None:
            cache.note(path, _INFINITE_WEIGHTS, has_infinite_weights(path))
        if not cache.noted(path, _INFINITE_WEIGHTS):
            return usual
        cache.note(path, OVERFLOWS, True)
        return self.build(levels.level(WIDE_LEVEL), observer)

    def fitting(self, observer: Observer) -> fitting.Fitting:
        assert self._calibration
        original = self.original(DEFAULT_FORMAT, observer)
        return fitting.Fitting(self.origin, original, self._calibration, observer)

    def without_matrix(self) -> Builder:
        """The builder of the same model's stock files."""
        other = copy.copy(self)
        other._automatic, other._imatrix = False, None
        return other

    def _with_matrix(self) -> Builder:
        """The builder of the files that tuning starts from, which makes a matrix if it has none."""
        other = copy.copy(self)
        other._automatic = self._imatrix is None
        return other

    def _is_fitted(self, level: Level) -> bool:
        return level.budget is not None or (self._automatic and level.takes_imatrix)

    def path(self, level: Level) -> Path:
        """Where the cache keeps a level."""
        engine, level = ENGINES[level.format], level.file
        if level.tuned:
            assert self._calibration
            start = self._with_matrix().path(level.untuned).parent.name
            versions = tuning.VERSION, lessons.VERSION
            folder = digest(start, versions, self._calibration.tuning_identity)[:32]
            return cache_dir() / "artifacts" / folder / f"{level.name}{engine.suffix}"
        key = engine.cache_key(self.content, self.origin, level)
        key += [self._imatrix.metadata()] if self._imatrix and level.takes_imatrix else []
        if self._calibration and self._is_fitted(level):
            key += [fitting.VERSION, self._calibration.identity]
        return cache_dir() / "artifacts" / digest(*key)[:32] / f"{level.name}{engine.suffix}"

    @functools.cached_property
    def content(self) -> str:
        """The hash of the weights, once they are here."""
        origin = self.origin
        return origin.content_hash() if isinstance(origin, Source) else origin.sha256

    def to_build(self) -> list[Level]:
        """The levels that are not in the cache, with those that they are made from."""
        missing = self._absent([lv.file for lv in self.wanted if not ENGINES[lv.format].reference])
        if self.source:
            originals = [levels.full_precision(level.format) for level in missing if level.method]
            missing = self._absent(originals) + missing
        return list(dict.fromkeys(missing))

    def downloads(self) -> dict[str, int]:
        """The bytes still to download, by the name of the model or tool."""
        found = {self.source.name: sum(self.source.missing().values())} if self.source else {}
        for form in self._formats_that_read_the_model():
            found |= ENGINES[form].downloads()
        return {name: size for name, size in found.items() if size}

    def bytes_to_write(self) -> int:
        """The most that the cache grows by, less the partial files that a new build replaces."""
        unknown = self.source and self.source.missing()
        total = 0
        for level in self.to_build():
            begun = 0 if unknown else cache.begun_bytes(self.path(level))
            copies = _TUNING_COPIES if level.tuned else 1
            total += max(0, copies * level.most_bytes(self.parameters) - begun)
        return total

    def staged_bytes(self) -> int:
        """What the model's files take in the temporary folder while an engine reads them."""
        if self.source and self._formats_that_read_the_model():
            return self.source.staged_bytes()
        return 0

    def _own_files(self, model: Source, level: Level) -> Artifact:
        """A model's own files, measured as a reference engine holds them at `level`."""
        weights, shape = model.checkpoint.weights.count, shape_of(model.config())
        value_bytes = ENGINES[level.format].kv_value_bytes(level)
        return Artifact(
            path=str(model.folder.absolute()),
            sha256=self.content,
            bytes=weights * value_bytes,
            bits_per_weight=8.0 * value_bytes,
            tensor_types={_FLOAT_TYPES[str(level.dtype)]: weights},
            layers=shape.layers,
            width=shape.width,
            context_length=shape.context_length,
            kv_bytes_per_token=shape.kv_values_per_token * value_bytes,
            experts=shape.experts,
            format=level.format,
        )

    def _formats_that_read_the_model(self) -> list[str]:
        references = [level for level in self.wanted if ENGINES[level.format].reference]
        converted = [level for level in self.to_build() if not level.method]
        # An engine that must download something to tell comes last.
        forms = dict.fromkeys(level.format for level in (*references, *converted))
        return sorted(forms, key=lambda form: bool(ENGINES[form].downloads()))

    def _absent(self, wanted: Sequence[Level]) -> list[Level]:
        if self.source and self.source.missing():
            return list(wanted)
        return [level for level in wanted if not cache.is_built(self.path(level))]

    def _write(self, level: Level, target: Path, observer: Observer) -> None:
        origin, engine = self.origin, ENGINES[level.format]
        if isinstance(origin, Source) and not level.method:
            engine.check(origin, self._offline, observer)
            title = f"Converting {origin.short_name} to {level.name}"
            with observer.task(title), disk.writing_to(target.parent):
                engine.convert(origin, level, target)
            return
        if level.tuned:
            self._write_tuned(level, target, observer)
            return
        original, imatrix = self.original(level.format, observer), self._imatrix
        if self._is_fitted(level):
            fitted = self.fitting(observer)
            # Before the long work, and for every mix that is wanted.
            for each in (each for each in (level, *self.wanted) if each.budget is not None):
                fitted.require_source()
                fitted.shapes.require_reachable(each)
            imatrix = imatrix or fitted.imatrix()
            level = level if level.budget is None else fitted.with_recipe(level, imatrix)
        with observer.task(f"Quantizing to {level.name}"):
            engine.quantize(Path(original.path), level, target, imatrix)

    def _write_tuned(self, level: Level, target: Path, observer: Observer) -> None:
        tuner = self.tuner(observer)
        tuner.write(self._with_matrix().build(level.untuned, observer), level.name, target)

    def _require_formats(self, model: Source) -> None:
        for level in self.wanted:
            if model.entry.formats != FORMATS and level.format not in model.entry.formats:
                advice = " Use GGUF: --quant q4_k_m." if "gguf" in model.entry.formats else ""
                reason = f" {note}" if (note := model.entry.formats_note) else ""
                raise InputError(
                    f"{model.name} cannot be run as {level.name}: the catalogue gives it only "
                    f"{' and '.join(model.entry.formats)}.{reason}{advice}"
                )
            ENGINES[level.format].require_installed()


def downloads(builders: Sequence[Builder]) -> dict[str, int]:
    return {name: size for builder in builders for name, size in builder.downloads().items()}


def require_disk(
    builders: Sequence[Builder], out: Path, out_bytes: int = 0, cache_bytes: int = 0
) -> None:
    """Refuse builds that the disks have no room for, with these bytes in `out` and the cache."""
    homes = {builder.source.name: builder.source.folder for builder in builders if builder.source}
    staged = max((builder.staged_bytes() for builder in builders), default=0)
    needs = [(homes.get(name, cache_dir()), size) for name, size in downloads(builders).items()]
    needs.append((cache_dir(), cache_bytes + sum(builder.bytes_to_write() for builder in builders)))
    host.require_disk([*needs, (Path(tempfile.gettempdir()), staged), (out, out_bytes)])
