"""A small plan with a large embedded table, of which it sums the rows that the examples name."""

import functools

import numpy as np
import tensorflow as tf

import fl_client
from fl_client import runner
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from fl_client.common.tensors import shape_to_proto
from fl_client.plan.embedded import serialize_plan
from fl_client.proto import plan_pb2
from fl_client.stores.formats.tfrecord import write_records
from plans import graph_parts
from tests.support.plans import Feeds, numbers
from tests.support.server_plans import counting_plan

TABLE = np.random.default_rng(0).integers(9, size=(6000, 256)).astype(np.float32)
NAME = "table:0"
ROWS = [5999, 0, 17, 17, 4100]
SUM = TABLE[ROWS].sum()


def embed(spec, name, array):
    tensor = spec.constant_inputs[name]
    tensor.dtype, tensor.content = tf.as_dtype(array.dtype).as_datatype_enum, array.tobytes()
    tensor.shape.CopyFrom(shape_to_proto(array.shape))


@functools.cache
def plan_bytes():
    with new_graph() as graph:
        feeds, table = Feeds(), tf.compat.v1.placeholder(tf.float32, TABLE.shape, "table")
        total = feeds.numbers().reduce(0.0, lambda so_far, n: so_far + tf.reduce_sum(tf.gather(table, n)))
        save = graph_parts.save(feeds.output_path, {"sum": tf.cast(total, tf.int64)}, "save")
    phase = feeds.phase([save])
    embed(phase.tensorflow_spec, NAME, TABLE)
    return serialize_plan(client_plan(graph, phase))


@functools.cache
def server_plan_bytes():
    """Its state adds up the clients' sums, in `total`."""
    client, full = plan_pb2.ClientOnlyPlan.FromString(plan_bytes()), plan_pb2.Plan.FromString(counting_plan())
    full.phase[0].client_phase.CopyFrom(client.phase)
    full.client_tflite_graph_bytes, full.client_graph_bytes.value = client.tflite_graph, client.graph
    return serialize_plan(full)


def write_files(parent):
    (folder := parent / "embedding").mkdir()
    (folder / "plan.pb").write_bytes(plan_bytes())
    (folder / "server_plan.pb").write_bytes(server_plan_bytes())
    fl_client.write_checkpoint(folder / "server_state.ckp", {"total": np.int64(0)})
    write_records(folder / "examples.tfrecord", numbers(*ROWS))
    return folder


def watch_tables(monkeypatch):
    """A list that gets the embedded table of each plan that is run."""
    seen, run = [], runner.run
    monkeypatch.setattr(runner, "run", lambda plan, *a, **k: seen.append(plan.embedded[NAME]) or run(plan, *a, **k))
    return seen
