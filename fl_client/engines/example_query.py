"""Runs an example-query plan, which has no graph: the stores' answers become the update."""

import contextlib
from collections.abc import Iterable, Iterator

import attrs
import numpy as np
from google.protobuf.message import DecodeError

from fl_client import checkpoints
from fl_client.common.errors import ComputationError, ExampleIteratorError, InsufficientDataError
from fl_client.common.limits import Limits
from fl_client.common.tensors import INT64, STRING, Tensor, strings
from fl_client.datasets.features import VECTOR_TYPES
from fl_client.datasets.provider import DatasetProvider
from fl_client.plan.groups import Grouping, UnfitGroupsError
from fl_client.plan.loading import Plan
from fl_client.plan.routers import SecureTensor
from fl_client.plan.validation import aggregation_protocol
from fl_client.proto.plan_pb2 import ExampleQueryResult, ExampleQuerySpec
from fl_client.runtime.sizes import POINTER_BYTES

NAME = "example_query"
"""What results show in place of an engine's name."""


@attrs.frozen
class Answer:
    checkpoint: bytes
    row_count: int
    secure_tensors: dict[str, SecureTensor] = attrs.Factory(dict)


def run(plan: Plan, provider: DatasetProvider, limits: Limits) -> Answer:
    tensors: dict[str, Tensor] = {}
    total_rows = 0
    for query in plan.phase.example_query_spec.example_queries:
        uri = query.example_selector.collection_uri
        with contextlib.closing(provider.open(query.example_selector)) as examples:
            if name := query.direct_output_tensor_name:
                tensors[name] = strings(_within_limit(examples, limits))
                _require_rows(query, rows := len(tensors[name]))
            else:
                result = _parse_result(next(examples, None), uri)
                _require_rows(query, rows := result.stats.output_rows_count)
                tensors |= {name: _vector(result, spec, uri) for name, spec in query.output_vector_specs.items()}
        total_rows += rows
    if plan.phase.example_query_spec.HasField("groups"):
        grouping = Grouping(plan.phase.example_query_spec.groups)
        if grouping.spec.is_secure:
            size = len(grouping.known) * len(grouping.largest_inputs) * INT64.itemsize
            limits.check("output_bytes", size, "The update", ComputationError)
        tensors = _within_bounds(tensors, grouping)
        if grouping.spec.is_secure:
            widths = {name: most.bit_length() for name, most in grouping.largest_inputs.items()}
            secure = {name: SecureTensor(vector, vector.shape, widths[name]) for name, vector in tensors.items()}
            return Answer(checkpoints.encode({}), total_rows, secure)
    is_tf_v1 = aggregation_protocol(plan.phase.federated_example_query) == "tf_v1_checkpoint_aggregation"
    update = checkpoints.encode(tensors, "tf_v1" if is_tf_v1 else "fcv1")
    limits.check("output_bytes", len(update), "The update", ComputationError)
    return Answer(update, total_rows)


def _within_bounds(tensors: dict[str, Tensor], grouping: Grouping) -> dict[str, Tensor]:
    try:
        if any(vector.dtype.kind == "f" and not np.isfinite(vector).all() for vector in tensors.values()):
            raise UnfitGroupsError("a sum is not finite")
        groups = grouping.read(tensors)
        return grouping.dense(groups) if grouping.spec.is_secure else grouping.sparse(groups, tensors)
    except UnfitGroupsError as error:
        raise ComputationError(f"The query's result cannot be sent: {error}.") from None


def _within_limit(examples: Iterable[bytes], limits: Limits) -> Iterator[bytes]:
    size = 0
    for example in examples:
        limits.check("output_bytes", size := size + len(example) + POINTER_BYTES, "The update", ComputationError)
        yield example


def _require_rows(query: ExampleQuerySpec.ExampleQuery, rows: int) -> None:
    if rows < query.min_output_row_count:
        raise InsufficientDataError(
            f"Collection {query.example_selector.collection_uri!r} has {rows} rows, "
            f"but the plan needs at least {query.min_output_row_count}."
        )


def _parse_result(serialized: bytes | None, uri: str) -> ExampleQueryResult:
    if serialized is not None:
        with contextlib.suppress(DecodeError):
            return ExampleQueryResult.FromString(serialized)
    raise ExampleIteratorError(f"The first example of collection {uri!r} must be a serialized ExampleQueryResult.")


def _vector(result: ExampleQueryResult, spec: ExampleQuerySpec.OutputVectorSpec, uri: str) -> Tensor:
    vectors = result.vector_data.vectors
    if spec.vector_name not in vectors:
        raise ExampleIteratorError(f"The result from collection {uri!r} has no vector {spec.vector_name!r}.")
    values, (field, dtype) = vectors[spec.vector_name], VECTOR_TYPES[spec.data_type]
    kind = values.WhichOneof("kind")
    if kind != field and not (dtype == STRING and kind == "bytes_values"):
        raise ExampleIteratorError(
            f"Vector {spec.vector_name!r} from collection {uri!r} holds {kind or 'nothing'}, "
            f"but the plan needs {field}."
        )
    return np.fromiter(getattr(values, kind or field).value, dtype)
