"""Reduces the logits of a scored sequence to the few log-probabilities that were asked for."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator

import numpy as np
from numpy.typing import NDArray

from edgeeval.protocols import Query, Scores

Logits = NDArray[np.float32]
Rows = Generator[Logits, None, None]
"""One position's logits at a time. The next may overwrite them."""


def prefix_of(query: Query) -> tuple[int, ...]:
    """The start that can be evaluated once for many queries. It holds no scored position."""
    ids = query.request.ids
    return ids[: min(query.request.shared, len(ids) - 1)]


def reduce(query: Query, rows: Iterator[Logits]) -> Scores:
    """Take the query's positions from `rows`. An id outside the vocabulary has probability 0."""
    wanted, found = query.wanted, []
    for position in range(query.positions):
        logits = next(rows)
        if isinstance(wanted, int):
            ids = _most_likely(logits, wanted)
        else:
            ids = np.array(wanted[position] if np.ndim(wanted) == 2 else wanted, np.int32)
        found.append((ids, *_log_probs(logits, ids), logits.argmax()))
    chosen, log_probs, rest, top = zip(*found, strict=True)
    return Scores(
        np.array(chosen, np.int32),
        np.array(log_probs, np.float32),
        np.array(rest, np.float32),
        np.array(top, np.int32),
    )


def _most_likely(logits: Logits, count: int) -> NDArray[np.int32]:
    ids = np.argpartition(-logits, min(count, len(logits) - 1))[:count]
    return ids[np.lexsort((ids, -logits[ids]))].astype(np.int32)


def _log_probs(logits: Logits, ids: NDArray[np.int32]) -> tuple[NDArray[np.float64], float]:
    """Those of `ids`, and that of all other tokens together."""
    if not np.isfinite(logits).all():
        return np.full(len(ids), np.nan), math.nan
    total, known = _log_sum_exp(logits), (ids >= 0) & (ids < len(logits))
    chosen = np.full(len(ids), -np.inf)
    chosen[known] = logits[ids[known]]
    # Taken as one minus the chosen, a small rest would be all rounding error.
    return chosen - total, _log_sum_exp(np.delete(logits, ids[known])) - total


def _log_sum_exp(logits: Logits) -> float:
    if not len(logits):
        return -math.inf
    most = logits.max()
    return float(most) + math.log(np.exp(logits - most).sum(dtype=np.float64))
