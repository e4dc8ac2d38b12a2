"""`--against`: takes an earlier run's prompts and settings, and copies its replies in as arms."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Arm, ArmSpec, Item, Label, Reply, Role, Row, RunInfo, digest
from edgeeval.records.options import OPTIONS, flag
from edgeeval.records.provenance import RunSampling
from edgeeval.report import summary
from edgeeval.runner.calibration import system_prompt_of
from edgeeval.runner.selection import Selection
from edgeeval.runner.spec import RunSpec
from edgeeval.store import RunStore

SUFFIX = "@release"
_CHOOSE_PROMPTS = (
    *("suite", "prompts", "kind", "column", "perturb", "lexicon", "seed", "span_model"),
    *("perturb_only", "limit", "max_tokens", "tools", "prompt_language"),
)
_ABOUT_PROMPTS = ("caveat-limit", "caveat-max-tokens", "caveat-sampled", "caveat-prompt-language")


@dataclass(frozen=True)
class Release:
    """The earlier run that `--against` names. `arms` and `rows` are keyed by unhashed arm name."""

    folder: Path
    info: RunInfo
    items: Sequence[Item]
    arms: dict[str, Arm]
    rows: dict[str, list[Row]]
    labels: dict[str, Label]
    redacted: bool

    @classmethod
    def read(cls, folder: Path) -> Release:
        stored = summary.load(folder).stored
        if stored.info.imported:
            raise InputError(f"--against {folder}: its replies were imported, on unknown settings.")
        with RunStore.reading(folder) as store:
            labels = store.labels()
        # Of two files of one name, the latest command's is the release.
        own = (arm for arm in stored.arms if arm.part in ("baseline", "candidate", "app"))
        arms = {
            a.unhashed_name: a for a in sorted(own, key=lambda arm: arm.name in stored.info.ran)
        }
        rows = {name: stored.rows[arm.name] for name, arm in arms.items()}
        return cls(folder, stored.info, stored.items, arms, rows, labels, stored.display.redact)

    @property
    def rounds(self) -> list[int]:
        return [row.round for row in next(iter(self.rows.values())) if row.round]

    def settled(self, spec: RunSpec) -> RunSpec:
        """The spec with the earlier run's settings. An option that contradicts them is an error."""
        record, first = self.info.provenance, next(iter(self.arms.values()))
        sampling = vars(record.sampling or RunSampling(temperature=0.0))
        theirs: dict[str, Any] = {"thinking": record.thinking}
        theirs |= {"sample_seed" if name == "seed" else name: v for name, v in sampling.items()}
        for name, value in theirs.items():
            if getattr(spec, name) not in (value, OPTIONS[name].default):
                raise self._unfair(name, f"it ran with {value}")
        system = record.system_prompt
        if system_prompt_of(spec) not in (None, system):
            raise self._unfair("system_prompt", f"it ran with {'another' if system else 'none'}")
        alone = first.settings.get("schedule") == "single"
        if spec.batch and (spec.batch == 1) != alone:
            raise self._unfair("batch", f"it decoded {'one at a time' if alone else 'in batches'}")
        built = (arm.label for arm in self.arms.values() if arm.part == "candidate" and arm.level)
        quant = spec.quant or (() if spec.candidate else tuple(dict.fromkeys(built)))
        return dataclasses.replace(
            spec,
            **theirs,
            system_text=system,
            # This run copies the earlier run's prompts and replies, so it inherits its redaction.
            redact=True if self.redacted and spec.redact is None else spec.redact,
            batch=1 if alone else spec.batch,
            quant=quant,
            until=spec.until or ("settled" if self.rounds else "end"),
        )

    def selection(self, spec: RunSpec) -> Selection:
        """Select the earlier run's items. Options that would select other prompts are an error."""
        given = [name for name in _CHOOSE_PROMPTS if getattr(spec, name)]
        if given and [*Selection.of(spec).items] != [*self.items]:
            names = ", ".join("prompts" if name == "prompts" else flag(name) for name in given)
            raise InputError(
                f"--against {self.folder} takes that run's prompts and token limits, and {names} "
                f"would give others. Leave {'them' if given[1:] else 'it'} out."
            )
        caveats = [each for each in self.info.caveats if each.code in _ABOUT_PROMPTS]
        sources = self.info.provenance.suite_files
        return Selection.of_items(self.items, spec.samples, caveats, sources)

    def check(self, arms: Sequence[ArmSpec], folder: Path) -> list[Notice]:
        """Raise an error for an unfair comparison. Return a warning for each new candidate."""
        if folder.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(f"--against never writes to {self.folder}. Use another --out.")
        own = [arm for arm in arms if arm.part != "noise"]
        for arm in (arm for arm in own if arm.name in self.arms):
            if (device := self.arms[arm.name].device) != arm.device.kind:
                raise self._unfair("device", f"its {arm.name} ran on {device}")
            if any(row.pending for row in self.rows[arm.name]):
                raise InputError(f"{self.folder}: {arm.name} is unfinished. Run its command again.")
        known = {
            (a.format, a.device.kind) for a in own if a.part == "baseline" and a.name in self.arms
        }
        new = [arm for arm in own if arm.part == "candidate" and arm.name not in self.arms]
        for arm in (arm for arm in new if (arm.format, arm.device.kind) not in known):
            raise InputError(
                f"{self.folder} has no arm named {arm.name}, nor one named as its baseline. "
                f"It has: {', '.join(self.arms)}."
            )
        return [Notice("not-in-release", arm=arm.name, folder=self.folder) for arm in new]

    def copied(
        self, store: RunStore, arms: Sequence[Arm], request_keys: Sequence[str]
    ) -> Iterator[tuple[Arm, str]]:
        """Copy the earlier run's replies into the store, and yield its arms with their engine keys.

        Only the arms that have a counterpart among `arms` are copied.
        """
        known = store.labels()
        store.save_labels({key: each for key, each in self.labels.items() if key not in known})
        for name, new in {own: arm for arm, own in _counterparts(arms, self.arms)}.items():
            old, rows = self.arms[name], self.rows[name]
            answered = zip(request_keys, rows, strict=True)
            replies = {key: Reply(row.reply, row.finish) for key, row in answered if row.finished}
            key = digest(SUFFIX, {key: vars(reply) for key, reply in replies.items()}, name)
            store.save_replies(key, replies)
            engines = {"old": old.engine or "", "new": new.engine or ""}
            warning = Notice("release-other-engine", arm=name, **engines)
            arm = dataclasses.replace(
                old,
                name=name + SUFFIX,
                unhashed_name=name + SUFFIX,
                part="release",
                baselines={},
                warnings=() if old.engine == new.engine else (warning,),
                broken_ids=tuple(row.item.id for row in rows if row.broken),
                path=None,
                searched=False,
                ollama=None,
                stock_level=None,
                app_of=None,
            )
            yield arm, key

    def _unfair(self, option: str, fact: str) -> InputError:
        advice = "Give the same" if option == "device" else "Leave it out, to take that run's"
        return InputError(
            f"{flag(option)} would make the comparison with {self.folder} unfair: {fact}. {advice}."
        )


