"""ServerPhaseV2: a graph before the round, a graph after it, and aggregation outside both."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from fl_client import checkpoints
from fl_client.common.tensors import Tensor
from fl_client.engines.interface import Environment
from fl_client.plan.workspace import ROOT
from fl_client.proto import plan_pb2
from fl_client.secagg import VectorSpec
from fl_client.server.aggregation import Aggregation
from fl_client.server.graph import ServerGraph, signature
from fl_client.server.phase import BadUpdateError, RoundOutput
from fl_client.server.secure_aggregation import SecureAggregation
from fl_client.server.secure_checks import check_quantized_sum

_STATE, _CHECKPOINT, _INTERMEDIATE, _AGGREGATE = (
    ROOT / name for name in ("state", "checkpoint", "intermediate", "aggregate")
)


class _Stage:
    """One of the two graphs, with the files that its router names."""

    def __init__(
        self,
        content: bytes,
        spec: plan_pb2.TensorflowSpec,
        paths: Mapping[str, Path],
        environment: Environment,
        sessions: contextlib.ExitStack,
    ) -> None:
        fetches = [output.name for output in spec.output_tensor_specs]
        self._way, self._paths = signature(feeds=list(paths), fetches=fetches, targets=spec.target_node_names), paths
        self._graph = ServerGraph(content, [self._way], environment, sessions)

    def run(self) -> dict[str, Tensor]:
        names = (name.removesuffix(":0") for name in self._way.fetches)
        return dict(zip(names, self._graph.run(self._way, self._paths), strict=True))


class _Graphs:
    """What the phase does before and after aggregation."""

    def __init__(self, plan: plan_pb2.Plan, environment: Environment, sessions: contextlib.ExitStack) -> None:
        phase, self._workspace = plan.phase[0].server_phase_v2, environment.workspace
        self._prepare = self._result = None
        if content := plan.server_graph_prepare_bytes.value:
            paths = {
                phase.prepare_router.prepare_server_state_input_filepath_tensor_name: _STATE,
                phase.prepare_router.prepare_output_filepath_tensor_name: _CHECKPOINT,
                phase.prepare_router.prepare_intermediate_state_output_filepath_tensor_name: _INTERMEDIATE,
            }
            self._prepare = _Stage(content, phase.tensorflow_spec_prepare, paths, environment, sessions)
        if content := plan.server_graph_result_bytes.value:
            paths = {
                phase.result_router.result_intermediate_state_input_filepath_tensor_name: _INTERMEDIATE,
                phase.result_router.result_aggregate_result_input_filepath_tensor_name: _AGGREGATE,
                phase.result_router.result_server_state_output_filepath_tensor_name: _STATE,
            }
            self._result = _Stage(content, phase.tensorflow_spec_result, paths, environment, sessions)

    def prepare(self, state: bytes) -> bytes:
        self._workspace.put(_STATE, state)
        self._workspace.put(_INTERMEDIATE, b"")
        if self._prepare:
            self._prepare.run()
        return bytes(self._workspace.take(_CHECKPOINT) or checkpoints.encode({}))

    def intermediate_state(self) -> dict[str, Tensor]:
        content = bytes(self._workspace.take(_INTERMEDIATE) or checkpoints.encode({}))
        self._workspace.put(_INTERMEDIATE, content)
        return checkpoints.decode(content, "The intermediate state")

    def finish(self, aggregate: Mapping[str, Tensor]) -> RoundOutput:
        if not self._result:
            return RoundOutput(checkpoints.encode(aggregate), {})
        self._workspace.put(_AGGREGATE, aggregate)
        self._workspace.put(_STATE, b"")
        metrics = self._result.run()
        return RoundOutput(bytes(self._workspace.take(_STATE) or b""), metrics)


class PhaseV2:
    def __init__(self, plan: plan_pb2.Plan, environment: Environment, sessions: contextlib.ExitStack) -> None:
        self._configs = plan.phase[0].server_phase_v2.aggregations
        self._aggregation = Aggregation(self._configs)
        self.update_tensors = self._aggregation.inputs
        self._graphs = _Graphs(plan, environment, sessions)

    def start_round(self, state: bytes) -> bytes:
        self._aggregation = Aggregation(self._configs)
        return self._graphs.prepare(state)

    def add(self, update: Mapping[str, Tensor]) -> None:
        self._aggregation.add(update)

    def finish_round(self) -> RoundOutput:
        return self._graphs.finish(self._aggregation.result())


class SecurePhaseV2:
    update_tensors = ()
    _aggregation: SecureAggregation

    def __init__(self, plan: plan_pb2.Plan, environment: Environment, sessions: contextlib.ExitStack) -> None:
        self._plan, self._graphs = plan, _Graphs(plan, environment, sessions)

    def start_round(self, state: bytes) -> bytes:
        checkpoint, phase = self._graphs.prepare(state), self._plan.phase[0]
        outputs = [spec.name for spec in phase.client_phase.tensorflow_spec.output_tensor_specs]
        self._aggregation = SecureAggregation(
            phase.server_phase_v2.aggregations, outputs, self._graphs.intermediate_state()
        )
        return checkpoint

    def add(self, update: Mapping[str, Tensor]) -> None:
        raise BadUpdateError("The plan takes updates only through secure aggregation.")

    def vector_specs(self, cohort_size: int) -> dict[str, VectorSpec]:
        return self._aggregation.vector_specs(cohort_size)

    def add_sum(self, sums: Mapping[str, Tensor], clients: int) -> str:
        self._aggregation.check(sums, clients)
        warning = ""
        if self._plan.HasField("quantization"):
            warning = check_quantized_sum(self._plan, sums, self._aggregation.largest_inputs(), clients)
        self._aggregation.add(sums)
        return warning

    def finish_round(self) -> RoundOutput:
        return self._graphs.finish(self._aggregation.result())
