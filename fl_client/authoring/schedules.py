"""Learning rates that change from round to round."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fl_client.authoring.recipe import Decay
from fl_client.common.errors import InvalidArgumentError

ROUND = "round"
"""In the state: how many rounds have changed the model. Clients get it if their rate or their order follows it."""


def rate_factor(rate: float | Callable[[Any], Any] | None, decay: Decay | None, finished_rounds: Any) -> Any:
    """The part of a learning rate that changes, or None if none does. A `rate` that is a schedule is all in it."""
    factor = None if decay is None else _decayed(decay, tf.cast(finished_rounds, tf.float32))
    if not callable(rate):
        return factor
    try:
        scheduled = tf.reshape(tf.cast(rate(tf.cast(finished_rounds, tf.int32)), tf.float32), [])
    except Exception as error:
        raise InvalidArgumentError(
            f"A learning rate's schedule cannot be traced ({type(error).__name__}). It must compute one number from "
            "the round, which is a tensor, with TensorFlow's or Keras's ops, as keras.optimizers.schedules do."
        ) from error
    return scheduled if factor is None else scheduled * factor


def _decayed(decay: Decay, rounds: Any) -> Any:
    if decay.kind == "exponential":
        return tf.pow(decay.number, rounds)
    progress = tf.minimum(rounds / decay.number, 1.0)
    return 1 - progress if decay.kind == "linear" else (1 + tf.cos(math.pi * progress)) / 2
