"""Copies the devices' runs into the fleet's database. A run is known by its store's id and its own."""

import contextlib
import logging
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Literal, TypeAlias

import attrs

from fl_client.common import progress
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.publishing import check_destination
from fl_client.fleet import analysis
from fl_client.opstats.records import History, RunRecord
from fl_client.opstats.store import FILE_NAME, OpStatsError, read_untouched

Mode: TypeAlias = Literal["time", "matrix", "all"]
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"FLft", "big")
_STORES_AT_A_TIME = 64
_POSITION = re.compile(r"\b(row|record|line|example) \d+", re.IGNORECASE)
_log = logging.getLogger(__name__)

_RUN_KEY = "device TEXT NOT NULL, run INTEGER NOT NULL"
_RUN_FOREIGN_KEY = "FOREIGN KEY (device, run) REFERENCES runs ON DELETE CASCADE"
_SCHEMA = (
    "CREATE TABLE devices (id TEXT PRIMARY KEY, name TEXT NOT NULL)",
    f"""CREATE TABLE runs ({_RUN_KEY}, population TEXT, task TEXT, round TEXT, session TEXT, started REAL,
        outcome TEXT, cause TEXT, event_count INTEGER, examples INTEGER, PRIMARY KEY (device, run))""",
    f"CREATE TABLE phases ({_RUN_KEY}, phase TEXT NOT NULL, seconds REAL, {_RUN_FOREIGN_KEY})",
    f"""CREATE TABLE transfers ({_RUN_KEY}, endpoint TEXT NOT NULL, bytes_downloaded INTEGER NOT NULL,
        bytes_uploaded INTEGER NOT NULL, seconds REAL, phase TEXT NOT NULL, {_RUN_FOREIGN_KEY})""",
    "CREATE INDEX phases_by_run ON phases (device, run)",
    "CREATE INDEX transfers_by_run ON transfers (device, run)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@attrs.frozen
class Merged:
    """What a merge did."""

    stores: int
    skipped: Sequence[str]
    """A warning for each."""
    devices: int
    runs: int
    """These two count all that the database holds."""


def merge(places: Sequence[Path], output: Path, mode: Mode) -> Merged:
    """Adds to `output` the runs at `places`: stores, state directories, or folders with those under them."""
    check_destination(output, is_directory=False)
    paths = list(dict.fromkeys(path.resolve() for place in places for path in _stores_at(place)))
    if output.resolve() in paths:
        raise InvalidArgumentError(f"{output} is one of the stores. Choose another output.")
    present = [path for path in paths if path.exists()] or paths  # a mistyped place must not lengthen every name
    common = Path(os.path.commonpath([path.parent.parent for path in present]))
    skipped, is_new = [], not output.exists()
    try:
        with _transaction(output) as database:
            for done, (path, history) in enumerate(_read_all(paths), 1):
                progress.step("Merging store %d of %d", done, len(paths))
                if isinstance(history, OpStatsError):
                    _log.warning("Skipping a store: %s", history)
                    skipped.append(str(history))
                else:
                    _add(database, history, str(path.parent.relative_to(common)))
            if len(skipped) == len(paths):
                raise InvalidArgumentError(f"None of the stores could be read. Name folders that hold an {FILE_NAME}.")
            progress.step("Adding up the runs")
            analysis.rebuild(database, time=mode != "matrix", matrix=mode != "time")
            (devices,) = database.execute("SELECT count(*) FROM devices").fetchone()
            (runs,) = database.execute("SELECT count(*) FROM runs").fetchone()
    except BaseException:
        if is_new:
            output.unlink(missing_ok=True)
        raise
    return Merged(len(paths) - len(skipped), skipped, devices, runs)


def _stores_at(place: Path) -> list[Path]:
    """The stores at a place. A folder without any gives the path where one should be, to be reported as missing."""
    if not place.is_dir():
        return [place]
    return sorted(place.rglob(FILE_NAME)) or [place / FILE_NAME]


def _read_all(paths: Sequence[Path]) -> Iterator[tuple[Path, History | OpStatsError]]:
    def read(path: Path) -> History | OpStatsError:
        try:
            return read_untouched(path)
        except OpStatsError as error:
            return error

    with futures.ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), _STORES_AT_A_TIME):
            some = paths[start : start + _STORES_AT_A_TIME]
            yield from zip(some, pool.map(read, some), strict=True)


@contextlib.contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                for statement in _SCHEMA:
                    database.execute(statement)
            (owner,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if owner != _APPLICATION_ID:
                raise InvalidArgumentError(f"{path} is no fleet database. Choose another output.")
            if version > FORMAT_VERSION:
                raise InvalidArgumentError(f"{path} is from a newer fl-client. Upgrade, or choose another output.")
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise InvalidArgumentError(f"Cannot write {path}: {error}. Choose another output.") from error


def _add(database: sqlite3.Connection, history: History, name: str) -> None:
    database.execute(
        "INSERT OR IGNORE INTO devices VALUES (?, ?)", (history.device, name.encode(errors="replace").decode())
    )
    for run in history.runs:
        key = (history.device, run.id)
        # An older copy of a store must not undo what a newer one said.
        database.execute("DELETE FROM runs WHERE device = ? AND run = ? AND event_count <= ?", (*key, len(run.events)))
        row = (*key, *_row(run))
        if database.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).rowcount:
            phases = [(*key, *each) for each in run.phase_seconds]
            database.executemany("INSERT INTO phases VALUES (?, ?, ?, ?)", phases)
            transfers = [(*key, *attrs.astuple(transfer)) for transfer in run.transfers]
            database.executemany("INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?, ?)", transfers)


def _row(run: RunRecord) -> tuple[object, ...]:
    labels = (text or None for text in (run.labels.population, run.labels.task, run.labels.round, run.labels.session))
    cause = _POSITION.sub(r"\1 N", run.error)  # so that like errors group
    examples = sum(stats.example_count for stats in run.collections.values()) if run.outcome else None
    return *labels, run.events[0].time if run.events else None, run.outcome, cause or None, len(run.events), examples
