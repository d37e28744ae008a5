"""The C kernels against their NumPy twins, at sizes that cross their blocks. It needs no TensorFlow,
so that test_building.py can run it again under AddressSanitizer."""

import contextlib
import itertools
import math
import threading

import numpy as np
import pytest

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import strings
from fl_client.runtime import native
from fl_client.runtime.compiler import compile_graph
from fl_client.runtime.compiler.passes.specialize import trace
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.parsing import parse_fixed_length
from fl_client.runtime.kernels.philox import Philox
from fl_client.runtime.kernels.windows import place_windows
from fl_client.runtime.native import assembly
from fl_client.runtime.native.parsing import parse_in_c
from fl_client.runtime.native.segment import Segment
from fl_client.stores.tables.examples import example
from tests.support.runtime import assert_same, call_repeatedly, through_views

SIZES = [1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 70, 130, 300]


@pytest.fixture(params=native.module.INSTRUCTION_SETS)
def disabled(request):
    """Switches off the other instruction sets."""
    return frozenset({"avx2", "avx512"}) - {request.param}


def graph_of(op, inputs, attributes, outputs=1):
    values = tuple(each if isinstance(each, Value) else Value() for each in inputs)
    node = Node(op, values, tuple(Value() for _ in range(outputs)), attributes, Origin(op, op))
    graph = Graph("case", tuple(value for value in values if value.constant is None), (node,), node.outputs)
    return graph, [each for each in inputs if not isinstance(each, Value)]


def traced(graph, arguments):
    def apply(node, inputs):
        result = KERNELS[node.op].function(*inputs, **node.attributes)
        return result if KERNELS[node.op].returns_many else [result]

    with np.errstate(all="ignore"):
        return trace(graph, arguments, apply, frozenset(), 1 << 30)[0]


def compare(disabled, op, *inputs, outputs=1, tolerance=3e-5, **attributes):
    """Inputs that are a Value are constants."""
    graph, arguments = graph_of(op, inputs, attributes, outputs)
    assert [node.op for node in compile_graph(traced(graph, arguments), disabled).kernels.values()] == ["_Segment"]
    kind, calls = sum(each.size for each in arguments) % 4, [arguments] * 2
    wanted, got = call_repeatedly(*((graph, calls) if kind == 3 else through_views(graph, calls, kind)), disabled)
    for one, other in zip(got, wanted, strict=True):
        scale = max(np.abs(other[np.isfinite(other)]).max(initial=1), 1) if other.dtype.kind == "f" else 1
        assert_same(*((each / scale if scale != 1 else each) for each in (one, other)), tolerance)


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(*values):
    return constant(values, np.int32)


def seeds(count):
    """`make quick` takes the first five."""
    return [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, count))]


@pytest.mark.parametrize("seed", seeds(25))
def test_products(seed, disabled):
    rng = np.random.default_rng(seed)
    rows, depth, width = rng.choice([*SIZES, 600, 1100], 3)
    a, b = floats(rng, rows, depth), floats(rng, depth, width)
    a[rng.random(rows) < 0.3] = 0
    for flip_a in (False, True):
        for flip_b in (False, True):
            operands = (a.T.copy() if flip_a else a), (b.T.copy() if flip_b else b)
            compare(disabled, "MatMul", *operands, transpose_a=flip_a, transpose_b=flip_b)
    compare(disabled, "_SubtractProduct", floats(rng, rows, width), a, b)
    compare(disabled, "_AddProduct", floats(rng, rows, width), np.asfortranarray(a), np.asfortranarray(b))
    compare(disabled, "BatchMatMul", floats(rng, 2, 1, rows % 40 + 1, depth), floats(rng, 3, depth, width % 40 + 1))


