"""Shapes, slices, gathers, scatters and searches against TensorFlow."""

import numpy as np
import tensorflow as tf

from tests.support.tensorflow_oracle import each_op, raw, seeded


@seeded(20)
def test_shapes(draw):
    shape = draw.shape()
    x = draw.anything(shape)
    return (
        *(raw(name)(x) for name in ("Shape", "Size", "Rank", "ZerosLike", "Squeeze")),
        raw("ShapeN")([x, x], tf.int64),
        tf.reshape(x, [-1, *shape[1:]]),
        tf.expand_dims(x, draw.axis([1, *shape])),
        raw("Transpose")(x, draw.rng.permutation(len(shape)).astype(np.int32)),
        tf.broadcast_to(x, [2, *shape]),
        tf.tile(x, np.array([draw.size(0, 2) for _ in shape], np.int32)),
        tf.fill(np.array(shape, np.int32), draw.anything([])),
        raw("Empty")(np.array(shape, np.int32), tf.float32, init=True),
        tf.ensure_shape(x, [None] * len(shape)),
        tf.identity_n([x, x]),
    )


@seeded(30)
def test_broadcasting_of_shapes(draw):
    shape = draw.shape()
    left, right = (np.array(draw.broadcastable(shape), np.int32) for _ in range(2))
    return raw("BroadcastArgs")(left, right), raw("BroadcastGradientArgs")(left, right)


@seeded()
def test_shapes_that_come_from_data_are_not_frozen(draw):
    count, x = draw.ints([], 1, 5), draw.floats([12])
    results = (
        *(tf.reshape(x, [count, -1]), tf.fill([count], 1.0), tf.range(count), tf.tile(x, [count]), x[:count]),
        *(tf.slice(x, [count], [-1]), tf.pad(x, [[count, 0]]), tf.one_hot([0], count), tf.math.top_k(x, count).values),
        *(tf.broadcast_to(x, [count, 12]), tf.expand_dims(x, count % 2), tf.split(x, [count, -1])[0]),
        *(tf.reduce_sum(tf.reshape(x, [3, 4]), count % 2), tf.math.unsorted_segment_sum(x, [0] * 12, count)),
    )
    return [(result, raw("Shape")(result)) for result in results]


@seeded()
def test_ranges(draw):
    step = draw.choice(1, 3, -2, 0.25, -0.5)
    start = type(step)(draw.size(-3, 3))
    return (
        tf.range(start, start + step * draw.size(0, 9), step),
        raw("LinSpace")(draw.floats([]), draw.floats([]), draw.size()),
        tf.math.invert_permutation(draw.rng.permutation(5)),
    )


@seeded(60)
def test_strided_slice_and_its_gradient(draw):
    shape = draw.shape(min_rank=1, empty=False)

    def bound():
        return draw.choice(None, draw.size(-5, 5))

    index = [draw.choice(draw.size(-n, n - 1), slice(bound(), bound(), draw.choice(1, 2, -1))) for n in shape]
    if draw.flag():
        index[draw.size(0, len(index) - 1)] = ...
    index.insert(draw.size(0, len(index)), None)
    x = draw.floats(shape)
    sliced = x[tuple(index)]
    masks = {name: sliced.op.get_attr(name) for name in sliced.op.node_def.attr if name.endswith("mask")}
    return (
        sliced,
        draw.texts(shape)[tuple(index)],
        tf.gradients(sliced, x, draw.floats(list(sliced.shape))),
        raw("TensorStridedSliceUpdate")(*sliced.op.inputs, -sliced, **masks),
    )


@seeded(20)
def test_joining_and_splitting(draw):
    shape = draw.shape(min_rank=1)
    axis, x = draw.axis(shape), draw.anything(shape)
    joined = tf.concat([x, x, x], axis)
    begin = [draw.size(0, size) for size in shape]
    return (
        joined,
        raw("Concat")(0, [x, x]),
        raw("ConcatOffset")(axis, [shape, shape, shape]),
        tf.split(joined, 3, axis),
        tf.split(joined, [shape[axis], -1], axis),
        tf.stack([x, x], draw.axis([1, *shape])),
        tf.unstack(x, axis=axis),
        tf.slice(
            x, begin, [draw.choice(-1, draw.size(0, size - first)) for size, first in zip(shape, begin, strict=True)]
        ),
        tf.reverse(x, draw.axes(shape)),
    )


