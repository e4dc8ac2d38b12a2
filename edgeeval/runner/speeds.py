"""Keeps how fast this machine has generated and judged, and estimates how long work will take."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import NamedTuple

from edgeeval import host
from edgeeval.errors import EdgeEvalError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.records import Arm, Item, digest
from edgeeval.runner.spec import RunSpec

# Fewer prompts than this leave lanes idle, and loading counts for much of their time.
_LEAST_PROMPTS = 16
# Reading a short prompt takes about as long as this many new tokens.
_PROMPT_TOKENS = 8
# With no stored speed: the weights times tokens that one CPU thread gets through in a second,
# the shortest likely mean reply, and how many times slower or faster the machine may be.
_ROUGH_SPEED, _SHORT_REPLY, _ROUGH_FACTOR = 1.5e10, 48, 3.0
# The same factor for a speed that was measured on another file.
_SCALED_FACTOR = 1.5
# What a judging model's prompt and answer cost, in new tokens.
_JUDGE_TOKENS = 120


class Estimate(NamedTuple):
    """In seconds. It is `measured` if it rests on a speed that this machine has shown."""

    least: float
    most: float
    measured: bool


@dataclass(frozen=True)
class _Speed:
    """An arm's means for one prompt: its token limit, its new tokens, and the time."""

    site: str
    file: str
    weights: int
    limit: float
    tokens: float
    seconds: float

    def scaled(self, weights: int, limit: float) -> tuple[float, float]:
        """The least and the most time for a prompt. A higher limit may or may not be used up."""
        pace = self.seconds / (self.tokens + _PROMPT_TOKENS) * weights / self.weights
        lengths = min(self.tokens, self.tokens * limit / self.limit), self.tokens
        if limit > self.limit:
            lengths = self.tokens, self.tokens * limit / self.limit
        least, most = (pace * (min(length, limit) + _PROMPT_TOKENS) for length in lengths)
        return least, most


class Speeds:
    """The speeds under a run's threads, batch and executor. Losing them only costs an estimate."""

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

    def of_arm(self, arm: Arm, items: Sequence[Item]) -> Estimate:
        """From the same file's speed, or another's on that device, or for a CPU a rough one."""
        if not items:
            return Estimate(0.0, 0.0, True)
        weights, limit = sum(arm.tensor_types.values()), fmean(i.max_tokens for i in items)
        known = [each for each in self._stored() if each.site == self._site(arm)]
        if known:
            file = self._file(arm)
            nearest = min(known, key=lambda each: (each.file != file, abs(each.weights - weights)))
            least, most = nearest.scaled(weights or nearest.weights, limit)
            factor = 1.0 if nearest.file == file else _SCALED_FACTOR
        else:
            lengths = (min(limit, _SHORT_REPLY), limit)
            pace = weights / (_ROUGH_SPEED * self._threads) if arm.device == "cpu" else 0.0
            least, most = (pace * (length + _PROMPT_TOKENS) for length in lengths)
            factor = _ROUGH_FACTOR
        return Estimate(len(items) * least / factor, len(items) * most * factor, bool(known))

    def of_judge(self, name: str, items: Sequence[Item], weights: int = 0) -> float:
        """The seconds for these labels: as stored, or roughly for a model of so many `weights`."""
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
