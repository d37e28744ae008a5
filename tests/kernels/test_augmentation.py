"""Warping, resampling, colors and the random draws of image augmentation, against TensorFlow."""

import threading
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.runtime.context import RunContext
from fl_client.runtime.interpreter import Interpreter
from fl_client.runtime.resolver import resolve
from tests.support.tensorflow_oracle import as_ir, each_op, raw, seeded, with_gradients


def batch(draw, dtype=np.float32):
    shape = [draw.size(1, 3), draw.size(1, 7), draw.size(1, 7), draw.size(1, 3)]
    return draw.floats(shape) if dtype == np.float32 else draw.ints(shape, 0, 256, dtype)


def new_size(draw):
    return [draw.size(1, 9), draw.size(1, 9)]


def transforms(draw, count):
    """Eighths are exact in floats, so that many places lie right between two pixels, or on an edge."""
    spread = np.array([12, 12, 160, 12, 12, 160, 1, 1])
    return draw.input(lambda: np.float32(draw.rng.integers(-spread, spread + 1, (count, 8)) / 8))


@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR"])
@seeded(8)
def test_projective_transform(draw, fill_mode, interpolation):
    images = batch(draw, draw.choice(np.float32, np.uint8))
    inputs = images, transforms(draw, draw.choice(1, images.shape[0])), new_size(draw)
    modes = {"interpolation": interpolation, "fill_mode": fill_mode}
    return raw("ImageProjectiveTransformV3")(*inputs, 7.0, **modes), raw("ImageProjectiveTransformV2")(*inputs, **modes)


@seeded(tolerance=1e-4)
def test_bicubic_resizing(draw):
    images, option = batch(draw), draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return with_gradients(draw, raw("ResizeBicubic")(images, new_size(draw), **option), images)


@seeded()
def test_resizing_by_area(draw):
    return raw("ResizeArea")(batch(draw, draw.choice(np.float32, np.uint8)), new_size(draw), draw.flag())


@pytest.mark.parametrize(
    "kernel", ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
)
@seeded(4, tolerance=1e-4)
def test_scale_and_translate(draw, kernel):
    images, shifts = batch(draw), [draw.choice(0.0, 0.7), -0.4]
    scales = [draw.choice(0.25, 0.6, 1.0, 2.3) for _ in range(2)]
    result = raw("ScaleAndTranslate")(images, new_size(draw), scales, shifts, kernel, draw.flag())
    return with_gradients(draw, result, images)


def colors(draw):
    """With few levels, so that channels tie and some pixels are gray or black."""
    return tf.cast(draw.ints([*draw.shape(3, empty=False), 3], 0, draw.choice(3, 256)), tf.float32) / 256


@each_op("RGBToHSV HSVToRGB")
@seeded(6)
def test_color_spaces(draw, op):
    return op(colors(draw))


@each_op("AdjustHue AdjustSaturation AdjustContrastv2")
@seeded(6)
def test_color_adjustments(draw, op):
    return op(colors(draw), draw.choice(-0.7, 0.2, 0.9))


@each_op("DepthToSpace SpaceToDepth")
@seeded(4)
def test_pixel_shuffling(draw, op):
    block = draw.size(2, 3)
    return op(draw.floats([draw.size(), block, 2 * block, block * block * draw.size()]), block)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@seeded(4)
def test_gamma_draws(draw, dtype):
    alphas, seed = np.array([0.2, 1, 1.01, 7], dtype), draw.ints([2])
    return tf.random.stateless_gamma([30, 4], seed, alphas, dtype=dtype), raw("StatelessRandomGammaV2")([2], seed, 0.5)


@seeded(4)
def test_categorical_draws(draw):
    logits = tf.concat([draw.floats([3, 4], special=True), draw.floats([3, 1])], 1)
    return tf.random.stateless_categorical(logits, draw.size(1, 7), draw.ints([2]), draw.choice(tf.int32, tf.int64))


@seeded(6, tolerance=1e-4)
def test_inverse_and_solve(draw):
    count, size, adjoint = draw.shape(draw.size(0, 2)), draw.size(), draw.flag()
    matrix = draw.floats([*count, size, size], scale=0.5) + 4 * tf.eye(size)
    return tf.linalg.inv(matrix, adjoint), tf.linalg.solve(matrix, draw.floats([*count, size, 2]), adjoint)


MANY = 1 << 13
GROWING = {
    "filter": lambda x, n: raw("ScaleAndTranslate")(x, [n, n], [1.0, 1.0], [0.0, 0.0]),
    "gamma": lambda x, n: tf.random.stateless_gamma([n, n], [1, 2], 0.5),
    "categorical": lambda x, n: tf.random.stateless_categorical(x[0, 0], n * n, [1, 2]),
    "Fourier": lambda x, n: raw("RFFT2D")(x, [n, n]),
    "diagonal": lambda x, n: raw("MatrixDiagV3")(x, n, -1, -1, 0.0),
    "cross": lambda x, n: tf.sparse.cross_hashed([tf.zeros([1, n], tf.int64)] * 2).values,
}


@pytest.mark.parametrize("name", GROWING)
def test_a_result_beyond_the_limit_is_refused_before_it_is_made(name):
    with tf.Graph().as_default() as graph:
        n = tf.compat.v1.placeholder(tf.int32, [])
        growing = resolve(as_ir(graph, [n], [GROWING[name](tf.ones([1, 2, 2, 1]), n)]))
    context = RunContext(None, threading.Event(), Limits(tensor_bytes=1 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(ComputationError, match="tensor_bytes"):
            Interpreter(context).run(growing, np.array(MANY, np.int32))  # without the C module's allocator
        assert tracemalloc.get_traced_memory()[1] < MANY * MANY // 8
    finally:
        tracemalloc.stop()
