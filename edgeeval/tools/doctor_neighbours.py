"""Measures whether a reply's logits depend on the other prompts of its batch."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import cast

import numpy as np

from edgeeval import engines
from edgeeval.engines.decoding import Logits
from edgeeval.engines.session import LocalSession
from edgeeval.errors import EdgeEvalError
from edgeeval.models.source import Source
from edgeeval.records import ArmSpec, Artifact, Device, Request
from edgeeval.runner.arms import with_file

# Every model has these ids, so the prompts need no tokenizer.
_TOKENS = range(3, 256)
_PROMPTS, _ALONE, _SHARED = 20, 2, 12
# Past one prefill call, yet short enough to share a context with the other prompts.
_LONG = 600

_Traces = dict[Request, list[Logits]]


@dataclass(frozen=True)
class Trial:
    """The same prompts decoded in two ways, and for how many the logits or the reply changed."""

    name: str
    prompts: int
    logits_changed: int
    replies_changed: int
    largest_difference: float


def measure(artifact: Artifact, device: Device, source: Source | None = None) -> list[Trial]:
    """Compare logits bit for bit across order, lane count and company. Torch needs `source`."""

    def trace(requests: Sequence[Request], batch: int = 16) -> _Traces:
        seen: _Traces = {request: [] for request in requests}
        arm = with_file(ArmSpec("doctor", artifact, device, batch), artifact, source)
        with closing(cast(LocalSession, engines.open_session(arm))) as session:
            list(
                session.generate(
                    requests, frozenset(), lambda n, x: seen[requests[n]].append(x.copy())
                )
            )
        if not all(steps and not np.isnan(steps).any() for steps in seen.values()):
            raise EdgeEvalError("The model gave no logits that can be compared.")
        return seen

    rng = random.Random(0)
    prefix = rng.choices(_TOKENS, k=_SHARED)

    def request(length: int, max_tokens: int) -> Request:
        return Request((*prefix, *rng.choices(_TOKENS, k=length)), max_tokens, _SHARED)

    short = [request(rng.randint(2, 40), 8 - number % 5) for number in range(_PROMPTS)]
    long = request(min(_LONG, artifact.context_length - 2 * _SHARED), 8)
    together = trace(short)
    alone = {one: trace([one])[one] for one in short[:_ALONE]}
    return [
        _compare("order", together, trace(short[::-1])),
        _compare("lane count", together, trace(short, batch=8)),
        _compare("alone", alone, together),
        _compare("beside a long prompt", alone, trace([long, *alone])),
    ]


def _compare(name: str, first: _Traces, second: _Traces) -> Trial:
    differences, replies = [], 0
    for request, steps in first.items():
        largest = 0.0
        for one, other in zip(steps, second[request], strict=True):
            unequal = one != other
            largest = max(largest, float(abs(one[unequal] - other[unequal]).max(initial=0)))
            # From here on the two have read different tokens.
            if one.argmax() != other.argmax():
                replies += 1
                break
        differences.append(largest)
    return Trial(name, len(first), sum(map(bool, differences)), replies, max(differences))
