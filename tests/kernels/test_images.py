"""Convolution, pooling, batch norm and resizing against TensorFlow, each with its gradients."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.runtime.kernels import convolution
from tests.support.runtime import BACK_ENDS, call_repeatedly
from tests.support.tensorflow_oracle import each_op, raw, seeded, with_gradients


def window(draw, rank):
    strides = [1, *(draw.size(1, 3) for _ in range(rank)), 1]
    return {"strides": strides, "padding": draw.choice("SAME", "VALID")}


def images(draw, rank, channels, **options):
    return draw.floats([draw.size(1, 2), *(draw.size(5, 8) for _ in range(rank)), channels], **options)


@pytest.mark.parametrize("rank", [2, 3])
@seeded(16, tolerance=2e-4)
def test_convolution(draw, rank):
    channels = draw.size()
    x, filters = images(draw, rank, channels), draw.floats([*draw.shape(rank, empty=False), channels, draw.size()])
    return with_gradients(draw, raw(f"Conv{rank}D")(x, filters, **window(draw, rank)), x, filters)


@seeded(tolerance=2e-4)
def test_dilated_grouped_and_explicitly_padded_convolution(draw):
    groups, paddings = draw.size(1, 2), [0, 0, *(draw.size(0, 2) for _ in range(4)), 0, 0]
    x, filters = images(draw, 2, 2 * groups), draw.floats([2, 3, 2, 3 * groups])
    dilations = [1, draw.size(1, 2), draw.size(1, 2), 1]
    return raw("Conv2D")(
        x, filters, window(draw, 2)["strides"], "EXPLICIT", explicit_paddings=paddings, dilations=dilations
    )


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_gradients_that_tensorflow_lacks_on_cpus_are_adjoints(groups, padding, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_PATCH_ELEMENTS", 1)  # one example at a time
    rng, options = np.random.default_rng(0), {"strides": (1, 2, 1, 1), "dilations": (1, 2, 3, 1), "padding": padding}
    x, filters = rng.normal(size=(3, 9, 8, 2 * groups)), rng.normal(size=(3, 2, 2, 3 * groups))
    y = convolution.convolve(x, filters, **options)
    gradient = rng.normal(size=y.shape)
    by_input = convolution.input_gradient(np.array(x.shape), filters, gradient, **options)
    by_filter = convolution.filter_gradient(x, np.array(filters.shape), gradient, **options)
    assert [np.vdot(by_input, x), np.vdot(by_filter, filters)] == pytest.approx([np.vdot(gradient, y)] * 2)


@seeded(16, tolerance=2e-4)
def test_depthwise_convolution(draw):
    channels, stride = draw.size(), draw.size(1, 3)
    x, filters = images(draw, 2, channels), draw.floats([draw.size(), draw.size(), channels, draw.size(1, 2)])
    result = raw("DepthwiseConv2dNative")(x, filters, [1, stride, stride, 1], draw.choice("SAME", "VALID"))
    return with_gradients(draw, result, x, filters)


@pytest.mark.parametrize(("name", "rank"), [("MaxPool", 2), ("AvgPool", 2), ("AvgPool3D", 3), ("MaxPool3D", 3)])
@seeded(16)
def test_pooling(draw, name, rank):
    # In three dimensions TensorFlow gives each tied maximum the whole gradient, which is no subgradient.
    distinct = draw.input(lambda: draw.rng.permutation(420).astype(np.float32).reshape(1, 5, 6, 7, 2))
    x = images(draw, rank, draw.size(), ties=True) if rank == 2 else distinct
    options, size = window(draw, rank), [1, *draw.shape(rank, empty=False), 1]
    if rank == 3:  # there it also misplaces a window that is narrower than its stride
        size = list(map(max, size, options["strides"]))
    return with_gradients(draw, raw(name)(x, size, **options), x)


EMPTY = [(0, 4, 4, 2), (2, 1, 0, 2), (2, 0, 0, 2)]
"""No images, a batch of empty texts, and images of no size."""


@each_op("Conv2D DepthwiseConv2dNative MaxPool AvgPool")
@pytest.mark.parametrize("shape", EMPTY, ids=str)
@seeded(4)
def test_empty_inputs(draw, op, shape):
    x = draw.floats(shape)
    window = [1, 1, 3, 1] if "Pool" in op.__name__ else draw.floats([1, 3, 2, 2])
    return [with_gradients(draw, op(x, window, [1, stride, stride, 1], "SAME"), x) for stride in (1, 2)]


@each_op("Conv2D DepthwiseConv2dNative MaxPool AvgPool")
@pytest.mark.parametrize(("width", "stride"), [(2, 1), (2, 2), (1, 2), (0, 2), (0, 3)])
@seeded(1)
def test_a_window_that_is_a_little_too_large_gives_nothing(draw, op, width, stride):
    x = tf.compat.v1.placeholder_with_default(draw.floats([2, 4, width, 2]), None)  # or the graph is refused
    window = [1, 1, 3, 1] if "Pool" in op.__name__ else draw.floats([1, 3, 2, 2])
    return op(x, window, [1, stride, stride, 1], "VALID")


@pytest.mark.parametrize("shape", [*EMPTY, (2, 4, 2, 2)], ids=str)
@pytest.mark.parametrize(
    ("forward", "gradient"),
    [
        (convolution.convolve, convolution.filter_gradient),
        (convolution.depthwise_convolve, convolution.depthwise_filter_gradient),
    ],
)
def test_an_empty_output_gives_the_filter_a_gradient_of_zero(shape, forward, gradient):
    """TensorFlow is no oracle here: it returns memory that it never wrote."""
    x, filters, options = np.ones(shape), np.ones((1, 3, 2, 2)), {"strides": (1, 2, 2, 1), "padding": "VALID"}
    got = gradient(x, np.array(filters.shape), forward(x, filters, **options), **options)
    np.testing.assert_array_equal(got, np.zeros_like(filters), strict=True)


@pytest.mark.parametrize("disabled", BACK_ENDS)
def test_max_pooling_keeps_a_nan_and_routes_an_infinite_gradient(disabled):
    x, gradient, pooled, routed = (Value() for _ in range(4))
    pool = {"ksize": (1, 1, 2, 1), "strides": (1, 1, 2, 1), "padding": "VALID"}
    nodes = (
        Node("MaxPool", (x,), (pooled,), pool, Origin("pool", "MaxPool")),
        Node("MaxPoolGrad", (x, pooled, gradient), (routed,), pool, Origin("route", "MaxPoolGrad")),
    )
    call = [np.float32(row).reshape(1, 1, -1, 1) for row in ([np.nan, 1, 1, np.nan, 1, 2], [1, 1, np.inf])]
    for maxima, by_x in call_repeatedly(Graph("case", (x, gradient), nodes, (pooled, routed)), [call] * 2, disabled):
        np.testing.assert_array_equal(maxima.ravel(), [np.nan, np.nan, 2])
        np.testing.assert_array_equal(by_x.ravel(), [0, 0, 0, 0, 0, np.inf])


@seeded(tolerance=2e-4)
def test_fused_batch_norm(draw):
    x, (scale, offset, mean) = images(draw, 2, 3), (draw.floats([3]) for _ in range(3))
    options = {"is_training": draw.flag(), "exponential_avg_factor": draw.choice(1.0, 0.1), "epsilon": 1e-3}
    y, *statistics = raw("FusedBatchNormV3")(x, scale, offset, mean, draw.positive([3]), **options)
    return with_gradients(draw, y, x, scale, offset), statistics[:2]


@each_op("ResizeBilinear ResizeNearestNeighbor")
@seeded(24, tolerance=1e-4)
def test_resizing(draw, op):
    x = images(draw, 2, 2)
    options = draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return with_gradients(draw, op(x, [draw.size(1, 12), draw.size(1, 12)], **options), x)
