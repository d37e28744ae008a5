"""A table or query of an app's SQLite database, read without getting in the way of the app's writes."""

import contextlib
import marshal
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.datasets.context import selector_context
from fl_client.stores.formats.failures import damaged
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Header, Rows

_BUSY_SECONDS = 10
_PAGE_ROWS = 128
_SMALLEST_PAGE = 512
_SPOOL_BYTES = 1 << 22
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# What json_each and full-text tables do on their own behalf.
_HOUSEKEEPING = ((sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version"))
_MESSAGE_WORDS = """no such table column function collation sequence module index main near syntax error ambiguous name
    incomplete input unrecognized token wrong number of arguments to misuse aggregate you can only execute one
    statement at a time that is not exposed authorized"""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def read_only_uri(path: Path) -> str:
    return f"{path.resolve().as_uri()}?mode=ro"


def is_database(path: Path) -> bool:
    """Whether SQLite can open it. If we opened the file ourselves, closing it would drop our host's locks on it."""
    size = path.stat().st_size
    if not size or size % _SMALLEST_PAGE:
        return False
    try:
        with contextlib.closing(sqlite3.connect(f"{read_only_uri(path)}&immutable=1", uri=True)) as database:
            database.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return "malformed" in str(error)  # or else in the middle of a write
    return True


def check_whole(database: sqlite3.Connection, path: Path) -> None:
    """Refuses a file that ends inside a page, which SQLite would fill up with zeros."""
    size = path.stat().st_size
    if not size or size % database.execute("PRAGMA page_size").fetchone()[0]:
        raise damaged(path, "it ends in the middle of a page" if size else "it is empty")


@contextlib.contextmanager
def connected(uri: str, path: Path, limits: Limits) -> Iterator[sqlite3.Connection]:
    """A connection whose errors are told by their codes, since SQLite's messages can quote the database."""
    try:
        # A graph may read from any thread, though from one at a time.
        database = sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        with contextlib.closing(database):
            database.text_factory = _text
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(limits.example_bytes, 1 << 20), 2**31 - 1))
            yield database
    except UnicodeDecodeError:
        raise damaged(path, "a name in it is not UTF-8") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise damaged(path, "it is no sound SQLite database") from None
        if code == "SQLITE_TOOBIG":
            raise ExampleIteratorError(f"A row of {path} {limits.exceeded('example_bytes')}.") from None
        causes = {"SQLITE_ERROR": "SQLite failed on a value or a view", "SQLITE_BUSY": "the database is locked"}
        raise ExampleIteratorError(f"Cannot read examples from {path}: {causes.get(code, code)}.") from None


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeError:
        return raw


def blocks_writers(database: sqlite3.Connection) -> bool:
    """Whether the app must wait for as long as we read. In WAL mode it need not."""
    return database.execute("PRAGMA journal_mode").fetchone() != ("wal",)


def table_kinds(database: sqlite3.Connection) -> dict[str, str]:
    """The app's own tables and views, each with its kind."""
    listed = database.execute("SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view')")
    return {name: kind for name, kind in listed if not name.startswith("sqlite_")}


def find_table(name: str, tables: Iterable[str], path: Path) -> str:
    found = [table for table in tables if table.lower() == name.lower()]
    if not found:
        raise ExampleIteratorError(f"{path} has no table {name!r}. The sqlite3 shell lists them with .tables.")
    return name if name in found else found[0]


def _authorize(action: int, subject: str | None, *_: object) -> int:
    return sqlite3.SQLITE_OK if action in _READING or (action, subject) in _HOUSEKEEPING else sqlite3.SQLITE_DENY


def check_query(database: sqlite3.Connection, sql: str, origin: str) -> None:
    """Compiles one statement, and raises unless it only reads."""
    database.set_authorizer(_authorize)
    try:
        database.execute(f"EXPLAIN {sql}", attrs.asdict(selector_context())).close()
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR") not in ("SQLITE_ERROR", "SQLITE_AUTH"):
            raise
        # A word that is neither the query's nor SQLite's own is a name from the database.
        known = set(re.findall(r"\w+", f"{sql} {_MESSAGE_WORDS}".lower()))
        problem = re.sub(r"\w+", lambda word: word[0] if word[0].lower() in known else "_", str(error).rstrip("."))
        raise ExampleIteratorError(f"{origin} cannot run: {problem}. It must be one SELECT.") from None


