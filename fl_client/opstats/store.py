"""The SQLite database of run records. Any number of processes may use it at once."""

import contextlib
import logging
import os
import re
import shutil
import sqlite3
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import attrs

from fl_client.errors import InvalidArgumentError
from fl_client.files import PathLike, locked, reason
from fl_client.opstats.records import CollectionStats, Event, EventKind, History, RunLabels, RunRecord, Transfer

FILE_NAME = "opstats.db"
SCHEMA_VERSION = 1
TIME_TO_LIVE_SECONDS = 30 * 24 * 3600
SIZE_LIMIT_BYTES = 1 << 20
_LOCK_TIMEOUT_SECONDS = 10
_MAX_ERROR_LENGTH = 4000
_DAMAGE = re.compile("no such (table|column)|unsupported file format|decode|is not a valid EventKind|columns but")
_creation = threading.Lock()
_log = logging.getLogger(__name__)

_SCHEMA = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        population TEXT NOT NULL, session TEXT NOT NULL, task TEXT NOT NULL, round TEXT NOT NULL,
        outcome TEXT, error TEXT NOT NULL, last_active REAL NOT NULL)""",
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
        PRIMARY KEY (run, position)) WITHOUT ROWID""",
    # Eligibility policies must know from when on no run is missing.
    "CREATE TABLE history (complete_since REAL NOT NULL, device TEXT NOT NULL)",
)


class OpStatsError(InvalidArgumentError):
    """The opstats store cannot be used."""


class _CorruptError(OpStatsError):
    pass


@attrs.frozen
class OpStatsStore:
    """Each call is one transaction on its own connection, so threads and forks share nothing."""

    state_dir: PathLike
    time_to_live: float = TIME_TO_LIVE_SECONDS
    size_limit: int = SIZE_LIMIT_BYTES
    is_durable: bool = True
    """Whether a write waits for the disk, which guards against a power cut as well as a crash."""

    @property
    def path(self) -> Path:
        return Path(self.state_dir) / FILE_NAME

    def save(self, record: RunRecord, run_id: int | None = None) -> int:
        """Adds `record`, or replaces the one with `run_id`, then prunes. Returns the run's id."""
        try:
            return self._save(record, run_id)
        except _CorruptError:
            self._move_aside()
            return self._save(record, None)

    def _move_aside(self) -> None:
        """One process at a time, and it looks again: another may just have started a new store."""
        with contextlib.suppress(OSError), locked(self.path.parent):
            try:
                with self._transaction(writing=False) as database:
                    if not self._has_schema(database) or _is_sound(database):
                        return
            except _CorruptError:
                pass
            aside = self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns()}")
            for suffix in ("-journal", ""):
                with contextlib.suppress(FileNotFoundError):
                    Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
            _log.warning("The opstats store was corrupt. It is now %s, and a new one has been started.", aside)

    def _save(self, record: RunRecord, run_id: int | None) -> int:
        now = time.time()
        with self._transaction(writing=True) as database:
            if not self._has_schema(database):
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO history VALUES (?, ?)", (now, os.urandom(16).hex()))
                database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            database.execute("DELETE FROM runs WHERE id = ?", (run_id,))
            saved_id = _insert(database, record, run_id, now)
            self._prune(database, now, keep=saved_id)
        return saved_id

    def read(self, *, without: int | None = None) -> History:
        """`without` is the id of a run to leave out."""
        if not self.path.exists():
            return History([], None)
        with self._transaction(writing=False) as database:
            if not self._has_schema(database):
                return History([], None)
            return History(_select_runs(database, without), *database.execute("SELECT * FROM history").fetchone())

    @contextlib.contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            with _creation:  # closing the new file would drop the locks of a thread that had got to it first
                if not self.path.exists():
                    self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self.path.touch(mode=0o600)
            database = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
            with contextlib.closing(database):
                database.execute("PRAGMA foreign_keys = ON")
                database.execute(f"PRAGMA synchronous = {'FULL' if self.is_durable else 'OFF'}")
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield database
                database.execute("COMMIT")
        except (OSError, sqlite3.Error, ValueError, TypeError) as error:
            cause = reason(error) if isinstance(error, OSError) else error
            is_damage = type(error) in (sqlite3.DatabaseError, sqlite3.IntegrityError) or _DAMAGE.search(str(error))
            raise (_CorruptError if is_damage else OpStatsError)(
                f"Cannot use the opstats store {self.path}: {cause}. Move it away, or use another state directory."
            ) from error

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise OpStatsError(
                f"The opstats store {self.path} has format version {version}, "
                f"but this fl-client knows only up to {SCHEMA_VERSION}. Upgrade fl-client."
            )
        return bool(version)

    def _prune(self, database: sqlite3.Connection, now: float, keep: int) -> None:
        def drop_until(cutoff: float) -> bool:
            dropped = database.execute("DELETE FROM runs WHERE last_active <= ? AND id != ?", (cutoff, keep)).rowcount
            if dropped:
                database.execute("UPDATE history SET complete_since = max(complete_since, ?)", (cutoff,))
            return dropped > 0

        drop_until(now - self.time_to_live)
        while _used_bytes(database) > self.size_limit:
            (oldest,) = database.execute("SELECT min(last_active) FROM runs WHERE id != ?", (keep,)).fetchone()
            if oldest is None or not drop_until(oldest):
                return


def read_untouched(path: Path) -> History:
    """Reads a copy, since even reading a store can change it: SQLite rolls back what a crash left unfinished."""
    with tempfile.TemporaryDirectory(prefix="fl-client-") as scratch:
        copy = OpStatsStore(scratch)
        try:
            shutil.copyfile(path, copy.path)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{path}-journal", f"{copy.path}-journal")
            history = copy.read()
        except OSError as error:
            raise OpStatsError(f"Cannot read {path}: {reason(error)}.") from error
        except OpStatsError as error:
            raise OpStatsError(str(error).replace(str(copy.path), str(path)).partition(" Move it")[0]) from error
    if not history.device:
        raise OpStatsError(f"{path} is empty, or is no opstats store.")
    return history


def _is_sound(database: sqlite3.Connection) -> bool:
    """Raises for what reading meets, and returns False for what only a check finds."""
    _select_runs(database, None)
    database.execute("SELECT complete_since FROM history")
    return database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _storable(text: str) -> str:
    """File names can carry lone surrogates, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def _insert(database: sqlite3.Connection, record: RunRecord, run_id: int | None, now: float) -> int:
    last_active = max((event.time for event in record.events), default=now)
    labels = map(_storable, attrs.astuple(record.labels))
    error = _storable(record.error[:_MAX_ERROR_LENGTH])
    row = (run_id, *labels, record.outcome, error, last_active)
    saved_id = database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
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
        "INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?)",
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
            id=run,
        )
        for run, population, session, task, round_, outcome, error, _ in rows
    ]
