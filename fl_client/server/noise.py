"""How much noise a plan adds, and keeping that noise unpredictable."""

from collections.abc import Sequence

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits
from fl_client.engines import graphs
from fl_client.plan.update_names import DELTA_PREFIX, TOTALS_PREFIX, WEIGHT
from fl_client.proto import graph_pb2, plan_pb2
from fl_client.runtime.ir import Value
from fl_client.server.clipping import ADD, Clipping, Patterns
from fl_client.server.graph import signature

_GAUSSIAN = "RandomStandardNormal"


def may_have_unstated_noise(plan: plan_pb2.Plan) -> bool:
    """True of the noisy plans that build-plan wrote before it stated their noise in `Plan.privacy`."""
    is_random = _GAUSSIAN.encode() in plan.server_graph_result_bytes.value
    return is_random and not plan.HasField("privacy") and bool(_summed_deltas(plan))


def find_noise_multiplier(plan: plan_pb2.Plan, clipping: Sequence[Clipping], limits: Limits) -> float:
    """The ratio of noise to clipping norm in such a plan's graphs. It is 0 unless every delta has both."""
    deltas = _summed_deltas(plan)
    bound = next((each.bound for each in clipping if deltas <= set(each.names)), None)
    if not isinstance(bound, float):
        return 0.0
    spec = plan.phase[0].server_phase_v2.tensorflow_spec_result
    way = signature(feeds=[each.name for each in spec.input_tensor_specs], targets=spec.target_node_names)
    graph = (
        graphs.load(graphs.SerializedGraph.graph_def(plan.server_graph_result_bytes.value), limits).subgraph(way).graph
    )
    patterns, deviations = Patterns(graph), dict.fromkeys(deltas, 0.0)
    for node in graph.nodes:
        for total, noise in patterns.either_way(node.outputs[0], *ADD) if node.op in ADD else ():
            if isinstance(name := patterns.scalar(total), str) and name in deltas:
                deviations[name] = _deviation(noise, patterns)
    return min(deviations.values()) / bound


def _summed_deltas(plan: plan_pb2.Plan) -> set[str]:
    configs = plan.phase[0].server_phase_v2.aggregations
    names = (
        each.name for config in configs if config.intrinsic_uri == "federated_sum" for each in config.output_tensors
    )
    return {name for name in names if name.startswith(DELTA_PREFIX)}


def _deviation(noise: Value, patterns: Patterns) -> float:
    """Of `normal * deviation`, with or without a mean of zero added. Of anything else, 0."""
    for scaled, mean in patterns.either_way(noise, *ADD):
        if patterns.scalar(mean) == 0:
            return _deviation(scaled, patterns)
    for normal, factor in patterns.either_way(noise, "Mul"):
        if patterns.operands(normal, _GAUSSIAN) and isinstance(deviation := patterns.scalar(factor), float):
            return deviation
    return 0.0


def check_bounded(plan: plan_pb2.Plan, clipping: Sequence[Clipping], label: str) -> None:
    """Noise hides only what is bounded, so the server must know the bound of all that it adds to the state."""
    bounded = {WEIGHT, *(name for each in clipping for name in each.names)}
    for config in plan.phase[0].server_phase_v2.aggregations:
        for name in (argument.input_tensor.name for argument in config.intrinsic_args):
            if name not in bounded and not name.startswith(TOTALS_PREFIX):
                raise InvalidArgumentError(
                    f"{label} states a noise multiplier, but does not clip {name!r}. Rebuild it."
                )


def clear_seeds(plan: plan_pb2.Plan) -> None:
    """Makes the random ops of the server's graphs draw their seeds from the operating system.

    TensorFlow writes a builder's global seed into them. Whoever knows or guesses it could subtract the noise.
    """
    for packed in (plan.server_graph_bytes, plan.server_graph_prepare_bytes, plan.server_graph_result_bytes):
        graph = graph_pb2.GraphDef.FromString(packed.value)
        for node in (*graph.nodes, *(node for function in graph.library.functions for node in function.nodes)):
            for name in {"seed", "seed2"} & set(node.attributes):
                node.attributes[name].integer = 0
        if packed.value:
            packed.value = graph.SerializeToString(deterministic=True)
