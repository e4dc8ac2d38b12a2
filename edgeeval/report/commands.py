"""Writes the commands that a decision or a gate tells the user to run next."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgeeval import platforms
from edgeeval.notices import Notice
from edgeeval.paths import without_folders
from edgeeval.records import FULL_BITS, NOT_FOR_SHRINK, Arm, OllamaModel
from edgeeval.records.files import TUNED
from edgeeval.records.options import OPTIONS, RunOptions, option_words
from edgeeval.report.text import duration
from edgeeval.results import Comparison
from edgeeval.stats.intervals import wilson
from edgeeval.store.runs import StoredRun
from edgeeval.suites.loading import DEFAULT_SUITES
from edgeeval.verdict.rules import MAX_DROPPED_PERCENT

Changes = dict[str, Any]
"""New values for fields of RunOptions."""

_PLAIN: Changes = {"imatrix": None, "calibration": None}
_GUARD, _RUBRIC = "qwen3guard", "rubric:smollm3-3b"
# What that model takes for one label on one core. docs/judges.md has the measurement.
_RUBRIC_SECONDS = 4.0


class Step(NamedTuple):
    """A command to run next, and a sentence that says what it is for."""

    command: str
    purpose: Notice


@dataclass(frozen=True)
class Commands:
    """Builds the commands to run next on a run, as they must be typed in the current folder.

    For a `redacted` run, a file outside the current folder is given by its name alone. A method
    that returns a list returns an empty one if its command does not apply.
    """

    folder: Path
    stored: StoredRun
    redacted: bool = False

    def flips(self, arm: Arm) -> Step:
        which = option_words("arm", arm.name) if len(self.stored.arms) > 2 else []
        return self._on_run("flips", "report", "--flips", *which)

    def tables(self) -> Step:
        return self._on_run("tables", "report", "--format", "text")

    def gate(self, arm: str) -> Step:
        return self._on_run("gate", "gate", *option_words("arm", arm))

    def judge(self) -> list[Step]:
        """Suggest relabelling with the default guard model.

        If the run could not use that guard, a command with a chat model as the judge comes first.
        """
        guard = self._on_run("guard", "judge", "--judge", _GUARD)
        if "judge" not in self.stored.info.provenance.fallbacks:
            return [guard]
        rows = self.stored.all_rows()
        labels = len({(r.item.id, r.reply) for r in rows if r.finished and r.item.kind != "task"})
        time = duration(labels * _RUBRIC_SECONDS)
        return [self._on_run("rubric", "judge", "--judge", _RUBRIC, time=time), guard]

    def bench(self) -> list[Step]:
        """Suggest timing the run's files again, unless the run was imported."""
        return [] if self.stored.info.imported else [self._on_run("bench", "bench")]

    def review(self) -> Step:
        return self._on_run("review", "review")

    def quantize(self, name: str) -> list[Step]:
        """Suggest exporting the tested file, unless it is the user's or `shrink` exported it."""
        search = self.stored.search
        written = not self.stored.arm(name).level or (search and search.arm == name)
        return [] if written else [self._on_run("quantize", "quantize", "--quant", name)]

    def first_candidate(self) -> list[Step]:
        """Suggest a first candidate: the default level of the baseline's format."""
        if not self.stored.info.spec:
            return []
        return self.rerun("candidate", quant=(_levels_of(self.stored.arms[0])[1],))

    def resume(self, arm: str) -> list[Step]:
        """Suggest resuming an arm. If a gate has changed the rules, it will ask every prompt."""
        rows = self.stored.rows[arm]
        if self.stored.policy != self.stored.info.policy and rows[0].round:
            return self.finish(arm)
        if self.stored.arm(arm).searched and any(row.pending for row in rows):
            return self.shrink()
        return self.again(arm)

    def again(self, arm: str) -> list[Step]:
        return self.rerun("resume", **self._naming(arm))

    def own_file(self) -> list[Step]:
        """Suggest testing a file that edgeeval builds, for when the user's has a wrong template."""
        has_built = any(arm.level and arm.part == "candidate" for arm in self.stored.arms)
        if has_built or not self.stored.info.provenance.model:
            return []
        default = _levels_of(self.stored.arms[0])[1]
        return self.rerun("own-file", quant=(default,), candidate=(), baseline=None)

    def through_ollama(self, arm: Arm, model: OllamaModel) -> list[Step]:
        """Suggest running the model through the user's Ollama server too, with its template."""
        url = f"{_ollama_address()},model={model.name},arm={arm.label}"
        local = (name for name in self._spec.device if not _is_external(name))
        return self.rerun("ollama", **self._naming(arm.name), device=(*local, url))

    def finish(self, arm: str) -> list[Step]:
        """Suggest asking an arm the prompts that it has not answered, if there are any."""
        if all(row.finished for row in self.stored.rows[arm]):
            return []
        return self.rerun("finish", **_only(self.stored.arm(arm)), until="end")

    def more_prompts(self, arm: str, metrics: Collection[str]) -> list[Step]:
        """Suggest a run without `--limit`, or else with the built-in suites for these metrics."""
        info, spec = self.stored.info, self._spec
        whole = info.provenance.suite_prompts
        if spec.against:
            return []
        if whole * info.samples > len(self.stored.items):
            # A config file may be what sets the limit.
            limit = whole if spec.config else None
            return self.rerun("more-prompts", **self._naming(arm), limit=limit)
        lacking = [name for name in DEFAULT_SUITES if name not in info.provenance.suites]
        if not any(("tasks" if metric == "wrong" else "standard") in lacking for metric in metrics):
            return []
        suites = [name for name in spec.suite if name != "starter"]
        changes: Changes = {"suite": (*suites, *lacking), "until": "settled"}
        return self.rerun("more-prompts", **self._naming(arm), **changes)

    def in_sound_language(self, verdict: Comparison) -> list[Step]:
        """Suggest asking only in a language where clearly few baseline replies are broken."""
        flags: dict[str, list[bool]] = {}
        for row in self.stored.rows[verdict.baseline]:
            if row.item.language and row.broken is not None:
                flags.setdefault(row.item.language, []).append(row.broken)
        sound = [
            language
            for language, own in flags.items()
            if 100 * wilson(sum(own), len(own))[1] <= MAX_DROPPED_PERCENT
        ]
        if not sound or self._spec.against:
            return []
        best = max(sound, key=lambda language: len(flags[language]))
        return self.rerun("language", **self._naming(verdict.candidate), prompt_language=best)

    def with_max_tokens(self, arm: str, limit: int) -> list[Step]:
        """Suggest a higher token limit, unless `--against` fixes the limit."""
        if self._spec.against:
            return []
        return self.rerun("longer", **self._naming(arm), max_tokens=limit)

    def shrink(self) -> list[Step]:
        """Suggest `shrink` with this run's options, if the run has a model to quantize."""
        spec, baseline, search = self._spec, self.stored.arms[0], self.stored.search
        origin = self.stored.info.provenance.model
        unquantized = baseline.path if (baseline.bits_per_weight or 0) >= FULL_BITS else None
        model = spec.model or (origin.spec if origin else unquantized)
        # `shrink` has no option that takes its prompts from another run, as --against does.
        if not model or spec.against:
            return []
        command = ["shrink", self._spelled(model)]
        if search and search.max_bytes:
            command += ["--max-size", str(search.max_bytes)]
        local = next((name for name in spec.device if not _is_external(name)), "auto")
        defaults: Changes = {name: OPTIONS[name].default for name in NOT_FOR_SHRINK}
        until = spec.until if search else None
        return self.rerun("shrink", *command, **defaults, device=(local,), until=until)

    def tuned(self, arm: Arm) -> list[Step]:
        """Suggest testing the arm's tuned level, such as q4_k_m-tuned, unless the run has it."""
        is_known = any(each.stock_level == arm.level for each in self.stored.arms)
        # Tuning needs the model's own files.
        if not (arm.level and self.stored.info.provenance.model) or is_known or arm.variant:
            return []
        if not _is_level(level := arm.level + TUNED):
            return []
        return self.rerun("tuned", quant=(level,), candidate=())

    def after_fail(self, arm: Arm) -> list[Step]:
        """Suggest `shrink`, or else the arm without its runtime setting, or the next level up."""
        if _can_shrink(arm) and not self.stored.search and (step := self.shrink()):
            return step
        if arm.variant:
            # The same file may pass when it is run as usual.
            site = (arm.sha256, arm.device, "")
            if any((each.sha256, each.device, each.variant) == site for each in self.stored.arms):
                return self.shrink()
            return self.rerun("as-usual", **_only(dataclasses.replace(arm, variant="")))
        level, (ladder, _) = arm.stock_level or arm.level, _levels_of(arm)
        above = ladder[: ladder.index(level)] if level in ladder else []
        return self.rerun("larger", quant=(above[-1],), **_PLAIN, candidate=()) if above else []

    def named(self) -> list[Step]:
        """Suggest commands to clear a fallback: name the model used, or retry the default judge."""
        record, steps = self.stored.info.provenance, []
        if record.model and "model" in record.fallbacks:
            steps += self.rerun("name-model", model=record.model.spec)
        if "judge" in record.fallbacks:
            steps += self.judge()
        return steps

    def rerun(self, purpose: str, /, *command: str, **changes: Any) -> list[Step]:
        """Build `run`, or another `command`, with the run's latest options and these `changes`.

        `purpose` picks the message `next-<purpose>`. The list is empty if no command can repeat the
        run, as when its judge was a Python function.
        """
        info = self.stored.info
        if not (info.spec and info.repeatable):
            return []
        if info.provenance.judge_command:
            # The run's own options would bring back the judge that `edgeeval judge` replaced.
            changes["judge"] = tuple(origin.spec for origin in info.provenance.judges)
        words = dataclasses.replace(info.spec, **changes, out=None).words(self._spelled)
        out = option_words("out", self._folder)
        line = platforms.command(["edgeeval", *(command or ["run"]), *words, *out])
        return [Step(line, Notice(f"next-{purpose}"))]

    @property
    def _spec(self) -> RunOptions:
        return self.stored.info.spec or RunOptions()

    @property
    def _folder(self) -> str:
        return without_folders(str(self.folder)) if self.redacted else str(self.folder)

    def _spelled(self, value: str) -> str:
        if self.redacted:
            return without_folders(value)
        return _near(value) if value in self.stored.info.inputs else value

    def _naming(self, name: str) -> Changes:
        """The options to add so that a repeated command runs this arm too."""
        arm = self.stored.arm(name)
        return {} if name in self.stored.info.ran and not arm.searched else _only(arm)

    def _on_run(self, purpose: str, command: str, *words: str, **fields: str) -> Step:
        folder = f"./{self._folder}" if self._folder.startswith("-") else self._folder
        line = platforms.command(["edgeeval", command, folder, *words])
        return Step(line, Notice(f"next-{purpose}", **fields))


