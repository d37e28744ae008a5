"""The opstats database's tables, and records to and from their rows."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Sequence

import attrs

from fl_client.opstats.clock import Clock
from fl_client.opstats.records import (
    CollectionStats,
    Contribution,
    Event,
    EventKind,
    History,
    RunLabels,
    RunRecord,
    Sent,
    Transfer,
)

SCHEMA_VERSION = 1
_MAX_ERROR_LENGTH = 4000

SCHEMA = {
    "runs": """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        population TEXT NOT NULL, session TEXT NOT NULL, task TEXT NOT NULL, round TEXT NOT NULL,
        outcome TEXT, error TEXT NOT NULL, last_active REAL NOT NULL, separation_index INTEGER)""",
    "runs_by_age": "CREATE INDEX runs_by_age ON runs (last_active)",
    "events": """CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        position INTEGER NOT NULL, kind INTEGER NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (run, position)) WITHOUT ROWID""",
    "collections": """CREATE TABLE collections (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        uri TEXT NOT NULL, example_count INTEGER NOT NULL, example_bytes INTEGER NOT NULL, first_access REAL NOT NULL,
        PRIMARY KEY (run, uri)) WITHOUT ROWID""",
    "transfers": """CREATE TABLE transfers (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, position INTEGER NOT NULL,
        endpoint TEXT NOT NULL, bytes_downloaded INTEGER NOT NULL, bytes_uploaded INTEGER NOT NULL, seconds REAL,
        phase TEXT NOT NULL, PRIMARY KEY (run, position)) WITHOUT ROWID""",
    # Frequent check-ins fill the store within days. That must not make a device forget that it has contributed.
    "contributions": """CREATE TABLE contributions (
        population TEXT NOT NULL, task TEXT NOT NULL, time REAL NOT NULL, separation_index INTEGER,
        PRIMARY KEY (population, task)) WITHOUT ROWID""",
    # Eligibility policies must know from when on nothing is missing.
    "history": """CREATE TABLE history (complete_since REAL NOT NULL, device TEXT NOT NULL,
        contributions_since REAL NOT NULL)""",
}
OPTIONAL_SCHEMA = {
    "clock": "CREATE TABLE clock (first_write REAL NOT NULL, last_write REAL NOT NULL)",
    "checksum": "CREATE TABLE checksum (change_counter INTEGER NOT NULL, crc INTEGER NOT NULL)",
    "sent": """CREATE TABLE sent (run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, plan_sha256 TEXT NOT NULL,
        clear_bytes INTEGER NOT NULL, masked_values INTEGER NOT NULL, has_raw_rows INTEGER NOT NULL)""",
}
"""Earlier releases neither make nor mind these."""

CONTRIBUTIONS_IN_RUNS = f"""SELECT population, task, time, separation_index FROM runs JOIN events ON run = id
    WHERE kind = {EventKind.RESULT_UPLOAD_STARTED.value}
    AND NOT EXISTS (SELECT 1 FROM events WHERE run = id AND kind = {EventKind.RESULT_UPLOAD_SERVER_ABORTED.value})"""


def create(database: sqlite3.Connection, now: float) -> None:
    for statement in SCHEMA.values():
        database.execute(statement)
    database.execute("INSERT INTO history VALUES (?, ?, ?)", (now, os.urandom(16).hex(), now))
    database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def add_optional_tables(database: sqlite3.Connection) -> None:
    for statement in OPTIONAL_SCHEMA.values():
        database.execute(statement.replace("TABLE", "TABLE IF NOT EXISTS"))


def _storable(text: str) -> str:
    """File names can carry lone surrogates, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def insert(database: sqlite3.Connection, record: RunRecord, run_id: int | None, now: float) -> int:
    """Replaces the run with `run_id`, if there is one. Returns the id."""
    database.execute("DELETE FROM runs WHERE id = ?", (run_id,))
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
        [(saved_id, _storable(uri), *attrs.astuple(stats)) for uri, stats in record.collections.items()],
    )
    database.executemany(
        "INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(saved_id, position, *attrs.astuple(transfer)) for position, transfer in enumerate(record.transfers)],
    )
    if record.sent:
        database.execute("INSERT INTO sent VALUES (?, ?, ?, ?, ?)", (saved_id, *attrs.astuple(record.sent)))
    return saved_id


def _select_runs(database: sqlite3.Connection) -> list[RunRecord]:
    events: dict[int, list[Event]] = defaultdict(list)
    for run, kind, when in database.execute("SELECT run, kind, time FROM events ORDER BY run, position"):
        events[run].append(Event(EventKind(kind), when))
    collections: dict[int, dict[str, CollectionStats]] = defaultdict(dict)
    for run, uri, *stats in database.execute("SELECT * FROM collections ORDER BY run, uri"):
        collections[run][uri] = CollectionStats(*stats)
    transfers: dict[int, list[Transfer]] = defaultdict(list)
    for run, _, *fields in database.execute("SELECT * FROM transfers ORDER BY run, position"):
        transfers[run].append(Transfer(*fields))
    sent: dict[int, Sent] = {}
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'sent'").fetchone():
        sent = {run: Sent(*fields) for run, *fields in database.execute("SELECT * FROM sent")}
    rows = database.execute("SELECT * FROM runs ORDER BY id")
    return [
        RunRecord(
            labels=RunLabels(population=population, session=session, task=task, round=round_),
            events=tuple(events[run]),
            outcome=outcome,
            error=error,
            collections=collections[run],
            transfers=tuple(transfers[run]),
            separation_index=separation_index,
            sent=sent.get(run),
            id=run,
        )
        for run, population, session, task, round_, outcome, error, _, separation_index in rows
    ]


def select(database: sqlite3.Connection, clock: Clock, pending: Sequence[RunRecord], without: int | None) -> History:
    complete_since, device, contributions_since = database.execute("SELECT * FROM history").fetchone()
    pruned = tuple(
        Contribution(population, task, clock.corrected(time), separation_index)
        for population, task, time, separation_index in database.execute("SELECT * FROM contributions")
    )
    by_id = {run.id: run for run in (*_select_runs(database), *pending) if run.id not in (None, without)}
    runs = [_corrected(run, clock) for run in (*by_id.values(), *(run for run in pending if run.id is None))]
    return History(runs, clock.corrected(complete_since), device, pruned, clock.corrected(contributions_since))


def _corrected(run: RunRecord, clock: Clock) -> RunRecord:
    end = max((event.time for event in run.events), default=clock.now)
    if clock.corrected(end) == end:
        return run
    events = tuple(Event(event.kind, clock.corrected(event.time, end)) for event in run.events)
    collections = {
        uri: attrs.evolve(stats, first_access=clock.corrected(stats.first_access, end))
        for uri, stats in run.collections.items()
    }
    return attrs.evolve(run, events=events, collections=collections)
