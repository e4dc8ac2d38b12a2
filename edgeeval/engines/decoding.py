"""Logits, and how every engine turns them into the next token or a score."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgeeval.records import Completion

Logits = NDArray[np.float32]
Watcher = Callable[[int, Logits], None]
"""Receives the logits of each token: with its request's index, or in `score` its position."""


def advance(
    reply: list[int], logits: Logits, max_tokens: int, stop_ids: frozenset[int]
) -> Completion | None:
    """Add the most likely token to `reply`, and give the completion if the reply ends there."""
    token = int(logits.argmax())
    # argmax takes a NaN for the largest value, so this one check finds a NaN anywhere.
    if not math.isfinite(logits[token]):
        return Completion(tuple(reply), "nan_logits")
    if token in stop_ids:
        return Completion(tuple(reply), "stop")
    reply.append(token)
    return Completion(tuple(reply), "length") if len(reply) >= max_tokens else None


def log_probability(logits: Logits, token: int) -> float:
    shifted = logits.astype(np.float64) - logits.max()
    return float(shifted[token] - np.log(np.exp(shifted).sum()))
