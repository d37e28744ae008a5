"""What a plan carries so that a device can use its model: a description of the weights, and the inference graph."""

import gzip
from collections.abc import Mapping
from typing import Any

from fl_client.authoring import graph_parts
from fl_client.authoring.client_graph import ClientGraph
from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.graphs import nest, ops
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Graph, Spec, Symbol, op
from fl_client.authoring.inference_pipeline import InferencePruner
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tensors import STRING, Tensor
from fl_client.plan.model_spec import FORMAT_VERSION
from fl_client.plan.state_names import CLIP_NORM, ROUND
from fl_client.proto.plan_pb2 import InferenceSpec, ModelSpec


def describe_model(front_end: FrontEnd, client: ClientGraph, recipe: Recipe) -> ModelSpec:
    """If no inference graph can be made, the description says why."""
    weights = {name: x for name, x in client.checkpoint.items() if name not in (CLIP_NORM, ROUND)}
    spec = ModelSpec(
        version=FORMAT_VERSION,
        weights=[graph_parts.tensor_spec(name, Spec(x.dtype, x.shape)) for name, x in weights.items()],
        frozen_digest=None if client.frozen.digest is None else int(client.frozen.digest),
        clip_norm=recipe.clip_norm,
    )
    try:
        spec.inference.CopyFrom(_inference(front_end, client, weights, recipe))
    except FlClientError as error:
        spec.why_no_inference = str(error)
    except Exception as error:  # it comes from the user's model, and must not cost them a plan that trains
        spec.why_no_inference = f"Its inference graph cannot be made ({type(error).__name__}). Please report the model."
    return spec


def _inference(
    front_end: FrontEnd, client: ClientGraph, weights: Mapping[str, Tensor], recipe: Recipe
) -> InferenceSpec:
    """The graph is written with the training's own batches. What only training needs of those is then cut away."""
    with Graph() as graph:
        frozen = client.frozen.in_current_graph()
        examples = ops.placeholder(STRING, (None,), "examples")
        feeds = {
            name: ops.placeholder(x.dtype, x.shape, f"weights/{at}") for at, (name, x) in enumerate(weights.items())
        }
        source = Dataset(op("TensorSliceDataset", [examples], output_shapes=[()]).with_shape(()), Spec(STRING, ()))
        batches = front_end.batches(source)
        batch_sizes = {None, *(each.shape[0] for each in nest.flatten(batches.element_spec) if each.shape)}
        batch_sizes |= {1} if recipe.batch_size == 1 else set()
        names: list[str] = []

        def predict(batch: Any) -> dict[str, Symbol]:
            outputs = front_end.predictions(feeds | frozen.read(), batch)
            names.extend(
                name for name, x in outputs.items() if x.shape is None or (x.shape and x.shape[0] in batch_sizes)
            )
            if not names:
                raise InvalidArgumentError(
                    "The model returns nothing that has a row for each example. Return its predictions too."
                )
            return {name: outputs[name] for name in names}

        # The runtime compiles a dataset's function for the shapes that it meets, and keeps the result.
        predicted = batches.map(predict)
        outputs = predicted.single_element()
        fetches = {name: ops.identity(outputs[name], "prediction") for name in names}
    pruner = InferencePruner(graph.graph_def(), source.handle.name, predicted.handle.name)
    graph_def = pruner.pruned([each.name for each in fetches.values()], feeds=[examples.name])
    used, classes = {f"{node.name}:0" for node in graph_def.nodes}, front_end.classes()
    return InferenceSpec(
        graph=gzip.compress(graph_def.SerializeToString(deterministic=True), compresslevel=6, mtime=0),
        examples_tensor_name=examples.name,
        weight_feeds={feed.name: name for name, feed in feeds.items() if feed.name in used},
        constant_feeds=sorted(used & set(client.phase.tensorflow_spec.constant_inputs)),
        outputs=[
            InferenceSpec.Output(name=name, tensor=graph_parts.tensor_spec(x.name, x), classes=classes.get(name))
            for name, x in fetches.items()
        ],
        batch_size=pruner.batch_size,
        needs_full_batches=pruner.needs_full_batches,
        collection_uri=recipe.collection,
    )
