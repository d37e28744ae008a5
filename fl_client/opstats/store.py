"""The SQLite database of run records. Any number of processes may use it at once."""

import contextlib
import logging
import re
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, locked, reason
from fl_client.opstats import tables
from fl_client.opstats.records import History, RunRecord
from fl_client.opstats.tables import SCHEMA_VERSION

FILE_NAME = "opstats.db"
TIME_TO_LIVE_SECONDS = 30 * 24 * 3600
SIZE_LIMIT_BYTES = 1 << 20
_LOCK_TIMEOUT_SECONDS = 10
_DAMAGE = re.compile(
    "no such (table|column)|unsupported file format|decode|is not a valid EventKind|columns but|values to unpack"
)
_creation = threading.Lock()
_log = logging.getLogger(__name__)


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
                tables.create(database, now)
            database.execute("DELETE FROM runs WHERE id = ?", (run_id,))
            saved_id = tables.insert(database, record, run_id, now)
            tables.prune(database, expired=now - self.time_to_live, size_limit=self.size_limit, keep=saved_id)
        return saved_id

    def read(self, *, without: int | None = None) -> History:
        """`without` is the id of a run to leave out."""
        if not self.path.exists():
            return History([], None)
        with self._transaction(writing=False) as database:
            if not self._has_schema(database):
                return History([], None)
            return tables.select(database, without)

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
    tables.select(database)
    return database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
