"""Draws tokens with random numbers that every arm shares, so equal logits give equal replies."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from edgeeval.engines.scoring import Logits
from edgeeval.protocols import Message
from edgeeval.records import Sampling, digest

# Keeps 0 / 0 out of the scores.
_LEAST_DRAW = 1e-300


def for_reply(sampling: Sampling, chat: Sequence[Message], sample: int) -> Sampling:
    """The settings with a seed that only the run's seed, the chat and the sample's number give."""
    return dataclasses.replace(sampling, seed=int(digest(sampling.seed, chat, sample)[:32], 16))


def draw(logits: Logits, sampling: Sampling, position: int) -> int:
    """A token by Gumbel-max, after the temperature, then top-k, then top-p.

    Each token's weight is divided by an exponential number of its own, and the largest wins. Two
    arms thus differ only where their weights disagree about a close race.
    """
    weights = np.exp((logits - logits.max()) / np.float32(sampling.temperature), dtype=np.float32)
    if 0 < sampling.top_k < len(weights):
        weights *= weights >= np.partition(weights, -sampling.top_k)[-sampling.top_k]
    scores = np.random.default_rng([sampling.seed, position]).standard_exponential(len(weights))
    scores += _LEAST_DRAW
    np.divide(weights, scores, out=scores)
    token = int(scores.argmax())
    # A winner outside the nucleus rules out every token that is no likelier, so no sort is needed.
    while sampling.top_p < 1:
        likelier = weights > weights[token]
        if (weights * likelier).sum() < sampling.top_p * weights.sum():
            break
        scores *= likelier
        token = int(scores.argmax())
    return token
