"""Opens a run's database: its format version, lock and file modes."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from edgeeval import disk
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.store.formats import FIRST_VERSION, MIGRATIONS, TABLES

FILE_NAME = "run.sqlite"
_APPLICATION_ID = int.from_bytes(b"edge", "big")


def is_run(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def _advice(folder: Path) -> str:
    """Suggest the run that was meant by a file inside it, or by the folder above it."""
    with suppress(OSError):
        near = folder.parent.glob(FILE_NAME) if folder.is_file() else folder.glob(f"*/{FILE_NAME}")
        if runs := sorted(str(file.parent) for file in near):
            return f"Did you mean {' or '.join(runs[:3])}?"
    return f"Give the folder that holds {FILE_NAME}: runs/MODEL, unless --out named another."


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a run, even while a command is writing to it."""
    if not is_run(folder):
        raise InputError(f"{folder}: not a run folder. {_advice(folder)}")
    path = folder / FILE_NAME
    with _connected(path) as database, closing(sqlite3.connect(":memory:")) as copy:
        if _version(database, path) < max(MIGRATIONS):
            # An older file is brought up to date in memory, so that reading never changes it.
            database.backup(copy)
            _migrate(copy, path)
            database = copy
        database.execute("BEGIN")
        yield database


@contextmanager
def editing_settings(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open a run to change its settings, without waiting for a command that writes to it."""
    with _connected(folder / FILE_NAME) as database:
        _migrate(database, folder / FILE_NAME)
        yield database


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open a run under its lock. Replies can be harmful, so the folder is private."""
    lock = FileLock(folder / "run.lock", mode=0o600)
    try:
        with disk.writing_to(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(blocking=False)
            (folder / FILE_NAME).touch(mode=0o600)
    except Timeout:
        raise ResourceError(
            f"{folder} is in use by another edgeeval command. Wait for it, or use another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be used as a run folder ({error.strerror}). Use another --out."
        ) from error
    try:
        with _connected(folder / FILE_NAME) as database:
            _migrate(database, folder / FILE_NAME)
            # A commit then survives kill -9 without waiting for the disk.
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            try:
                yield database
            finally:
                # Back to a single file, which also opens from a read-only disk.
                with suppress(sqlite3.Error):
                    database.execute("PRAGMA journal_mode = DELETE")
    finally:
        lock.release()


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            yield database
    except sqlite3.OperationalError as error:
        # With no room for its shared-memory file, SQLite says only "disk I/O error".
        if disk.is_full(path.parent, str(error)):
            raise disk.full(path.parent) from error
        raise EdgeEvalError(
            f"{path}: {error}. What was saved is kept: fix the cause and run the command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: damaged, or not a run's database ({error}).") from error


def _version(database: sqlite3.Connection, path: Path) -> int:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (owner,) = database.execute("PRAGMA application_id").fetchone()
    if owner != _APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise InputError(f"{path}: another program's database, not a run's.")
    if version > max(MIGRATIONS):
        raise InputError(
            f"{path} has format {version}, and this edgeeval reads up to {max(MIGRATIONS)}. "
            "Upgrade edgeeval."
        )
    if 0 < version < FIRST_VERSION:
        raise InputError(f"{path} has format {version}, which no release wrote. Run it again.")
    return int(version)


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    """Bring a file to the latest format in one transaction. An empty one gets its tables."""
    if _version(database, path) == max(MIGRATIONS):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        version = _version(database, path)
        for statement in () if version else TABLES.split(";"):
            database.execute(statement)
        for number, migration in MIGRATIONS.items():
            if number > version:
                migration(database, path.parent)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {max(MIGRATIONS)}")
