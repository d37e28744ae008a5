"""The ops that parse tf.Example and tf.SequenceExample."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT64, DType, Shape, Tensor, strings, zeros
from fl_client.proto.example_pb2 import Example, SequenceExample
from fl_client.runtime.kernels import features
from fl_client.runtime.kernels.datasets import Dataset, map_
from fl_client.runtime.kernels.registry import DATA, acts, computes

DTypes: TypeAlias = tuple[DType, ...]


def _names(keys: Tensor) -> list[str]:
    return [key.decode() for key in keys.ravel().tolist()]


@attrs.frozen
class _Batch:
    """The features of some examples. A single example's results lose the batch dimension."""

    examples: Sequence[Mapping[str, bytes]]
    single: bool

    @classmethod
    def parse(cls, serialized: Tensor) -> "_Batch":
        examples = [Example.FromString(example).features.serialized for example in serialized.ravel().tolist()]
        return cls(examples, serialized.ndim == 0)

    def column(self, key: str) -> features.Column:
        return [example.get(key) for example in self.examples]

    def dense(self, keys: Tensor, shapes: Sequence[Shape], defaults: Sequence[Tensor]) -> list[Tensor]:
        results = [
            (features.padded if -1 in shape else features.fixed_length)(self.column(key), key, shape, default)
            for key, shape, default in zip(_names(keys), shapes, defaults, strict=True)
        ]
        return [result[0, ...] for result in results] if self.single else results

    def sparse(self, keys: Tensor, dtypes: DTypes) -> list[Tensor]:
        results = []
        for key, dtype in zip(_names(keys), dtypes, strict=True):
            values, lengths = features.ragged(self.column(key), key, dtype)
            shape = np.array([len(lengths), lengths.max(initial=0)], INT64)
            results.append(_sparse(features.coordinates(lengths), values, shape, single=self.single))
        return _by_part(results)

    def ragged(self, keys: Tensor, dtypes: DTypes, split_dtypes: DTypes) -> list[Tensor]:
        results = []
        for key, dtype, split_dtype in zip(_names(keys), dtypes, split_dtypes, strict=True):
            values, lengths = features.ragged(self.column(key), key, dtype)
            results.append((values, features.row_splits(lengths, split_dtype)))
        return _by_part(results)


def _sparse(indices: Tensor, values: Tensor, shape: Tensor, *, single: bool) -> tuple[Tensor, ...]:
    return (indices[:, 1:], values, shape[1:]) if single else (indices, values, shape)


def _by_part(results: Sequence[tuple[Tensor, ...]]) -> list[Tensor]:
    """The results in the ops' order: the first part of every feature, then the second, and so on."""
    return list(itertools.chain(*zip(*results, strict=True)))


def _has_fixed_shapes(attributes: Mapping[str, Any]) -> bool:
    variable = attributes.get("sparse_types") or attributes.get("ragged_value_types")
    return not variable and all(shape is not None and -1 not in shape for shape in attributes.get("dense_shapes", ()))


@computes("_ParseFixedLength", "ParseExampleV2", when=_has_fixed_shapes, takes=["dense_shapes"], returns_many=True)
def parse_fixed_length(serialized: Tensor, *inputs: Tensor, dense_shapes: tuple[Shape, ...]) -> list[Tensor]:
    """The common case, whose shapes are known in advance."""
    return _Batch.parse(serialized).dense(inputs[2], dense_shapes, inputs[4:])


@computes(
    "ParseExampleV2",
    shaped_by=DATA,
    takes=["sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types"],
    returns_many=True,
)
def parse_example(
    serialized: Tensor,
    _example_names: Tensor,
    sparse_keys: Tensor,
    dense_keys: Tensor,
    ragged_keys: Tensor,
    *defaults: Tensor,
    sparse_types: DTypes = (),
    dense_shapes: tuple[Shape, ...] = (),
    ragged_value_types: DTypes = (),
    ragged_split_types: DTypes = (),
) -> list[Tensor]:
    batch = _Batch.parse(serialized)
    return [
        *batch.sparse(sparse_keys, sparse_types),
        *batch.dense(dense_keys, dense_shapes, defaults),
        *batch.ragged(ragged_keys, ragged_value_types, ragged_split_types),
    ]


@computes("ParseExample", shaped_by=DATA, takes=["sparse_types", "dense_shapes"], returns_many=True)
def parse_example_v1(
    serialized: Tensor, names: Tensor, *inputs: Tensor, sparse_types: DTypes = (), dense_shapes: tuple[Shape, ...] = ()
) -> list[Tensor]:
    keys = strings(key.item() for key in inputs[: len(sparse_types) + len(dense_shapes)])
    by_kind = keys[: len(sparse_types)], keys[len(sparse_types) :], keys[:0]
    return parse_example(
        serialized, names, *by_kind, *inputs[len(keys) :], sparse_types=sparse_types, dense_shapes=dense_shapes
    )


@computes(
    "ParseSingleExample",
    shaped_by=DATA,
    takes=["sparse_keys", "dense_keys", "sparse_types", "dense_shapes"],
    returns_many=True,
)
def parse_single_example(
    serialized: Tensor,
    *defaults: Tensor,
    sparse_keys: tuple[str, ...] = (),
    dense_keys: tuple[str, ...] = (),
    sparse_types: DTypes = (),
    dense_shapes: tuple[Shape, ...] = (),
) -> list[Tensor]:
    keys = (strings(key.encode() for key in kind) for kind in ((), sparse_keys, dense_keys, ()))
    return parse_example(serialized, *keys, *defaults, sparse_types=sparse_types, dense_shapes=dense_shapes)


