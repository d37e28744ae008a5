"""SQL that arrives in a plan.

It runs on the app's database, or on a page-by-page copy, so that the answer is SQLite's own. But it must first
compile in an empty database that has only the exposed names. An authorizer could not take the place of that check:
it is not asked about the columns in `JOIN ... USING`, and cannot tell a view from a `WITH` clause of the same name.
"""

import contextlib
import re
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path

import attrs

from fl_client.common.errors import CancelledError, ExampleIteratorError
from fl_client.proto.criteria_pb2 import SqlQuery
from fl_client.stores.formats import sqlite
from fl_client.stores.formats.sqlite import quoted
from fl_client.stores.options import Options
from fl_client.stores.tables.bad_rows import BadRowPolicy
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows

_STEPS_BETWEEN_STOP_CHECKS = 10_000
_READS_THE_SCHEMA = re.compile(r"\b(sqlite_(temp_)?(master|schema)|pragma_\w+|rtreecheck|fts3_tokenizer)\b", re.I)


def read(path: Path, options: Options, query: SqlQuery, policy: BadRowPolicy, wanted: Wanted) -> Rows:
    if not options.expose:
        raise ExampleIteratorError(
            f"The plan brings SQL, which {path} does not allow. To allow it on some tables, "
            "add ?expose=TABLE,TABLE to the file's name."
        )
    origin = f"The plan's SQL on {path} ({', '.join(options.expose)})"
    with (
        sqlite.connected(sqlite.read_only_uri(path), path, wanted.limits) as app,
        sqlite.connected("", path, wanted.limits) as copy,
    ):
        app.execute("BEGIN")  # the schema that is checked is the one that is queried
        kinds = sqlite.table_kinds(app)
        sqlite.check_whole(app, path)
        exposed = list(dict.fromkeys(sqlite.find_table(name, kinds, path) for name in options.expose))
        # One that the query does not name may be a view that only the app can run.
        exposed = [name for name in exposed if name.lower() in query.raw_sql.lower() or not name.isidentifier()]
        check_names(query.raw_sql, app, exposed, origin)
        database = app
        if sqlite.blocks_writers(app):
            app.backup(database := copy)
            app.close()
        for view in (quoted(name) for name in exposed if kinds[name] == "view"):
            # Without the OFFSET, SQLite may try the plan's conditions on rows that the view leaves out.
            database.execute(f"CREATE TEMP VIEW {view} AS SELECT * FROM main.{view} LIMIT -1 OFFSET 0")
        yield from rows_of(database, query, origin, policy.stop, wanted)


def rows_of(database: sqlite3.Connection, query: SqlQuery, origin: str, stop: threading.Event, wanted: Wanted) -> Rows:
    try:
        database.set_progress_handler(stop.is_set, _STEPS_BETWEEN_STOP_CHECKS)
        header, rows = sqlite.start_query(database, query.raw_sql, origin)
        if declared := {column.name.lower() for column in query.output_columns}:
            header = attrs.evolve(header, names=[name if name.lower() in declared else "" for name in header.names])
        wanted.positions(header)
        for number, row in enumerate(rows, 1):
            yield header, number, row
    except (ExampleIteratorError, sqlite3.Error):
        if stop.is_set():
            raise CancelledError("The run was stopped.") from None
        raise


def check_names(sql: str, app: sqlite3.Connection, exposed: Sequence[str], origin: str) -> None:
    """Raises unless `sql` is one SELECT, and every table that it names is exposed."""
    if found := _READS_THE_SCHEMA.search(sql):
        raise ExampleIteratorError(f"{origin} uses {found[0]}, which is not exposed. Tell its author.")
    kinds = sqlite.table_kinds(app)
    built_in = [name for (name,) in app.execute("PRAGMA module_list") if not name.startswith("json")]
    with contextlib.closing(sqlite3.connect(":memory:")) as empty:
        empty.execute("PRAGMA writable_schema = ON")  # allows names that start with sqlite_
        for name in exposed:
            columns = ", ".join(quoted(row[1]) for row in app.execute(f"PRAGMA table_xinfo({quoted(name)})"))
            schema = "temp" if kinds[name] == "view" else "main"  # main.VIEW would get round the OFFSET
            empty.execute(f"CREATE TABLE {schema}.{quoted(name)} ({columns})")
        # Tables such as dbstat exist in every database, unless something else has their name.
        for name in (*built_in, *kinds):
            empty.execute(f'CREATE VIEW IF NOT EXISTS {quoted(name)} AS SELECT * FROM "a table that is not exposed"')
        sqlite.check_query(empty, sql, origin)
