"""The opstats database's tables, and records to and from their rows."""

import os
import sqlite3
from collections import defaultdict

import attrs

from fl_client.opstats.records import (
    CollectionStats,
    Contribution,
    Event,
    EventKind,
    History,
    RunLabels,
    RunRecord,
    Transfer,
)

SCHEMA_VERSION = 1
_MAX_ERROR_LENGTH = 4000
_MOST_PRUNED_CONTRIBUTIONS = 1000

_SCHEMA = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        population TEXT NOT NULL, session TEXT NOT NULL, task TEXT NOT NULL, round TEXT NOT NULL,
        outcome TEXT, error TEXT NOT NULL, last_active REAL NOT NULL, separation_index INTEGER)""",
    "CREATE INDEX runs_by_age ON runs (last_active)",
    """CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        position INTEGER NOT NULL, kind INTEGER NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (run, position)) WITHOUT ROWID""",
    """CREATE TABLE collections (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        uri TEXT NOT NULL, example_count INTEGER NOT NULL, example_bytes INTEGER NOT NULL, first_access REAL NOT NULL,
        PRIMARY KEY (run, uri)) WITHOUT ROWID""",
    """CREATE TABLE transfers (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, position INTEGER NOT NULL,
        endpoint TEXT NOT NULL, bytes_downloaded INTEGER NOT NULL, bytes_uploaded INTEGER NOT NULL, seconds REAL,
        phase TEXT NOT NULL, PRIMARY KEY (run, position)) WITHOUT ROWID""",
    # Frequent check-ins fill the store within days. That must not make a device forget that it has contributed.
    """CREATE TABLE contributions (
        population TEXT NOT NULL, task TEXT NOT NULL, time REAL NOT NULL, separation_index INTEGER,
        PRIMARY KEY (population, task)) WITHOUT ROWID""",
    # Eligibility policies must know from when on nothing is missing.
    "CREATE TABLE history (complete_since REAL NOT NULL, device TEXT NOT NULL, contributions_since REAL NOT NULL)",
)


def create(database: sqlite3.Connection, now: float) -> None:
    for statement in _SCHEMA:
        database.execute(statement)
    database.execute("INSERT INTO history VALUES (?, ?, ?)", (now, os.urandom(16).hex(), now))
    database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _storable(text: str) -> str:
    """File names can carry lone surrogates, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def insert(database: sqlite3.Connection, record: RunRecord, run_id: int | None, now: float) -> int:
    last_active = max((event.time for event in record.events), default=now)
    labels = map(_storable, attrs.astuple(record.labels))
    error = _storable(record.error[:_MAX_ERROR_LENGTH])
    row = (run_id, *labels, record.outcome, error, last_active, record.separation_index)
    saved_id = database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
    assert saved_id is not None
    database.executemany(
        "INSERT INTO events VALUES (?, ?, ?, ?)",
        [(saved_id, position, event.kind.value, event.time) for position, event in enumerate(record.events)],
    )
    database.executemany(
        "INSERT INTO collections VALUES (?, ?, ?, ?, ?)",
        [(saved_id, uri, *attrs.astuple(stats)) for uri, stats in record.collections.items()],
    )
    database.executemany(
        "INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(saved_id, position, *attrs.astuple(transfer)) for position, transfer in enumerate(record.transfers)],
    )
    return saved_id


def _select_runs(database: sqlite3.Connection, without: int | None) -> list[RunRecord]:
    events: dict[int, list[Event]] = defaultdict(list)
    for run, kind, when in database.execute("SELECT run, kind, time FROM events ORDER BY run, position"):
        events[run].append(Event(EventKind(kind), when))
    collections: dict[int, dict[str, CollectionStats]] = defaultdict(dict)
    for run, uri, *stats in database.execute("SELECT * FROM collections ORDER BY run, uri"):
        collections[run][uri] = CollectionStats(*stats)
    transfers: dict[int, list[Transfer]] = defaultdict(list)
    for run, _, *fields in database.execute("SELECT * FROM transfers ORDER BY run, position"):
        transfers[run].append(Transfer(*fields))
    rows = database.execute("SELECT * FROM runs WHERE id IS NOT ? ORDER BY id", (without,))
    return [
        RunRecord(
            labels=RunLabels(population=population, session=session, task=task, round=round_),
            events=tuple(events[run]),
            outcome=outcome,
            error=error,
            collections=collections[run],
            transfers=tuple(transfers[run]),
            separation_index=separation_index,
            id=run,
        )
        for run, population, session, task, round_, outcome, error, _, separation_index in rows
    ]


def select(database: sqlite3.Connection, without: int | None = None) -> History:
    complete_since, device, contributions_since = database.execute("SELECT * FROM history").fetchone()
    pruned = tuple(Contribution(*row) for row in database.execute("SELECT * FROM contributions"))
    return History(_select_runs(database, without), complete_since, device, pruned, contributions_since)


def prune(database: sqlite3.Connection, *, expired: float, size_limit: int, keep: int) -> None:
    """Drops what dates from `expired` or before, and then the oldest runs, but never the run `keep`."""
    _drop_runs(database, expired, keep)
    while _used_bytes(database) > size_limit:
        (oldest,) = database.execute("SELECT min(last_active) FROM runs WHERE id != ?", (keep,)).fetchone()
        if oldest is None:
            break
        _drop_runs(database, oldest, keep)
    (newest_to_forget,) = database.execute(
        """SELECT max(time) FROM contributions
        WHERE time <= ? OR time <= (SELECT time FROM contributions ORDER BY time DESC LIMIT 1 OFFSET ?)""",
        (expired, _MOST_PRUNED_CONTRIBUTIONS),
    ).fetchone()
    if newest_to_forget is not None:
        database.execute("DELETE FROM contributions WHERE time <= ?", (newest_to_forget,))
        database.execute("UPDATE history SET contributions_since = max(contributions_since, ?)", (newest_to_forget,))


def _drop_runs(database: sqlite3.Connection, cutoff: float, keep: int) -> None:
    database.execute(
        """INSERT OR REPLACE INTO contributions SELECT population, task, time, separation_index
        FROM runs JOIN events ON run = id WHERE last_active <= ? AND id != ? AND kind = ?
        AND NOT EXISTS (SELECT 1 FROM events WHERE run = id AND kind = ?) ORDER BY time""",
        (cutoff, keep, EventKind.RESULT_UPLOAD_STARTED.value, EventKind.RESULT_UPLOAD_SERVER_ABORTED.value),
    )
    if database.execute("DELETE FROM runs WHERE last_active <= ? AND id != ?", (cutoff, keep)).rowcount:
        database.execute("UPDATE history SET complete_since = max(complete_since, ?)", (cutoff,))


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
