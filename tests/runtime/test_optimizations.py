"""The optimised executor against the plain interpreter: random training loops, and a case for each optimization."""

from collections.abc import Callable
from unittest import mock

import attrs
import numpy as np
import pytest
import tensorflow as tf

from fl_client.runtime import native
from fl_client.runtime.compiler import C_OPTIMIZATIONS, OPTIMIZATIONS
from fl_client.runtime.compiler.passes import stand_ins
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.stores.tables.examples import example
from tests.support.compiled import census, resolved, run
from tests.support.runtime import frozen

SIZE = 32  # a square of this side is just large enough to be overwritten in place
# Steps make equal rows and zeros. On such a tie, rounding would pick the index or the branch, differently on each CPU.
TIE_BREAK = np.random.default_rng(0).uniform(0.01, 0.1, (SIZE, SIZE)).astype(np.float32)
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.1 * b,
    lambda a, b: a * a,
    lambda a, b: tf.tanh(a * b),
    lambda a, b: tf.sigmoid(a),
    lambda a, b: tf.nn.relu(a) * tf.ones_like(b) + tf.zeros_like(b),
    lambda a, b: tf.transpose(a),
    lambda a, b: a + tf.transpose(a),
    lambda a, b: a[::-1],
    lambda a, b: tf.reshape(tf.reshape(a, [-1]), tf.shape(b)),
    lambda a, b: tf.broadcast_to(a[0], tf.shape(b)),
    lambda a, b: tf.concat([a[:5], b[5:]], 0),
    lambda a, b: tf.add_n([a, b, a]) / 3,
    lambda a, b: tf.where(a > 0, a, a * b),
    lambda a, b: a - tf.reduce_mean(b, 0),
    lambda a, b: tf.matmul(a, b, transpose_b=True) / SIZE,
    lambda a, b: a - 0.01 * tf.matmul(b[:3], a[:3], transpose_a=True),
    lambda a, b: tf.matmul(tf.reshape(a, [2, -1, SIZE]), b)[0, :1] / SIZE + a,
    lambda a, b: tf.cond(a[0, 0] > b[1, 1] + TIE_BREAK[0, 0], lambda: a, lambda: a - b),
    lambda a, b: tf.cond(tf.rank(a) > 1, lambda: b, lambda: a),
    lambda a, b: tf.while_loop(lambda i, *_: i < 3, lambda i, x, y: (i + 1, y, tf.sin(x)), (0, a, b))[1],
    lambda a, b: tf.while_loop(lambda x, y: y[0, 0] < 1.9, lambda x, y: (x * 0.9, y + 1), (a, tf.tanh(b)))[0],
    lambda a, b: tf.TensorArray(tf.float32, 2).write(0, a).write(1, b).read(0),
    lambda a, b: a - 0.1 * tf.math.unsorted_segment_sum(b[:5], tf.argmax((a + TIE_BREAK)[:5], 1), SIZE),
    lambda a, b: tf.gather(a, tf.argmax(b + TIE_BREAK, 0)),
    lambda a, b: a + tf.matmul(b, a) / SIZE,
    lambda a, b: tf.nn.softmax(a) + tf.tanh(b) ** 3,
    lambda a, b: tf.pad(a[1:, :-2], [[0, 1], [2, 0]]) * tf.reduce_max(b, 1, keepdims=True),
    lambda a, b: tf.nn.max_pool2d(a[None, :, :, None], 3, 1, "SAME")[0, :, :, 0] - b,
    lambda a, b: a + tf.reduce_sum(tf.boolean_mask(b, b[:, 0] > TIE_BREAK[:, 0]), 0) / SIZE,
]


