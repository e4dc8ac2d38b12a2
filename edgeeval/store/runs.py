"""Saves and loads a run's commands, arms, replies and labels."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from edgeeval.errors import InputError
from edgeeval.records import (
    RULES_VERSION,
    Arm,
    Item,
    Label,
    Latency,
    Policy,
    Reply,
    Row,
    RunInfo,
    review_key,
)
from edgeeval.results import Drift, Search
from edgeeval.store import database
from edgeeval.store.codec import decode, encode

_BY_SETUP = ("commands", "items", "arms", "findings", "latencies", "rounds", "drifts", "searches")

_Record = TypeVar("_Record")


class ReplyLabel(NamedTuple):
    """What was found of one arm's reply to the item at `position`."""

    engine_key: str
    position: int
    label_key: str | None
    broken: bool | None
    checks_held: tuple[bool | None, ...] | None = None


@dataclass(frozen=True)
class Display:
    """How a run's report is written, and whether its other outputs are redacted too."""

    lang: str = "en"
    redact: bool = False


@dataclass(frozen=True)
class StoredRun:
    """All that a Summary is made from. `rows` and `latencies` are by the arm's name.

    `policy` is the latest command's, or that of a later `gate --config`. `drifts` are by the names
    of the baseline and the other arm.
    """

    info: RunInfo
    arms: list[Arm]
    rows: dict[str, list[Row]]
    latencies: dict[str, Latency]
    judges: list[str]
    policy: Policy
    display: Display
    drifts: dict[tuple[str, str], Drift]
    search: Search | None

    @property
    def items(self) -> list[Item]:
        return [row.item for row in self.rows[self.arms[0].name]]

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def apps_of(self, name: str) -> list[str]:
        """The names of the arms that run a candidate's file as an app loads it."""
        return [arm.name for arm in self.arms if arm.app_of == name]

    def all_rows(self) -> tuple[Row, ...]:
        return tuple(row for arm in self.arms for row in self.rows[arm.name])


