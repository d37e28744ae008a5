"""Loops that become scans, and loops that must not, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow.rnn import rnn

from fl_client.runtime.compiler import C_OPTIMIZATIONS
from fl_client.runtime.executor import Executable
from tests.support.compiled import census, resolved, run
from tests.support.runtime import assert_same, frozen

STEPS, BATCH, WIDTH = 6, 3, 5


def compare(function, steps=STEPS, back_ends=(frozenset(), C_OPTIMIZATIONS)):
    """Calls `function(x, weights)` in a loop. Returns the census of what was compiled."""
    rng = np.random.default_rng(0)
    values = [
        frozen(rng.normal(size=shape).astype(np.float32) / 2) for shape in ((steps, BATCH, WIDTH), (WIDTH, WIDTH))
    ]
    with tf.Graph().as_default() as graph:
        x, weights = (tf.compat.v1.placeholder(tf.float32, value.shape) for value in values)

        def step(state, _):
            new = function(*state)
            return tuple(tf.ensure_shape(each, old.shape) for each, old in zip(new, state, strict=True))

        outputs = tf.data.Dataset.range(2).reduce((x, weights), step)
        with tf.compat.v1.Session() as session:
            expected = session.run(outputs, dict(zip((x, weights), values, strict=True)))
    for disabled in back_ends[::-1]:
        executable = Executable(resolved(graph, [x, weights], outputs), disabled)
        for got, wanted in zip(run(executable, values), expected, strict=True):
            assert_same(got, wanted, 1e-4)
    return census(executable)


def trained(forward):
    def step(x, weights):
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            loss = tf.reduce_sum(tf.sin(forward(x, weights))) * (STEPS / x.shape[0])
        by_x, by_weights = tape.gradient(loss, [x, weights], unconnected_gradients="zero")
        return x - 0.1 * by_x, weights - 0.1 * by_weights

    return step


def recurrent(masked=False, **options):
    """The loop that all of Keras's recurrent layers are made of."""

    def forward(x, weights):
        def cell(row, states):
            state = tf.tanh((row * weights[0]) @ weights + states[0] @ tf.transpose(weights) / 2 + weights[1])
            return state, [state]

        x = tf.transpose(x, [1, 0, 2])  # Keras has the batch first
        mask = x[..., 0] > -0.3 if masked else None
        start = [tf.zeros([BATCH, WIDTH])]
        last, sequence, _ = rnn(cell, x, start, mask=mask, **options)
        return sequence if options.get("return_all_outputs", True) else last

    return trained(forward)


RECURRENCES = {
    "all outputs": recurrent(),
    "last output": recurrent(return_all_outputs=False),
    "backwards": recurrent(go_backwards=True),
    "masked": recurrent(masked=True),
    "masked, last output": recurrent(masked=True, return_all_outputs=False),
    "masked to zero, backwards": recurrent(masked=True, zero_output_for_mask=True, go_backwards=True),
    "tf.scan": trained(lambda x, w: tf.scan(lambda state, row: tf.tanh(state @ w + row), x, tf.ones([BATCH, WIDTH]))),
    "tf.map_fn": trained(lambda x, w: tf.map_fn(lambda row: tf.tanh(row @ w), x)),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_recurrence_and_its_gradient_become_scans_in_c(name):
    counts = compare(RECURRENCES[name])
    assert not [op for op in counts if op == "While" or "List" in op]
    assert counts["scans in C"] == 2


def test_a_longer_sequence_makes_no_longer_program():
    short, long = (compare(recurrent(), steps, [frozenset()]) for steps in (40, 400))
    assert short["instructions"] == long["instructions"]


def looping(body, first=0, stride=1, end=STEPS):
    """`body(i, state, array, weights)` gives the next state and array. The array starts as the rows of `x`."""

    def step(x, weights):
        array = tf.TensorArray(tf.float32, STEPS, clear_after_read=False, element_shape=x.shape[1:]).unstack(x)
        _, state, array = tf.while_loop(
            lambda i, *_: tf.not_equal(i, end),
            lambda i, state, array: (i + stride, *body(i, state, array, weights)),
            (first, (x[0], x[1]), array),
        )
        return array.stack() + state[0] - 2 * state[1], weights

    return step


LOOPS = {
    "swapped state": (1, looping(lambda i, s, a, w: ((s[1], tf.tanh(s[0] @ w)), a))),
    "counter as a number": (1, looping(lambda i, s, a, w: ((s[0] + tf.cast(i, tf.float32), s[1]), a))),
    "counting down": (1, looping(lambda i, s, a, w: ((s[0] / 2 + a.read(i), s[1]), a.write(i, s[0])), 5, -1, -1)),
    "every item replaced": (1, looping(lambda i, s, a, w: (s, a.write(i, a.read(i) @ w)))),
    "one item read and set": (1, looping(lambda i, s, a, w: (s, a.write(2, tf.tanh(a.read(2) @ w))))),
    "one item set": (1, looping(lambda i, s, a, w: ((s[0] / 2, s[1]), a.write(2, s[0])))),
    "read with a stride": (1, looping(lambda i, s, a, w: ((s[0] / 2 + a.read(i // 2), s[1]), a))),
    "reads what the last step set": (0, looping(lambda i, s, a, w: (s, a.write(i, a.read(i - 1) / 2)), first=1)),
    "reads one item while it sets all": (0, looping(lambda i, s, a, w: (s, a.write(i, a.read(2) + 1)))),
    "reads the mirror image": (0, looping(lambda i, s, a, w: (s, a.write(i, a.read(STEPS - 1 - i) + 1)))),
    "sets only some": (0, looping(lambda i, s, a, w: (s, a.write(i, s[0] @ w)), end=STEPS - 1)),
    "sets twice": (0, looping(lambda i, s, a, w: (s, a.write(i, s[0] @ w).write(0, s[1])))),
    "index from the data": (0, looping(lambda i, s, a, w: ((a.read(tf.cast(s[0][0, 0] > 0, tf.int32)), s[1]), a))),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_becomes_a_scan_only_if_that_keeps_its_result(name):
    scans, step = LOOPS[name]
    assert compare(step)["_Scan"] == scans
