"""Joins a command's arms with those of earlier commands, and says what each is compared with."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeeval.engines import ENGINES
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import FULL_BITS, Arm, Role, comparisons, hashed_name

_ORDER = ("baseline", "candidate", "app", "noise")


def with_earlier(
    arms: Sequence[tuple[Arm, str]], earlier: Sequence[tuple[Arm, str]]
) -> list[tuple[Arm, str]]:
    """Merge this command's arms with those of earlier commands, and pair them up.

    Within each format and device, the baseline comes first. An earlier arm keeps its name. It is
    dropped if its file has changed, if Ollama now serves another model under its name, or if this
    command runs its format and device with another baseline or engine.
    """
    lineages = {_site(arm): arm.lineage for arm, _ in arms}
    digests = {(arm.label, arm.device): arm.served_digest for arm, _ in arms}
    merged = [
        (arm, key)
        for arm, key in earlier
        if lineages.get(_site(arm), arm.lineage) == arm.lineage and not _replaced(arm)
        if digests.get((arm.label, arm.device), arm.served_digest) == arm.served_digest
    ]
    known = list(enumerate(merged))
    for arm, key in arms:
        for position, (old, old_key) in known:
            same_file = arm.path == old.path and not (arm.ollama or arm.served_digest)
            same = key == old_key and (same_file or arm.name == old.name)
            if same and (arm.part == old.part or is_reference(arm)):
                merged[position] = (_renamed(arm, old.name, old.unhashed_name), key)
                break
        else:
            merged.append((_with_free_name(arm, [other for other, _ in merged]), key))
    return _paired(_ordered(merged))


def pairing_warnings(arms: Sequence[Arm]) -> Iterator[Notice]:
    """Warn of each comparison that may mislead, such as a candidate that is its baseline's file."""
    for baseline, arm, role in comparisons(arms):
        bits, own = baseline.bits_per_weight or 0, arm.bits_per_weight or 0
        names = {"arm": arm.name, "baseline": baseline.name}
        if role == "engine" and min(bits, own) < FULL_BITS:
            quantized = arm.name if own < bits else baseline.name
            yield Notice("engine-pair-quantized", quantized=quantized, **names)
        elif role != "quantization":
            continue
        elif arm.device != baseline.device:
            yield Notice("baseline-on-other-device", **names)
        elif _weights(arm) == _weights(baseline):
            yield Notice("same-file-as-baseline", **names)
        elif own > bits + 0.1:
            yield Notice("wider-than-baseline", **names)


def _site(arm: Arm) -> tuple[str | None, str | None]:
    return arm.format, arm.device


def is_reference(arm: Arm) -> bool:
    return arm.format in ENGINES and ENGINES[arm.format].reference


def _weights(arm: Arm) -> tuple[object, ...]:
    """A key that is equal for arms with the same weights.

    The hash is not enough, since torch's precisions and a file's KV cache settings share one.
    """
    return arm.sha256, arm.bits_per_weight, sorted(arm.tensor_types), arm.variant


def _replaced(arm: Arm) -> bool:
    path = Path(arm.path or "")
    if is_reference(arm) or not path.exists():
        return False
    try:
        now = ENGINES[arm.format or ""].inspect(str(path)).sha256
    except (InputError, OSError):
        return True
    return now != arm.sha256


def _with_free_name(arm: Arm, others: Sequence[Arm]) -> Arm:
    """Give the arm a name that no other has, such as q4_k_m@cuda or mine@app."""
    first = next((other.device for other in others if other.format == arm.format), arm.device)
    words = [arm.label] if arm.device == first else [arm.label, str(arm.device)]
    if arm.part == "noise":
        words.append(f"batch{arm.batch}")
    elif arm.part == "app":
        words.append("app")
    name = unhashed_name = "@".join(words)
    while any(other.name == name for other in others):
        name = hashed_name(name, arm.sha256)
    return _renamed(arm, name, unhashed_name)


def _renamed(arm: Arm, name: str, unhashed_name: str) -> Arm:
    warnings = tuple(
        each.with_fields(arm=name) if each.fields.get("arm") == arm.name else each
        for each in arm.warnings
    )
    return dataclasses.replace(arm, name=name, unhashed_name=unhashed_name, warnings=warnings)


def _ordered(keyed: Sequence[tuple[Arm, str]]) -> list[tuple[Arm, str]]:
    sites = list(dict.fromkeys(_site(arm) for arm, _ in keyed))
    anchored = {_site(arm) for arm, _ in keyed if arm.part == "baseline"}

    def place(entry: tuple[Arm, str]) -> tuple[object, ...]:
        arm, site = entry[0], _site(entry[0])
        # Commands may have added baselines of different precisions. The one with most bits is used.
        narrowness = -(arm.bits_per_weight or 0) if arm.part == "baseline" else 0
        position = (sites.index(site), _ORDER.index(arm.part), narrowness)
        return (site not in anchored, is_reference(arm), *position)

    return sorted(keyed, key=place)


def _paired(keyed: Sequence[tuple[Arm, str]]) -> list[tuple[Arm, str]]:
    arms = [arm for arm, _ in keyed]
    mains = [arm for arm in arms if arm.part in ("baseline", "candidate")]
    anchors: dict[tuple[str | None, str | None], Arm] = {}
    engines: dict[str | None, Arm] = {}
    for arm in arms:
        if arm.part == "baseline":
            anchors.setdefault(_site(arm), arm)
            engines.setdefault(arm.format, arm)
    reference = next(filter(is_reference, engines.values()), arms[0])

    def baselines(arm: Arm) -> dict[Role, Arm | None]:
        # Two models in Ollama's store can share their weights, and differ in their templates.
        copies = [other for other in mains if _weights(other) == _weights(arm)]
        copies.sort(key=lambda other: other.label != arm.label)
        if arm.part == "app":
            return {"app": anchors.get(_site(arm), engines.get(arm.format))}
        if arm.part == "noise":
            return {"noise": next((copy for copy in copies if copy.device == arm.device), None)}
        return {
            "quantization": anchors.get(_site(arm), engines.get(arm.format)),
            "engine": reference if arm is engines.get(arm.format) else None,
            "device": copies[0] if copies[0].device != arm.device else None,
        }

    def named(arm: Arm) -> dict[Role, str]:
        found = baselines(arm).items()
        return {role: other.name for role, other in found if other and other is not arm}

    def candidate_of(app: Arm) -> str | None:
        file = ("candidate", app.path, app.variant, app.device)
        return next((a.name for a in mains if (a.part, a.path, a.variant, a.device) == file), None)

    def paired(arm: Arm) -> Arm:
        app_of = candidate_of(arm) if arm.part == "app" else None
        return dataclasses.replace(arm, baselines=named(arm), app_of=app_of)

    # An earlier command's `app` arm goes when its candidate has gone.
    return [(paired(arm), key) for arm, key in keyed if arm.part != "app" or candidate_of(arm)]
