"""Holds TensorFlow's tensors to the limit, as far as their sizes can be known beforehand."""

import functools
from typing import Any

import numpy as np

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.engines.tensorflow.graph_editing import add_constant, node_lists, reference_to, typed_arguments
from fl_client.runtime import sizes
from fl_client.runtime.tensorflow_fallback import inferred_bytes

SENTINEL_INDEX = 1_918_273_645
"""How a guard's error is told from the plan's own."""
_FLOAT64, _INT32, _INT64 = 2, 3, 9


def add_size_guards(tf: Any, graph_def: Any, limits: Limits) -> None:
    """Gives each op that has a formula an input from a node that fails if the result would be too large."""
    guards = {}
    for nodes, function in node_lists(graph_def):
        constants = {node.name: node.attr["value"].tensor for node in nodes if node.op == "Const"}
        for node in [node for node in nodes if node.op in sizes.FORMULAS]:
            formula = sizes.FORMULAS[node.op]
            (_, _, dtype), *_ = typed_arguments(node, "output")
            most = limits.tensor_bytes / (tf.as_dtype(dtype).size or sizes.POINTER_BYTES)
            known = [constants.get(node.input[at].partition(":")[0]) for at in formula.values]
            if not formula.shapes and None not in known:
                with np.errstate(all="ignore"):
                    if formula.count(np.prod, *(tf.make_ndarray(each).astype(float) for each in known)) <= most:
                        continue  # a guard would hide the shape from TensorFlow's inference
            guards[formula] = _guard_function(tf, formula)
            _guard(nodes, function, node, guards[formula].signature, most)
    graph_def.library.function.extend(guards.values())


def _guard(nodes: Any, function: Any, node: Any, signature: Any, most_items: float) -> None:
    def add(op: str, inputs: list[str], output: str, **dtypes: int) -> str:
        added = nodes.add(name=f"{node.name}/guard_{len(nodes)}", op=op, input=inputs)
        for attribute, dtype in dtypes.items():
            added.attr[attribute].type = dtype
        return reference_to(added, function, output)

    formula, dtypes = sizes.FORMULAS[node.op], [dtype for _, _, dtype in typed_arguments(node, "input")]
    shapes = [add("Shape", [node.input[at]], "output", T=dtypes[at], out_type=_INT64) for at in formula.shapes]
    operands = [add("Cast", [shape], "y", SrcT=_INT64, DstT=_FLOAT64) for shape in shapes]
    operands += [add("Cast", [node.input[at]], "y", SrcT=dtypes[at], DstT=_FLOAT64) for at in formula.values]
    most = add_constant(nodes, function, f"{node.name}/most_items", most_items)
    nodes[-1].input.append(f"^{operands[-1].partition(':')[0]}")  # which puts it in the frame of a TF v1 loop
    zero = add(signature.name, [most, *operands], signature.output_arg[0].name)
    # The optimizer would drop a mere control dependency.
    at = formula.values[0]
    node.input[at] = add(
        "AddV2", [node.input[at], add("Cast", [zero], "y", SrcT=_INT32, DstT=dtypes[at])], "z", T=dtypes[at]
    )


@functools.cache
def _guard_function(tf: Any, formula: sizes.Formula) -> Any:
    def fl_client_size_guard(most: Any, *operands: Any) -> Any:
        # An index out of range is a way to fail that has no side effect, so unused ops can still be pruned.
        return tf.gather(
            [0], SENTINEL_INDEX * tf.cast(tf.reduce_any(formula.count(tf.reduce_prod, *operands) > most), tf.int32)
        )

    signature = [tf.TensorSpec(None, tf.float64)] * (1 + len(formula.shapes) + len(formula.values))
    with tf.Graph().as_default():
        return tf.function(fl_client_size_guard, autograph=False).get_concrete_function(*signature).function_def


def check_inferred_sizes(graph: Any, limits: Limits) -> None:
    for operation in graph.get_operations():
        for output in operation.outputs:
            subject = f"A result of node {operation.name!r} ({operation.type})"
            limits.check("tensor_bytes", inferred_bytes(output), subject, ComputationError)
