"""Reads the features that a parse op asks for off its node."""

from collections.abc import Iterator, Sequence
from typing import Any

from fl_client.common.tensors import DType, Shape, Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.runtime.ir import Node


def parsed_features(node: Node, constants: Sequence[Tensor | None]) -> Iterator[FeatureSpec]:
    """The features that a node parses. `constants` has the value of each input that is known before the run."""

    def keys(*positions: int) -> list[str]:
        known = (constant for position in positions if (constant := constants[position]) is not None)
        return [key.decode(errors="replace") for constant in known for key in constant.ravel().tolist()]

    def listed(name: str) -> Any:
        return node.attributes.get(name, ())

    sparse_types, dense_types, shapes = listed("sparse_types"), listed("Tdense"), listed("dense_shapes")
    if node.op == "ParseExampleV2":
        yield from _dense(keys(3), dense_types, shapes, constants[5:])
        yield from _variable(keys(2), sparse_types)
        yield from _variable(keys(4), listed("ragged_value_types"))
    elif node.op == "ParseExample":
        middle, end = 2 + len(sparse_types), 2 + len(sparse_types) + len(shapes)
        yield from _dense(keys(*range(middle, end)), dense_types, shapes, constants[end:])
        yield from _variable(keys(*range(2, middle)), sparse_types)
    elif node.op == "ParseSingleExample":
        yield from _dense(listed("dense_keys"), dense_types, shapes, constants[1:])
        yield from _variable(listed("sparse_keys"), sparse_types)
    elif node.op in ("ParseExampleDataset", "ParseExampleDatasetV2"):
        yield from _dense(listed("dense_keys"), dense_types, shapes, constants[2:])
        yield from _variable(listed("sparse_keys"), sparse_types)
        yield from _variable(listed("ragged_keys"), listed("ragged_value_types"))
    elif node.op == "ParseSequenceExampleV2":
        yield from _dense(keys(3), listed("Tcontext_dense"), listed("context_dense_shapes"), constants[9:])
        yield from _variable(keys(2), listed("context_sparse_types"))
        yield from _variable(keys(4), listed("context_ragged_value_types"))
        optional = [] if constants[8] is None else constants[8].ravel().tolist()
        dense = zip(
            keys(6), listed("feature_list_dense_types"), listed("feature_list_dense_shapes"), optional, strict=False
        )
        for name, dtype, shape, may_be_absent in dense:
            yield FeatureSpec(name=name, dtype=dtype, shape=(-1, *shape), layout="sequence", required=not may_be_absent)
        for position, types in ((5, "feature_list_sparse_types"), (7, "feature_list_ragged_value_types")):
            for name, dtype in zip(keys(position), listed(types), strict=False):
                yield FeatureSpec(name=name, dtype=dtype, shape=(-1, -1), layout="sequence", required=False)


def _dense(
    names: Sequence[str], dtypes: Sequence[DType], shapes: Sequence[Shape], defaults: Sequence[Tensor | None]
) -> Iterator[FeatureSpec]:
    for name, dtype, shape, default in zip(names, dtypes, shapes, defaults, strict=False):
        required = -1 not in shape and default is not None and not default.size
        yield FeatureSpec(
            name=name,
            dtype=dtype,
            shape=shape,
            layout="variable" if -1 in shape else "fixed",
            required=required,
            default=() if default is None or -1 in shape else tuple(default.ravel().tolist()),
        )


def _variable(names: Sequence[str], dtypes: Sequence[DType]) -> Iterator[FeatureSpec]:
    for name, dtype in zip(names, dtypes, strict=False):
        yield FeatureSpec(name=name, dtype=dtype, shape=(-1,), layout="variable", required=False)
