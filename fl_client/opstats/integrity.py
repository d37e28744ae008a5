"""Finds damage in a store. SQLite checks the file's structure, but takes the values in it on trust."""

import contextlib
import sqlite3
import zlib

from fl_client.opstats import tables
from fl_client.opstats.records import EventKind

_CHANGE_COUNTER = slice(24, 28)
"""In SQLite's file header. Every commit adds one, whoever makes it."""
# In SQLite text and blobs are greater than any number, so a range also checks the type. NULL passes.
_INVALID_BY_TYPE = {
    "TEXT": "typeof({}) NOT IN ('text', 'null')",
    "REAL": "{} NOT BETWEEN -1e10 AND 1e11",
    "INTEGER": "{} NOT BETWEEN 0 AND 1e15",
}
_INVALID_BY_COLUMN = {
    "kind": f"kind NOT IN {tuple(kind.value for kind in EventKind)}",
    "separation_index": "typeof(separation_index) NOT IN ('integer', 'null')",
}
_ELIGIBILITY_INPUTS = (
    "SELECT * FROM history",
    "SELECT * FROM clock",
    "SELECT * FROM contributions",
    f"{tables.CONTRIBUTIONS_IN_RUNS} ORDER BY id",
)


class DamageError(Exception):
    """The store is not as any release writes it."""


def check(database: sqlite3.Connection) -> None:
    """Reads the whole store. Once this passes, every row makes a valid record."""
    if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise DamageError("it fails SQLite's integrity check")
    definitions = dict(database.execute("SELECT name, sql FROM sqlite_master"))
    for name, definition in (tables.SCHEMA | tables.OPTIONAL_SCHEMA).items():
        if name in tables.OPTIONAL_SCHEMA and name not in definitions:
            continue
        if str(definitions.get(name)).split() != definition.split():
            raise DamageError(f"the definition of {name} is wrong or missing")
        _check_values(database, name)
    if database.execute("SELECT count(*) FROM history").fetchone() != (1,):
        raise DamageError("history does not have one row")
    if database.execute("PRAGMA foreign_key_check").fetchone():
        raise DamageError("a row belongs to no run")


def _check_values(database: sqlite3.Connection, table: str) -> None:
    conditions = [
        _INVALID_BY_COLUMN.get(name) or _INVALID_BY_TYPE[kind].format(name)
        for name, kind in database.execute("SELECT name, type FROM pragma_table_info(?)", (table,))
    ]
    if conditions and database.execute(f"SELECT 1 FROM {table} WHERE {' OR '.join(conditions)}").fetchone():
        raise DamageError(f"{table} has an impossible value")


def write_checksum(database: sqlite3.Connection) -> None:
    """The last step before a commit. The checksum holds until the next one, since other programs do not update it."""
    if (counter := _change_counter(database)) is not None:
        database.execute("DELETE FROM checksum")
        database.execute("INSERT INTO checksum VALUES (?, ?)", (counter + 1, _checksum(database)))


def verify_checksum(database: sqlite3.Connection) -> None:
    stored = _stored_checksum(database)
    if stored is not None and stored != _checksum(database):
        raise DamageError("its checksum is wrong")


def was_last_written_in_this_format(database: sqlite3.Connection) -> bool:
    """Tells a damaged version number from a newer release's, whose tables may be anything."""
    with contextlib.suppress(sqlite3.Error):
        return _stored_checksum(database) == _checksum(database)
    return False


def _stored_checksum(database: sqlite3.Connection) -> int | None:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'checksum'").fetchone():
        return None
    row = database.execute("SELECT crc FROM checksum WHERE change_counter = ?", (_change_counter(database),)).fetchone()
    return row[0] if row else None


def _checksum(database: sqlite3.Connection) -> int:
    rows = [database.execute(query).fetchall() for query in _ELIGIBILITY_INPUTS]
    return zlib.crc32(ascii((tables.SCHEMA_VERSION, rows)).encode())


def _change_counter(database: sqlite3.Connection) -> int | None:
    """None before SQLite 3.36. Opening the file to read it would drop this process's locks on it."""
    return int.from_bytes(database.serialize()[_CHANGE_COUNTER]) if hasattr(database, "serialize") else None
