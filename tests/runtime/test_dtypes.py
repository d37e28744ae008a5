"""A result of another dtype than the graph declares ends the run, however its function is executed."""

import numpy as np
import pytest

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import FLOAT32, INT32, INT64
from fl_client.runtime.compiler import C_OPTIMIZATIONS
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.resolver import resolve
from tests.support.runtime import call_repeatedly, run_context

PATHS = {"interpreted": {"compile"}, "generic": {"specialize"}, "specialized": C_OPTIMIZATIONS, "c": set()}
ONES = np.ones(3, np.float32)


@pytest.fixture(params=PATHS.values(), ids=PATHS)
def disabled(request):
    return frozenset(request.param)


def function(op, inputs, declared, **attributes):
    node = Node(op, tuple(inputs), (Value(declared),), attributes, Origin("culprit", op))
    return Graph(op, tuple(value for value in inputs if value.constant is None), (node,), node.outputs)


def run_in_a_loop(graph, disabled):
    """Calls `graph` from a loop's condition, which is compiled at first sight."""
    cond = graph.with_nodes(graph.nodes, [constant(np.False_)])
    body = Graph("body", graph.inputs, (), graph.inputs)
    with run_context(disabled) as context:
        loop = function("While", [Value(FLOAT32)], FLOAT32, cond=cond, body=body)
        return Executable(resolve(loop), disabled).run([ONES], context)


def test_a_kernel_that_gives_another_dtype_is_named(disabled):
    with pytest.raises(ComputationError, match=r"'culprit' \(Neg\).* gives float32 where the plan declares int32"):
        run_in_a_loop(function("Neg", [Value(FLOAT32)], INT32), disabled)


def test_a_branch_that_is_inlined_is_checked_too(disabled):
    branch = function("Neg", [Value(FLOAT32)], FLOAT32)
    choice = function("If", [constant(np.True_), Value(FLOAT32)], INT32, then_branch=branch, else_branch=branch)
    with pytest.raises(ComputationError, match=r"\(If\).* gives float32 where the plan declares int32"):
        run_in_a_loop(choice, disabled)


def test_a_dtype_that_changes_after_compiling_is_refused(disabled):
    usual, rare = (function("Cast", [Value(FLOAT32)], dtype, DstT=dtype) for dtype in (INT32, INT64))
    choice = function("If", [Value(), Value(FLOAT32)], INT32, then_branch=usual, else_branch=rare)
    with pytest.raises(ComputationError, match=r"\(If\).* gives int64 where the plan declares int32"):
        call_repeatedly(choice, [[True, ONES]] * 6 + [[False, ONES]], disabled)


def test_operands_are_not_promoted(disabled):
    product = function("Mul", [constant(np.int8(2)), Value(FLOAT32)], FLOAT32)
    with pytest.raises(ComputationError, match=r"\(int8\[\], float32\[3\]\): its operands must have the same dtype"):
        run_in_a_loop(product, disabled)
