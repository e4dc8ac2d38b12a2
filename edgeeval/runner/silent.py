"""The `Observer` for callers that want no progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edgeeval.notices import Notice


class Silent:
    """An `Observer` that shows nothing. Warnings still reach the Summary."""

    def warn(self, message: Notice) -> None:
        pass

    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        yield lambda: None
