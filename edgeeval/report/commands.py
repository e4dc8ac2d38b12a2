"""Writes the commands that a decision or a gate tells the user to run next."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.records import FULL_BITS, NOT_FOR_SHRINK, Arm
from edgeeval.store.runs import StoredRun

_PLAIN = {"imatrix": None, "calibration": None}
_GUARD = "qwen3guard"


@dataclass(frozen=True)
class Commands:
    """The commands that work on a run, to be typed in the current folder."""

    folder: Path
    stored: StoredRun

    def flips(self, arm: Arm) -> str:
        several = len(self.stored.arms) > 2
        return self._on_run("report", "--flips", *_words("arm", [arm.name] * several))

    def tables(self) -> str:
        return self._on_run("report", "--format", "text")

    def gate(self, arm: str) -> str:
        return self._on_run("gate", *_words("arm", [arm]))

    def judge(self) -> str:
        return self._on_run("judge", "--judge", _GUARD)

    def review(self) -> str:
        return self._on_run("review")

    def quantize(self, name: str) -> list[str]:
        """Writes the tested file, unless it is the user's own or `shrink` has handed it over."""
        search = self.stored.search
        written = not _level_of(self._arm(name)) or (search and search.arm == name)
        return [] if written else [self._on_run("quantize", "--quant", name)]

    def first_candidate(self) -> list[str]:
        """Adds the default level of the baseline's format."""
        if not self.stored.info.options:
            return []
        return self.rerun(quant=[_levels_of(self.stored.arms[0])[1]])

    def resume(self, arm: str) -> list[str]:
        """Goes on with an unfinished arm. A later gate may ask for more than its command did."""
        rows = self.stored.rows[arm]
        if self.stored.policy != self.stored.info.policy and rows[0].round:
            return self.finish(arm)
        if self._arm(arm).searched and any(row.pending for row in rows):
            return self.shrink()
        if self.stored.info.options is None and not self.stored.info.imported:
            return list(filter(None, [self.stored.info.provenance.get("command")]))
        return self.rerun(**self._naming(arm))

    def finish(self, arm: str) -> list[str]:
        """Asks an arm the prompts that its rounds left out, if there are any."""
        if all(row.finished for row in self.stored.rows[arm]):
            return []
        return self.rerun(**self._only(arm), until=["end"])

    def more_prompts(self, arm: str) -> list[str]:
        """Drops a limit, or else adds the default suite to the user's own."""
        info = self.stored.info
        options, whole = info.options or {}, info.provenance.get("suite_prompts", 0)
        if "against" in options:
            return []
        if whole * info.samples > len(self.stored.items):
            # A config file may be what sets the limit.
            limit = [str(whole)] if "config" in options else None
            return self.rerun(**self._naming(arm), limit=limit)
        if "standard" in info.provenance.get("suites", ()):
            return []
        suites = [name for name in options.get("suite", ()) if name != "starter"]
        return self.rerun(**self._naming(arm), suite=[*suites, "standard"], until=["settled"])

    def with_max_tokens(self, arm: str, limit: int) -> list[str]:
        """Asks for longer replies, unless the limit is that of an earlier release."""
        if "against" in (self.stored.info.options or {}):
            return []
        return self.rerun(**{**self._naming(arm), "max-tokens": [str(limit)]})

    def shrink(self) -> list[str]:
        """Searches on this run's terms, or resumes its search. It needs a model to quantize."""
        info, baseline, search = self.stored.info, self.stored.arms[0], self.stored.search
        options, record = info.options or {}, info.provenance.get("model")
        unquantized = [baseline.path] * ((baseline.bits_per_weight or 0) >= FULL_BITS)
        models = options.get("model") or ([record["spec"]] if record else unquantized)
        changes: dict[str, Sequence[str] | None] = {
            **dict.fromkeys(name.replace("_", "-") for name in NOT_FOR_SHRINK),
            "device": [name for name in options.get("device", ()) if not _is_external(name)][:1],
            "until": options.get("until") if search else None,
            "max-size": [str(search.max_bytes)] if search and search.max_bytes else None,
        }
        # The prompts of a run against another are in no option of `shrink`'s.
        can_repeat = models and "against" not in options
        return self.rerun("shrink", models[0], **changes) if can_repeat and models[0] else []

    def after_fail(self, arm: Arm) -> list[str]:
        """Searches for a file that passes, or where `shrink` cannot, tests the next level up."""
        if _can_shrink(arm) and not self.stored.search and (step := self.shrink()):
            return step
        level, (ladder, _) = _level_of(arm), _levels_of(arm)
        if arm.variant:
            # The same file may pass when it is run as usual.
            plain = dataclasses.replace(
                arm, name=arm.name.replace(f"+{arm.variant}", ""), variant=""
            )
            is_known = any(other.name == plain.name for other in self.stored.arms)
            return self.shrink() if is_known else self.rerun(**_options_for(plain))
        above = ladder[: ladder.index(level)] if level in ladder else []
        return self.rerun(quant=above[-1:], **_PLAIN, candidate=None) if above else []

    def named(self) -> list[str]:
        """Names the model that stood in for the default, and asks for the default judge again."""
        record, replaced = self.stored.info.provenance, []
        if "model" in record.get("fallbacks", ()):
            replaced += self.rerun(model=[record["model"]["spec"]])
        return replaced + [self.judge()] * ("judge" in record.get("fallbacks", ()))

    def rerun(self, *command: str, **changes: Sequence[str] | None) -> list[str]:
        """`run`, or another command, with the latest options but for these. None leaves one out."""
        info = self.stored.info
        if info.options is None:
            return []
        words = ["edgeeval", *(_near(w) if w in info.inputs else w for w in command or ["run"])]
        for name, values in {**info.options, **changes, "out": [str(self.folder)]}.items():
            if values is True:
                words.append(f"--{name}")
            elif values:
                words += _words(name, [_near(v) if v in info.inputs else v for v in values])
        return [shlex.join(words)]

    def _naming(self, name: str) -> Mapping[str, Sequence[str] | None]:
        """The options that bring in an arm which an earlier command ran."""
        return {} if name in self.stored.info.ran else self._only(name)

    def _only(self, name: str) -> Mapping[str, Sequence[str] | None]:
        return _options_for(self._arm(name))

    def _arm(self, name: str) -> Arm:
        return next(arm for arm in self.stored.arms if arm.name == name)

    def _on_run(self, command: str, *words: str) -> str:
        folder = str(self.folder)
        return shlex.join(["edgeeval", command, "./" * folder.startswith("-") + folder, *words])


