"""The pieces of a plan whose graph is written by hand in TensorFlow, as those of the tests are."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from fl_client.authoring.custom_ops import external_dataset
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


def tensor_spec(name: str, like: Any) -> tensor_pb2.TensorSpec:
    shape = tensor_pb2.Shape(unknown_rank=True)
    if like.shape.rank is not None:
        shape = shape_to_proto([-1 if size is None else size for size in like.shape])
    return tensor_pb2.TensorSpec(name=name, dtype=like.dtype.as_datatype_enum, shape=shape)


def graph_spec(
    *, token: Any = None, feeds: Iterable[Any], fetches: Iterable[Any] = (), targets: Iterable[Any] = ()
) -> plan_pb2.TensorflowSpec:
    inputs, outputs = ([tensor_spec(each.name, each) for each in tensors] for tensors in (feeds, fetches))
    return plan_pb2.TensorflowSpec(
        dataset_token_tensor_name=token.name if token is not None else "",
        input_tensor_specs=inputs,
        output_tensor_specs=outputs,
        target_node_names=[operation.name for operation in targets],
    )


class FederatedFeeds:
    def __init__(self) -> None:
        names = ("data_token", "input_filepath", "output_filepath")
        self.token, self.input_path, self.output_path = map(string_feed, names)

    def phase(self, targets: Iterable[Any], secure_outputs: Iterable[Any] = ()) -> plan_pb2.ClientPhase:
        paths = [self.input_path, self.output_path]
        spec = graph_spec(token=self.token, feeds=paths, fetches=secure_outputs, targets=targets)
        phase = plan_pb2.ClientPhase(tensorflow_spec=spec)
        router = phase.federated_compute
        router.input_filepath_tensor_name, router.output_filepath_tensor_name = (path.name for path in paths)
        for output in spec.output_tensor_specs:
            router.aggregations[output.name].secure_aggregation.SetInParent()
        return phase