def _is_dense(attributes: Mapping[str, Any]) -> bool:
    return not (attributes.get("sparse_keys") or attributes.get("ragged_keys"))


@acts("ParseExampleDatasetV2", "ParseExampleDataset", when=_is_dense, takes=["dense_keys", "dense_shapes"])
def parse_example_dataset(
    source: Dataset,
    _parallelism: Tensor,
    *defaults: Tensor,
    dense_keys: tuple[str, ...],
    dense_shapes: tuple[Shape, ...],
) -> Dataset:
    keys = strings(key.encode() for key in dense_keys)

    def parse(serialized: Tensor) -> tuple[Tensor, ...]:
        parsed = _Batch.parse(serialized.ravel()).dense(keys, dense_shapes, defaults)
        return tuple(parsed[position] for position in np.argsort(keys))

    return map_(source, f=parse)


@attrs.frozen
class _Sequences:
    """The feature lists of some sequence examples."""

    examples: Sequence[Mapping[str, SequenceExample.Steps]]
    single: bool

    def steps(self, key: str) -> tuple[features.Column, Tensor]:
        """Every step of every example, and how many each example has."""
        lists = [example[key].serialized if key in example else () for example in self.examples]
        return list(itertools.chain(*lists)), np.fromiter(map(len, lists), INT64, len(lists))

    def dense(self, keys: Tensor, optional: Tensor, dtypes: DTypes, shapes: Sequence[Shape]) -> list[Tensor]:
        results = []
        for key, may_be_absent, dtype, shape in zip(_names(keys), optional.ravel(), dtypes, shapes, strict=True):
            if not may_be_absent and any(key not in example for example in self.examples):
                raise KernelError(f"an example lacks feature list {key!r}, which is required")
            column, lengths = self.steps(key)
            values = features.fixed_length(column, key, shape, zeros((0,), dtype))
            result = features.pad_rows(values, lengths, zeros((), dtype))
            results.append((result[0], lengths[0, ...]) if self.single else (result, lengths))
        return _by_part(results)

    def sparse(self, keys: Tensor, dtypes: DTypes) -> list[Tensor]:
        results = []
        for key, dtype in zip(_names(keys), dtypes, strict=True):
            column, step_counts = self.steps(key)
            values, lengths = features.ragged(column, key, dtype)
            inner = features.coordinates(lengths)
            indices = np.concatenate([features.coordinates(step_counts)[inner[:, 0]], inner[:, 1:]], 1)
            shape = np.array([len(step_counts), step_counts.max(initial=0), lengths.max(initial=0)], INT64)
            results.append(_sparse(indices, values, shape, single=self.single))
        return _by_part(results)

    def ragged(self, keys: Tensor, dtypes: DTypes, split_dtypes: DTypes) -> list[Tensor]:
        results = []
        for key, dtype, split_dtype in zip(_names(keys), dtypes, split_dtypes, strict=True):
            column, step_counts = self.steps(key)
            values, lengths = features.ragged(column, key, dtype)
            results.append((values, *(features.row_splits(counts, split_dtype) for counts in (step_counts, lengths))))
        return _by_part(results)


@computes(
    "ParseSequenceExampleV2",
    shaped_by=DATA,
    takes=[
        "context_sparse_types",
        "context_dense_shapes",
        "context_ragged_value_types",
        "context_ragged_split_types",
        "feature_list_sparse_types",
        "feature_list_dense_types",
        "feature_list_dense_shapes",
        "feature_list_ragged_value_types",
        "feature_list_ragged_split_types",
    ],
    returns_many=True,
)
def parse_sequence_example(
    serialized: Tensor,
    _example_names: Tensor,
    context_sparse_keys: Tensor,
    context_dense_keys: Tensor,
    context_ragged_keys: Tensor,
    sparse_keys: Tensor,
    dense_keys: Tensor,
    ragged_keys: Tensor,
    optional: Tensor,
    *context_defaults: Tensor,
    context_sparse_types: DTypes = (),
    context_dense_shapes: tuple[Shape, ...] = (),
    context_ragged_value_types: DTypes = (),
    context_ragged_split_types: DTypes = (),
    feature_list_sparse_types: DTypes = (),
    feature_list_dense_types: DTypes = (),
    feature_list_dense_shapes: tuple[Shape, ...] = (),
    feature_list_ragged_value_types: DTypes = (),
    feature_list_ragged_split_types: DTypes = (),
) -> list[Tensor]:
    examples = [SequenceExample.FromString(example) for example in serialized.ravel().tolist()]
    context = _Batch([example.context.serialized for example in examples], serialized.ndim == 0)
    sequences = _Sequences([example.sequences.by_name for example in examples], serialized.ndim == 0)
    return [
        *context.sparse(context_sparse_keys, context_sparse_types),
        *context.dense(context_dense_keys, context_dense_shapes, context_defaults),
        *context.ragged(context_ragged_keys, context_ragged_value_types, context_ragged_split_types),
        *sequences.sparse(sparse_keys, feature_list_sparse_types),
        *sequences.dense(dense_keys, optional, feature_list_dense_types, feature_list_dense_shapes),
        *sequences.ragged(ragged_keys, feature_list_ragged_value_types, feature_list_ragged_split_types),
    ]