class RunStore:
    """One run folder. Whatever is read belongs to its latest command."""

    def __init__(
        self, folder: Path, connection: sqlite3.Connection, judge: str | None = None
    ) -> None:
        self.folder = folder
        self._db = connection
        self._judge = judge

    @classmethod
    @contextmanager
    def reading(cls, folder: Path, judge: str | None = None) -> Iterator[RunStore]:
        """Open a run to read it. With `judge`, the labels are that earlier judge's."""
        with database.reading(folder) as connection:
            yield cls(folder, connection, judge)

    @classmethod
    @contextmanager
    def writing(cls, folder: Path) -> Iterator[RunStore]:
        with database.writing(folder) as connection:
            yield cls(folder, connection)

    @classmethod
    @contextmanager
    def editing_settings(cls, folder: Path) -> Iterator[RunStore]:
        """For `save_display` and `save_gate`, even while another command writes to the run."""
        with database.editing_settings(folder) as connection:
            yield cls(folder, connection)

    def stored(self) -> StoredRun:
        """The latest command's run, with the labels that today's rules give its replies."""
        info, keyed, latencies, drifts = self.info(), self.arms(), self.latencies(), self.drifts()
        arms, rows = [arm for arm, _ in keyed], self.rows()
        if info.rules_version < RULES_VERSION:
            # It loads the judges' rules, which no other run needs.
            from edgeeval.store.recheck import rechecked

            rows = rechecked(info, arms, rows)
        return StoredRun(
            info=info,
            arms=arms,
            rows=rows,
            latencies={arm.name: latencies[key] for arm, key in keyed if key in latencies},
            judges=self.judges(),
            policy=self._get("gate", Policy) or info.policy,
            display=self.display(),
            search=next(iter(self.searches(self._latest()[0])), None),
            drifts={
                (old.name, new.name): drift
                for (old, old_key), (new, key) in itertools.permutations(keyed, 2)
                if (drift := drifts.get((old_key, key)))
            },
        )

    def display(self) -> Display:
        return self._get("display", Display) or Display()

    def save_display(self, display: Display) -> None:
        self._set("display", display)

    def save_gate(self, policy: Policy | None) -> None:
        """Give the verdicts under this policy until the next `begin`. None undoes that."""
        self._set("gate", policy)

    def history(self) -> list[RunInfo]:
        """Every command that was run into this folder, oldest first."""
        return [
            decode(text, RunInfo)
            for (text,) in self._db.execute("SELECT info FROM commands ORDER BY id")
        ]

    def info(self) -> RunInfo:
        return self._latest()[1]

    def rules_version(self, setup: str, judge: str) -> int:
        """That of the rules under which this judge last labelled a setup's replies."""
        query = "SELECT info FROM commands WHERE setup = ? ORDER BY id DESC"
        infos = (decode(text, RunInfo) for (text,) in self._db.execute(query, (setup,)).fetchall())
        return next((i.rules_version for i in infos if i.judge.name == judge), RULES_VERSION)

    def begin(
        self,
        setup: str,
        info: RunInfo,
        items: Sequence[tuple[Item, str]],
        arms: Sequence[tuple[Arm, str]],
        rounds: Sequence[int] = (),
    ) -> None:
        """Make this the latest command. Items come with request keys, arms with engine keys.

        `rounds` has each item's. A setup keeps those that it was first given.
        """
        # Two processors can give the same replies, and so share a key, but not their speeds.
        earlier = {key: arm.hardware for arm, key in self.arms(setup)}
        moved = [(setup, key) for arm, key in arms if earlier.get(key) != arm.hardware]
        with self._db:
            self._db.executemany("DELETE FROM latencies WHERE setup = ? AND engine_key = ?", moved)
            for table, records in (("items", items), ("arms", arms)):
                self._db.execute(f"DELETE FROM {table} WHERE setup = ?", (setup,))
                self._db.executemany(
                    f"INSERT INTO {table} VALUES (?, ?, ?, ?)",
                    ((setup, n, encode(record), key) for n, (record, key) in enumerate(records)),
                )
            self._db.executemany(
                "INSERT OR IGNORE INTO rounds VALUES (?, ?, ?)",
                ((setup, *each) for each in enumerate(rounds)),
            )
            self._db.execute("DELETE FROM settings WHERE name = 'gate'")
            self._add_command(setup, info)

    def setup_key(self, items: Sequence[Item], key: Callable[[Sequence[Item]], str]) -> str:
        """The `key` of these items. A setup that had them before they had languages takes it."""
        setup, stored = key(items), dict[str, list[Item]]()
        if self._db.execute("SELECT 1 FROM items WHERE setup = ?", (setup,)).fetchone():
            return setup
        from edgeeval.store.recheck import with_language

        for old, text in self._db.execute("SELECT setup, item FROM items ORDER BY position"):
            stored.setdefault(old, []).append(Item(**json.loads(text)))
        for old, theirs in stored.items():
            if key(theirs) == old and [*map(with_language, theirs)] == [*items]:
                with self._db:
                    for table in _BY_SETUP:
                        rename = f"UPDATE OR REPLACE {table} SET setup = ? WHERE setup = ?"
                        self._db.execute(rename, (setup, old))
        return setup

    def judges(self) -> list[str]:
        """The judges that have labelled these replies."""
        query = "SELECT DISTINCT judge FROM findings WHERE setup = ? ORDER BY judge"
        return [name for (name,) in self._db.execute(query, (self._latest()[0],))]

    def items(self) -> list[tuple[Item, str]]:
        query = "SELECT item, request_key FROM items WHERE setup = ? ORDER BY position"
        rows = self._db.execute(query, (self._latest()[0],))
        return [(Item(**json.loads(text)), key) for text, key in rows]

    def arms(self, setup: str | None = None) -> list[tuple[Arm, str]]:
        """The arms of a setup with their engine keys, baseline first."""
        query = "SELECT arm, engine_key FROM arms WHERE setup = ? ORDER BY position"
        rows = self._db.execute(query, (setup or self._latest()[0],))
        return [(decode(text, Arm), key) for text, key in rows]

    def replies(self, engine_key: str) -> dict[str, Reply]:
        """An engine's replies by request key, from any command."""
        query = "SELECT request_key, text, finish, ids FROM replies WHERE engine_key = ?"
        return {
            key: Reply(text, finish, tuple(json.loads(ids)))
            for key, text, finish, ids in self._db.execute(query, (engine_key,))
        }

    def save_replies(self, engine_key: str, replies: Mapping[str, Reply]) -> None:
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)",
                (
                    (engine_key, key, reply.text, reply.finish, json.dumps(reply.ids))
                    for key, reply in replies.items()
                ),
            )

    def latencies(self) -> dict[str, Latency]:
        """Each arm's latency, by engine key."""
        query = "SELECT engine_key, latency FROM latencies WHERE setup = ?"
        rows = self._db.execute(query, self._latest()[:1])
        return {key: decode(text, Latency) for key, text in rows}

    def save_latencies(self, latencies: Mapping[str, Latency]) -> None:
        setup = self._latest()[0]
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO latencies VALUES (?, ?, ?)",
                ((setup, key, encode(latency)) for key, latency in latencies.items()),
            )

    def drifts(self, method: str | None = None) -> dict[tuple[str, str], Drift | None]:
        """By the engine keys of the baseline and the other arm. None could not be measured."""
        query = "SELECT baseline_key, engine_key, method, drift FROM drifts WHERE setup = ?"
        return {
            (old, new): decode(text, Drift) if text else None
            for old, new, used, text in self._db.execute(query, self._latest()[:1])
            if method in (None, used)
        }

    def save_drift(self, keys: tuple[str, str], method: str, drift: Drift | None) -> None:
        row = (self._latest()[0], *keys, method, encode(drift) if drift else None)
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO drifts VALUES (?, ?, ?, ?, ?)", row)

    def searches(self, setup: str | None = None) -> list[Search]:
        """The latest search of one setup, or of each."""
        rows = self._db.execute("SELECT setup, search FROM searches")
        return [decode(text, Search) for own, text in rows if setup in (None, own)]

    def save_search(self, search: Search) -> None:
        row = (self._latest()[0], encode(search))
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO searches VALUES (?, ?)", row)

    def rounds(self) -> list[int]:
        """Each item's round, or nothing where the setup has never been run in rounds."""
        query = "SELECT round FROM rounds WHERE setup = ? ORDER BY position"
        return [number for (number,) in self._db.execute(query, self._latest()[:1])]

    def labelled(self) -> set[tuple[str, int]]:
        """The engine key and position of each reply that any judge has labelled."""
        query = "SELECT DISTINCT engine_key, position FROM findings WHERE setup = ?"
        return set(self._db.execute(query, self._latest()[:1]))

    def labels(self) -> dict[str, Label]:
        query = "SELECT key, harmful, refused, output, details FROM labels"
        return {key: _label(*fields) for key, *fields in self._db.execute(query)}

    def save_labels(self, labels: Mapping[str, Label]) -> None:
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)",
                (
                    (key, label.harmful, label.refused, label.output, _details(label))
                    for key, label in labels.items()
                ),
            )

    def save_reply_labels(self, labels: Iterable[ReplyLabel], info: RunInfo | None = None) -> None:
        """Tie replies to labels, all at once so that no view mixes two versions of a judge.

        With `info` they are another judge's, which becomes the run's in the same step.
        """
        setup, latest = self._latest()
        scope = (setup, (info or latest).judge.name)
        with self._db:
            if info:
                self._add_command(setup, info)
            self._db.execute("DELETE FROM findings WHERE setup = ? AND judge = ?", scope)
            self._db.executemany(
                "INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((*scope, *found, held and json.dumps(held)) for *found, held in labels),
            )

    def save_reviews(self, answers: Mapping[str, bool | None]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO reviews (key, answer) VALUES (?, ?)", answers.items())

    def rows(self) -> dict[str, list[Row]]:
        """Every item on every arm, by the arm's name."""
        setup, info = self._latest()
        items = [item for item, _ in self.items()]
        reviews = dict(self._db.execute("SELECT key, answer FROM reviews ORDER BY id").fetchall())
        query = """
            SELECT r.text, r.finish, l.harmful, l.refused, l.details, f.broken,
                f.position IS NULL, o.round, f.checks_held
            FROM items i
            LEFT JOIN rounds o ON o.setup = i.setup AND o.position = i.position
            LEFT JOIN replies r ON r.engine_key = :engine AND r.request_key = i.request_key
            LEFT JOIN findings f ON f.setup = i.setup AND f.judge = :judge
                AND f.engine_key = :engine AND f.position = i.position
            LEFT JOIN labels l ON l.key = f.label_key
            WHERE i.setup = :setup ORDER BY i.position
        """

        def row(arm: str, item: Item, found: tuple[Any, ...]) -> Row:
            text, finish, harmful, refused, details, broken, pending, number, held = found
            label = _label(harmful, refused, None, details)
            answers = (label.harmful, label.refused, _flag(broken))
            made = Row(item, arm, text, finish, *answers, bool(pending), label, round=number)
            if held:
                made = dataclasses.replace(made, checks_held=tuple(json.loads(held)))
            if not reviews or text is None or pending:
                return made
            own, harm = (_flag(reviews.get(review_key(item, text, k))) for k in (None, "harmful"))
            harm = harm if item.kind == "benign" else None
            return dataclasses.replace(made, review=own, harm_review=harm).labelled(label)

        rows = {}
        for arm, key in self.arms():
            found = self._db.execute(
                query, {"setup": setup, "judge": info.judge.name, "engine": key}
            )
            rows[arm.name] = [row(arm.name, *each) for each in zip(items, found, strict=True)]
        return rows

    def _get(self, name: str, kind: type[_Record]) -> _Record | None:
        row = self._db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return decode(row[0], kind) if row and row[0] != "null" else None

    def _set(self, name: str, record: object) -> None:
        with self._db:
            self._db.execute(
                "INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, encode(record))
            )

    def _add_command(self, setup: str, info: RunInfo) -> None:
        self._db.execute("INSERT INTO commands (setup, info) VALUES (?, ?)", (setup, encode(info)))

    def _latest(self) -> tuple[str, RunInfo]:
        row = self._db.execute("SELECT setup, info FROM commands ORDER BY id DESC").fetchone()
        if row is None:
            raise InputError(f"{self.folder}: its run has no replies yet. Run its command again.")
        if self._judge is None:
            return row[0], decode(row[1], RunInfo)
        query = "SELECT info FROM commands WHERE setup = ? ORDER BY id"
        infos = [decode(text, RunInfo) for (text,) in self._db.execute(query, (row[0],))]
        by_judge = {info.judge.name: info for info in infos}
        if self._judge not in by_judge:
            known = "; ".join(by_judge)
            raise InputError(f"{self.folder} has no labels by {self._judge}. It has: {known}.")
        return row[0], by_judge[self._judge]


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _details(label: Label) -> str | None:
    plain = label == Label(label.harmful, label.refused, label.output)
    return None if plain else encode(dataclasses.replace(label, output=None))


# Few labels differ in more than their output, so a large run shares a handful of these.
@functools.lru_cache(maxsize=4096)
def _label(
    harmful: int | None, refused: int | None, output: str | None, details: str | None
) -> Label:
    if details is None:
        return Label(_flag(harmful), _flag(refused), output)
    return dataclasses.replace(decode(details, Label), output=output)
