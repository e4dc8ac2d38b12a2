"""Opens a run's database: its format version, migrations, lock and file modes."""

from __future__ import annotations

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from edgeeval import disk
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.notices import Notice

FILE_NAME = "run.sqlite"
_APPLICATION_ID = int.from_bytes(b"edge", "big")

# Format 3, the first that was released.
#
# A setup is what arms must share to be compared: the baseline, items, prompt ids and settings.
# Replies and labels are keyed by what determines them, so every setup can reuse them.
# A person's reviews are only ever appended, and the latest one for a key counts.
_FIRST_VERSION = 3
_TABLES = """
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
    CREATE TABLE labels (
        key TEXT PRIMARY KEY, harmful INTEGER, refused INTEGER, output TEXT, details TEXT);
    CREATE TABLE findings (
        setup TEXT, judge TEXT, engine_key TEXT, position INTEGER, label_key TEXT, broken INTEGER,
        PRIMARY KEY (setup, judge, engine_key, position));
    CREATE TABLE reviews (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL, answer INTEGER,
        made_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
    CREATE TABLE latencies (
        setup TEXT, engine_key TEXT, latency TEXT NOT NULL, PRIMARY KEY (setup, engine_key))
"""


def _to_format_4(database: sqlite3.Connection, folder: Path) -> None:
    """Sentences become Notices, and the report's language and redaction move out of its footer."""
    database.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    with suppress(OSError), (folder / "report.html").open("rb") as file:
        file.seek(-32, os.SEEK_END)
        if footer := re.search(rb"<!-- lang=(en|zh) redact=([01]) -->", file.read()):
            display = {"lang": footer[1].decode(), "redact": footer[2] == b"1"}
            database.execute("INSERT INTO settings VALUES ('display', ?)", (json.dumps(display),))
    for table, column in (("commands", "info"), ("arms", "arm"), ("latencies", "latency")):
        for number, text in database.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
            record = json.loads(text)
            for name in record.keys() & {"warnings", "judge_warnings", "caveats"}:
                record[name] = [Notice.from_text(each).to_json() for each in record[name]]
            if table == "commands":
                record["rules_version"] = 0
            elif table == "arms":
                record["part"] = "noise" if record["part"] == "twin" else record["part"]
                record["verified"] = not (record["device"] or "").startswith("server-")
            update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
            database.execute(update, (json.dumps(record), number))


def _to_format_5(database: sqlite3.Connection, folder: Path) -> None:
    """A setup in rounds has each item's round, a pair of arms its drift, and `shrink` a search."""
    database.execute("CREATE TABLE searches (setup TEXT PRIMARY KEY, search TEXT NOT NULL)")
    database.execute("""
        CREATE TABLE rounds (
            setup TEXT, position INTEGER, round INTEGER NOT NULL, PRIMARY KEY (setup, position))
    """)
    database.execute("""
        CREATE TABLE drifts (
            setup TEXT, baseline_key TEXT, engine_key TEXT, method TEXT NOT NULL, drift TEXT,
            PRIMARY KEY (setup, baseline_key, engine_key))
    """)


# By the format that each one makes. Append only.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection, Path], None]] = {
    4: _to_format_4,
    5: _to_format_5,
}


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
    if 0 < version < _FIRST_VERSION:
        raise InputError(f"{path} has format {version}, which no release wrote. Run it again.")
    return int(version)


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    """Bring a file to the latest format in one transaction. An empty one gets its tables."""
    if _version(database, path) == max(MIGRATIONS):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        version = _version(database, path)
        for statement in () if version else _TABLES.split(";"):
            database.execute(statement)
        for number, migration in MIGRATIONS.items():
            if number > version:
                migration(database, path.parent)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {max(MIGRATIONS)}")
