"""Stores how fast this machine has generated and judged, and estimates how long work will take."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from statistics import fmean

from edgeeval import host
from edgeeval.errors import EdgeEvalError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.records import Arm, Item, digest
from edgeeval.report.text import duration
from edgeeval.runner.spec import RunSpec

# No speed is stored from fewer prompts: the batch is partly empty, and loading time dominates.
_LEAST_PROMPTS = 16
# Reading a short prompt takes about as long as this many new tokens.
_PROMPT_TOKENS = 20
# With no stored speed: the weights times tokens that one CPU thread gets through in a second, and
# the mean length of a reply that no limit cuts.
_ROUGH_SPEED, _ROUGH_REPLY = 3.5e10, 110
# How many times slower the machine may be than a guess, or than a speed scaled from another file.
_ROUGH_FACTOR, _SCALED_FACTOR = 1.8, 1.3
# An unchanged candidate is mostly settled by this round, with half of the prompts.
_USUAL_ROUND = 4
# What a judging model's prompt and answer cost, in new tokens.
_JUDGE_TOKENS = 250


@dataclass(frozen=True)
class Estimate:
    """A likely and a longest time, in seconds. `measured` is true if it uses stored speeds."""

    likely: float = 0.0
    most: float = 0.0
    measured: bool = True

    def __add__(self, other: Estimate) -> Estimate:
        both = self.measured and other.measured
        return Estimate(self.likely + other.likely, self.most + other.most, both)

    def text(self) -> str:
        likely, most = duration(self.likely), duration(self.most)
        return f"about {likely}" if likely == most else f"about {likely} (at most {most})"


def likely_last_round(current: int) -> int:
    """The round in which a run will probably settle, once it has come to this one."""
    return max(_USUAL_ROUND, current + 1)


@dataclass(frozen=True)
class _Speed:
    """An arm's means for one prompt: its token limit, its new tokens, and the time."""

    site: str
    file: str
    weights: int
    limit: float
    tokens: float
    seconds: float

    def scaled(self, weights: int, limit: float) -> float:
        """Estimate one prompt's seconds for another model size and token limit.

        The closer the measured replies came to their limit, the more they grow with a higher one.
        """
        pace = self.seconds / (self.tokens + _PROMPT_TOKENS) * weights / self.weights
        tokens: float = self.tokens * (limit / self.limit) ** (self.tokens / self.limit)
        return pace * (min(tokens, limit) + _PROMPT_TOKENS)


class Speeds:
    """This machine's stored speeds, for one choice of threads, batch size and executor."""

    def __init__(self, spec: RunSpec, model: str) -> None:
        self._model, self._threads = model, spec.threads or host.threads()
        self._settings = (self._threads, spec.batch, spec.uses_ray, spec.thinking)
        self._folder = cache_dir() / "speeds"

    def record(self, arm: Arm, limits: Sequence[int], tokens: int, seconds: float) -> None:
        count, weights = len(limits), sum(arm.tensor_types.values())
        if count >= _LEAST_PROMPTS and weights:
            means = (fmean(limits), tokens / count, seconds / count)
            speed = _Speed(self._site(arm), self._file(arm), weights, *means)
            self._save(f"arm-{digest(speed.site, speed.file)[:32]}", asdict(speed))

    def record_judge(self, name: str, labels: int, seconds: float) -> None:
        if labels >= _LEAST_PROMPTS:
            self._save(self._judge_file(name), seconds / labels)

    def of_arm(self, arm: Arm, likely: Sequence[int], whole: Sequence[int]) -> Estimate:
        """Estimate an arm's time: likely for the prompts in `likely`, and at most for the `whole`.

        Each prompt is given by its token limit. The speed is this file's own if it has run before,
        or else another file's on that device, or else a rough guess for a CPU.
        """
        weights, file = sum(arm.tensor_types.values()), self._file(arm)
        known = [each for each in self._stored() if each.site == self._site(arm)]
        nearest = min(known, key=lambda e: (e.file != file, abs(e.weights - weights)), default=None)

        def seconds(limits: Sequence[int]) -> float:
            if nearest and limits:
                # Before a file is built, the count of its weights is only an estimate.
                own = weights if weights and nearest.file != file else nearest.weights
                return len(limits) * nearest.scaled(own, fmean(limits))
            pace = weights / (_ROUGH_SPEED * self._threads) if arm.device == "cpu" else 0.0
            return pace * sum(min(limit, _ROUGH_REPLY) + _PROMPT_TOKENS for limit in limits)

        factor = (1.0 if nearest.file == file else _SCALED_FACTOR) if nearest else _ROUGH_FACTOR
        return Estimate(seconds(likely), seconds(whole) * factor, bool(known))

    def of_work(
        self, arm: Arm, judge: str, likely: Sequence[Item], whole: Sequence[Item], weights: int = 0
    ) -> Estimate:
        """Estimate the time to answer and to judge. `weights` is the judge's parameter count."""
        answering = self.of_arm(arm, *([i.max_tokens for i in items] for items in (likely, whole)))
        judging = (self.of_judge(judge, items, weights) for items in (likely, whole))
        return answering + Estimate(next(judging), next(judging))

    def of_judge(self, name: str, items: Sequence[Item], weights: int = 0) -> float:
        """Estimate the seconds to label these items, by stored speed or else by parameter count."""
        stored = read_cached_json(self._folder / f"{self._judge_file(name)}.json")
        rough = _JUDGE_TOKENS * weights / (_ROUGH_SPEED * self._threads)
        return sum(item.kind != "task" for item in items) * (
            stored if isinstance(stored, float) else rough
        )

    def _site(self, arm: Arm) -> str:
        return digest(arm.format, arm.device, arm.hardware, arm.part == "noise", self._settings)

    def _file(self, arm: Arm) -> str:
        return digest(self._model, arm.label)

    def _judge_file(self, name: str) -> str:
        return f"judge-{digest(name, host.cpu_name(), self._settings)[:32]}"

    def _stored(self) -> list[_Speed]:
        found = []
        for path in sorted(self._folder.glob("arm-*.json")):
            with suppress(TypeError):
                found.append(_Speed(**read_cached_json(path)))
        return found

    def _save(self, name: str, value: object) -> None:
        with suppress(OSError, EdgeEvalError):
            write_json(self._folder / f"{name}.json", value)
