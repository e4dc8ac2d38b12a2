"""The schedule for scoring: one lane, which goes back to the shared prefix after each query.

The prefix and the rest of a query have calls of their own, so every shape is fixed by the query.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from edgeeval.engines.gguf.context import CHUNK, Context
from edgeeval.engines.scoring import Logits, Rows, prefix_of
from edgeeval.protocols import Query

# Each scored position has logits for the whole vocabulary, so few are asked for in one call.
OUTPUTS = 64


def run(context: Context, queries: Iterable[Query]) -> Rows:
    """The logits at each position of each query. A prefix is evaluated whenever it changes."""
    held, state = None, None
    for query in queries:
        prefix = prefix_of(query)
        if prefix != held:
            context.erase(kept=())
            for _ in _extend(context, prefix, 0, keep=1):
                pass
            # A recurrent layer's state cannot be cut back, only put back.
            held, state = prefix, context.save(0) if prefix and not context.can_truncate else None
        elif state is None:
            context.truncate(0, len(prefix))
        else:
            context.truncate(0, 0)
            context.restore(0, state)
        ids = query.request.ids + query.forced
        for logits in _extend(context, ids, len(prefix), query.positions):
            # A NaN that stayed in the cache would reach the next query.
            if not np.isfinite(logits[-1]).all():
                held = None
            yield from logits


def _extend(context: Context, ids: tuple[int, ...], start: int, keep: int) -> Iterator[Logits]:
    """Evaluate ids from `start` on. Yields the logits of the last `keep`, by call."""
    while start < len(ids):
        first_kept = max(start, len(ids) - keep)
        end = min(start + CHUNK, first_kept + OUTPUTS, len(ids))
        # Flash attention splits a lone token's sums by thread, so the threads would change them.
        if end == len(ids) - 1:
            end -= 1
        entries = [(0, position, ids[position]) for position in range(start, end)]
        logits = context.decode(entries, outputs=max(end - first_kept, 1))
        if end > first_kept:
            yield logits
        start = end
