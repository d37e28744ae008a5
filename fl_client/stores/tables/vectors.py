"""Answers a structured example query from a table: each column becomes a vector."""

import contextlib
from collections.abc import Sequence

from fl_client.common import limits
from fl_client.common.errors import ExampleIteratorError
from fl_client.datasets.features import VECTOR_TYPES, FeatureSpec
from fl_client.proto.plan_pb2 import ExampleQueryResult, ExampleQuerySpec
from fl_client.stores.tables.typed_rows import Table, typed_rows


def add_vectors(
    result: ExampleQueryResult, table: Table, vectors: Sequence[ExampleQuerySpec.Vector], prefix: str = ""
) -> None:
    """`prefix` is the part of the vectors' names that the columns do not have."""
    features, targets, size = [], [], 0
    for vector in {vector.vector_name: vector for vector in vectors}.values():
        field, dtype = VECTOR_TYPES[vector.data_type]
        name = vector.vector_name.removeprefix(prefix)
        features.append(FeatureSpec(name=name, dtype=dtype, shape=(), layout="fixed", required=True))
        targets.append(getattr(result.vector_data.vectors[vector.vector_name], field))
        targets[-1].SetInParent()
    with contextlib.closing(typed_rows(table, features)) as rows:
        for row in rows:
            result.stats.output_rows_count += 1
            for target, (_, values) in zip(targets, row, strict=True):
                target.value.extend(values)
                size += len(values[0]) + 1 if isinstance(values[0], bytes) else 8
            limits.check("output_bytes", size, "The query's result", ExampleIteratorError)
