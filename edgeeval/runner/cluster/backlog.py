"""The requests that no worker has answered, shared out among threads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable


class Backlog:
    """Shares shrink as it empties, so that the workers end together."""

    def __init__(self, indices: Iterable[int], workers: int, least: int, most: int) -> None:
        self._waiting = deque(indices)
        self._workers, self._least, self._most = workers, least, most
        self._changed = threading.Condition()
        self.closed = False

    def draw(self) -> list[int]:
        """The next share, or none once it is closed. It waits, as another's share may come back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed)
            even = -(-len(self._waiting) // self._workers)
            size = min(max(even, self._least), self._most, len(self._waiting))
            return [] if self.closed else [self._waiting.popleft() for _ in range(size)]

    def give_back(self, indices: Iterable[int]) -> None:
        with self._changed:
            self._waiting.extendleft(reversed(list(indices)))
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()
