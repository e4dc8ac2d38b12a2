"""A run folder's SQLite file."""

from edgeeval.store.database import is_run
from edgeeval.store.runs import RunStore

__all__ = ["RunStore", "is_run"]
