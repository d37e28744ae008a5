"""ServerPhaseV2: a graph before the round, a graph after it, and aggregation outside both."""

import contextlib

from fl_client import checkpoints
from fl_client.common.tensors import Tensor
from fl_client.plan.workspace import Workspace
from fl_client.proto import plan_pb2
from fl_client.server.aggregation import Aggregation
from fl_client.server.graph import ServerGraph


class PhaseV2:
    def __init__(self, plan: plan_pb2.Plan, workspace: Workspace, sessions: contextlib.ExitStack) -> None:
        self._phase, self._workspace = plan.phase[0].server_phase_v2, workspace
        self._aggregation = Aggregation(self._phase.aggregations)
        self._prepare, self._result = (
            sessions.enter_context(contextlib.closing(ServerGraph(graph.value, workspace))) if graph.value else None
            for graph in (plan.server_graph_prepare_bytes, plan.server_graph_result_bytes)
        )

    def start_round(self, state: bytes) -> bytes:
        put, router, nothing = self._workspace.put, self._phase.prepare_router, checkpoints.encode({})
        self._aggregation = Aggregation(self._phase.aggregations)
        self._intermediate, checkpoint = put("intermediate", b""), put("checkpoint", b"")
        if self._prepare:
            paths = {router.server_state_input: put("state", state), router.client_checkpoint_output: checkpoint}
            paths[router.intermediate_state_output] = self._intermediate
            self._prepare.run(self._phase.tensorflow_spec_prepare.target_node_names, paths)
        return checkpoint.read_bytes() or nothing

    def add(self, update: bytes) -> None:
        self._aggregation.add(update)

    def finish_round(self) -> tuple[bytes, dict[str, Tensor]]:
        aggregate = checkpoints.encode(self._aggregation.result())
        if not self._result:
            return aggregate, {}
        put, router, spec = self._workspace.put, self._phase.result_router, self._phase.tensorflow_spec_result
        state, names = put("state", b""), [output.name for output in spec.output_tensor_specs]
        paths = {
            router.intermediate_state_input: self._intermediate,
            router.aggregate_input: put("aggregate", aggregate),
        }
        values = self._result.run(spec.target_node_names, {**paths, router.server_state_output: state}, names)
        return state.read_bytes(), {name.removesuffix(":0"): value for name, value in zip(names, values, strict=True)}
