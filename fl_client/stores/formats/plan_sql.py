"""SQL that arrives in a plan.

It never touches the app's database. The exposed tables are copied to a private one, and it runs
there, so that it can neither see other tables nor hold a lock.
"""

import threading
from pathlib import Path

from google.protobuf.message import DecodeError

from fl_client.common.errors import CancelledError, ExampleIteratorError
from fl_client.proto.criteria_pb2 import SqlCriteria
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.formats import sqlite
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows

_TYPE_NAME = "fedsql.SelectionCriteria"
_STEPS_BETWEEN_STOP_CHECKS = 10_000


def statements_of(selector: ExampleSelector) -> dict[str, str]:
    """The selector's queries by name. A lone one has the empty name."""
    if selector.criteria.TypeName() != _TYPE_NAME:
        return {}
    try:
        criteria = SqlCriteria.FromString(selector.criteria.value)
    except DecodeError:
        raise ExampleIteratorError("The plan's SQL criteria are malformed. Tell its author.") from None
    return {name: query.sql for name, query in sorted(criteria.query_set.by_name.items())} or {"": criteria.query.sql}


def read(path: Path, options: Options, sql: str, stop: threading.Event, wanted: Wanted) -> Rows:
    if not options.expose:
        raise ExampleIteratorError(
            f"The plan brings SQL, which {path} does not allow. To allow it on some tables, "
            "add ?expose=TABLE,TABLE to the file's name."
        )
    try:
        with sqlite.connected("", path) as private:
            private.set_progress_handler(stop.is_set, _STEPS_BETWEEN_STOP_CHECKS)
            private.execute("ATTACH ? AS app", (sqlite.read_only_uri(path),))
            private.execute("BEGIN")
            tables = sqlite.table_names(private, "app")
            sqlite.check_whole(private, path, "app")
            for table in dict.fromkeys(sqlite.find_table(name, tables, path) for name in options.expose):
                if table.lower() in sql.lower() or not table.isidentifier():
                    private.execute(
                        f"CREATE TABLE main.{sqlite.quoted(table)} AS SELECT * FROM app.{sqlite.quoted(table)}"
                    )
            private.execute("COMMIT")
            private.execute("DETACH app")
            private.execute("PRAGMA query_only = ON")
            header, rows = sqlite.start_query(private, sql, f"The plan's SQL on {path} ({', '.join(options.expose)})")
            wanted.positions(header)
            for number, row in enumerate(rows, 1):
                yield header, number, row
    except ExampleIteratorError:
        if stop.is_set():
            raise CancelledError("The run was stopped.") from None
        raise