def _keep_rtrim_rows(database: sqlite3.Connection, sql: str = "") -> None:
    """In SQLite 3.40, an automatic index filters text by its length, so a join under COLLATE RTRIM loses rows."""
    declarations = database.execute("SELECT 1 FROM sqlite_master WHERE sql LIKE '%collate%rtrim%'").fetchall()
    if declarations or re.search(r"collate\W+rtrim", sql, re.IGNORECASE):
        database.execute("PRAGMA automatic_index = OFF")


def start_query(database: sqlite3.Connection, sql: str, origin: str) -> tuple[Header, sqlite3.Cursor]:
    _keep_rtrim_rows(database, sql)
    check_query(database, sql, origin)
    cursor = database.execute(sql, attrs.asdict(selector_context()))
    return Header(origin, [column[0] for column in cursor.description or ()]), cursor


def read(path: Path, options: Options, wanted: Wanted) -> Rows:
    if options.expose and options.table is None and options.query is None:
        raise ExampleIteratorError(f"{path} is only open to SQL, and the plan has none. Add ?table=NAME to its name.")
    with connected(read_only_uri(path), path, wanted.limits) as database:
        must_spool = blocks_writers(database)
        check_whole(database, path)
        rows: Iterable[Sequence[Any]]
        if options.query is None:
            table = _chosen_table(database, options, path)
            _keep_rtrim_rows(database)  # the table may be a view with a join
            names = [column[0] for column in database.execute(f"SELECT * FROM {quoted(table)} LIMIT 0").description]
            header = Header(str(path) if options.table is None else f"{path}, table {options.table!r}", names)
            used = set(wanted.positions(header))
            columns = ", ".join(quoted(name) if at in used else "NULL" for at, name in enumerate(names))
            if must_spool and _has_rowids(database, table, names):
                rows, must_spool = _in_pages(database, columns, quoted(table)), False
            else:
                rows = database.execute(f"SELECT {columns} FROM {quoted(table)} NOT INDEXED")
        else:
            header, rows = start_query(database, options.query, f"The query on {path}")
            wanted.positions(header)
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            for number, row in enumerate(_spooled(rows, spool) if must_spool else rows, 1):
                yield header, number, row


def _chosen_table(database: sqlite3.Connection, options: Options, path: Path) -> str:
    kinds = table_kinds(database)
    if options.table is not None:
        return find_table(options.table, kinds, path)
    bookkeeping = ("android_metadata", "room_master_table")
    tables = [name for name, kind in kinds.items() if kind == "table" and name not in bookkeeping]
    if len(tables) != 1:
        raise ExampleIteratorError(f"{path} has {len(tables)} tables. Add ?table=NAME or ?query=SQL to its name.")
    return tables[0]


def _has_rowids(database: sqlite3.Connection, table: str, columns: Sequence[str]) -> bool:
    if table_kinds(database)[table] != "table" or "_rowid_" in map(str.lower, columns):
        return False
    try:
        database.execute(f"SELECT _rowid_ FROM {quoted(table)} LIMIT 0")
    except sqlite3.OperationalError:
        return False
    return True


def _in_pages(database: sqlite3.Connection, columns: str, table: str) -> Iterator[Sequence[Any]]:
    """The rows, with no lock between pages. It ends at what was the last, so that a busy app cannot keep it going."""
    ((first, last),) = database.execute(f"SELECT (SELECT min(_rowid_) FROM {table}), max(_rowid_) FROM {table}")
    select = f"SELECT {columns}, _rowid_ FROM {table} WHERE _rowid_ BETWEEN ? AND ? ORDER BY _rowid_ LIMIT {_PAGE_ROWS}"
    while last is not None and first <= last and (page := database.execute(select, (first, last)).fetchall()):
        yield from page
        first = page[-1][-1] + 1


def _spooled(rows: Iterable[Sequence[Any]], spool: Any) -> Iterator[Sequence[Any]]:
    """Finishes the query first, so that its lock does not last as long as the training."""
    count = 0
    for row in rows:
        packed = marshal.dumps(tuple(row))
        spool.write(len(packed).to_bytes(8, "little") + packed)
        count += 1
    spool.seek(0)
    for _ in range(count):
        yield marshal.loads(spool.read(int.from_bytes(spool.read(8), "little")))
