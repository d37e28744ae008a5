"""Control flow, lists, variables, tables and random numbers against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client.runtime.kernels.variables import ANONYMOUS_NAME
from fl_client.runtime.resolver import Support
from tests.support.tensorflow_oracle import each_op, raw, seeded


def in_order(function, *inputs):
    """Inside a tf.function, TensorFlow too runs side effects in the order written."""
    return tf.function(function, autograph=False)(*inputs)


def variable(value):
    handle = raw("VarHandleOp")(value.dtype, value.shape, shared_name=ANONYMOUS_NAME)
    raw("AssignVariableOp")(handle, value)
    return handle


def read(handle):
    return raw("ReadVariableOp")(handle, tf.float32)


@seeded(6)
def test_branches_and_loops(draw):
    def compute(x, flag, count):
        tf.debugging.assert_greater(count, -9, "too small")
        return (
            tf.cond(flag, lambda: x * 2, lambda: x[:1]),
            tf.cond(tf.size(x) > 1, lambda: x + 1, lambda: x),
            tf.switch_case(count, [lambda: x, lambda: -x]),
            tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y * x), (0, x)),
            tf.debugging.check_numerics(x, "finite"),
        )

    return in_order(compute, draw.floats([draw.size()]), draw.bools([]), draw.ints([], -1, 4))


@seeded(6)
def test_anything_can_be_a_condition(draw):
    return raw("ToBool")(draw.choice(draw.ints([], 0, 2), draw.bools([draw.size(0, 2)]), draw.texts([])))


@seeded(3)
def test_gradient_through_a_branch(draw):
    def compute(x, flag):
        result = tf.cond(flag, lambda: tf.tanh(x * x), lambda: tf.exp(x[:1]) * x)
        return tf.gradients(result, x), raw("GuaranteeConst")(x)

    return in_order(compute, draw.floats([3]), draw.bools([]))


@pytest.mark.parametrize("fixed_length", [True, False])
@seeded(3, tolerance=1e-3)
def test_gradient_through_nested_loops(draw, fixed_length):
    def compute(x, weights, count):
        def step(state, row):
            return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h * weights + row)), (0, state))[1]

        result = tf.scan(step, x if fixed_length else x[:count], tf.zeros_like(weights))
        return result, tf.gradients(result * result, [x, weights])

    return in_order(compute, draw.floats([4, 3]), draw.floats([3]), draw.ints([], 1, 5))


@seeded(6)
def test_tensor_lists(draw):
    x, index, real = draw.floats([4, 2]), draw.choice(1, draw.ints([], 0, 4)), tf.float32
    rows, sparse = (
        raw("TensorListFromTensor")(x, [2]),
        raw("TensorListSetItem")(raw("TensorListReserve")(-1, 4, real), index, x[0]),
    )
    grown = raw("TensorListSetItem")(rows, 5, x[1], resize_if_index_out_of_bounds=True)
    scattered = raw("TensorListScatterV2")(x[:2], [3, 0], [2], 4)
    lists = [
        rows,
        sparse,
        grown,
        scattered,
        raw("AddN")([rows, sparse]),
        raw("ZerosLike")(rows),
        raw("TensorListResize")(rows, 2),
    ]
    lists.append(raw("TensorListScatterIntoExistingList")(rows, x[:1], [2]))
    return (
        [raw("TensorListStack")(items, [2], real) for items in lists],
        [raw("TensorListGetItem")(items, 0, [2], real) for items in lists],
        [raw("TensorListPopBack")(items, [2], real)[1] for items in lists],
        [raw("TensorListLength")(items) for items in lists],
        raw("TensorListElementShape")(sparse, tf.int32),
        raw("TensorListGather")(rows, [3, 1], [2], real),
        raw("TensorListConcatV2")(
            raw("TensorListSplit")(x, [-1, 2], np.array([1, 3])), [-1, 2], np.zeros(0, np.int64), real
        ),
    )


@seeded(4)
def test_a_read_does_not_see_later_assignments(draw):
    def compute(x, rows):
        handle = variable(x)
        before = read(handle)
        raw("AssignAddVariableOp")(handle, x * x)
        raw("AssignSubVariableOp")(handle, tf.ones_like(x))
        facts = raw("VarIsInitializedOp")(handle), raw("VariableShape")(handle)
        gathered = (
            raw("ResourceGather")(handle, rows, tf.float32),
            raw("ResourceGatherNd")(handle, rows[:, None], tf.float32),
        )
        after = read(handle)
        raw("DestroyResourceOp")(handle)
        return before, after, facts, gathered

    return in_order(compute, draw.floats([40, 30]), draw.ints([5], 0, 3))


@pytest.mark.parametrize("kind", ["Update", "Add", "Sub", "Max", "Min"])
@seeded(2)
def test_scatter_into_variables(draw, kind):
    def compute(x, rows, updates):
        handle = variable(x)
        raw(f"ResourceScatter{kind}")(handle, rows, updates)
        raw(f"ResourceScatterNd{kind}")(handle, rows[::-1, None], updates * 2)
        return read(handle)

    return in_order(compute, draw.floats([4, 2]), draw.ints([5], 0, 3), draw.floats([5, 2]))


@seeded(4)
def test_fused_optimizers(draw):
    nesterov = {"use_nesterov": draw.flag()}

    def compute(x, gradient):
        weights, first, second = variable(x), variable(x / 2), variable(x * x)
        raw("ResourceApplyGradientDescent")(weights, 0.1, gradient)
        raw("ResourceApplyMomentum")(weights, first, 0.1, gradient, 0.9, **nesterov)
        raw("ResourceApplyKerasMomentum")(weights, first, 0.1, gradient, 0.9, **nesterov)
        raw("ResourceApplyAdam")(weights, first, second, 0.81, 0.98, 0.01, 0.9, 0.99, 1e-7, gradient, **nesterov)
        return read(weights), read(first), read(second)

    return in_order(compute, draw.floats([3, 2]), draw.floats([3, 2]))


@pytest.mark.parametrize(
    "kind", ["HashTableV2", "AnonymousHashTable", "MutableHashTableV2", "AnonymousMutableHashTable"]
)
@seeded(3)
def test_tables(draw, kind):
    def compute(wanted):
        table = raw(kind)(key_dtype=tf.string, value_dtype=tf.int64)
        raw("LookupTableImportV2")(table, ["a", "42"], np.array([1, 2]))
        if "Mutable" in kind:
            raw("LookupTableInsertV2")(table, ["", "a"], np.array([3, 4]))
            raw("LookupTableRemoveV2")(table, ["42"])
        exported = tf.sort(raw("LookupTableExportV2")(table, tf.string, tf.int64).values)
        return raw("LookupTableFindV2")(table, wanted, np.int64(-1)), raw("LookupTableSizeV2")(table), exported

    return in_order(compute, draw.texts())


def random_shape(draw):
    return np.array(draw.choice(draw.shape(), [7, 50]), np.int32)


@pytest.mark.parametrize("name", ["RandomUniform", "RandomNormal", "TruncatedNormal"])
@seeded(8, tolerance=1e-4)
def test_stateless_random_numbers_are_the_same(draw, name):
    shape, seed, dtype = random_shape(draw), draw.ints([2], -(2**31), 2**31), draw.choice(tf.float32, tf.float64)
    keyed = raw(f"Stateless{name}V2")(shape, *raw("StatelessRandomGetKeyCounterAlg")(seed), dtype)
    return raw(f"Stateless{name}")(shape, seed, dtype), keyed, raw("StatelessRandomGetAlg")()


@each_op("RandomUniform RandomStandardNormal TruncatedNormal")
@seeded(6, tolerance=1e-4)
def test_seeded_streams_are_the_same(draw, op):
    return op(random_shape(draw), draw.choice(tf.float16, tf.float32), seed=draw.size(), seed2=draw.size(0))


@seeded(8)
def test_random_integers_and_shuffles_are_the_same(draw):
    shape, seed, kind = random_shape(draw), draw.ints([2], dtype=np.int64), draw.choice(np.int32, np.int64)
    bounds, x = (kind(-3), kind(1000)), draw.floats([draw.size(0, 9), 2])
    return (
        raw("RandomUniformInt")(shape, *bounds, seed=1, seed2=2),
        raw("StatelessRandomUniformInt")(shape, seed, *bounds),
        tf.random.stateless_uniform(shape, seed, *bounds, dtype=kind),
        raw("RandomShuffle")(x, seed=1, seed2=2),
        tf.random.experimental.stateless_shuffle(x, seed),
    )


@seeded(2, support=Support.TENSORFLOW)
def test_other_ops_fall_back_to_tensorflow(draw):
    return tf.math.digamma(draw.positive([3])) + 1, tf.io.encode_base64(draw.texts([]))
