"""The server's part: aggregating the updates and applying them, as a ServerPhaseV2."""

from typing import Any

import numpy as np
from google.protobuf import any_pb2

from fl_client.authoring import graph_parts, server_optimizer, totals
from fl_client.authoring.adaptive_clipping import UNCLIPPED, next_norm
from fl_client.authoring.client_graph import ClientGraph, clipping_norm
from fl_client.authoring.front_end import NOTES_PREFIX, SEED_PREFIX, FrontEnd
from fl_client.authoring.graph_parts import string_feed, tensor_spec
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph, Spec, Symbol
from fl_client.authoring.noise import noisy_means
from fl_client.authoring.recipe import Recipe
from fl_client.common.tensors import Tensor, is_float
from fl_client.plan.state_names import CLIP_NORM, DIGEST, ROUND
from fl_client.plan.update_names import DELTA_PREFIX, SECURE_PREFIX, WEIGHT
from fl_client.proto import plan_pb2

_SEED_STEPS_PER_ROUND = 1_000_003
"""Each step draws dropout from the next seed; this keeps rounds from repeating one another's."""
_BITWIDTH_PREFIX = "intermediate_state/bitwidth/"


def first_state(front_end: FrontEnd, client: ClientGraph, recipe: Recipe) -> dict[str, Tensor]:
    """The clients' first checkpoint, and what only the server keeps."""
    trained = {
        name: weight
        for name, weight in client.checkpoint.items()
        if name in front_end.trainable and DELTA_PREFIX + name in client.update
    }
    state = client.checkpoint | server_optimizer.first_moments(trained, recipe)
    if recipe.server_follows_rounds:
        state[ROUND] = np.array(0, np.int64)
    if client.frozen.digest is not None:
        state[DIGEST] = client.frozen.digest
    return state | {NOTES_PREFIX + name: note for name, note in front_end.notes.items()}


def server_plan(
    front_end: FrontEnd, client: ClientGraph, client_plan: plan_pb2.ClientOnlyPlan, recipe: Recipe
) -> plan_pb2.Plan:
    phase = plan_pb2.ServerPhaseV2(
        name=recipe.kind, aggregations=[_aggregator(name, client, recipe) for name in client.update]
    )
    state = first_state(front_end, client, recipe)
    plan = plan_pb2.Plan(
        version=1,
        client_graph_bytes=_packed(client_plan.graph),
        client_tflite_graph_bytes=client_plan.tflite_graph,
        server_graph_prepare_bytes=_prepare_graph(phase, state, client),
        server_graph_result_bytes=_result_graph(phase, state, front_end, client, recipe),
        phase=[plan_pb2.Plan.Phase(client_phase=client_plan.phase, server_phase_v2=phase)],
    )
    if recipe.noise_multiplier or recipe.withhold_metrics:
        plan.privacy.noise_multiplier = recipe.noise_multiplier
        plan.privacy.withholds_metrics = recipe.withhold_metrics
    if client.quantizer:
        plan.quantization.steps_per_norm = client.quantizer.steps_per_norm
    return plan


def _packed(graph_def: bytes) -> any_pb2.Any:
    return any_pb2.Any(type_url="type.googleapis.com/tensorflow.GraphDef", value=graph_def)


def _aggregator(name: str, client: ClientGraph, recipe: Recipe) -> plan_pb2.ServerAggregationConfig:
    """How one tensor is aggregated. Noise is added to a sum; without it, clients count by their weights."""
    if client.quantizer:
        return _secure_aggregator(name, client.update[name])
    intrinsic, arguments = "federated_sum", [name]
    if name.startswith(DELTA_PREFIX) and not recipe.noise_multiplier:
        intrinsic, arguments = "federated_weighted_mean", [name, WEIGHT]
    elif name == UNCLIPPED and not recipe.noise_multiplier:
        intrinsic = "federated_mean"
    specs = [tensor_spec(argument, client.update[argument]) for argument in arguments]
    return plan_pb2.ServerAggregationConfig(
        intrinsic_uri=intrinsic,
        intrinsic_args=[{"input_tensor": spec} for spec in specs],
        output_tensors=specs[:1],
    )


def _secure_aggregator(name: str, vector: Any) -> plan_pb2.ServerAggregationConfig:
    return plan_pb2.ServerAggregationConfig(
        intrinsic_uri="federated_secure_sum_bitwidth",
        intrinsic_args=[
            {"input_tensor": tensor_spec(SECURE_PREFIX + name, vector)},
            {"state_tensor": tensor_spec(_BITWIDTH_PREFIX + name, Spec(np.int32, ()))},
        ],
        output_tensors=[tensor_spec(name, vector)],
    )


