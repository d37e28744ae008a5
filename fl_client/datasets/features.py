"""What a plan expects of its examples."""

from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import STRING, DType, Shape
from fl_client.proto.plan_pb2 import ExampleQuerySpec

FeatureLayout: TypeAlias = Literal["fixed", "variable", "sequence"]

VECTOR_TYPES: dict[int, tuple[str, DType]] = {
    ExampleQuerySpec.OutputVectorSpec.INT32: ("int32_values", np.dtype(np.int32)),
    ExampleQuerySpec.OutputVectorSpec.INT64: ("int64_values", np.dtype(np.int64)),
    ExampleQuerySpec.OutputVectorSpec.BOOL: ("bool_values", np.dtype(bool)),
    ExampleQuerySpec.OutputVectorSpec.FLOAT: ("float_values", np.dtype(np.float32)),
    ExampleQuerySpec.OutputVectorSpec.DOUBLE: ("double_values", np.dtype(np.float64)),
    ExampleQuerySpec.OutputVectorSpec.BYTES: ("bytes_values", STRING),
    ExampleQuerySpec.OutputVectorSpec.STRING: ("string_values", STRING),
}
"""For each data type of an example query, the field of the result that holds it, and its dtype."""


@attrs.frozen(kw_only=True)
class FeatureSpec:
    name: str
    dtype: DType
    shape: Shape
    """For one example; -1 where the size varies. A sequence's first dimension is its steps."""
    layout: FeatureLayout
    required: bool
    """Whether an example without this feature fails to parse."""
    default: tuple[Any, ...] = attrs.field(default=(), eq=False)
    """The values, flat, that stand in for an absent feature; empty if there are none or the plan computes them."""
    collections: frozenset[str] = frozenset()
    """The URIs whose examples reach this parser. Empty if the plan computes its selector."""
    is_inferred: bool = False
    """Whether the name comes from a user's table instead of a plan. No message may show it then."""


def column_feature(name: str, data_type: int, *, required: bool) -> FeatureSpec:
    """A column of a query's result, with one value in each row."""
    if data_type not in VECTOR_TYPES:
        raise ExampleIteratorError(f"The plan gives its output column {name!r} no data type. Tell its author.")
    return FeatureSpec(name=name, dtype=VECTOR_TYPES[data_type][1], shape=(), layout="fixed", required=required)
