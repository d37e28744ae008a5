"""The factory for examples that are kept in files."""

import functools
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.selectors import sql_queries
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.answers import answer
from fl_client.stores.formats import CSV, MEDIA, SQLITE, Format, file_sql, format_of_stream, plan_sql
from fl_client.stores.formats.stream import STDIN, standard_input
from fl_client.stores.locations import files_at, split_source
from fl_client.stores.needs import PlanAwareStore
from fl_client.stores.options import Options
from fl_client.stores.serialized import sound_examples
from fl_client.stores.tables.bad_rows import Tally, screened
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.partitions import partitions_of, with_partition
from fl_client.stores.tables.rows import Rows
from fl_client.stores.tables.typed_rows import Table


class FileStore(PlanAwareStore, ExampleIteratorFactory):
    """Examples in a file, a folder or a glob, in any format that fl-client reads. It serves every selector.

    A plain path does the same; this class is for giving options. Each can also follow the path, as
    in `"app.db?table=events"`.

    Args:
        path: The file, folder or glob; or `-` for standard input.
        table: The SQLite table or view to read. A database with one table needs none.
        query: An SQLite query of your own to read instead.
        expose: The SQLite tables and views that SQL in a plan may read, or the name by which it may read another
            table's file. Without any, such SQL is refused.
        text: The columns that are text even if most of their cells are numbers, for when no plan gives their types.
        delimiter: A CSV file's separator, if it is not a comma, semicolon, tab or bar.
        decimal: A CSV file's decimal mark, `.` or `,`, if its numbers do not show it.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        bad_rows: `skip` leaves out and counts the rows with an empty, unreadable or infinite cell, and a half-written
            last line. With `fail`, the default, they are an error or, for infinity, a warning.
        max_bad_share: The share of the rows that may be skipped before the run fails; by default 0.1.
        classes: For a folder of pictures or sounds, all the classes' names, in the order of their numbers.
        label: The feature that gets the class, if its name or type does not show it.
        scale: What white, or the loudest sample, becomes in a float feature; by default 1.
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
        bad_rows: Literal["fail", "skip"] | None = None,
        max_bad_share: float | None = None,
        classes: Sequence[str] = (),
        label: str | None = None,
        scale: float | None = None,
    ) -> None:
        self._location, in_path = split_source(os.fspath(path))
        if self._location == STDIN and not isinstance(path, str):
            self._location = f"./{STDIN}"
        given: dict[str, Any] = {"table": table, "query": query, "expose": expose, "text": text}
        given |= {"delimiter": delimiter, "decimal": decimal, "encoding": encoding}
        given |= {"bad_rows": bad_rows, "max_bad_share": max_bad_share}
        given |= {"classes": classes, "label": label, "scale": scale}
        try:
            self._options = Options(**in_path | {name: x for name, x in given.items() if x or x == 0})
        except (ValueError, TypeError, LookupError) as error:
            raise InvalidArgumentError(f"An option of {self._name} is wrong: {error.args[0]}.") from None

    @property
    def _name(self) -> str:
        return "standard input" if self._location == STDIN else self._location

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def _files(self) -> tuple[Sequence[Any], Format]:
        """The paths, or the one stream that stands in for a path."""
        if self._location == STDIN:
            paths: list[Any] = [standard_input(self._needs.stop)]
            kind = format_of_stream(paths[0])
        else:
            files = files_at(self._location)
            paths, kind = [path for path, _ in files], files[0][1]
        allowed = {"bad_rows", "max_bad_share", *kind.options, *(("text", "expose") if kind.read_table else ())}
        if unfit := [name for name in self._options.given() if name not in allowed]:
            raise ExampleIteratorError(f"{self._name} is {kind.name}, which has no option {unfit[0]!r}. Remove it.")
        return paths, kind

    def _table(self, paths: Sequence[Any], kind: Format) -> Table | None:
        """None for a format whose examples are already serialized."""
        read, options = kind.read_table, self._options
        if kind is MEDIA:
            from fl_client.stores.media import folders  # most runs start sooner without it

            return functools.partial(folders.read, Path(self._location), paths, options)
        if read is None:
            return None
        partitions = [{}] if self._location == STDIN else partitions_of(paths, options.text)

        def rows(wanted: Wanted) -> Rows:
            for path, partition in zip(paths, partitions, strict=True):
                yield from with_partition(functools.partial(read, path, options), partition, wanted)

        return rows

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        (paths, kind), options, needs = self._files(), self._options, self._needs
        table, policy = self._table(paths, kind), options.bad_row_policy(self._name, needs.stop)
        if table and kind.read_table and (kind is not SQLITE or len(paths) == 1) and (queries := sql_queries(selector)):
            needs.check_selector(selector, runs_sql=True)
            run_sql: Callable[..., Rows] = functools.partial(plan_sql.read, paths[0])
            if kind is not SQLITE:
                run_sql = functools.partial(file_sql.read, table, Path(self._name), kind is CSV)
            tables: dict[str, Table] = {
                name: functools.partial(run_sql, options, query, policy) for name, query in queries.items()
            }
            return answer(tables, selector, needs, options.text)  # no row of an answer is ever skipped
        needs.check_selector(selector, is_serialized=table is None)
        if options.expose and kind is not SQLITE:
            raise ExampleIteratorError(f"{self._name} is only open to SQL, and the plan has none. Remove expose.")
        if table:
            return answer({"": table}, selector, needs, options.text, policy)
        assert kind.read_examples
        read = functools.partial(_each, paths, kind.read_examples, selector.collection_uri, needs.limits)
        if policy.max_share is None:
            return read(Tally(policy))
        return screened(functools.partial(sound_examples, read, needs.features_of(selector.collection_uri)), policy)


def table_at(source: PathLike) -> Table:
    """The rows of a file that holds a table. Its name may end in options."""
    store = FileStore(source)
    if store._options.bad_rows == "skip":
        raise ExampleIteratorError(f"Every row of {store._name} is needed here. Remove the option bad_rows.")
    paths, kind = store._files()
    if (table := store._table(paths, kind)) is None:
        raise ExampleIteratorError(f"{paths[0]} is empty, or is no table. Give a file such as CSV, with a header row.")
    return table


def _each(paths: Sequence[Path], read: Callable[..., Iterable[Any]], *arguments: object) -> Generator[Any, None, None]:
    for path in paths:
        yield from read(path, *arguments)
