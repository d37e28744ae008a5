"""Server plans built by hand."""

import numpy as np
import tensorflow as tf

from fl_client.proto import plan_pb2
from tests.support.plans import summing


def with_phase(client, **phase):
    return plan_pb2.Plan(client_tflite_graph_bytes=client.tflite_graph, phase=[{"client_phase": client.phase, **phase}])


def counting_plan():
    """A ServerPhase whose state adds up the clients' sums."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        state, sent, received, running = (
            v1.Variable(np.int64(0), name=name) for name in ("total", "sent", "sum", "running")
        )

        def step(variables, **ops):
            saver = v1.train.Saver(variables, write_version=1).as_saver_def()
            names = {"filename_tensor_name": saver.filename_tensor_name, "save_tensor_name": saver.save_tensor_name}
            return {"saver_def": {**names, "restore_op_name": saver.restore_op_name}, **ops}

        phase = {
            "phase_init_op": running.initializer.name,
            "write_client_init": step([sent], before_save_op=sent.assign(state, read_value=False).name),
            "read_update": step([received]),
            "aggregate_into_accumulators_op": running.assign_add(received, read_value=False).name,
            "write_intermediate_update": step({"sum": running}),
            "read_intermediate_update": step([received]),
            "intermediate_aggregate_into_accumulators_op": running.assign_add(received, read_value=False).name,
            "apply_aggregrated_updates_op": state.assign_add(running, read_value=False).name,
            "metrics": [{"variable_name": running.read_value().name, "stat_name": "this round"}],
        }
        savepoint = plan_pb2.CheckpointOp(**step([state]))
    plan = with_phase(plan_pb2.ClientOnlyPlan.FromString(summing()), server_phase=phase)
    plan.server_savepoint.CopyFrom(savepoint)
    plan.server_graph_bytes.value = graph.as_graph_def().SerializeToString()
    return plan.SerializeToString()
