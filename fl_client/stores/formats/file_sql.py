"""A plan's SQL on a file that is no database. Its rows go into a table of a private temporary one."""

import contextlib
import json
import math
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import FLOAT32, INT64, STRING, DType
from fl_client.proto.criteria_pb2 import SqlQuery
from fl_client.stores.formats import plan_sql, sqlite
from fl_client.stores.formats.sqlite import quoted
from fl_client.stores.options import Options
from fl_client.stores.tables import cells
from fl_client.stores.tables.bad_rows import BadRowPolicy, Tally
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.inference import column_dtypes
from fl_client.stores.tables.notation import AmbiguousCellError, BadCellError, Notation
from fl_client.stores.tables.rows import Header, Rows
from fl_client.stores.tables.typed_rows import TEXT_FIX, Table

_AFFINITIES = {INT64: "INTEGER", FLOAT32: "REAL", STRING: "TEXT"}


class _EveryColumn(Wanted):
    """It notes the header, which a file without rows would not otherwise show."""

    header: Header | None = None

    def positions(self, header: Header) -> list[int]:
        self.header = header
        return super().positions(header)

    def opens(self, name: str) -> bool:
        """An object stays whole, for SQL's own JSON functions."""
        return False


def read(
    table: Table, path: Path, is_text: bool, options: Options, query: SqlQuery, policy: BadRowPolicy, wanted: Wanted
) -> Rows:
    """`is_text` says that the cells have no types of their own, as in CSV."""
    if len(options.expose) != 1:
        raise ExampleIteratorError(
            f"The plan brings SQL, which {path} does not allow. To allow it, add ?expose=TABLE to the file's name, "
            "with the one name by which the SQL reads it."
        )
    dtypes = column_dtypes(table, options.text, wanted.limits, policy) if is_text else {}
    every_column = _EveryColumn(None, wanted.limits, Tally(policy, wanted.tally.findings))
    with sqlite.connected("", path, wanted.limits) as database:
        database.execute("BEGIN")
        if _load(database, quoted(options.expose[0]), table, dtypes, every_column):
            database.execute("COMMIT")
            origin = f"The plan's SQL on {path} ({options.expose[0]})"
            plan_sql.check_names(query.raw_sql, database, options.expose, origin)
            yield from plan_sql.rows_of(database, query, origin, policy.stop, wanted)


def _load(
    database: sqlite3.Connection,
    name: str,
    table: Table,
    dtypes: dict[str, DType],
    wanted: _EveryColumn,
) -> bool:
    """False if the file names no column, as one of JSON Lines without rows."""
    columns: set[bytes] = set()

    def prepare(header: Header) -> tuple[str, list[tuple[int, DType | None]]]:
        """Adds the columns that are new. Returns the INSERT, and the place and type of each of its cells."""
        named = {at: each.strip() for at, each in enumerate(header.names) if each.strip()}
        if len({each.encode(errors="replace").lower() for each in named.values()}) < len(named):
            raise ExampleIteratorError(f"{header.place(header.first_row)} has two columns of one name. Rename one.")
        for each in named.values():
            if (folded := each.encode(errors="replace").lower()) not in columns:
                column = f"{quoted(each)} {_AFFINITIES[dtypes[each]] if each in dtypes else ''}"
                database.execute(f"ALTER TABLE {name} ADD {column}" if columns else f"CREATE TABLE {name} ({column})")
                columns.add(folded)
        values = f"({', '.join(map(quoted, named.values()))}) VALUES ({', '.join('?' * len(named))})"
        return f"INSERT INTO {name} {values}", [(at, dtypes.get(each)) for at, each in named.items()]

    tally = wanted.tally
    names: Sequence[str] | None = None
    with contextlib.closing(table(wanted)) as rows:
        for header, number, row in rows:
            tally.check_stop()
            try:
                if header.names != names:
                    names, (insert, places) = header.names, prepare(header)
                values = [_value(row[at], dtype, header.notation) for at, dtype in places]
                is_infinite = math.inf in values or -math.inf in values
                if places and (not is_infinite or tally.meet_infinity(f"a cell of {header.place(number)}")):
                    database.execute(insert, values)
                    tally.good += 1
            except AmbiguousCellError as error:
                raise ExampleIteratorError(f"{header.place(number)} has a bad cell: {error}. {TEXT_FIX}") from None
            except BadCellError as error:
                tally.reject(f"{header.place(number)} has a bad cell: {error}.", TEXT_FIX)
            except (OverflowError, ValueError, sqlite3.ProgrammingError):
                tally.reject(
                    f"{header.place(number)} has a value that SQLite cannot hold, such as an integer of over 64 bits."
                )
    tally.check_share()
    if names is None and wanted.header:
        prepare(attrs.evolve(wanted.header, names=list(dict.fromkeys([*wanted.header.names, *wanted.partition_names]))))
    return bool(columns)


def _value(cell: Any, dtype: DType | None, notation: Notation) -> Any:
    if dtype is None:
        cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
        return json.dumps(cell, default=str) if isinstance(cell, list | dict) else cell
    if dtype == STRING:
        return cell or None
    return cells.convert([cell], np.dtype(float) if dtype == FLOAT32 else dtype, notation)[0]
