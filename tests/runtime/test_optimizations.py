"""The optimised executor against the plain interpreter, on random training loops."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client.runtime.compiler import C_OPTIMIZATIONS, OPTIMIZATIONS
from fl_client.runtime.executor import Executable
from fl_client.runtime.resolver import resolve
from tests.support.runtime import frozen, run_context
from tests.support.tensorflow_oracle import as_ir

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
    library = {function.signature.name: function for function in graph.as_graph_def().library.function}
    inputs = [frozen(rng.normal(size=(SIZE, SIZE)).astype(np.float32) / 2) for _ in range(2)]
    return resolve(as_ir(graph, [first, second], outputs, library)), inputs


def run(executable, inputs):
    with run_context(executable.disabled) as context:
        return executable.run(inputs, context)


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    # Products that overflow add up to infinity with a fused multiply-add, and can give NaN without one.
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(got), finite)
    infinite = np.isinf(got) & np.isinf(expected)
    np.testing.assert_array_equal(got[infinite], expected[infinite])
    scale = np.abs(expected[finite]).max(initial=1)
    np.testing.assert_allclose(got[finite], expected[finite], rtol=2e-3, atol=2e-5 * scale)


@pytest.mark.parametrize("seed", range(2 * len(OPTIMIZATIONS)))
def test_any_choice_of_optimizations_gives_the_same_result(seed):
    graph, inputs = random_loop(seed)
    want = run(Executable(graph, OPTIMIZATIONS), inputs)
    one, everything_else = {sorted(OPTIMIZATIONS)[seed // 2]}, OPTIMIZATIONS - {"compile", "specialize"}
    for disabled in (set(), one, C_OPTIMIZATIONS, everything_else - one):
        executable = Executable(graph, frozenset(disabled))
        for results in [run(executable, inputs) for _ in range(2)]:
            for got, expected in zip(results, want, strict=True):
                assert_same(got, expected)