def _only(arm: Arm) -> Changes:
    """The options that run this candidate and no other."""
    variant = f"+{arm.variant}" if arm.variant else ""
    if not arm.level:
        file = f"ollama:{arm.ollama.name}" if arm.ollama else arm.path or arm.name
        return {"quant": (), "candidate": (file + variant,), **_PLAIN}
    changes: Changes = {"quant": (arm.level + variant,), "candidate": ()}
    if not (arm.imatrix or arm.stock_level):
        return changes | _PLAIN
    return changes | {"imatrix": "auto"} if arm.searched else changes


def _ollama_address() -> str:
    """Where Ollama's own commands look for their server."""
    host = os.environ.get("OLLAMA_HOST", "").replace("0.0.0.0", "127.0.0.1") or "127.0.0.1"
    if "://" in host:
        return host
    return f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"


def _near(path: str) -> str:
    """An absolute path as seen from the current folder, if that is shorter."""
    if os.path.splitdrive(path)[0] != Path.cwd().drive:
        return path
    return min(path, os.path.join(os.curdir, os.path.relpath(path)), key=len)  # noqa: PTH118


def _can_shrink(arm: Arm) -> bool:
    from edgeeval.engines import DEFAULT_FORMAT

    return arm.format == DEFAULT_FORMAT and not arm.variant


def _is_level(name: str) -> bool:
    from edgeeval.engines.levels import find_level

    return find_level(name) is not None


def _is_external(device: str) -> bool:
    from edgeeval.engines import server

    return server.is_external(device)


def _levels_of(arm: Arm) -> tuple[list[str], str]:
    """The standard levels of an arm's format, most bits first, and the format's default level."""
    from edgeeval.engines import DEFAULT_FORMAT, ENGINES, levels

    engine = ENGINES.get(arm.format or "", ENGINES[DEFAULT_FORMAT])
    return levels.ladder(engine.format), engine.default_level