def with_releases(
    keyed: Sequence[tuple[Arm, str]], releases: Sequence[tuple[Arm, str]]
) -> list[tuple[Arm, str]]:
    """Pair each arm with its counterpart in the earlier release, and append those release arms."""
    arms, earlier = [arm for arm, _ in keyed], {arm.name for arm, _ in releases}
    pairs = {arm.name: name for arm, name in _counterparts(arms, earlier, SUFFIX)}

    def paired(arm: Arm) -> Arm:
        if arm.name not in pairs:
            return arm
        baselines: dict[Role, str] = {**(arm.baselines or {}), "release": pairs[arm.name]}
        return dataclasses.replace(arm, baselines=baselines)

    kept = (each for each in releases if each[0].name in pairs.values())
    return [*((paired(arm), key) for arm, key in keyed), *kept]


def _counterparts(
    arms: Sequence[Arm], earlier: Collection[str], suffix: str = ""
) -> Iterator[tuple[Arm, str]]:
    """Pair each arm with the name of the earlier arm to compare it with.

    If either run needed an `app` arm for a file, that arm is used, so that what an app gets now is
    compared with what it got then.
    """
    by_name = {arm.name: arm for arm in arms}
    for arm in arms:
        plain = by_name[arm.app_of or arm.name].unhashed_name
        has_app = any(other.app_of == arm.name for other in arms)
        choices = [plain] if has_app else [f"{plain}@app", plain]
        if name := next((name + suffix for name in choices if name + suffix in earlier), None):
            yield arm, name
