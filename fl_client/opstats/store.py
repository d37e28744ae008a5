"""The SQLite database of run records. Any number of processes may use it at once."""

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from fl_client.common import forking
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, locked, reason
from fl_client.opstats import clock, integrity, pending, pruning, tables
from fl_client.opstats.records import History, RunRecord
from fl_client.opstats.tables import SCHEMA_VERSION

FILE_NAME = "opstats.db"
TIME_TO_LIVE_SECONDS = 30 * 24 * 3600
SIZE_LIMIT_BYTES = 1 << 20
LOCK_TIMEOUT_SECONDS = 10
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_PRIMARY_CODE_MASK = 0xFF
_creation = forking.Lock()
_log = logging.getLogger(__name__)


class OpStatsError(InvalidArgumentError):
    """The opstats store cannot be used."""


class LockedError(OpStatsError):
    """Another connection holds the store. A later attempt may succeed."""


class _CorruptError(OpStatsError):
    pass


@attrs.frozen
class OpStatsStore:
    """Each call is one transaction on its own connection, so threads share nothing.

    A fork waits until no connection is open. SQLite would take the parent's locks for the child's own, for ever.
    """

    state_dir: PathLike
    time_to_live: float = TIME_TO_LIVE_SECONDS
    size_limit: int = SIZE_LIMIT_BYTES
    is_durable: bool = True
    """Whether a write waits for the disk, which guards against a power cut as well as a crash."""
    lock_timeout: float = LOCK_TIMEOUT_SECONDS

    @property
    def path(self) -> Path:
        return Path(self.state_dir) / FILE_NAME

    def save(self, record: RunRecord, run_id: int | None = None) -> int:
        """Adds `record`, or replaces the one with `run_id`, then prunes. Returns the run's id."""
        return self._replacing_if_corrupt(lambda: self._save(record, run_id), lambda: self._save(record, None))

    def forget(self) -> int:
        """Erases every run, but not what eligibility counts from. Returns how many there were."""
        if not (self.path.exists() or pending.paths(self.path.parent)):
            count = 0
        else:
            count = self._replacing_if_corrupt(self._drop_all_runs, self._drop_all_runs)
            with self._explained(), self._connected() as database:
                database.execute("VACUUM")  # or what was deleted would linger in the file
        with self._explained():
            for path in self.path.parent.glob(f"{FILE_NAME}.corrupt-*"):
                path.unlink(missing_ok=True)
        return count

    def _replacing_if_corrupt(self, write: Callable[[], int], write_afresh: Callable[[], int]) -> int:
        try:
            return write()
        except _CorruptError:
            pass
        # One process at a time, and it tries again first: another may just have started a new store.
        with self._explained(), locked(self.path.parent, wait=False):
            with contextlib.suppress(_CorruptError):
                return write_afresh()
            self._move_aside()
            return write_afresh()

    def save_pending(self, record: RunRecord, run_id: int | None) -> None:
        """Leaves a run that has ended for the next `save` to add. It needs no lock."""
        with self._explained():
            if len(pending.paths(self.path.parent)) >= pending.MOST_RUNS:
                raise OpStatsError(f"The opstats store {self.path} stays locked. Close the program that has it open.")
            pending.write(self.path.parent, attrs.evolve(record, id=run_id))

    def _move_aside(self) -> None:
        aside = self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns()}")
        for suffix in ("-journal", ""):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
        _log.warning("The opstats store was corrupt. It is now %s, and a new one has been started.", aside)

    def _save(self, record: RunRecord, run_id: int | None) -> int:
        with self._writing(run_id) as (database, current):
            saved_id = tables.insert(database, record, run_id, current.now)
            pruning.prune(database, current, time_to_live=self.time_to_live, size_limit=self.size_limit, keep=saved_id)
        return saved_id

    def _drop_all_runs(self) -> int:
        with self._writing(None) as (database, current):
            return pruning.drop_all_runs(database, current)

    @contextlib.contextmanager
    def _writing(self, run_id: int | None) -> Iterator[tuple[sqlite3.Connection, clock.Clock]]:
        """A transaction on a store that has been checked or created, and has taken in the pending runs."""
        with self._transaction(writing=True) as database:
            now = time.time()
            is_new = not self._has_schema(database)
            if is_new:
                tables.create(database, now)
            else:
                integrity.verify_checksum(database)
                if not database.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone():  # once for each run
                    integrity.check(database)
            tables.add_optional_tables(database)
            for path in pending.paths(self.path.parent):
                if run := pending.read(path):
                    tables.insert(database, run, None if is_new else run.id, now)
                path.unlink(missing_ok=True)  # under the store's lock, so that no run is added twice
            yield database, clock.advance(database, now)
            integrity.write_checksum(database)

    def read(self, *, without: int | None = None) -> History:
        """`without` is the id of a run to leave out."""
        if not self.path.exists():
            return History([], None)
        with self._transaction(writing=False) as database:
            if not self._has_schema(database):
                return History([], None)
            integrity.check(database)
            integrity.verify_checksum(database)
            pending_runs = [run for path in pending.paths(self.path.parent) if (run := pending.read(path))]
            return tables.select(database, clock.read(database, time.time()), pending_runs, without)

    @contextlib.contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[sqlite3.Connection]:
        with self._explained():
            with _creation:  # closing the new file would drop the locks of a thread that had got to it first
                if not self.path.exists():
                    self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self.path.touch(mode=0o600)
            with self._connected() as database:
                database.text_factory = lambda text: text.decode(errors="replace")
                database.execute("PRAGMA foreign_keys = ON")
                if not self.is_durable:
                    database.execute("PRAGMA synchronous = OFF")
                # With a lesser lock, a reader could still hold up the commit, after the work is done.
                database.execute("BEGIN EXCLUSIVE" if writing else "BEGIN")
                yield database
                database.execute("COMMIT")

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with forking.postponed():
            database = sqlite3.connect(self.path, timeout=self.lock_timeout, isolation_level=None)
            with contextlib.closing(database):
                yield database

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns a failure into the `OpStatsError` for its cause."""
        try:
            yield
        except (OSError, sqlite3.Error, ValueError, integrity.DamageError) as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if isinstance(error, BlockingIOError) or code & _PRIMARY_CODE_MASK == sqlite3.SQLITE_BUSY:
                raise LockedError(
                    f"The opstats store {self.path} is locked. Close the program that has it open."
                ) from error
            is_damage = (
                isinstance(error, integrity.DamageError | UnicodeDecodeError)  # SQLite's message quotes the schema
                or code & _PRIMARY_CODE_MASK in _DAMAGE_CODES
                or (code == sqlite3.SQLITE_READONLY and os.access(self.path, os.W_OK))  # so its header says that
            )
            cause = reason(error) if isinstance(error, OSError) else error
            if is_damage:
                raise _CorruptError(
                    f"The opstats store {self.path} is corrupt: {cause}. The device's next run starts a new one."
                ) from error
            raise OpStatsError(
                f"Cannot use the opstats store {self.path}: {cause}. Move it away, or use another state directory."
            ) from error

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION and not integrity.was_last_written_in_this_format(database):
            raise OpStatsError(
                f"The opstats store {self.path} has format version {version}, but this fl-client knows only up to "
                f"{SCHEMA_VERSION}. Upgrade fl-client or, if no newer one has used the store, move it away."
            )
        if version == 0 and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if version != SCHEMA_VERSION:
            raise integrity.DamageError("its version number is wrong")
        return True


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
