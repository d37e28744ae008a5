"""Bounding tensors' joint L2 norm, in the form that the server recognises (server/clipping.py)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def joint_norm(tensors: Sequence[Any], dtype: Any = tf.float32) -> Any:
    return tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(tf.cast(tensor, dtype))) for tensor in tensors]))


def clip_jointly(tensors: Sequence[Any], limit: Any, norm: Any = None) -> list[Any]:
    """Like tf.clip_by_global_norm, but without passing through infinity when their `joint_norm` is zero."""
    scale = limit / tf.maximum(joint_norm(tensors) if norm is None else norm, limit)
    return [tensor * tf.cast(scale, tensor.dtype) for tensor in tensors]