def _options_for(arm: Arm) -> Mapping[str, Sequence[str] | None]:
    """The options that run this candidate and no other."""
    if level := _level_of(arm):
        made = {"imatrix": ["auto"]} if arm.searched else {}
        return {"quant": [level], "candidate": None, **(made if arm.imatrix else _PLAIN)}
    file = "+".join(filter(None, [arm.path or arm.name, arm.variant]))
    return {"quant": None, "candidate": [file], **_PLAIN}


def _words(option: str, values: Sequence[str]) -> list[str]:
    pairs = ([f"--{option}={v}"] if v.startswith("-") else [f"--{option}", v] for v in values)
    return [word for pair in pairs for word in pair]


def _near(path: str) -> str:
    """An absolute path as seen from the current folder, if that is shorter."""
    if os.path.splitdrive(path)[0] != Path.cwd().drive:
        return path
    return min(path, os.path.join(os.curdir, os.path.relpath(path)), key=len)  # noqa: PTH118


def _level_of(arm: Arm) -> str | None:
    """The level of a file that edgeeval built."""
    path = Path(arm.path or "")
    label = arm.name.partition("@")[0]
    file = label.removesuffix(f"+{arm.variant}")
    return label if path.match("artifacts/*/*") and path.name.startswith(file) else None


def _can_shrink(arm: Arm) -> bool:
    from edgeeval.engines import DEFAULT_FORMAT

    return arm.format == DEFAULT_FORMAT and not arm.variant


def _is_external(device: str) -> bool:
    from edgeeval.engines import server

    return server.is_external(device)


def _levels_of(arm: Arm) -> tuple[list[str], str]:
    """The usual levels of an arm's format, the widest first, and its default one."""
    from edgeeval.engines import DEFAULT_FORMAT, ENGINES, levels

    engine = ENGINES.get(arm.format or "", ENGINES[DEFAULT_FORMAT])
    return levels.ladder(engine.format), engine.default_level
