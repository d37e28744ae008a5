"""ServerPhase: one graph, which keeps the round's sums in its variables.

FCP's server runs the three stages in fresh sessions. Each stage initialises all that it reads, so one session will do.
"""

import contextlib
from collections.abc import Mapping

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor
from fl_client.engines.graphs import Signature
from fl_client.engines.interface import Environment
from fl_client.plan.workspace import ROOT
from fl_client.proto import plan_pb2
from fl_client.server.graph import ServerGraph, signature
from fl_client.server.phase import BadUpdateError, RoundOutput

_FILE = ROOT / "checkpoint"


def _restoring(checkpoint: plan_pb2.CheckpointOp) -> list[Signature]:
    path = [checkpoint.saver_def.filename_tensor_name]
    return [
        signature(feeds=path, targets=[checkpoint.before_restore_op]),
        signature(feeds=path, targets=[checkpoint.saver_def.restore_op_name]),
        signature(targets=[checkpoint.after_restore_op]),
    ]


def _saving(checkpoint: plan_pb2.CheckpointOp) -> list[Signature]:
    saver = checkpoint.saver_def
    return [
        signature(targets=[checkpoint.before_save_op]),
        signature(feeds=[saver.filename_tensor_name], targets=[saver.save_tensor_name]),
        signature(targets=[checkpoint.after_save_op]),
    ]


def _running(*ops: str) -> list[Signature]:
    return [signature(targets=[op]) for op in ops]


class PhaseV1:
    def __init__(self, plan: plan_pb2.Plan, environment: Environment, sessions: contextlib.ExitStack) -> None:
        phase = plan.phase[0].server_phase
        self._steps = {
            "read state": _restoring(plan.server_savepoint),
            "write state": _saving(plan.server_savepoint),
            "write checkpoint": _saving(phase.write_client_init),
            "reset": _running(phase.phase_init_op),
            "read update": _restoring(phase.read_update),
            "add update": _running(phase.aggregate_into_accumulators_op),
            "write sum": _saving(phase.write_intermediate_update),
            "read sum": _restoring(phase.read_intermediate_update),
            "apply": _running(phase.intermediate_aggregate_into_accumulators_op, phase.apply_aggregrated_updates_op),
            "fetch metrics": [signature(fetches=[metric.variable_name for metric in phase.metrics])],
        }
        every_way = [way for ways in self._steps.values() for way in ways]
        self._graph = ServerGraph(plan.server_graph_bytes.value, every_way, environment, sessions)
        self._workspace, self._state = environment.workspace, b""
        self._metric_names = [metric.stat_name for metric in phase.metrics]
        self.update_tensors = [
            each for way in self._steps["read update"] for each in self._graph.analysis(way).restored
        ]

    def start_round(self, state: bytes) -> bytes:
        self._read("read state", state)
        self._state, checkpoint = state, self._write("write checkpoint")
        self._run("reset")
        return checkpoint

    def add(self, update: Mapping[str, Tensor]) -> None:
        try:
            self._read("read update", update)
        except ComputationError as error:
            raise BadUpdateError(str(error)) from None
        self._run("add update")

    def finish_round(self) -> RoundOutput:
        total = self._write("write sum")
        self._read("read state", self._state)
        self._run("reset")
        self._read("read sum", total)
        self._run("apply")
        state = self._write("write state")
        return RoundOutput(state, dict(zip(self._metric_names, self._run("fetch metrics"), strict=True)))

    def _run(self, step: str) -> list[Tensor]:
        return [x for way in self._steps[step] for x in self._graph.run(way, dict.fromkeys(way.feeds, _FILE))]

    def _read(self, step: str, content: bytes | Mapping[str, Tensor]) -> None:
        self._workspace.put(_FILE, content)
        self._run(step)

    def _write(self, step: str) -> bytes:
        self._workspace.put(_FILE, b"")
        self._run(step)
        return bytes(self._workspace.take(_FILE) or b"")