@pytest.mark.parametrize("seed", seeds(12))
def test_products_with_int8_weights(seed, disabled):
    rng = np.random.default_rng(seed)
    rows, depth, width = rng.choice(SIZES, 3)
    for transposed in (False, True):
        weights = rng.integers(-128, 128, (width, depth) if transposed else (depth, width), np.int8)
        cast, _ = graph_of("Cast", [weights], {"DstT": np.dtype(np.float32)})
        product, _ = graph_of("MatMul", [x := Value(), cast.outputs[0]], {"transpose_b": transposed})
        graph = Graph("case", (x, *cast.inputs), cast.nodes + product.nodes, product.outputs)
        whole = rng.integers(-9, 9, (rows, depth))  # so that every sum is exact
        _, (got,) = call_repeatedly(graph, [[whole.astype(np.float32), weights]] * 2, disabled)
        np.testing.assert_array_equal(got, whole @ (weights.T if transposed else weights))


@pytest.mark.parametrize("layouts", ["CCFFC", "FFCCF"])
def test_an_input_may_change_its_layout_between_calls(layouts, disabled):
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(3, 70), (70, 70)])
    graph, _ = graph_of("MatMul", [x, weights], {})
    calls = [[x, np.array(weights, order=layout)] for layout in layouts]
    for (got,) in call_repeatedly(graph, calls, disabled):
        np.testing.assert_array_equal(got, x @ weights)


@pytest.mark.parametrize("seed", seeds(25))
def test_grouped_convolutions_and_filters_larger_than_the_image(seed, disabled):
    rng = np.random.default_rng(seed)
    groups, channels, filters = rng.integers(1, 4), *rng.choice(SIZES[:8], 2)
    size, strides, dilations = (tuple(rng.integers(1, high, 2).tolist()) for high in (8, 4, 3))
    x, weights = (
        floats(rng, 2, *rng.integers(1, 5, 2), groups * channels),
        floats(rng, *size, channels, groups * filters),
    )
    window = {"strides": (1, *strides, 1), "dilations": (1, *dilations, 1), "padding": "SAME"}
    gradient = floats(rng, 2, *place_windows(x.shape, size, **window).output, groups * filters)
    compare(disabled, "Conv2D", x, weights, **window)
    compare(disabled, "Conv2DBackpropFilter", x, integers(*weights.shape), gradient, **window)
    compare(disabled, "Conv2DBackpropInput", integers(*x.shape), weights, gradient, **window)
    compare(disabled, "_SubtractFilterGradient", weights, x, gradient, **window)


def loop_in_c(rng):
    """A scan's inputs, and its last state and the stack of the states before each step."""
    arguments = floats(rng, 3, 5), floats(rng, 4, 3, 5), floats(rng, 5, 5)
    first, rows, weights, state, row, following, last, stack = (
        Value(x.dtype, x.shape) for x in (*arguments, *[arguments[0]] * 4, arguments[1])
    )
    step = Node("_AddProduct", (row, state, weights), (following,), {}, Origin("step", "step"))
    body = Graph("body", (state, row, weights), (step,), (following, state))
    attributes = {"body": body, "length": 4, "carried": 1, "stacked": 1}
    scan = Node("_Scan", (first, rows, weights), (last, stack), attributes, step.origin)
    segment = Segment(Graph("scan", scan.inputs, (scan,), scan.outputs), frozenset())
    return arguments, segment.run(native.create_machine(1, frozenset()), arguments)


def test_a_loop_hands_on_its_state_and_stacks_its_rows():
    (first, rows, weights), (last, stack) = loop_in_c(np.random.default_rng(0))
    states = list(itertools.accumulate(rows, lambda state, row: row + state @ weights, initial=first))
    assert_same(np.stack([*stack, last]), np.stack(states), 1e-4)


def test_a_zero_input_does_not_hide_a_nan_gradient(disabled):
    gradient = np.ones((2, 100), np.float32)
    gradient[1, 70] = np.nan
    compare(disabled, "_SubtractProduct", np.ones((50, 100), np.float32), np.zeros((50, 2), np.float32), gradient)


