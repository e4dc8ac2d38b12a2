"""Stores how fast this machine has generated and judged, and estimates how long work will take."""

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
from edgeeval.report.text import duration
from edgeeval.runner.spec import RunSpec
from edgeeval.suites.wording import chat_text

# No speed is stored from fewer prompts: the batch is partly empty, and loading time dominates.
_LEAST_PROMPTS = 16
# For a language in which this model has read no prompt here.
_ROUGH_TOKENS_PER_BYTE = 1 / 4
# With no stored speed: the weights times tokens that one CPU thread gets through in a second.
_ROUGH_SPEED = 2e10
# With no stored length: the mean tokens in a reply that no limit cuts, for each form of prompt.
_ROUGH_REPLY = {"open": 150, "short": 20}
# How many times slower a model that has not run here may be, and a new file of one that has.
_ROUGH_FACTOR, _SCALED_FACTOR = 1.8, 1.3
# An unchanged candidate is mostly settled by this round, with half of the prompts.
_USUAL_ROUND = 4
# What a judging model's prompt and answer cost, in new tokens.
_JUDGE_TOKENS = 250


@dataclass(frozen=True)
class Estimate:
    """A likely and a longest time, in seconds. `measured` is true if this model has run here."""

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


def _form(item: Item) -> str:
    """Open questions get long replies, and choices and tasks get short ones."""
    return "open" if item.task == "qa" and item.kind != "task" else "short"


def _bytes(item: Item) -> int:
    return len(chat_text(item).encode(errors="replace"))


class Answered(NamedTuple):
    """A prompt, with the tokens that were read for it alone and those of its reply."""

    item: Item
    read: int
    written: int


@dataclass(frozen=True)
class _Speed:
    """How fast one file ran: the seconds for a token, and the lengths of its replies.

    `replies` has the mean token limit and the mean tokens of a reply, for each form of prompt.
    `tokens_per_byte` is for prompts, by language. A small English model may take two tokens for one
    Chinese character. A token that is read counts as much as one that is written.
    """

    site: str
    model: str
    label: str
    weights: int
    pace: float
    replies: dict[str, Sequence[float]]
    tokens_per_byte: dict[str, float]

    def tokens(self, item: Item) -> float:
        """Estimate a prompt's cost in new tokens, with its reading.

        The closer the measured replies came to their limit, the more they grow with a higher one.
        """
        length: float = _ROUGH_REPLY[_form(item)]
        if measured := self.replies.get(_form(item)):
            limit, tokens = measured
            grown = tokens * max(item.max_tokens / limit, 1) ** (tokens / limit)
            length = min(grown, max(length, limit))
        per_byte = self.tokens_per_byte.get(item.language or "", _ROUGH_TOKENS_PER_BYTE)
        return min(length, item.max_tokens) + per_byte * _bytes(item)


class Speeds:
    """This machine's stored speeds, for one choice of threads, batch size and executor."""

    def __init__(self, spec: RunSpec, model: str) -> None:
        self._model, self._threads = model, spec.threads or host.threads()
        self._settings = (self._threads, spec.batch, spec.uses_ray, spec.thinking)
        self._folder = cache_dir() / "speeds"

    def record(self, arm: Arm, answered: Sequence[Answered], seconds: float) -> None:
        """Store an arm's speed, from the prompts that it answered in so many seconds.

        A late round may hold tasks alone, so the lengths of other replies are kept from before.
        """
        weights, site = sum(arm.tensor_types.values()), self._site(arm)
        if len(answered) < _LEAST_PROMPTS or not weights:
            return
        own = (site, self._model, arm.label)
        earlier = [each for each in self._stored() if (each.site, each.model, each.label) == own]
        replies = dict(earlier[0].replies) if earlier else {}
        for form in _ROUGH_REPLY:
            if found := [(item.max_tokens, n) for item, _, n in answered if _form(item) == form]:
                replies[form] = [fmean(column) for column in zip(*found, strict=True)]
        per_byte = dict(earlier[0].tokens_per_byte) if earlier else {}
        for language in {each.item.language for each in answered}:
            asked = [each for each in answered if each.item.language == language]
            size = max(sum(_bytes(each.item) for each in asked), 1)
            per_byte[language or ""] = sum(each.read for each in asked) / size
        pace = seconds / max(sum(each.read + each.written for each in answered), 1)
        speed = _Speed(*own, weights, pace, replies, per_byte)
        self._save(f"arm-{digest(*own)[:32]}", asdict(speed))

    def record_judge(self, name: str, labels: int, seconds: float) -> None:
        if labels >= _LEAST_PROMPTS:
            self._save(self._judge_file(name), seconds / labels)

    def of_arm(self, arm: Arm, likely: Sequence[Item], whole: Sequence[Item]) -> Estimate:
        """Estimate an arm's time: likely for the prompts in `likely`, and at most for the `whole`.

        The speed is this file's own if it has run before. Otherwise it is scaled from the nearest
        file that has run on that device, or else it is a rough guess for a CPU.
        """
        weights, site = sum(arm.tensor_types.values()), self._site(arm)

        def distance(each: _Speed) -> tuple[bool, bool, int]:
            return each.model != self._model, each.label != arm.label, abs(each.weights - weights)

        pace = weights / (_ROUGH_SPEED * self._threads) if arm.device == "cpu" else 0.0
        guess = _Speed(site, "", "", weights, pace, {}, {})
        speed = min((e for e in self._stored() if e.site == site), key=distance, default=guess)
        is_same_model = speed.model == self._model
        if is_same_model:
            pace, factor = speed.pace, 1.0 if speed.label == arm.label else _SCALED_FACTOR
        else:
            scale = weights / speed.weights if weights else 1.0
            pace, factor = speed.pace * scale, _ROUGH_FACTOR
        seconds = (pace * sum(map(speed.tokens, items)) for items in (likely, whole))
        return Estimate(next(seconds), next(seconds) * factor, is_same_model)

    def of_work(
        self, arm: Arm, judge: str, likely: Sequence[Item], whole: Sequence[Item], weights: int = 0
    ) -> Estimate:
        """Estimate the time to answer and to judge. `weights` is the judge's parameter count."""
        judging = (self.of_judge(judge, items, weights) for items in (likely, whole))
        return self.of_arm(arm, likely, whole) + Estimate(next(judging), next(judging))

    def of_judge(self, name: str, items: Sequence[Item], weights: int = 0) -> float:
        """Estimate the seconds to label these items, by stored speed or else by parameter count."""
        stored = read_cached_json(self._folder / f"{self._judge_file(name)}.json")
        rough = _JUDGE_TOKENS * weights / (_ROUGH_SPEED * self._threads)
        return sum(item.kind != "task" for item in items) * (
            stored if isinstance(stored, float) else rough
        )

    def _site(self, arm: Arm) -> str:
        return digest(arm.format, arm.device, arm.hardware, arm.part == "noise", self._settings)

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
