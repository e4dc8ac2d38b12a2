"""A run's folder: its SQLite file, and its cache."""

from edgeeval.store.cache import RunCache
from edgeeval.store.database import is_run
from edgeeval.store.runs import RunStore

__all__ = ["RunCache", "RunStore", "is_run"]
