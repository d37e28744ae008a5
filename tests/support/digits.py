"""The sample plan's model in NumPy, and its plan with other inference graphs."""

import gzip

import numpy as np

from fl_client import read_checkpoint
from fl_client.authoring import graph_parts
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph
from fl_client.common.tensors import STRING
from fl_client.proto import plan_pb2
from tests.support.paths import DIGITS

PLAN, CHECKPOINT = DIGITS / "plan.pb", DIGITS / "checkpoint.ckp"
IMAGES = np.random.default_rng(0).random((37, 64), np.float32)


def logits(images, weights=None):
    weights = weights or read_checkpoint(CHECKPOINT)
    return np.maximum(images @ weights["model/0"] + weights["model/1"], 0) @ weights["model/2"] + weights["model/3"]


def with_model(change):
    """The plan's bytes, after `change` has altered what it says of its model."""
    plan = plan_pb2.ClientOnlyPlan.FromString(PLAN.read_bytes())
    change(plan.phase.tensorflow_spec.model)
    return plan.SerializeToString()


def with_graph(compute):
    """`compute` takes the serialized examples, and gives the one output."""
    with Graph() as graph:
        output = ops.identity(compute(ops.placeholder(STRING, (None,), "examples")), "output")
    inference = plan_pb2.InferenceSpec(
        graph=gzip.compress(graph.graph_def().SerializeToString()),
        examples_tensor_name="examples:0",
        outputs=[{"tensor": graph_parts.tensor_spec(output.name, output)}],
        batch_size=4,
    )
    return with_model(lambda model: model.inference.CopyFrom(inference))