@seeded()
def test_padding_and_rolling(draw):
    shape = draw.shape(min_rank=1, empty=False)
    x, paddings = draw.floats(shape), [[draw.size(0, size - 1), draw.size(0, size - 1)] for size in shape]
    mirrored = tf.pad(x, paddings, draw.choice("REFLECT", "SYMMETRIC"))
    return (
        *(tf.pad(x, paddings), tf.pad(x, paddings, constant_values=7), tf.roll(x, draw.size(-5, 5), draw.axis(shape))),
        *(mirrored, tf.gradients(mirrored, x, draw.floats(list(mirrored.shape)))),
    )


@seeded()
def test_reverse_sequence(draw):
    shape, (batch, steps, _) = draw.shape(3, empty=False), draw.rng.permutation(3)
    return tf.reverse_sequence(draw.floats(shape), draw.ints([shape[batch]], 0, shape[steps] + 1), steps, batch)


@seeded()
def test_space_and_batch(draw):
    blocks = draw.shape(draw.size(1, 2), empty=False)
    paddings = [[block - 1, 1] for block in blocks]
    x = draw.floats([2, *(block * draw.size() for block in blocks), 3])
    batched = tf.space_to_batch(x, blocks, paddings)
    return batched, tf.batch_to_space(batched, blocks, paddings)


@seeded(30)
def test_gather(draw):
    shape = draw.shape(min_rank=1, empty=False)
    axis = draw.size(0, len(shape) - 1)
    batch_dims, x = draw.size(0, axis), draw.anything(shape)
    return (
        raw("GatherV2")(x, draw.ints(shape[:batch_dims] + draw.shape(), 0, shape[axis]), axis, batch_dims),
        raw("Gather")(x, draw.ints(None, 0, shape[0])),
        tf.gather_nd(x, draw.ints([*draw.shape(), axis + 1], 0, min(shape))),
    )


@each_op("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin TensorScatterUpdate")
@seeded()
def test_scatter_with_repeated_indices(draw, op):
    shape, count = draw.shape(min_rank=1, empty=False), draw.size(1, 6)
    depth = draw.size(1, len(shape))
    indices, updates = draw.ints([count, depth], 0, min(shape)), draw.floats([count, *shape[depth:]])
    return op(draw.floats(shape), indices, updates), tf.scatter_nd(indices, updates, shape)


@each_op("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
@seeded()
def test_unsorted_segments_drop_negative_ids(draw, op):
    shape = draw.shape(min_rank=1)
    return op(draw.numbers(shape), draw.ints(shape[: draw.size(1, len(shape))], -1, 4), 5)


@each_op("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean")
@seeded()
def test_sorted_segments(draw, op):
    shape = draw.shape(min_rank=1)
    return op(draw.floats(shape), draw.sorted_ints(shape[0], 5))


@seeded()
def test_one_hot(draw):
    shape = draw.shape()
    return tf.one_hot(draw.ints(shape), 4, draw.floats([]), -1.0, draw.size(-1, len(shape)))


@seeded()
def test_partition_and_stitch(draw):
    count = draw.size(0, 6)
    x, partitions = draw.floats([count, 2]), draw.ints([count], 0, 3)
    parts, positions = (tf.dynamic_partition(tensor, partitions, 3) for tensor in (x, tf.range(count)))
    return parts, tf.dynamic_stitch(positions, parts)


@seeded(20)
def test_searching(draw):
    vector = draw.choice(draw.ints, draw.texts)([draw.size(0, 9)])
    rows = tf.sort(draw.floats([2, 5], ties=True))
    return (
        tf.where(draw.bools(draw.shape(min_rank=1))),
        tf.unique(vector, tf.int64),
        tf.unique_with_counts(vector),
        raw("ListDiff")(vector, vector[:2]),
        tf.math.top_k(draw.floats([*draw.shape(), 5], ties=True), draw.size(0, 5)),
        tf.math.in_top_k(draw.ints([6], -1, 5), draw.floats([6, 4], ties=True, special=True), 2),
        raw("Bucketize")(draw.floats(ties=True), [-1.0, 0.0, 0.5]),
        [tf.searchsorted(rows, draw.floats([2, 3], ties=True), side) for side in ("left", "right")],
    )


@seeded()
def test_counting(draw):
    shape = draw.shape(draw.size(1, 2), empty=False)
    values = draw.ints(shape, 0, 6)
    weights = draw.choice(draw.floats(shape), tf.zeros([0]))
    return raw("Bincount")(values, 4, weights), raw("DenseBincount")(values, 4, weights, binary_output=draw.flag())
