"""Sounds, decoded by us and by TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client.common.errors import KernelError
from fl_client.common.tensors import string_scalar
from fl_client.runtime.kernels.audio import decode_wav
from tests.support.tensorflow_oracle import check_against_tensorflow


def stereo():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(tf.audio.encode_wav(np.random.default_rng(0).uniform(-1, 1, (9, 2)).astype("f"), 8000))


@pytest.mark.parametrize(("channels", "samples"), [(-1, -1), (1, 4), (3, 12)])
def test_decode_wav(channels, samples):
    content = string_scalar(stereo())
    check_against_tensorflow(lambda draw: list(tf.audio.decode_wav(draw.input(lambda: content), channels, samples)), 0)


@pytest.mark.parametrize("size", [0, 20, 50])
def test_a_sound_that_is_cut_short(size):
    with pytest.raises(KernelError, match="an example's sound"):
        decode_wav(string_scalar(stereo()[:size]), desired_channels=-1, desired_samples=-1)
