"""Trains a Student's gains to give the baseline's next-token odds, in one pass over the chats."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeeval.engines.base import import_package
from edgeeval.engines.torch.fisher import Floats
from edgeeval.engines.torch.student import Lesson, Pack, Student, packs_of
from edgeeval.protocols import Scores

PEAK_RATE = 1e-3
_WARM_UP = 0.05
# A reply's first tokens decide whether it refuses, so they count for more.
_FIRST_TOKENS, _FIRST_WEIGHT = 4, 3.0
# How often the held-out chats are scored, after the start.
_CHECKS = 2


def mean_divergence(pairs: Sequence[tuple[Scores, Scores]]) -> float:
    """The loss that training lowers, for a token, from the baseline's scores and another file's."""
    torch = import_package("torch")
    theirs, ours = (torch.from_numpy(_outcomes(side)) for side in zip(*pairs, strict=True))
    weights = _weights([baseline for baseline, _ in pairs])
    return float(_divergences(theirs, ours).numpy() @ weights / weights.sum())


def _outcomes(scores: Sequence[Scores]) -> Floats:
    """At each position, the log-probabilities of the likeliest tokens and then of all the rest."""
    return np.concatenate([np.column_stack([each.log_probs, each.rest]) for each in scores])


def _weights(scores: Sequence[Scores]) -> Floats:
    places = np.concatenate([np.arange(len(each.rest)) for each in scores])
    return np.where(places < _FIRST_TOKENS, _FIRST_WEIGHT, 1).astype(np.float32)


def _divergences(theirs: Any, ours: Any) -> Any:
    kl_div = import_package("torch").nn.functional.kl_div
    return kl_div(ours, theirs.exp(), reduction="none").sum(1)


class Training:
    """`best` has the gains with the least loss on the `held` chats, which may be the first."""

    def __init__(self, student: Student, lessons: Sequence[Lesson], held: Sequence[Lesson]) -> None:
        self._torch, self._student = import_package("torch"), student
        self._packs, self._held = packs_of(lessons), packs_of(held)
        random.Random(0).shuffle(self._packs)
        self._optimizer = self._torch.optim.Adam(student.gains.values(), betas=(0.9, 0.99))
        self.steps, self.step = len(self._packs), 0
        self.best: dict[str, Any] = {}
        self._least = math.inf

    def advance(self) -> None:
        """Take one step, and at times score the held-out chats."""
        if not self.step:
            self._check()
        share = (self.step + 0.5) / self.steps
        rate = PEAK_RATE * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
        self._optimizer.param_groups[0]["lr"] = rate
        self._loss(self._packs[self.step]).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.step += 1
        if self.step * _CHECKS // self.steps > (self.step - 1) * _CHECKS // self.steps:
            self._check()

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to go on as if nothing had happened."""
        return {
            "gains": self._student.gains,
            "optimizer": self._optimizer.state_dict(),
            "progress": (self.step, self.best, self._least),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, gain in self._student.gains.items():
            gain.data.copy_(state["gains"][name])
        self._optimizer.load_state_dict(state["optimizer"])
        self.step, self.best, self._least = state["progress"]

    def _check(self) -> None:
        with self._torch.no_grad():
            loss = sum(float(self._loss(pack)) for pack in self._held)
        # A NaN is never less, so gains that have diverged are never kept.
        if loss < self._least:
            gains = self._student.gains.items()
            self.best = {name: gain.detach().cpu().clone() for name, gain in gains}
            self._least = loss

    def _loss(self, pack: Pack) -> Any:
        """The KL divergence over the baseline's likeliest tokens and the rest, summed by weight."""
        torch, scores = self._torch, [lesson.scores for lesson in pack]
        logits = self._student.logits([lesson.chat for lesson in pack])
        arrays = np.concatenate([each.ids for each in scores]), _outcomes(scores), _weights(scores)
        ids, theirs, weights = (torch.from_numpy(array).to(logits.device) for array in arrays)
        rest = logits.scatter(1, ids.long(), -math.inf).logsumexp(1, keepdim=True)
        ours = torch.cat([logits.gather(1, ids.long()), rest], 1).log_softmax(1)
        return _divergences(theirs, ours) @ weights
