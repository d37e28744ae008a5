"""ServerPhase: one graph, which keeps the round's sums in its variables.

A real server runs the three stages in fresh sessions. Each stage initialises all that it reads, so one session will do.
"""

import contextlib

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor
from fl_client.plan.workspace import Workspace
from fl_client.proto import plan_pb2
from fl_client.server.graph import ServerGraph
from fl_client.server.phase import RejectedUpdateError


class PhaseV1:
    def __init__(self, plan: plan_pb2.Plan, workspace: Workspace, sessions: contextlib.ExitStack) -> None:
        self._phase, self._savepoint, self._workspace = plan.phase[0].server_phase, plan.server_savepoint, workspace
        self._graph = sessions.enter_context(contextlib.closing(ServerGraph(plan.server_graph_bytes.value, workspace)))
        self._state = b""

    def start_round(self, state: bytes) -> bytes:
        self._restore(self._savepoint, state)
        self._state, checkpoint = state, self._save(self._phase.write_client_init)
        self._graph.run([self._phase.init_op])
        return checkpoint

    def add(self, update: bytes) -> None:
        try:
            self._restore(self._phase.read_update, update)
        except ComputationError as error:
            raise RejectedUpdateError(str(error)) from None
        self._graph.run([self._phase.aggregate_op])

    def finish_round(self) -> tuple[bytes, dict[str, Tensor]]:
        phase, intermediate = self._phase, self._save(self._phase.write_intermediate_update)
        self._restore(self._savepoint, self._state)
        self._graph.run([phase.init_op])
        self._restore(phase.read_intermediate_update, intermediate)
        self._graph.run([phase.intermediate_aggregate_op])
        self._graph.run([phase.apply_op])
        state = self._save(self._savepoint)
        values = self._graph.run([], fetches=[metric.tensor for metric in phase.metrics])
        return state, {metric.name: value for metric, value in zip(phase.metrics, values, strict=True)}

    def _restore(self, step: plan_pb2.CheckpointStep, content: bytes) -> None:
        path = {step.saver.path_tensor: self._workspace.put("restored", content)}
        self._graph.run([step.before_restore_op], path)
        self._graph.run([step.saver.restore_op], path)
        self._graph.run([step.after_restore_op])

    def _save(self, step: plan_pb2.CheckpointStep) -> bytes:
        path = self._workspace.put("saved", b"")
        self._graph.run([step.before_save_op])
        self._graph.run([step.saver.save_tensor], {step.saver.path_tensor: path})
        self._graph.run([step.after_save_op])
        return path.read_bytes()