def random_loop(seed):
    """State that is swapped, shared and passed through, over batches of which the last is smaller."""
    rng = np.random.default_rng(seed)
    recipe = [(STEPS[rng.integers(len(STEPS))], *rng.integers(count, size=2)) for count in range(4, 22)]
    kept = rng.choice([0, 1, *range(14, 22)], 3)

    def step(state, batch):
        values = [*state, state[0] * tf.reduce_mean(batch)]
        for operation, left, right in recipe:
            values.append(tf.ensure_shape(operation(values[left], values[right]), [SIZE, SIZE]))
        return tuple(values[index] for index in kept)

    @tf.function
    def by_iterator(batches, state):
        for batch in iter(batches):
            state = step(state, batch)
        return state

    with tf.Graph().as_default() as graph:
        first, second = (tf.compat.v1.placeholder(tf.float32, [SIZE, SIZE]) for _ in range(2))
        batches, state = tf.data.Dataset.from_tensor_slices(first[0, :17]).batch(2), (first, second, first)
        outputs = batches.reduce(state, step) if seed % 2 else by_iterator(batches, state)
    inputs = [frozen(rng.normal(size=(SIZE, SIZE)).astype(np.float32) / 2) for _ in range(2)]
    return resolved(graph, [first, second], outputs), inputs


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    # Products that overflow add up to infinity with a fused multiply-add, and can give NaN without one.
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(got), finite)
    infinite = np.isinf(got) & np.isinf(expected)
    np.testing.assert_array_equal(got[infinite], expected[infinite])
    scale = np.abs(expected[finite]).max(initial=1)
    np.testing.assert_allclose(got[finite], expected[finite], rtol=2e-3, atol=2e-5 * scale)


