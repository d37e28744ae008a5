"""The pieces that every plan's graph is made of."""

from collections.abc import Iterable, Mapping
from typing import Any

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.attributes import dtype_number, shape_proto
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Operation, Spec, Symbol, op, operation
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING
from fl_client.proto import plan_pb2, tensor_pb2


def string_feed(name: str) -> Symbol:
    return ops.placeholder(STRING, (), name)


def examples_of(token: Symbol, collection_uri: str) -> Dataset:
    """The serialized examples that the device holds there."""
    selector = plan_pb2.ExampleSelector(collection_uri=collection_uri).SerializeToString()
    return Dataset(op("ExternalDataset", token, selector).with_shape(()), Spec(STRING, ()))


def restore(path: Symbol, tensors: Mapping[str, Any]) -> dict[str, Symbol]:
    """Reads tensors with the dtypes and shapes that `tensors` have."""
    return {
        name: ops.reshape(op("RestoreV2", path, [name], [""], dtypes=[like.dtype]), like.shape)
        for name, like in tensors.items()
    }


def save(path: Symbol | None, tensors: Mapping[str, Symbol], name: str) -> Operation:
    return operation("SaveSlices", path, list(tensors), [""] * len(tensors), list(tensors.values()), name=name)


def named(tensor: Symbol, name: str) -> Symbol:
    """The tensor as an output, which its reader knows by that name."""
    if (output := ops.identity(tensor, name)).name != f"{name}:0":
        raise InvalidArgumentError(
            f"A graph cannot have an output called {name!r}. Name it with letters, digits, dots and underscores."
        )
    return output


def tensor_spec(name: str, like: Symbol | Spec) -> tensor_pb2.TensorSpec:
    return tensor_pb2.TensorSpec(name=name, dtype=dtype_number(like.dtype), shape=shape_proto(like.shape))


def graph_spec(
    *,
    token: Symbol | None = None,
    feeds: Iterable[Symbol],
    fetches: Iterable[Symbol] = (),
    targets: Iterable[Operation] = (),
) -> plan_pb2.TensorflowSpec:
    return plan_pb2.TensorflowSpec(
        dataset_token_tensor_name="" if token is None else token.name,
        input_tensor_specs=[tensor_spec(tensor.name, tensor) for tensor in feeds],
        output_tensor_specs=[tensor_spec(tensor.name, tensor) for tensor in fetches],
        target_node_names=[target.name for target in targets],
    )


class FederatedFeeds:
    """The feeds of a federated plan, named as in Android's plans. One that saves nothing has no output path."""

    def __init__(self, *, saves: bool = True) -> None:
        self.token = string_feed("data_token")
        self.input_path = string_feed("input_filepath")
        self.output_path = string_feed("output_filepath") if saves else None

    def phase(self, targets: Iterable[Operation], secure_outputs: Iterable[Symbol] = ()) -> plan_pb2.ClientPhase:
        fetches = list(secure_outputs)
        paths = [path for path in (self.input_path, self.output_path) if path is not None]
        spec = graph_spec(token=self.token, feeds=paths, fetches=fetches, targets=targets)
        router = plan_pb2.FederatedComputeIORouter(
            input_filepath_tensor_name=self.input_path.name,
            output_filepath_tensor_name="" if self.output_path is None else self.output_path.name,
            aggregations={tensor.name: plan_pb2.AggregationConfig(secure_aggregation={}) for tensor in fetches},
        )
        return plan_pb2.ClientPhase(tensorflow_spec=spec, federated_compute=router)
