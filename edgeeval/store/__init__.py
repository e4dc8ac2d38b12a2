"""A run's folder: its SQLite file, and its memo."""

from edgeeval.store.database import is_run
from edgeeval.store.memo import Memo
from edgeeval.store.runs import RunStore

__all__ = ["Memo", "RunStore", "is_run"]
