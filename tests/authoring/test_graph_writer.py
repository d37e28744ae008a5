"""The writer of GraphDefs, against TensorFlow's own definitions of its ops."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client.authoring.graphs import functions, ops
from fl_client.authoring.graphs.evaluation import evaluate
from fl_client.authoring.graphs.graph import Graph
from fl_client.authoring.graphs.op_arguments import arguments_by_op
from fl_client.common.extras import tensorflow_op_definition

NOT_TENSORFLOW_S = {"ExternalDataset", "PreparePictures", "TokenizeText"}


def word_for(argument):
    if argument.type_list_attr:
        return f"*{argument.type_list_attr}"
    dtype = argument.type_attr or tf.as_dtype(argument.type).name.replace("variant", "handle")
    return f"{argument.number_attr}*{dtype}" if argument.number_attr else dtype


def test_the_table_of_arguments_is_tensorflow_s():
    ours = {op: each for op, each in arguments_by_op().items() if op not in NOT_TENSORFLOW_S}
    theirs = {
        op: (tuple(map(word_for, found.input_arg)), found.output_arg[0].name if len(found.output_arg) == 1 else "")
        for op, found in zip(ours, map(tensorflow_op_definition, ours), strict=True)
    }
    assert {op: each for op, each in theirs.items() if each != ours[op]} == {}


def test_a_loop_captures_outer_tensors_and_drops_what_nothing_needs():
    def power(base):
        def body(state):
            ops.sqrt(state[1])
            return state[0] + 1, state[1] * base

        return functions.while_loop(lambda state: state[0] < 3, body, (0, 1.0))[1]

    assert evaluate(power, np.array(2, np.float32)) == 8
    with Graph() as graph:
        power(ops.constant(2.0))
    assert "Sqrt" not in {node.op for function in graph.library.values() for node in function.nodes}


def test_a_constant_must_fit_the_dtype_that_it_meets():
    with Graph(), pytest.raises(TypeError, match="does not fit int32"):
        ops.constant(1) * 0.5
