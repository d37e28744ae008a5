"""Gives a table to a plan in the form that the plan asks for."""

import contextlib
import itertools
from collections.abc import Generator, Mapping

from fl_client.common.errors import ExampleIteratorError
from fl_client.proto.plan_pb2 import ExampleQueryResult, ExampleSelector
from fl_client.stores.needs import Needs
from fl_client.stores.tables.examples import serialize
from fl_client.stores.tables.inference import infer_features
from fl_client.stores.tables.typed_rows import Table, typed_rows
from fl_client.stores.tables.vectors import add_vectors


def answer(tables: Mapping[str, Table], selector: ExampleSelector, needs: Needs) -> Generator[bytes, None, None]:
    """Only a plan with a set of SQL queries has several tables. It names their vectors `query/column`."""
    if needs.rows_to_count is not None:
        count = sum(_count_rows(table, needs.rows_to_count) for table in tables.values())
        yield ExampleQueryResult(stats={"output_rows_count": min(count, needs.rows_to_count)}).SerializeToString()
        return
    if vectors := needs.vectors_of(selector):
        result = ExampleQueryResult()
        for name, table in tables.items():
            own = [vector for vector in vectors if len(tables) == 1 or vector.vector_name.startswith(f"{name}/")]
            if own:
                add_vectors(result, table, own, prefix=name and f"{name}/")
        yield result.SerializeToString()
        return
    if len(tables) > 1:
        raise ExampleIteratorError("The plan brings several SQL queries, but reads one stream. Tell its author.")
    (table,) = tables.values()
    features = needs.features_of(selector.collection_uri)
    with contextlib.closing(typed_rows(table, infer_features(table) if features is None else features)) as rows:
        yield from map(serialize, rows)


def _count_rows(table: Table, most: int) -> int:
    with contextlib.closing(typed_rows(table, [])) as rows:
        return sum(1 for _ in itertools.islice(rows, most))
