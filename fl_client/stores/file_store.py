"""The factory for examples that are kept in files."""

import functools
import os
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.files import PathLike
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.answers import answer
from fl_client.stores.formats import SQLITE, Format, plan_sql
from fl_client.stores.locations import files_at, split_source
from fl_client.stores.needs import NeedsThePlan
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows
from fl_client.stores.tables.typed_rows import Table


class FileStore(NeedsThePlan, ExampleIteratorFactory):
    """Examples in a file, a folder or a glob, in any format that fl-client reads. It serves every selector.

    A plain path does the same; this class is for giving options. Each can also follow the path, as
    in `"app.db?table=events"`.

    Args:
        path: The file, folder or glob.
        table: The SQLite table or view to read. A database with one table needs none.
        query: An SQLite query of your own to read instead.
        expose: The SQLite tables and views that SQL in a plan may read. Without any, such SQL is refused.
        delimiter: A CSV file's separator, if it is not a comma, semicolon, tab or bar.
        decimal: A CSV file's decimal mark, `.` or `,`, if its numbers do not show it.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        table: str | None = None,
        query: str | None = None,
        expose: Sequence[str] = (),
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._location, in_path = split_source(os.fspath(path))
        given = attrs.asdict(
            Options(table=table, query=query, expose=expose, delimiter=delimiter, decimal=decimal, encoding=encoding)
        )
        self._options = Options(**in_path | {name: value for name, value in given.items() if value})

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        files = files_at(self._location)
        paths, kind = [path for path, _ in files], files[0][1]
        self._check_options(kind)
        if kind.read_examples:
            return _examples(paths, kind, selector.collection_uri)
        statements = plan_sql.statements_of(selector)
        if statements and (kind is not SQLITE or len(paths) > 1):
            raise ExampleIteratorError(f"The plan brings SQL, which needs one SQLite file, not {self._location}.")
        tables: dict[str, Table] = {
            name: functools.partial(plan_sql.read, paths[0], self._options, sql, self._needs.stop)
            for name, sql in statements.items()
        }
        return answer(tables or {"": functools.partial(_rows, paths, kind, self._options)}, selector, self._needs)

    def _check_options(self, kind: Format) -> None:
        for name, value in attrs.asdict(self._options).items():
            if value and name not in kind.options:
                raise ExampleIteratorError(f"{self._location} is {kind.name}, which has no option {name!r}. Remove it.")


def _examples(paths: Sequence[Path], kind: Format, uri: str) -> Generator[bytes, None, None]:
    assert kind.read_examples
    for path in paths:
        yield from kind.read_examples(path, uri)


def _rows(paths: Sequence[Path], kind: Format, options: Options, wanted: Wanted) -> Rows:
    assert kind.read_table
    for path in paths:
        yield from kind.read_table(path, options, wanted)
