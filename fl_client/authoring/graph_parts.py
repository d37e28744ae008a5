"""The pieces that every plan's graph is made of."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from fl_client.authoring.custom_ops import custom_op, external_dataset
from fl_client.common.tensors import shape_to_proto
from fl_client.proto import plan_pb2, tensor_pb2


def string_feed(name: str) -> Any:
    return tf.compat.v1.placeholder(tf.string, [], name)


def examples_of(token: Any, collection_uri: str) -> Any:
    return external_dataset(token, plan_pb2.ExampleSelector(collection_uri=collection_uri).SerializeToString())


def restore(path: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Reads tensors with the dtypes and shapes that `tensors` have."""
    restored = {}
    for name, like in tensors.items():
        (value,) = tf.raw_ops.RestoreV2(prefix=path, tensor_names=[name], shape_and_slices=[""], dtypes=[like.dtype])
        restored[name] = tf.reshape(value, like.shape)
    return restored


def save(path: Any, tensors: Mapping[str, Any], name: str) -> Any:
    names = list(tensors)
    return tf.raw_ops.SaveSlices(
        filename=path, tensor_names=names, shapes_and_slices=[""] * len(names), data=list(tensors.values()), name=name
    )


def checked(value: Any, condition: Any, name: str, message: str) -> Any:
    """`value`, but the run fails with `message` unless `condition` holds. Some engines show only the check's `name`."""
    # The converter drops Assert and CheckNumerics, unless it does not see them.
    with tf.name_scope(name):
        zero_or_nan = tf.where(condition, 0.0, math.nan)
        zero = custom_op("CheckNumerics", [zero_or_nan], tf.float32, message=message.encode(), T=tf.float32)
    return value + tf.cast(tf.reshape(zero, []), value.dtype)


def tensor_spec(name: str, like: Any) -> tensor_pb2.TensorSpec:
    shape = tensor_pb2.Shape(unknown_rank=True)
    if like.shape.rank is not None:
        shape = shape_to_proto([-1 if size is None else size for size in like.shape])
    return tensor_pb2.TensorSpec(name=name, dtype=like.dtype.as_datatype_enum, shape=shape)


def graph_spec(
    *, token: Any = None, feeds: Iterable[Any], fetches: Iterable[Any] = (), targets: Iterable[Any] = ()
) -> plan_pb2.TensorflowSpec:
    return plan_pb2.TensorflowSpec(
        dataset_token_tensor_name="" if token is None else token.name,
        input_tensor_specs=[tensor_spec(tensor.name, tensor) for tensor in feeds],
        output_tensor_specs=[tensor_spec(tensor.name, tensor) for tensor in fetches],
        target_node_names=[operation.name for operation in targets],
    )


class FederatedFeeds:
    """The feeds of a federated plan, named as in Android's plans. One that saves nothing has no output path."""

    def __init__(self, *, saves: bool = True) -> None:
        self.token = string_feed("data_token")
        self.input_path = string_feed("input_filepath")
        self.output_path = string_feed("output_filepath") if saves else None

    def phase(self, targets: Iterable[Any], secure_outputs: Iterable[Any] = ()) -> plan_pb2.ClientPhase:
        fetches = list(secure_outputs)
        paths = [path for path in (self.input_path, self.output_path) if path is not None]
        spec = graph_spec(token=self.token, feeds=paths, fetches=fetches, targets=targets)
        router = plan_pb2.FederatedComputeIORouter(
            input_filepath_tensor_name=self.input_path.name,
            output_filepath_tensor_name="" if self.output_path is None else self.output_path.name,
            aggregations={tensor.name: plan_pb2.AggregationConfig(secure_aggregation={}) for tensor in fetches},
        )
        return plan_pb2.ClientPhase(tensorflow_spec=spec, federated_compute=router)
