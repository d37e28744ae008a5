"""Bounding tensors' joint L2 norm, in the form that the server recognises (server/clipping.py)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol


def joint_norm(tensors: Sequence[Symbol], dtype: Any = np.float32) -> Symbol:
    return ops.sqrt(ops.add_n([ops.reduce_sum(ops.square(ops.cast(tensor, dtype))) for tensor in tensors]))


def clip_jointly(tensors: Sequence[Symbol], limit: Any, norm: Symbol | None = None) -> list[Symbol]:
    """Like tf.clip_by_global_norm, but without passing through infinity when their `joint_norm` is zero."""
    scale = limit / ops.maximum(joint_norm(tensors) if norm is None else norm, limit)
    return [tensor * ops.cast(scale, tensor.dtype) for tensor in tensors]