@pytest.mark.parametrize("seed", seeds(25))
def test_sliding_windows(seed, disabled):
    rng = np.random.default_rng(seed)
    channels, filters, multiplier = *rng.choice(SIZES[:-2], 2), rng.integers(1, 3)
    size, strides, dilations = (tuple(rng.integers(1, high, 2).tolist()) for high in (5, 4, 3))
    x = floats(rng, rng.integers(1, 4), *rng.integers(8, 15, 2), channels)
    window = {"strides": (1, *strides, 1), "padding": str(rng.choice(["SAME", "VALID"]))}
    dilated = {**window, "dilations": (1, *dilations, 1)}
    output = (len(x), *place_windows(x.shape, size, **dilated).output)
    for op, last, width in (("Conv2D", filters, filters), ("DepthwiseConv2dNative", multiplier, channels * multiplier)):
        weights, gradient = floats(rng, *size, channels, last), floats(rng, *output, width)
        compare(disabled, op, x, weights, **dilated)
        compare(disabled, f"{op}BackpropFilter", x, integers(*weights.shape), gradient, **dilated)
        compare(disabled, f"{op}BackpropInput", integers(*x.shape), weights, gradient, **dilated)
    for pool in ({**window, "ksize": (1, *size, 1)}, {**window, "ksize": window["strides"]}):
        ties = x.round()
        pooled = KERNELS["MaxPool"].function(ties, **pool)
        compare(disabled, "MaxPool", ties, **pool)
        compare(disabled, "MaxPoolGrad", ties, pooled, floats(rng, *pooled.shape), **pool)
        compare(disabled, "AvgPool", x, **pool)
        compare(disabled, "AvgPoolGrad", integers(*x.shape), floats(rng, *pooled.shape), **pool)


@pytest.mark.parametrize("seed", seeds(15))
def test_reductions_and_broadcasts(seed, disabled):
    rng = np.random.default_rng(seed)
    x = floats(rng, 3, *rng.choice(SIZES[1:], 2))
    x.flat[rng.integers(x.size)] = np.nan
    for axes in ([0], [1], [2], [0, 2], [0, 1], [0, 1, 2]):
        for op in ("Sum", "Max", "Min"):
            compare(disabled, op, x, integers(*axes))
        compare(disabled, "Any", x > 2, integers(*axes))
        other = floats(rng, *(1 if axis in axes else size for axis, size in enumerate(x.shape)))
        compare(disabled, "SelectV2", other > 0, x, other)
        compare(
            disabled, "Mul", (x * 9).round().clip(-9, 9).astype(bool).astype(np.int64), (other * 9).astype(np.int64)
        )
    compare(disabled, "ArgMax", x.round(), integers(1))
    compare(disabled, "Softmax", x)
    compare(disabled, "ConcatV2", x, x[:, ::-1, :1], x.T.copy().T, integers(2))


@pytest.mark.parametrize("margins", [[[0, 0], [1, 2], [3, 0]], [[1, 1], [0, 0], [0, 1]], [[0, 9], [0, 0], [0, 0]]])
def test_padding_a_large_tensor(margins):
    x = floats(np.random.default_rng(0), 8, 130, 130)
    compare(frozenset(), "PadV2", x, constant(margins, np.int32), np.array(1.5, np.float32))


def test_cross_entropy_with_classes_that_are_masked_out(disabled):
    logits = floats(np.random.default_rng(0), 5, 70) * 30
    logits[:, 3::4] = -np.inf
    compare(disabled, "SparseSoftmaxCrossEntropyWithLogits", logits, np.array([0, 69, 4, 4, 33]), outputs=2)


