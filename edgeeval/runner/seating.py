"""Puts each of a plan's files on each of its devices: the backends, and the arms that they make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.engines.levels import misleading_name
from edgeeval.engines.profiles import ProfiledBackend
from edgeeval.engines.server import Target
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.protocols import ArmBackend
from edgeeval.records import Arm, Artifact, digest
from edgeeval.runner.arms import Keyed
from edgeeval.runner.executors import LOCAL, Executor, Recipe
from edgeeval.runner.lineup import Lineup, Slot


@dataclass(frozen=True)
class Seat:
    """A server or phone has no `recipe`."""

    slot: Slot
    artifact: Artifact
    backend: ArmBackend
    recipe: Recipe | None


def seats(
    lineup: Lineup,
    artifacts: Mapping[str, Artifact],
    source: Source | None,
    threads: int | None,
    tokens: int,
    executor: Executor = LOCAL,
) -> list[Seat]:
    """`tokens` is the most that any request needs."""
    own = []
    for slot in lineup.slots:
        recipe = Recipe(artifacts[slot.label], slot.device, slot.batch, threads).of_model(source)
        own.append(Seat(slot, recipe.artifact, executor.open(recipe), recipe))
    files = {seat.slot.label: seat for seat in own if seat.slot.part != "twin"}
    away = [seat for target in lineup.targets for seat in external_seats(target, files, tokens)]
    # Two servers on one board are one device, whose baseline must come first.
    return [*own, *sorted(away, key=lambda seat: seat.slot.part != "baseline")]


def external_seats(target: Target, files: Mapping[str, Seat], tokens: int) -> Iterator[Seat]:
    gguf = {label: seat.artifact for label, seat in files.items() if seat.artifact.format == "gguf"}
    for label, backend in target.backends(gguf, tokens).items():
        device = backend.device
        slot = Slot(f"{label}@{device.kind}", label, device, files[label].slot.part, None)
        yield Seat(slot, gguf[label], backend, None)


def arms(seated: Sequence[Seat], notes: Mapping[str, Sequence[Notice]]) -> list[Keyed]:
    """`notes` are warnings on files, by label."""
    found = []
    lineages: dict[tuple[str, str], str] = {}
    for seat in seated:
        slot, artifact, backend = seat.slot, seat.artifact, seat.backend
        settings = backend.settings
        # A server runs one file at a time, so its arms gather over several commands.
        anchor = artifact.sha256 if slot.part == "baseline" and seat.recipe else None
        engine = digest(anchor, settings if seat.recipe else backend.engine)
        profiled = backend if isinstance(backend, ProfiledBackend) else None
        warnings = (
            misleading_name(slot.label, artifact),
            *notes.get(slot.label, ()),
            *backend.warnings,
            profiled.misfit(slot.name) if profiled and slot.part != "twin" else None,
        )
        arm = Arm(
            name=slot.name,
            part=slot.part,
            lineage=lineages.setdefault((artifact.format, slot.device.kind), engine),
            format=artifact.format,
            engine=backend.engine,
            device=backend.device.kind,
            hardware=backend.device.name,
            settings=settings,
            path=artifact.path,
            sha256=artifact.sha256,
            bytes=artifact.bytes,
            bits_per_weight=artifact.bits_per_weight,
            tensor_types=artifact.tensor_types,
            imatrix=artifact.imatrix,
            fits=profiled.fits if profiled else None,
            verified=backend.verified,
            warnings=tuple(filter(None, warnings)),
        )
        found.append((arm, backend.key))
    return found
