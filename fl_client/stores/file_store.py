"""The factory for examples that are kept in files."""

import functools
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.selectors import sql_queries
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.answers import answer
from fl_client.stores.formats import CSV, SQLITE, Format, file_sql, plan_sql
from fl_client.stores.locations import files_at, split_source
from fl_client.stores.needs import PlanAwareStore
from fl_client.stores.options import Options
from fl_client.stores.tables.rows import Rows
from fl_client.stores.tables.typed_rows import Table


class FileStore(PlanAwareStore, ExampleIteratorFactory):
    """Examples in a file, a folder or a glob, in any format that fl-client reads. It serves every selector.

    A plain path does the same; this class is for giving options. Each can also follow the path, as
    in `"app.db?table=events"`.

    Args:
        path: The file, folder or glob.
        table: The SQLite table or view to read. A database with one table needs none.
        query: An SQLite query of your own to read instead.
        expose: The SQLite tables and views that SQL in a plan may read, or the name by which it may read another
            table's file. Without any, such SQL is refused.
        text: The columns that are text even if most of their cells are numbers, for when no plan gives their types.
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
        text: Sequence[str] = (),
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._location, in_path = split_source(os.fspath(path))
        given: dict[str, Any] = {"table": table, "query": query, "expose": expose, "text": text}
        given |= {"delimiter": delimiter, "decimal": decimal, "encoding": encoding}
        try:
            self._options = Options(**in_path | {name: value for name, value in given.items() if value})
        except (ValueError, TypeError, LookupError) as error:
            raise InvalidArgumentError(f"An option of {self._location} is wrong: {error.args[0]}.") from None

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def _files(self) -> tuple[list[Path], Format]:
        files = files_at(self._location)
        paths, kind = [path for path, _ in files], files[0][1]
        for name, value in attrs.asdict(self._options).items():
            if value and name not in kind.options and not (name in ("text", "expose") and kind.read_table):
                raise ExampleIteratorError(f"{self._location} is {kind.name}, which has no option {name!r}. Remove it.")
        return paths, kind

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        (paths, kind), options, needs = self._files(), self._options, self._needs
        if kind.read_table and (kind is not SQLITE or len(paths) == 1) and (queries := sql_queries(selector)):
            needs.check_selector(selector, runs_sql=True)
            run_sql: Callable[..., Rows] = functools.partial(plan_sql.read, paths[0])
            if kind is not SQLITE:
                rows = functools.partial(_each, paths, kind.read_table, options)
                run_sql = functools.partial(file_sql.read, rows, Path(self._location), kind is CSV)
            tables: dict[str, Table] = {
                name: functools.partial(run_sql, options, query, needs.stop) for name, query in queries.items()
            }
            return answer(tables, selector, needs, options.text)
        needs.check_selector(selector, is_serialized=kind.read_table is None)
        if options.expose and kind is not SQLITE:
            raise ExampleIteratorError(f"{self._location} is only open to SQL, and the plan has none. Remove expose.")
        if kind.read_table:
            table = functools.partial(_each, paths, kind.read_table, options)
            return answer({"": table}, selector, needs, options.text)
        assert kind.read_examples
        return _each(paths, kind.read_examples, selector.collection_uri, needs.limits)


def table_at(source: PathLike) -> Table:
    """The rows of a file that holds a table. Its name may end in options."""
    store = FileStore(source)
    paths, kind = store._files()
    if kind.read_table is None:
        raise ExampleIteratorError(f"{paths[0]} is empty, or is no table. Give a file such as CSV, with a header row.")
    return functools.partial(_each, paths, kind.read_table, store._options)


def _each(paths: Sequence[Path], read: Callable[..., Iterable[Any]], *arguments: object) -> Generator[Any, None, None]:
    for path in paths:
        yield from read(path, *arguments)