def _prepare_graph(phase: plan_pb2.ServerPhaseV2, first: dict[str, Tensor], client: ClientGraph) -> any_pb2.Any:
    with Graph() as graph:
        state_path = string_feed("server_state_input_filepath")
        client_path = string_feed("client_checkpoint_output_filepath")
        intermediate_path = string_feed("intermediate_state_output_filepath")
        state = graph_parts.restore(state_path, first)
        if DIGEST in first:
            state[DIGEST] += ops.cast(_zero_if_equal(state[DIGEST], first[DIGEST]), np.int64)
        bitwidths = client.quantizer.bitwidths if client.quantizer else {}
        intermediate = state | {_BITWIDTH_PREFIX + name: ops.constant(bits) for name, bits in bitwidths.items()}
        targets = [
            graph_parts.save(client_path, {name: state[name] for name in client.checkpoint}, "save_client_checkpoint"),
            graph_parts.save(intermediate_path, intermediate, "save_intermediate_state"),
        ]
    router = phase.prepare_router
    router.prepare_server_state_input_filepath_tensor_name = state_path.name
    router.prepare_output_filepath_tensor_name = client_path.name
    router.prepare_intermediate_state_output_filepath_tensor_name = intermediate_path.name
    spec = graph_parts.graph_spec(feeds=[state_path, client_path, intermediate_path], targets=targets)
    phase.tensorflow_spec_prepare.CopyFrom(spec)
    return _packed(graph.graph_def().SerializeToString(deterministic=True))


def _zero_if_equal(found: Any, digest: Tensor) -> Any:
    """An evaluation plan that embeds a weight which training changes would otherwise score the untrained one."""
    message = "The state is of a model with other frozen weights than this plan holds"
    return ops.check_numerics(ops.where(ops.equal(found, digest), 0.0, np.nan), message)


def _result_graph(
    phase: plan_pb2.ServerPhaseV2, first: dict[str, Tensor], front_end: FrontEnd, client: ClientGraph, recipe: Recipe
) -> any_pb2.Any:
    with Graph() as graph:
        intermediate_path = string_feed("intermediate_state_input_filepath")
        aggregate_path = string_feed("aggregate_result_input_filepath")
        state_path = string_feed("server_state_output_filepath")
        state = graph_parts.restore(intermediate_path, first)
        norm = clipping_norm(state, recipe)
        aggregate = _aggregate(aggregate_path, client, norm)
        if recipe.kind == "train":
            state = _next_state(state, aggregate, norm, front_end, recipe)
        metrics = totals.to_report(aggregate, front_end, recipe)
        if norm is not None and recipe.adaptive_clip is not None and not recipe.withhold_metrics:
            metrics[f"server/{CLIP_NORM}"] = norm
        fetches = [graph_parts.named(value, name) for name, value in metrics.items()]
        target = graph_parts.save(state_path, state, "save_server_state")
    router = phase.result_router
    router.result_intermediate_state_input_filepath_tensor_name = intermediate_path.name
    router.result_aggregate_result_input_filepath_tensor_name = aggregate_path.name
    router.result_server_state_output_filepath_tensor_name = state_path.name
    feeds = [intermediate_path, aggregate_path, state_path]
    phase.tensorflow_spec_result.CopyFrom(graph_parts.graph_spec(feeds=feeds, fetches=fetches, targets=[target]))
    return _packed(graph.graph_def().SerializeToString(deterministic=True))


def _aggregate(path: Any, client: ClientGraph, norm: Any) -> dict[str, Any]:
    restored = graph_parts.restore(path, client.update)
    return client.quantizer.decode(restored, norm) if client.quantizer else restored


def _next_state(
    state: dict[str, Any], aggregate: dict[str, Any], norm: Any, front_end: FrontEnd, recipe: Recipe
) -> dict[str, Any]:
    # With noise, nothing else of the aggregate may reach the state. The optimizer's moments are then private too.
    means = noisy_means(aggregate, norm, recipe.noise_multiplier) if recipe.noise_multiplier else aggregate
    deltas = {name: means[DELTA_PREFIX + name] for name in state if DELTA_PREFIX + name in means}
    trained = {name: delta for name, delta in deltas.items() if name in front_end.trainable}
    changes = {name: _averaged(state[name], delta) for name, delta in deltas.items() if name not in trained}
    changes |= server_optimizer.take_step(state, trained, front_end, recipe)
    if recipe.noise_multiplier:
        changes |= {name: ops.relu(value) for name, value in changes.items() if name in front_end.variances}
    for name, value in state.items():
        if name.startswith(SEED_PREFIX):
            changes[name] = value + ops.constant([0, _SEED_STEPS_PER_ROUND], value.dtype)
    if ROUND in state:
        changes[ROUND] = state[ROUND] + 1
    if recipe.adaptive_clip is not None:
        changes[CLIP_NORM] = next_norm(norm, means[UNCLIPPED], recipe.adaptive_clip)
    return state | changes


def _averaged(value: Symbol, delta: Symbol) -> Symbol:
    """The clients' mean of a statistic, which no optimizer is to move."""
    if not is_float(value.dtype):
        return ops.cast(ops.cast(value, np.int64) + ops.cast(ops.round(delta), np.int64), value.dtype)
    return value + ops.cast(delta, value.dtype)
