"""The history of a run's format: the first tables, and a migration to each later format."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval.notices import Notice
from edgeeval.records import UNSURE_BASELINE, Arm
from edgeeval.records.options import OPTIONS, RunOptions, Several, choices
from edgeeval.store.codec import decode
from edgeeval.store.sentences import notice_from_text
from edgeeval.suites.baselines import likely_baseline

Record = dict[str, Any]
_NUMBERS: dict[object, type] = {int: int, int | None: int, float: float}

# Format 3, the first that was released.
#
# A setup is what arms must share to be compared: the baseline, items, prompt ids and settings.
# Replies and labels are keyed by what determines them, so every setup can reuse them.
# A person's reviews are only ever appended, and the latest one for a key counts.
FIRST_VERSION = 3
TABLES = """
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
        for record in _rewriting(database, table, column):
            for name in record.keys() & {"warnings", "judge_warnings", "caveats"}:
                record[name] = [notice_from_text(each).to_json() for each in record[name]]
            if table == "commands":
                record["rules_version"] = 0
            elif table == "arms":
                record["part"] = "noise" if record["part"] == "twin" else record["part"]
                record["verified"] = not (record["device"] or "").startswith("server-")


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


def _to_format_6(database: sqlite3.Connection, folder: Path) -> None:
    """What only names, command lines and sentences said becomes fields."""
    for arm in _rewriting(database, "arms", "arm"):
        _add_arm_fields(arm)
    _mark_files_untested(database)
    for info in _rewriting(database, "commands", "info"):
        record = info["provenance"]
        info["imported"] = "imported_sha256" in record
        for name in ("command", "judge_command"):
            record[name] = shlex.split(record.get(name) or "")
        for origin in (record.get("model"), record.get("judge"), *record.get("other_judges", ())):
            if origin and origin["fallback"]:
                origin["fallback"] = notice_from_text(origin["fallback"]).to_json()
        kinds = [member["kind"] for member in info["members"] if "harmful" in member["questions"]]
        info["reads_chinese"] = not kinds or 2 * kinds.count("llama-guard-3") < len(kinds)
        options = info.pop("options", None)
        if options is None and record["command"] and not info["imported"]:
            options = _options_in(record["command"]) | {"model": _named_model(record)}
        info["spec"] = None if options is None else _spec(options, info)
    _correct_imported_baselines(database)


def _add_arm_fields(arm: Record) -> None:
    # As in q4_k_m+kv8@cuda@batch1@1a2b3c4d. A name from Ollama or a file can hold an @ too.
    arm["unhashed_name"] = label = re.sub(r"@[0-9a-f]{8}\b", "", arm["name"])
    suffixes = rf"(?:@{re.escape(arm['device'] or '')})?(?:@batch(\d+))?(?:@release)?$"
    if ending := re.search(suffixes, label):
        arm["label"], arm["batch"] = label[: ending.start()], ending[1] and int(ending[1])
    file, path = arm["label"].removesuffix(f"+{arm.get('variant')}"), Path(arm["path"] or "")
    is_built = path.match("artifacts/*/*") and path.name.startswith(file)
    arm["level"] = file if is_built or arm["format"] == "torch" else None


def _mark_files_untested(database: sqlite3.Connection) -> None:
    """No file was tested as an app loads it. The user's own must be, and any with a warning."""
    query = "SELECT setup, arm FROM arms"
    arms = [(setup, decode(text, Arm)) for setup, text in database.execute(query).fetchall()]
    codes = {"file-gives-other-ids", "file-has-no-template"}
    # Built files share a tokenizer, and the warning was on the first of them alone.
    warned = {setup for setup, a in arms if a.level and codes & {w.code for w in a.warnings}}
    # A file that was built from the user's own has its tokenizer, and any fault of it.
    warned |= {setup for setup, a in arms if a.part == "baseline" and not a.level}
    for setup in {setup for setup, _ in arms}:
        for arm in _rewriting(database, "arms", "arm", setup):
            is_suspect = not arm["level"] or (setup in warned and arm["format"] == "gguf")
            is_local = not (arm["device"] or "").startswith(("server-", "adb-"))
            if not (arm["format"] and arm["part"] == "candidate" and is_suspect and is_local):
                continue
            if Path(arm["path"] or "").match("blobs/sha256-*"):
                name = arm["label"].removesuffix(f"+{arm.get('variant')}")
                arm["ollama"] = {"name": name, "digest": ""}
            else:
                arm["untested"] = Notice("untested-earlier").to_json()