@pytest.mark.parametrize("seed", range(40))
def test_random_loops_give_the_same_result(seed):
    graph, inputs = random_loop(seed)
    want = run(Executable(graph, OPTIMIZATIONS), inputs)
    half = np.random.default_rng(seed).choice(sorted(OPTIMIZATIONS - {"compile"}), len(OPTIMIZATIONS) // 2, False)
    for disabled in (set(), half.tolist(), C_OPTIMIZATIONS, OPTIMIZATIONS - {"compile", "specialize"}):
        executable = Executable(graph, frozenset(disabled))
        for results in [run(executable, inputs) for _ in range(2)]:
            for got, expected in zip(results, want, strict=True):
                assert_same(got, expected)


@attrs.frozen
class Case:
    """A loop's step, and an entry of `census` that the optimization makes go up or down."""

    step: Callable
    more: str = ""
    fewer: str = ""
    as_builtins: dict = attrs.Factory(dict)
    """TensorFlow's ops to replace with the kernels of builtins that have no twin."""


def dense_update(a, b):
    return a - 0.01 * tf.matmul(b[:3], a[:3], transpose_a=True)


def embedding_update(a, b):
    return a - 0.1 * tf.math.unsorted_segment_sum(b[:3], [4, 0, 4], SIZE)


def parsed(a, b):
    serialized = tf.where(b[0, :2] > 0, example(x=1.5), example(x=-2.0))
    return a + tf.reduce_sum(tf.io.parse_example(serialized, {"x": tf.io.FixedLenFeature([], tf.float32)})["x"])


def noisy(a, b):
    return a + tf.random.stateless_uniform([SIZE], tf.argmax(b[:2], 1))


def after_a_mask(a, b):
    rows = tf.boolean_mask(b, b[:, 0] > 0)
    for _ in range(8):
        rows = tf.sin(rows)
    return a + tf.reduce_sum(rows, 0)


def recurrence(a, b):
    with tf.GradientTape() as tape:
        rows, recurrent = tf.reshape(a, [8, 4, SIZE]), tf.sin(b)
        tape.watch([rows, b, recurrent])
        states = tf.scan(lambda state, row: tf.tanh(row @ b + state @ recurrent), rows, tf.zeros([4, SIZE]))
    gradients = tape.gradient(states, [rows, b, recurrent])
    return a - 0.1 * tf.add_n([tf.reshape(gradient, a.shape) for gradient in gradients])


def filter_update(a, b):
    images, filters = tf.reshape(b[:2], [1, 2, 2, 16]), tf.reshape(a, [2, 2, 16, 16])
    gradient = tf.compat.v1.nn.conv2d_backprop_filter(images, filters.shape, images, [1] * 4, "SAME")
    return tf.reshape(filters - 0.1 * gradient, a.shape)


def dequantized(b, scale):
    return tf.cast(tf.cast(b * 50, tf.int8), tf.float32) * scale


def normalised_and_back(a, b):
    """Large enough for bands. It needs three forms of one tensor again at the end."""
    x = tf.matmul(tf.tile(a, [128, 1]), b)
    scaled, shifted = x * b[0], tf.tanh(x - b[1])
    far = tf.nn.softmax(tf.matmul(tf.nn.softmax(tf.matmul(scaled, b)), b) + shifted)
    return a + tf.reduce_mean(far * scaled * shifted * x, 0)


def with_dropout(a, b):
    """The seed is computed, as Keras's is, and the first product does not need it."""
    seed = tf.cast(b[0, :2] > 0, tf.int32) + 1
    hidden = tf.tanh(a @ b)
    return hidden + (hidden * tf.random.stateless_uniform(a.shape, seed)) @ b


def update_at_the_end(a, b):
    """As written, the gradient is kept until all the products are done."""
    gradient = a @ a
    return gradient @ a @ a @ a, b - tf.tanh(gradient)


CASES = {
    "compile": Case(tf.add, more="programs"),
    "specialize": Case(tf.add, more="specialized programs"),
    "trace_with_stand_ins": Case(normalised_and_back, more="stand-ins"),
    "roll_loops": Case(recurrence, more="_Scan"),
    "multiply_before_scan": Case(recurrence, fewer="products in scans"),
    "multiply_after_scan": Case(recurrence, fewer="products in scans"),
    "sum_after_scan": Case(recurrence, fewer="products in scans"),
    "update_weights_early": Case(update_at_the_end, fewer="bytes in arenas"),
    "recompute_cheap_values": Case(normalised_and_back, more="Tanh"),
    "draw_before_computing": Case(with_dropout, fewer="items between segments"),
    "run_in_bands": Case(normalised_and_back, more="bands"),
    "broadcast_last": Case(lambda a, b: a + tf.broadcast_to(b[0], a.shape) / 3, fewer="large scalings"),
    "tile_is_broadcast": Case(lambda a, b: a + tf.tile(b[:1], [SIZE, 1]), fewer="Tile"),
    "negate_after_sum": Case(lambda a, b: a + tf.reduce_sum(-(a * b), 0), fewer="large scalings"),
    "share_difference": Case(lambda a, b: tf.math.squared_difference(a, b) + (a - b), fewer="SquaredDifference"),
    "merge_reversals": Case(lambda a, b: tf.reverse(tf.reverse(a, [0]), [0]) + b, fewer="ReverseV2"),
    "scale_gradient_instead_of_filters": Case(filter_update, fewer="large scalings"),
    "fuse_filter_update": Case(filter_update, more="_SubtractFilterGradient"),
    "scale_activations_instead_of_int8": Case(
        lambda a, b: a + tf.matmul(a[:1], weights := dequantized(b, b[:1])) @ tf.transpose(weights),
        fewer="large scalings",
    ),
    "gather_int8_rows": Case(lambda a, b: a + tf.gather(dequantized(b, b[:, :1]), [3]), fewer="large scalings"),
    "fold_constants": Case(lambda a, b: a * tf.cast(tf.size(b, tf.int64) // SIZE, tf.float32), fewer="FloorDiv"),
    "inline_control_flow": Case(lambda a, b: tf.cond(tf.constant(2) > 1, lambda: a + b, lambda: a), fewer="If"),
    "forward_list_items": Case(
        lambda a, b: tf.TensorArray(tf.float32, 2).write(0, a + b).read(0), fewer="TensorListGetItem"
    ),
    "merge_common_subexpressions": Case(lambda a, b: tf.tanh(a) + tf.tanh(a), fewer="Tanh"),
    "outline_dynamic_tail": Case(after_a_mask, more="PartitionedCall"),
    "reuse_buffers": Case(tf.add, more="donated inputs"),
    "drop_op_that_changes_nothing": Case(lambda a, b: tf.pad(a, [[0, 0], [0, 0]]) + b, fewer="Pad"),
    "rearrangement_is_reshape": Case(lambda a, b: tf.reduce_max(a[None], 0) + b, fewer="Max"),
    "mean_is_scaled_sum": Case(lambda a, b: a - tf.reduce_mean(b, 0), fewer="Mean"),
    "merge_reshapes": Case(lambda a, b: tf.reshape(tf.reshape(a, [-1]), [SIZE, SIZE]) + b, fewer="_Reshape"),
    "merge_transposes": Case(lambda a, b: tf.transpose(tf.transpose(a)) + b, fewer="_Permute"),
    "drop_neutral_operand": Case(lambda a, b: a * tf.ones_like(b) + b, fewer="Mul"),
    "divide_floats_directly": Case(lambda a, b: a / (2 + tf.tanh(b)), more="_FloatDiv"),
    "small_power_is_product": Case(lambda a, b: tf.tanh(a) ** 3 + b**2 + b**1, fewer="Pow"),
    "add_pairwise": Case(lambda a, b: tf.add_n([a, b, a]), fewer="AddN"),
    "select_with_constant_condition": Case(lambda a, b: tf.where(True, a + b, a), fewer="SelectV2"),
    "expose_matrix_product": Case(lambda a, b: tf.matmul(a, b, transpose_b=True), more="_Product"),
    "fully_connected_is_product": Case(
        lambda a, b: tf.matmul(a, b, transpose_b=True),
        more="_Product",
        as_builtins={"MatMul": {"op": "_FullyConnected", "attributes": {"keep_dims": False}}},
    ),
    "flatten_batch_of_rows": Case(
        lambda a, b: tf.concat(tf.unstack(tf.matmul(tf.stack([a[:16], a[16:]]), b)), 0), fewer="batched products"
    ),
    "scale_operand_instead_of_product": Case(dense_update, fewer="large scalings"),
    "fuse_weight_update": Case(dense_update, more="_SubtractProduct"),
    "accumulate_product": Case(lambda a, b: a + tf.matmul(b, a), more="_AddProduct"),
    "scale_rows_instead_of_table": Case(embedding_update, fewer="large scalings"),
    "scatter_embedding_update": Case(embedding_update, more="_AddRows"),
    "lower_reshape": Case(lambda a, b: a + tf.reshape(b[:1], [SIZE, 1]), more="_Reshape"),
    "lower_transpose": Case(lambda a, b: a + tf.transpose(b), more="_Permute"),
    "lower_strided_slice": Case(lambda a, b: a + b[::-1], more="_Index"),
    "lower_strided_slice_gradient": Case(lambda a, b: tf.gradients(a[1:], a, b[1:])[0], more="_Embed"),
    "lower_slice": Case(lambda a, b: a + tf.slice(b, [2, 0], [1, -1]), more="_Index"),
    "lower_sum": Case(lambda a, b: a + tf.reduce_sum(b, 0), more="_Sum"),
    "compute_in_c": Case(tf.add, more="_Segment"),
    "parse_in_c": Case(parsed, more="_ParseInC"),
    "draw_in_c": Case(noisy, more="draws in C"),
    "join_elementwise_steps": Case(lambda a, b: tf.tanh(a * b) + b, fewer="instructions"),
    "avx2": Case(tf.matmul, more="avx2"),
    "avx512": Case(tf.matmul, more="avx512"),
}


def loop_of(case):
    with tf.Graph().as_default() as graph:
        a, b = (tf.compat.v1.placeholder(tf.float32, [SIZE, SIZE]) for _ in range(2))

        def step(state, _):
            """Most steps replace only `a`."""
            new = case.step(*state)
            return new if isinstance(new, tuple) else (new, state[1])

        results = tf.data.Dataset.range(3).reduce((a, b), step)
        total = results[0] + results[1]
    return with_builtins(resolved(graph, [a, b], [total]), case.as_builtins)


def with_builtins(graph, replacements):
    def replaced(node):
        callees = {k: with_builtins(v, replacements) for k, v in node.attributes.items() if isinstance(v, Graph)}
        return attrs.evolve(node, **replacements.get(node.op, {"attributes": {**node.attributes, **callees}}))

    return graph.with_nodes([replaced(node) for node in graph.nodes])


def observed_run(graph, disabled):
    """The loop's result, and the census of its run."""
    rng, executable = np.random.default_rng(0), Executable(graph, frozenset(disabled))
    with (
        mock.patch.object(native.module, "fill_random_words", wraps=native.module.fill_random_words) as draw,
        mock.patch.object(native.module, "Machine", wraps=native.module.Machine) as machine,
        mock.patch.object(native.module, "Program", wraps=native.module.Program) as program,
        mock.patch.object(stand_ins, "stand_in", wraps=stand_ins.stand_in) as stand_in,
    ):
        (result,) = run(executable, [frozen(rng.normal(size=(SIZE, SIZE)).astype(np.float32) / 4) for _ in range(2)])
    counts = census(executable)
    counts.update({"draws in C": draw.call_count, machine.call_args.args[1]: 1})
    counts["bands"] = sum(repeats for call in program.call_args_list for _, repeats, bands in call.args[5] if bands)
    counts["bytes in arenas"] = sum(call.args[0][0] for call in program.call_args_list)
    counts["stand-ins"] = stand_in.call_count
    return result, counts


def test_every_optimization_has_a_case():
    assert set(CASES) == OPTIMIZATIONS


@pytest.mark.parametrize("name", CASES)
def test_an_optimization_fires_and_keeps_the_result(name):
    if name.startswith("avx") and name not in native.module.INSTRUCTION_SETS:
        pytest.skip(f"this processor lacks {name}")
    case, hiding_it = CASES[name], {"avx512"} if name == "avx2" else set()
    graph = loop_of(case)
    result, with_it = observed_run(graph, hiding_it)
    expected, without_it = observed_run(graph, hiding_it | {name})
    if case.more:
        assert with_it[case.more] > without_it[case.more]
    else:
        assert with_it[case.fewer] < without_it[case.fewer]
    assert_same(result, expected)


def through_int8_twice(stored):
    def step(a, b):
        weights = tf.cast(stored(b), tf.float32)
        hidden = tf.math.cumsum(tf.tile(a[:1], [1, 10]) @ weights, 1)  # NumPy has this op, between the products
        return a + tf.tanh(tf.matmul(hidden, weights, transpose_b=True) / 1e6)[:, :SIZE]

    return loop_of(Case(step))


def test_int8_weights_that_two_segments_read_never_become_floats():
    _, counts = observed_run(through_int8_twice(lambda b: tf.tile(tf.cast(b * 9, tf.int8), [10, 10])), set())
    assert counts["Cast"] == 3  # one to int8, and one from it in each segment
    assert counts["bytes in arenas"] < 4 * (10 * SIZE) ** 2


def test_int8_weights_may_be_a_constant_that_is_too_large_to_fold():
    graph = through_int8_twice(lambda _: np.eye(10 * SIZE, dtype=np.int8))
    assert_same(observed_run(graph, set())[0], observed_run(graph, C_OPTIMIZATIONS)[0])


def test_a_trace_skips_tflites_product_too():
    a = np.ones((200, 200), np.float32)
    product = Node("BatchMatMul", (), (Value(),), {"Tout": a.dtype}, Origin("product", "BATCH_MATMUL"))
    (result,) = stand_ins.stand_ins(product, [a, a], apply=None, most_bytes=1 << 30)
    assert (result.shape, result.strides) == ((200, 200), (0, 0))
