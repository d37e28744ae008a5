"""Steps that are large enough for bands, recomputing and a crowded arena. They need no TensorFlow, so that they
also run under AddressSanitizer and on Arm."""

import itertools

import numpy as np
import pytest

from fl_client.runtime import native
from fl_client.runtime.compiler import OPTIMIZATIONS
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.native.memory import Arena
from fl_client.runtime.resolver import resolve
from tests.support.runtime import assert_same, frozen, run_context

SHAPE = (16, 8, 8, 64)
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}


class Builder:
    def __init__(self):
        self.nodes = []
        self.filters, self.depthwise, self.matrix = (Value() for _ in range(3))

    def __call__(self, op, *inputs, **attributes):
        values = (each if isinstance(each, Value) else constant(each, np.asarray(each).dtype) for each in inputs)
        self.nodes.append(Node(op, tuple(values), (Value(),), attributes, Origin(op, op)))
        return self.nodes[-1].outputs[0]


def centred(axes):
    return lambda op, a, b: op("Sub", a, op("Mean", b, axes, keep_dims=True))


def scaled_by_moment(axes):
    def step(op, a, b):
        moment = op("Mean", op("Mul", a, b), axes, keep_dims=True)
        return op("Mul", op("BroadcastTo", op("Tanh", moment), SHAPE), a)

    return step


def through_own_filter_gradient(op, a, b):
    gradient = op("Conv2DBackpropFilter", a, [1, 1, 64, 8], op("Slice", b, [0] * 4, [-1, -1, -1, 8]), **WINDOW)
    return op("Add", a, op("Reshape", op("Tanh", op("Mean", gradient, [3])), [64]))


STEPS = [
    lambda op, a, b: op("Add", a, b),
    lambda op, a, b: op("Tanh", op("Mul", a, b)),
    lambda op, a, b: op("Relu6", op("Mul", a, np.float32(1.5))),
    lambda op, a, b: op("Sigmoid", op("Neg", a)),
    lambda op, a, b: op("Softmax", a),
    lambda op, a, b: op("Transpose", a, [0, 2, 1, 3]),
    lambda op, a, b: op("Sub", op("ReverseV2", a, [0]), b),
    lambda op, a, b: op("Reshape", op("Transpose", a, [1, 0, 2, 3]), SHAPE),
    lambda op, a, b: op("Pad", op("Slice", a, [1, 0, 0, 0], [-1] * 4), [[0, 1], [0, 0], [0, 0], [0, 0]]),
    lambda op, a, b: op("Pad", op("Slice", a, [0, 1, 0, 0], [-1] * 4), [[0, 0], [0, 1], [0, 0], [0, 0]]),
    lambda op, a, b: op("Add", a, op("Slice", b, [3, 0, 0, 0], [1, -1, -1, -1])),
    lambda op, a, b: op("Sub", a, op("Max", b, [0, 1, 2])),
    lambda op, a, b: op("Conv2D", a, op.filters, **WINDOW),
    lambda op, a, b: op("Conv2DBackpropInput", SHAPE, op.filters, a, **WINDOW),
    lambda op, a, b: op("DepthwiseConv2dNative", a, op.depthwise, **WINDOW),
    lambda op, a, b: op("BatchMatMul", a, op.matrix),
    lambda op, a, b: op("BatchMatMul", op("Softmax", op("BatchMatMul", a, b, adj_y=True)), b),
    lambda op, a, b: op("MaxPool", a, ksize=(1, 2, 2, 1), **WINDOW),
    through_own_filter_gradient,
    *map(centred, ([0, 1, 2], [3], [1, 2], [0], [1, 2, 3])),
    *map(scaled_by_moment, ([0, 1, 2], [3])),
]


def random_step(seed):
    """A function whose later nodes reach back to early values, as a backward pass does, and its arguments."""
    rng, op = np.random.default_rng(seed), Builder()
    values = [Value(), Value()]
    inputs = (*values, op.filters, op.depthwise, op.matrix)
    for _ in range(24):
        values.append(STEPS[rng.integers(len(STEPS))](op, values[-1], values[rng.integers(len(values))]))
    outputs = (values[-1], values[rng.integers(2, len(values))])
    graph = Graph("step", inputs, tuple(op.nodes), outputs)
    scales = {SHAPE: 1, (3, 1, 64, 64): 0.07, (3, 3, 64, 1): 0.3, (64, 64): 0.1}
    arguments = [(rng.normal(size=shape) * scales[shape]).astype(np.float32) for shape in (SHAPE, *scales)]
    return graph, arguments


def twice_in_a_loop(graph):
    """The step's first two arguments are state, which it may overwrite."""
    count, going_on, op = Value(), Value(), Builder()
    body = Graph("body", (count, *graph.inputs), (), ())
    following = op("Add", count, np.int64(1))
    body = body.with_nodes([*graph.nodes, *op.nodes], (following, *graph.outputs, *graph.inputs[2:]))
    less = Node("Less", (count, constant(2, np.int64)), (going_on,), {}, Origin("less", "Less"))
    functions = {"cond": Graph("cond", body.inputs, (less,), (going_on,)), "body": body}
    inputs, outputs = tuple(Value() for _ in graph.inputs), tuple(Value() for _ in body.inputs)
    loop = Node("While", (constant(0, np.int64), *inputs), outputs, functions, Origin("loop", "While"))
    return resolve(Graph("main", inputs, (loop,), outputs[1:3]))


def results_of(executable, arguments, threads=2):
    with run_context(executable.disabled) as context:
        context.machine = native.module.Machine(threads, native.instruction_set())
        return executable.run(list(map(frozen, arguments)), context)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 16))])
def test_a_large_step_gives_the_interpreters_result_on_any_number_of_threads(seed):
    graph, arguments = random_step(seed)
    loop = twice_in_a_loop(graph)
    compiled = Executable(loop)
    alone, shared = (results_of(compiled, arguments, threads) for threads in (1, 3))
    for got, expected in zip(alone, results_of(Executable(loop, OPTIMIZATIONS), arguments), strict=True):
        scale = max(np.abs(expected).max(), 1)
        assert_same(got / scale, expected / scale, 2e-4)
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("seed", range(5))
def test_live_buffers_never_overlap_and_the_arena_closes_up_again(seed):
    rng, arena, live = np.random.default_rng(seed), Arena(), {}
    for _ in range(400):
        if live and rng.random() < 0.45:
            arena.give_back(start := list(live)[rng.integers(len(live))])
            del live[start]
        else:
            length = int(rng.integers(1, 5000))
            start = arena.take(length)
            live[start] = start + length
        edges = [edge for start in sorted(live) for edge in (start, live[start])]
        assert all(a <= b for a, b in itertools.pairwise([0, *edges, arena.size]))
    for start in live:
        arena.give_back(start)
    assert arena.take(arena.size) == 0