@pytest.mark.parametrize("op", ["Exp", "Expm1", "Log", "Log1p", "Tanh", "Sigmoid", "Softplus", "Erf", "Rsqrt", "Relu6"])
def test_functions_over_the_whole_range(op, disabled):
    sizes = np.concatenate([np.geomspace(1e-37, 3e38, 20_000), np.linspace(0, 110, 20_000), [np.inf, np.nan, 1]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        exact = KERNELS[op].function(x.astype(np.float64)).astype(np.float32)
    _, (got,) = call_repeatedly(graph_of(op, [x], {})[0], [[x]] * 2, disabled)
    np.testing.assert_allclose(got, exact, rtol=2e-6 if op == "Erf" else 5e-7, atol=2e-38)


@pytest.mark.parametrize("count", [200, 70_000])
def test_many_small_steps_of_one_row_are_not_rounded_away(count, disabled):
    arguments = [np.ones((3, 19), np.float32), np.full((count, 19), 2**-26, np.float32), np.arange(count) % 2 * 2]
    moved = np.float32(1 + count / 2 * 2**-26)
    for (table,) in call_repeatedly(graph_of("_AddRows", arguments, {})[0], [arguments] * 2, disabled):
        np.testing.assert_allclose(table, np.tile([[moved], [1], [moved]], 19), rtol=1.2e-7)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_indices_are_checked(index_type, disabled):
    table, rows, good = np.ones((5, 3), np.float32), np.ones((3, 3), np.float32), np.array([4, 0, 4], index_type)
    compare(disabled, "GatherV2", table.T.astype(np.int64), good, integers(1))
    compare(disabled, "_AddRows", table, rows, np.array([4, -1, 4], index_type))
    for op, inputs, wrong in (
        ("GatherV2", [table, good, integers(0)], (5, -1, np.iinfo(index_type).max, np.iinfo(index_type).min)),
        ("_AddRows", [table, rows, good], (5, np.iinfo(index_type).max)),
    ):
        graph, arguments = graph_of(op, inputs, {})
        for index in wrong:
            bad = [*arguments[:-1], np.array([0, 1, index], index_type)]
            with pytest.raises(ComputationError, match=rf"\({op}\).*an index is outside the range \[0, 5\)"):
                call_repeatedly(graph, [arguments, arguments, bad], disabled)


def test_random_words():
    for generator in (Philox(1, 2), Philox(2**64 - 1, 2**64 - 2), Philox(7, 2**128 - 1)):
        np.testing.assert_equal(generator.words(23), generator.blocks(np.arange(6)).ravel()[:23])


def test_parsing_agrees_on_sound_and_damaged_examples():
    rng, nothing = np.random.default_rng(0), constant(strings([]))
    defaults = constant([], np.float32), constant([7, 8], np.int64), constant(strings([]))
    inputs = [nothing, nothing, constant(strings([b"f", b"i", b"s"])), nothing, *defaults]
    sound = [example(f=[1.5] * 3, i=[-1, 300], s="text", other=1), example(s="", f=[0.0] * 3)]
    graph, arguments = graph_of("_ParseFixedLength", [strings(sound), *inputs], {"dense_shapes": ((3,), (2,), ())}, 3)
    (node,) = parse_in_c(traced(graph, arguments)).nodes
    outputs = (np.empty((2, 3), np.float32), np.empty((2, 2), np.int64), [b""] * 2)
    assert native.module.parse_examples(tuple(sound), node.attributes["request"].features, outputs)
    agreed = 0
    for _ in range(3000):
        damaged = bytearray(sound[0][: rng.choice([len(sound[0]), rng.integers(1, len(sound[0]))])])
        damaged[rng.integers(len(damaged))] = rng.choice([0, 1, 0x0A, 0x12, 0x80, 0xFF, rng.integers(256)])
        batch = strings([sound[1], bytes(damaged)])
        with contextlib.suppress(Exception):
            wanted = None
            wanted = parse_fixed_length(batch, *(value.constant for value in inputs), **graph.nodes[0].attributes)
        if native.module.parse_examples(tuple(batch), node.attributes["request"].features, outputs):
            assert wanted is not None
            np.testing.assert_equal([list(each) for each in outputs], [list(each) for each in wanted])
            agreed += 1
    assert agreed > 100


def programs_arguments(monkeypatch):
    """What the compiler hands to the module, for every kind of instruction."""
    rng, seen, create = np.random.default_rng(0), [], native.module.Program
    x, indices, pool = (
        floats(rng, 1, 4, 4, 3),
        np.array([0, 3]),
        {"ksize": (1, 2, 2, 1), "strides": (1,) * 4, "padding": "SAME"},
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            assembly.native.module, "Program", lambda *arguments: seen.append(arguments) or create(*arguments)
        )
        compare(frozenset(), "Conv2D", x, floats(rng, 2, 2, 3, 5), strides=(1,) * 4, padding="SAME")
        compare(frozenset(), "MaxPool", x, **pool)
        compare(frozenset(), "MaxPoolGrad", x, x, x, **pool)
        compare(frozenset(), "SparseSoftmaxCrossEntropyWithLogits", floats(rng, 2, 4), indices, outputs=2)
        compare(frozenset(), "_AddRows", floats(rng, 4, 2), floats(rng, 2, 2), indices)
        compare(frozenset(), "MatMul", floats(rng, 20, 9), floats(rng, 17, 9), transpose_b=True)
        loop_in_c(rng)
    return seen


def mutated(item, rng):
    if isinstance(item, tuple) and item and rng.random() < 0.97:
        at = rng.integers(len(item))
        return (*item[:at], mutated(item[at], rng), *item[at + 1 :])
    if isinstance(item, bytes):
        offsets = np.frombuffer(item, np.int32).copy()
        offsets[rng.integers(len(offsets))] += rng.choice([-1, 1, 9, 2**20])
        return offsets[: rng.choice([len(offsets), len(offsets) - 1])].tobytes()
    if isinstance(item, int):
        return [item + 1, item - 1, item + 4, item * 2, 0, -item, 2**31 - 1, -(2**31), 2**62, None][rng.integers(10)]
    return item[:-1] if isinstance(item, tuple) else None


def test_a_wrong_program_is_refused_or_stays_in_its_buffers(monkeypatch):
    rng, machine, refusals = np.random.default_rng(0), native.create_machine(2, frozenset()), set()
    for sizes, constants, allocate, allocations, results, *code in programs_arguments(monkeypatch):
        inputs = tuple(np.zeros(size, np.uint8) for size in sizes[2 + len(constants) : len(sizes) - len(allocations)])
        for _ in range(1500):
            try:
                blocks, instructions = mutated(tuple(code), rng)
                program = native.module.Program(sizes, constants, allocate, allocations, results, blocks, instructions)
            except (ValueError, TypeError, OverflowError) as error:
                refusals.add(str(error).removeprefix("not a valid instruction: "))
            else:
                is_endless = any(repeats > 1000 for _, repeats, _ in blocks)
                assert is_endless or program.run(machine, inputs, None) is not None
    assert {"an operand reaches outside its slot", "the operands differ in size", "the table's size"} <= refusals


def test_an_array_of_the_wrong_size_or_layout_is_not_touched(monkeypatch):
    program, machine = native.module.Program(*programs_arguments(monkeypatch)[1]), native.create_machine(1, frozenset())
    with pytest.raises(ValueError, match="size of its slot"):
        program.run(machine, (np.zeros(47, np.float32),), None)
    with pytest.raises(TypeError, match="all the inputs"):
        program.run(machine, (), None)
    with pytest.raises(ValueError, match="timings"):
        program.run(machine, (np.zeros(48, np.float32),), np.zeros(1, np.int64))
    for awkward in (np.zeros(96, np.float32)[::2], np.zeros(193, np.uint8)[1:]):
        assert program.run(machine, (awkward,), None) is None
    machine.cancel()
    assert program.run(machine, (np.zeros(48, np.float32),), None) == 0


def test_threads_share_a_program():
    rng = np.random.default_rng(0)
    graph, arguments = graph_of("MatMul", [floats(rng, 200, 200), floats(rng, 200, 200)], {})
    (node,) = compile_graph(traced(graph, arguments), frozenset()).kernels.values()
    results = []

    def run(threads):
        machine = native.module.Machine(threads, native.instruction_set())
        results.extend(node.attributes["segment"].run(machine, tuple(arguments))[0].tobytes() for _ in range(50))
        machine.release()

    threads = [threading.Thread(target=run, args=[count]) for count in (1, 2, 3, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(results), len(set(results))) == (200, 1)
    assert math.isclose(np.frombuffer(results[0], np.float32)[0], arguments[0][0] @ arguments[1][:, 0], rel_tol=1e-4)
