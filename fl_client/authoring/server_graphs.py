"""The server's part: federated averaging, as a ServerPhaseV2."""

from typing import Any

import tensorflow as tf
from google.protobuf import any_pb2

from fl_client.authoring import graph_parts
from fl_client.authoring.capturing import new_graph, self_contained
from fl_client.authoring.client_graph import DELTA_PREFIX, WEIGHT, ClientGraph
from fl_client.authoring.front_end import SEED_PREFIX, FrontEnd
from fl_client.authoring.graph_parts import string_feed, tensor_spec
from fl_client.authoring.recipe import Recipe
from fl_client.proto import plan_pb2

_SEED_STEPS_PER_ROUND = 1_000_003
"""Each step draws dropout from the next seed; this keeps rounds from repeating one another's."""


def server_plan(
    front_end: FrontEnd, client: ClientGraph, client_plan: plan_pb2.ClientOnlyPlan, recipe: Recipe
) -> plan_pb2.Plan:
    phase = plan_pb2.ServerPhaseV2(
        name=recipe.kind, aggregations=[_aggregator(name, client, recipe) for name in client.update]
    )
    return plan_pb2.Plan(
        version=1,
        client_graph_bytes=_packed(client_plan.graph),
        client_tflite_graph_bytes=client_plan.tflite_graph,
        server_graph_prepare_bytes=_prepare_graph(phase, front_end),
        server_graph_result_bytes=_result_graph(phase, front_end, client, recipe),
        phase=[plan_pb2.Plan.Phase(client_phase=client_plan.phase, server_phase_v2=phase)],
    )


def _packed(graph_def: bytes) -> any_pb2.Any:
    return any_pb2.Any(type_url="type.googleapis.com/tensorflow.GraphDef", value=graph_def)


def _aggregator(name: str, client: ClientGraph, recipe: Recipe) -> plan_pb2.ServerAggregationConfig:
    """How one tensor is aggregated. Noise is added to a sum; without it, clients count by their examples."""
    is_mean = name.startswith(DELTA_PREFIX) and not recipe.noise_multiplier
    arguments = [name, WEIGHT] if is_mean else [name]
    specs = [tensor_spec(argument, client.update[argument]) for argument in arguments]
    return plan_pb2.ServerAggregationConfig(
        intrinsic_uri="federated_weighted_mean" if is_mean else "federated_sum",
        intrinsic_args=[{"input_tensor": spec} for spec in specs],
        output_tensors=specs[:1],
    )


def _prepare_graph(phase: plan_pb2.ServerPhaseV2, front_end: FrontEnd) -> any_pb2.Any:
    with new_graph() as graph:
        state_path = string_feed("server_state_input_filepath")
        client_path = string_feed("client_checkpoint_output_filepath")
        intermediate_path = string_feed("intermediate_state_output_filepath")
        state = graph_parts.restore(state_path, front_end.checkpoint)
        targets = [
            graph_parts.save(client_path, state, "save_client_checkpoint"),
            graph_parts.save(intermediate_path, state, "save_intermediate_state"),
        ]
    router = phase.prepare_router
    router.prepare_server_state_input_filepath_tensor_name = state_path.name
    router.prepare_output_filepath_tensor_name = client_path.name
    router.prepare_intermediate_state_output_filepath_tensor_name = intermediate_path.name
    spec = graph_parts.graph_spec(feeds=[state_path, client_path, intermediate_path], targets=targets)
    phase.tensorflow_spec_prepare.CopyFrom(spec)
    return _packed(self_contained(graph).SerializeToString(deterministic=True))


def _result_graph(
    phase: plan_pb2.ServerPhaseV2, front_end: FrontEnd, client: ClientGraph, recipe: Recipe
) -> any_pb2.Any:
    with new_graph() as graph:
        intermediate_path = string_feed("intermediate_state_input_filepath")
        aggregate_path = string_feed("aggregate_result_input_filepath")
        state_path = string_feed("server_state_output_filepath")
        state = graph_parts.restore(intermediate_path, front_end.checkpoint)
        aggregate = graph_parts.restore(aggregate_path, client.update)
        if recipe.kind == "train":
            state = {name: _next_value(name, value, aggregate, front_end, recipe) for name, value in state.items()}
        metrics = front_end.metrics(aggregate)
        fetches = [tf.identity(value, f"metrics/{name}") for name, value in metrics.items()]
        target = graph_parts.save(state_path, state, "save_server_state")
    router = phase.result_router
    router.result_intermediate_state_input_filepath_tensor_name = intermediate_path.name
    router.result_aggregate_result_input_filepath_tensor_name = aggregate_path.name
    router.result_server_state_output_filepath_tensor_name = state_path.name
    feeds = [intermediate_path, aggregate_path, state_path]
    phase.tensorflow_spec_result.CopyFrom(graph_parts.graph_spec(feeds=feeds, fetches=fetches, targets=[target]))
    return _packed(self_contained(graph).SerializeToString(deterministic=True))


def _next_value(name: str, value: Any, aggregate: dict[str, Any], front_end: FrontEnd, recipe: Recipe) -> Any:
    if name.startswith(SEED_PREFIX):
        return value + tf.constant([0, _SEED_STEPS_PER_ROUND], value.dtype)
    delta = aggregate.get(DELTA_PREFIX + name)
    if delta is None:
        return value
    if not value.dtype.is_floating:
        return tf.cast(tf.cast(value, tf.int64) + tf.cast(tf.round(delta), tf.int64), value.dtype)
    if not (recipe.noise_multiplier and recipe.clip_norm):
        return value + delta
    # Not tf.random.normal, which would write the builder's global seed into the plan, and so make the noise known.
    noise = tf.raw_ops.RandomStandardNormal(shape=delta.shape, dtype=delta.dtype, seed=0, seed2=0)
    noise *= recipe.noise_multiplier * recipe.clip_norm
    noisy = value + (delta + noise) / tf.cast(tf.maximum(aggregate[WEIGHT], 1.0), delta.dtype)
    return tf.nn.relu(noisy) if name in front_end.variances else noisy
