"""ServerPhaseV2: a graph before the round, a graph after it, and aggregation outside both."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from fl_client import checkpoints
from fl_client.common.tensors import Tensor
from fl_client.engines.interface import Environment
from fl_client.plan.workspace import ROOT
from fl_client.proto import plan_pb2
from fl_client.server.aggregation import Aggregation
from fl_client.server.graph import ServerGraph, signature
from fl_client.server.phase import RoundOutput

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


class PhaseV2:
    def __init__(self, plan: plan_pb2.Plan, environment: Environment, sessions: contextlib.ExitStack) -> None:
        phase = self._phase = plan.phase[0].server_phase_v2
        self._workspace, self._aggregation = environment.workspace, Aggregation(phase.aggregations)
        self.update_tensors = self._aggregation.inputs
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

    def start_round(self, state: bytes) -> bytes:
        self._aggregation = Aggregation(self._phase.aggregations)
        self._workspace.put(_STATE, state)
        self._workspace.put(_INTERMEDIATE, b"")
        if self._prepare:
            self._prepare.run()
        return self._workspace.take(_CHECKPOINT) or checkpoints.encode({})

    def add(self, update: Mapping[str, Tensor]) -> None:
        self._aggregation.add(update)

    def finish_round(self) -> RoundOutput:
        if not self._result:
            return RoundOutput(checkpoints.encode(self._aggregation.result()), {})
        self._workspace.put(_AGGREGATE, self._aggregation.result())
        self._workspace.put(_STATE, b"")
        metrics = self._result.run()
        return RoundOutput(self._workspace.take(_STATE) or b"", metrics)