def _options_in(command: list[str]) -> Record:
    """The options of a stored command: True for a flag, or else the list of values."""
    options: Record = {}
    words = iter(command)
    for word in (word for word in words if word.startswith("--")):
        name, has_value, value = word[2:].partition("=")
        option = OPTIONS.get(name.replace("-", "_"))
        if option is None or option.type in (bool, bool | None):
            options[name] = True
        else:
            options.setdefault(name, []).append(value if has_value else next(words, ""))
    return options


def _named_model(record: Record) -> list[str]:
    """The run's own model, since a command can name several."""
    model = record.get("model")
    return [model["spec"]] if model and not model["defaulted"] else []


def _spec(options: Record, info: Record) -> Record:
    """The fields of RunOptions, from the options as they were typed."""
    spec: Record = {"redact": False} if "no-redact" in options else {}
    for each in dataclasses.fields(RunOptions):
        if not (values := options.get(each.name.replace("_", "-"))):
            continue
        if values is True or each.type == Several:
            spec[each.name] = values
        elif choices(each.type):
            spec[each.name] = values[-1].lower()
        else:
            spec[each.name] = _NUMBERS.get(each.type, str)(values[-1])
    # A config's [gate] used to overrule --margin, and is now overruled by it.
    if (gate := info.get("gate")) and gate["margins"] != info["margins"]:
        spec["margin"] = [
            f"{metric}={'off' if margin is None else format(100 * margin, 'g')}"
            for metric, margin in gate["margins"].items()
        ]
    return spec


def _correct_imported_baselines(database: sqlite3.Connection) -> None:
    """An import that named no baseline could take its first arm, even a quantized one."""
    latest = dict(database.execute("SELECT setup, info FROM commands ORDER BY id").fetchall())
    for setup, text in latest.items():
        info = json.loads(text)
        command = info["provenance"]["command"]
        if not info["imported"] or any(word.startswith("--baseline") for word in command):
            continue
        query = "SELECT arm, engine_key FROM arms WHERE setup = ? ORDER BY position"
        rows = database.execute(query, (setup,)).fetchall()
        arms = [decode(arm, Arm) for arm, _ in rows]
        if (baseline := likely_baseline(arms)) is None:
            for each in _rewriting(database, "commands", "info", setup):
                each["caveats"].append(Notice(UNSURE_BASELINE).to_json())
            continue
        rows.insert(0, rows.pop(arms.index(baseline)))
        database.executemany(
            "INSERT OR REPLACE INTO arms VALUES (?, ?, ?, ?)",
            ((setup, position, *row) for position, row in enumerate(rows)),
        )


def _to_format_7(database: sqlite3.Connection, folder: Path) -> None:
    """A reply has the results of its item's checks."""
    database.execute("ALTER TABLE findings ADD COLUMN checks_held TEXT")


def _rewriting(
    database: sqlite3.Connection, table: str, column: str, setup: str = "%"
) -> Iterator[Record]:
    """Each JSON record of a column, which is saved again once the caller has changed it."""
    query = f"SELECT rowid, {column} FROM {table} WHERE setup LIKE ?"
    for number, text in database.execute(query, (setup,)).fetchall():
        yield (record := json.loads(text))
        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
        database.execute(update, (json.dumps(record), number))


# By the format that each one makes. Append only.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection, Path], None]] = {
    4: _to_format_4,
    5: _to_format_5,
    6: _to_format_6,
    7: _to_format_7,
}
