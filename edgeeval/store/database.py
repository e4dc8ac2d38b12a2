"""Opens a run's database: its format version, migrations, lock and file modes."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from edgeeval import disk
from edgeeval.errors import EdgeEvalError, InputError, ResourceError

FILE_NAME = "run.sqlite"
_APPLICATION_ID = int.from_bytes(b"edge", "big")

# Append only: a file's format version is the number of these that it has had.
#
# A setup is what arms must share to be compared: the baseline, items, prompt ids and settings.
# Replies and labels are keyed by what determines them, so every setup can reuse them.
MIGRATIONS = (
    """
    CREATE TABLE commands (
        id INTEGER PRIMARY KEY, setup TEXT NOT NULL, info TEXT NOT NULL,
        started_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
    CREATE TABLE items (
        setup TEXT, position INTEGER, item TEXT NOT NULL, request_key TEXT NOT NULL,
        PRIMARY KEY (setup, position));
    CREATE TABLE arms (
        setup TEXT, position INTEGER, arm TEXT NOT NULL, engine_key TEXT NOT NULL,
        PRIMARY KEY (setup, position));
    CREATE TABLE replies (
        engine_key TEXT, request_key TEXT, text TEXT, finish TEXT, ids TEXT NOT NULL,
        PRIMARY KEY (engine_key, request_key));
    CREATE TABLE labels (key TEXT PRIMARY KEY, harmful INTEGER, refused INTEGER, output TEXT);
    CREATE TABLE findings (
        setup TEXT, judge TEXT, engine_key TEXT, position INTEGER, label_key TEXT, broken INTEGER,
        PRIMARY KEY (setup, judge, engine_key, position))
    """,
    # A person's reviews are only ever appended, and the latest one for a key counts.
    """
    ALTER TABLE labels ADD COLUMN details TEXT;
    CREATE TABLE reviews (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL, answer INTEGER,
        made_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)
    """,
    """
    CREATE TABLE latencies (
        setup TEXT, engine_key TEXT, latency TEXT NOT NULL, PRIMARY KEY (setup, engine_key))
    """,
)


def is_run(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def _advice(folder: Path) -> str:
    """The usual slips are a file inside a run, and the folder above one."""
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
        if _version(database, path) < len(MIGRATIONS):
            # An older file is brought up to date in memory, so that reading never changes it.
            database.backup(copy)
            _migrate(copy, path)
            database = copy
        database.execute("BEGIN")
        yield database


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    """The run's one writer. Replies can be harmful, so the folder is private to its owner."""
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
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path} has format {version}, and this edgeeval reads up to {len(MIGRATIONS)}. "
            "Upgrade edgeeval."
        )
    return int(version)


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    version = _version(database, path)
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        database.executescript(
            f"BEGIN; {script}; PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {number}; COMMIT;"
        )
