"""Floats of 16 bits and channels that come first, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.runtime import assert_same, call_repeatedly
from tests.support.tensorflow_oracle import as_ir, seeded, with_gradients

each_half = pytest.mark.parametrize("dtype", [np.float16, tf.bfloat16.as_numpy_dtype], ids=["float16", "bfloat16"])


@each_half
@seeded(4)
def test_arithmetic(draw, dtype):
    x, y = draw.pair(np.float32, special=True)
    x, y = tf.cast(x, dtype), tf.cast(y, dtype)
    return x + y, x * 0.3, x / y, x // y, x > y, tf.where(x > 0, x, y), tf.nn.relu(x), tf.tanh(x), tf.add_n([x, x])


@each_half
@seeded(4)
def test_products_and_reductions(draw, dtype):
    x, y = draw.floats([3, 5], dtype), draw.floats([5, 2], dtype)
    product = with_gradients(draw, tf.matmul(x, y), x, y)
    return product, tf.einsum("ij,jk->ki", x, y), tf.reduce_max(x, 0), tf.argmax(x), tf.nn.softmax(x), tf.cumsum(x * x)


@each_half
@seeded(2)
def test_convolution_and_pooling(draw, dtype):
    x, filters = draw.floats([2, 5, 5, 2], dtype, ties=True), draw.floats([2, 2, 2, 3], dtype, ties=True)
    return tf.nn.conv2d(x, filters, 1, "SAME"), tf.nn.max_pool2d(x, 2, 2, "SAME"), tf.image.resize(x, [3, 7])


@each_half
@seeded(4)
def test_moving_values(draw, dtype):
    x = draw.floats([3, 4], dtype)
    items = tf.TensorArray(dtype, 4, element_shape=[4]).write(1, x[0]).stack()
    constants = (
        tf.constant([1.5, -2], dtype),
        tf.fill([2], dtype(0.1)),
        tf.ones_like(x),
        tf.one_hot([1], 3, dtype=dtype),
    )
    moved = tf.concat([x, x[::-1]], 0), tf.pad(x, [[1, 0], [0, 2]]), tf.gather(x, [2, 0]), tf.transpose(x)
    return items, constants, moved, tf.bitcast(x, tf.uint16)


@each_half
@seeded(2)
def test_random_draws(draw, dtype):
    draws = tf.random.stateless_uniform, tf.random.stateless_normal, tf.random.stateless_truncated_normal
    return [each([3, 5], draw.ints([2]), dtype=dtype) for each in draws]


@each_half
def test_a_long_sum_does_not_stall(dtype):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(dtype, [4096, 2])
        total = as_ir(graph, [x], [tf.reduce_sum(x, 0)])
    for (got,) in call_repeatedly(total, [[np.ones((4096, 2), dtype)]] * 3):
        assert_same(got, np.full(2, 4096, dtype))


def windowed(op, rank):
    """The op as a function of images and filters, whose options come in the order of its data format."""
    last = "NHWC" if rank == 2 else "NDHWC"

    def apply(x, filters, data_format):
        def arranged(sizes):
            return [1, *sizes, 1] if data_format == last else [1, 1, *sizes]

        options = {"strides": arranged([2, 1, 3][:rank]), "padding": "SAME", "data_format": data_format}
        if "Pool" in op:
            return getattr(tf.nn, f"{op[:3].lower()}_pool{rank}d")(x, arranged([3, 2, 2][:rank]), **options)
        if op == "Conv2D":
            options["padding"], options["explicit_paddings"] = "EXPLICIT", [0, 0, 1, 2, 0, 1, 0, 0]
            if data_format != last:
                options["explicit_paddings"] = [0, 0, 0, 0, 1, 2, 0, 1]
        if op == "DepthwiseConv2dNative":
            options["strides"] = arranged([2, 2])
        return getattr(tf.raw_ops, op)(input=x, filter=filters, **options)

    return apply


@pytest.mark.parametrize(
    "op", ["Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"]
)
def test_channels_first(op):
    """TensorFlow has no such kernels for CPUs, so it gets the same data with the channels last."""
    rank, rng = 3 if "3D" in op else 2, np.random.default_rng(0)
    x, filters = (
        np.float32(rng.normal(size=[2, *[5, 6, 4][:rank], 3])),
        np.float32(rng.normal(size=[2] * rank + [3, 2])),
    )
    results = {}
    for data_format in ("N" + "DHW"[-rank:] + "C", "NC" + "DHW"[-rank:]):
        with tf.Graph().as_default() as graph:
            inputs = [tf.compat.v1.placeholder(tf.float32, each.shape) for each in (x, filters)]
            order = [0, rank + 1, *range(1, rank + 1)] if data_format[1] == "C" else range(rank + 2)
            y = windowed(op, rank)(tf.transpose(inputs[0], order), inputs[1], data_format)
            outputs = [tf.transpose(y, np.argsort(order)), *tf.gradients(y * y, inputs, unconnected_gradients="zero")]
            if data_format[1] == "C":
                results["ours"] = call_repeatedly(as_ir(graph, inputs, outputs), [[x, filters]] * 3)
            else:
                results["wanted"] = tf.compat.v1.Session().run(outputs, dict(zip(inputs, (x, filters), strict=True)))
    for call in results["ours"]:
        for got, want in zip(call, results["wanted"], strict=True):
            assert_same(got, want, 2e-4)
