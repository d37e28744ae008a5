"""CTC, Fourier transforms and feature crosses against TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from fl_client.common.errors import KernelError
from fl_client.runtime.kernels import ctc
from tests.support.tensorflow_oracle import each_op, raw, seeded, with_gradients


def sparse(draw, dense):
    """About half of its entries, and the first of each row."""
    kept = tf.where(draw.bools(dense.shape) | (np.arange(dense.shape[1]) == 0))
    return tf.SparseTensor(kept, tf.gather_nd(dense, kept), dense.shape)


@seeded(16, tolerance=1e-4)
def test_ctc_loss_of_sparse_labels(draw):
    """Some examples are too short for their labels, or for the blanks between repeats."""
    labels, logits = sparse(draw, draw.ints([3, 4], 0, 3)), draw.floats([7, 3, 4])
    return raw("CTCLoss")(logits, labels.indices, labels.values, draw.ints([3], 1, 8), draw.flag(), draw.flag(), True)


@seeded(1, tolerance=1e-4)
def test_ctc_loss_as_keras_spells_it(draw):
    logits = draw.floats([3, 7, 4])
    loss = keras.ops.ctc_loss(draw.ints([3, 3], 1, 4), logits, draw.ints([3], 1, 4), draw.ints([3], 5, 8))
    return with_gradients(draw, loss, logits)


@pytest.mark.parametrize(
    ("labels", "length", "reason"),
    [([0, 1, 0], 2, "more labels than time steps"), ([3, 0], 2, "outside the range"), ([0], 5, "at most the number")],
)
def test_ctc_loss_refuses_what_tensorflow_refuses(labels, length, reason):
    inputs = np.zeros((4, 1, 3), np.float32), np.zeros((len(labels), 2), int), np.array(labels), np.array([length])
    with pytest.raises(KernelError, match=reason):
        ctc.ctc_loss(
            *inputs,
            preprocess_collapse_repeated=False,
            ctc_merge_repeated=True,
            ignore_longer_outputs_than_inputs=False,
        )


@seeded(8)
def test_ctc_greedy_decoder(draw):
    return tuple(raw("CTCGreedyDecoder")(draw.floats([7, 3, 3]), draw.ints([3], 0, 8), draw.flag(), draw.size(-1, 2)))


@seeded(8)
def test_diagonals_with_an_offset(draw):
    offset, length = draw.size(-2, 2), draw.size()
    sizes = draw.choice({}, {"num_rows": length + max(-offset, 0)}, {"num_cols": length + max(offset, 0) + 1})
    matrix = tf.linalg.diag(draw.floats([2, length]), k=offset, padding_value=9, **sizes)
    return matrix, tf.linalg.set_diag(matrix, draw.floats([2, length]), k=offset)


def complex_numbers(draw, shape):
    dtype = draw.choice(np.float32, np.float64)
    return tf.complex(draw.floats(shape, dtype), draw.floats(shape, dtype))


def parts(x):
    return tf.math.real(x), tf.math.imag(x)


@seeded(4)
def test_complex_numbers(draw):
    x = complex_numbers(draw, draw.shape())
    return parts(tf.math.conj(x)), tf.math.angle(x), tf.abs(x)


@each_op("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
@seeded(2, tolerance=1e-4)
def test_fourier_transform(draw, op):
    return parts(op(complex_numbers(draw, draw.shape(4, empty=False))))


@pytest.mark.parametrize(("rank", "suffix"), [(1, ""), (2, "2d"), (3, "3d")])
@seeded(4, tolerance=1e-4)
def test_fourier_transform_of_real_numbers(draw, rank, suffix):
    lengths = [draw.size(2, 7) for _ in range(rank)]
    spectrum = getattr(tf.signal, f"rfft{suffix}")(draw.floats([2, 4, 5, 6]), lengths)
    return parts(spectrum), getattr(tf.signal, f"irfft{suffix}")(spectrum, lengths)


@seeded(6)
def test_feature_crosses(draw):
    def column():
        shape = [3, draw.size(1, 3)]
        dense = draw.texts(shape) if draw.flag() else draw.ints(shape, dtype=np.int64)
        return sparse(draw, dense) if draw.flag() else dense

    hashed = tf.sparse.cross_hashed(
        [column() for _ in range(draw.size(1, 3))], draw.choice(0, 11), draw.choice(None, -3)
    )
    return hashed, tf.sparse.cross([column(), column()], separator=draw.choice(None, "-"))
