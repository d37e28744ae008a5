"""Gives a table to a plan in the form that the plan asks for."""

import contextlib
import itertools
from collections.abc import Generator, Mapping, Sequence

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.datasets.features import VECTOR_TYPES, column_feature
from fl_client.datasets.selectors import sql_queries
from fl_client.proto.plan_pb2 import ExampleQueryResult, ExampleQuerySpec, ExampleSelector
from fl_client.stores.needs import Needs
from fl_client.stores.tables.bad_rows import STRICT, BadRowPolicy
from fl_client.stores.tables.examples import serialize
from fl_client.stores.tables.inference import infer_features
from fl_client.stores.tables.typed_rows import Table, typed_rows


def answer(
    tables: Mapping[str, Table],
    selector: ExampleSelector,
    needs: Needs,
    text_columns: Sequence[str] | None = None,
    policy: BadRowPolicy = STRICT,
) -> Generator[bytes, None, None]:
    """The examples, or one query result. Several tables come from a set of SQL queries, and give `query/column`."""
    if needs.rows_to_count is not None:
        count = sum(_count_rows(table, needs.rows_to_count, needs.limits, policy) for table in tables.values())
        yield ExampleQueryResult(stats={"output_rows_count": min(count, needs.rows_to_count)}).SerializeToString()
        return
    if vectors := needs.vectors_of(selector):
        result = ExampleQueryResult()
        for name, table in tables.items():
            if own := [vector for vector in vectors if len(tables) == 1 or vector.vector_name.startswith(f"{name}/")]:
                _add_vectors(result, table, own, needs.limits, policy, prefix=f"{name}/" if name else "")
        yield result.SerializeToString()
        return
    if len(tables) > 1:
        raise ExampleIteratorError("The plan brings several SQL queries, but reads one stream. Tell its author.")
    (table,) = tables.values()
    if (features := needs.features_of(selector.collection_uri)) is None:
        columns = (column for query in sql_queries(selector).values() for column in query.output_columns)
        declared = [column_feature(column.name, column.type, required=False) for column in columns]
        features = declared or infer_features(table, text_columns, needs.limits, policy)
    with contextlib.closing(typed_rows(table, features, needs.limits, policy)) as rows:
        yield from map(serialize, rows)


def _count_rows(table: Table, most: int, limits: Limits, policy: BadRowPolicy) -> int:
    with contextlib.closing(typed_rows(table, [], limits, policy)) as rows:
        return sum(1 for _ in itertools.islice(rows, most))


def _add_vectors(
    result: ExampleQueryResult,
    table: Table,
    vectors: Sequence[ExampleQuerySpec.OutputVectorSpec],
    limits: Limits,
    policy: BadRowPolicy,
    prefix: str,
) -> None:
    """Makes a vector of each column. `prefix` is the part of the vectors' names that the columns do not have."""
    features, targets, size = [], [], 0
    for name, data_type in {vector.vector_name: vector.data_type for vector in vectors}.items():
        features.append(column_feature(name.removeprefix(prefix), data_type, required=True))
        field, _ = VECTOR_TYPES[data_type]
        targets.append(getattr(result.vector_data.vectors[name], field))
        targets[-1].SetInParent()
    with contextlib.closing(typed_rows(table, features, limits, policy)) as rows:
        for row in rows:
            result.stats.output_rows_count += 1
            for target, (_, values) in zip(targets, row, strict=True):
                target.value.extend(values)
                size += len(values[0]) + 1 if isinstance(values[0], bytes) else 8
            limits.check("output_bytes", size, "The query's result", ExampleIteratorError)
