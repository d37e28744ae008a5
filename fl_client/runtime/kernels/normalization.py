"""Normalisation that arrives as one op. Keras 3 spells it out in arithmetic; Keras 2 fuses it."""

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes


@computes("_L2Normalize")
def l2_normalize(x: Tensor) -> Tensor:
    return x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), 1e-6)


def _channel_layout(x: Tensor, data_format: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes to reduce over, and the shape in which a per-channel vector broadcasts."""
    channels = 1 if data_format.startswith("NC") else x.ndim - 1
    axes = tuple(axis for axis in range(x.ndim) if axis != channels)
    return axes, (-1,) + (1,) * (x.ndim - 1 - channels)


@computes(
    "FusedBatchNormV3", takes=["epsilon", "exponential_avg_factor", "data_format", "is_training"], returns_many=True
)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    """Gives y, the new running statistics, the statistics used, and an unused scratch tensor."""
    axes, per_channel = _channel_layout(x, data_format)
    mean, variance = new_mean, new_variance = running_mean, running_variance
    if is_training:
        count = x.size // max(scale.size, 1)
        mean = x.sum(axes, scale.dtype) / count
        variance = np.square(x - mean.reshape(per_channel)).sum(axes) / count
        new_mean, new_variance = mean, variance * (count / max(count - 1, 1))
        if (rate := exponential_avg_factor) != 1:
            new_mean = (1 - rate) * running_mean + rate * new_mean
            new_variance = (1 - rate) * running_variance + rate * new_variance
    gain = scale / np.sqrt(variance + epsilon)
    y = (x - mean.reshape(per_channel)) * gain.reshape(per_channel) + offset.reshape(per_channel)
    statistics = (vector.copy() for vector in (new_mean, new_variance, mean, variance))
    return (y.astype(x.dtype, copy=False), *statistics, np.zeros((), scale.dtype))


@computes("FusedBatchNormGradV3", takes=["epsilon", "data_format", "is_training"], returns_many=True)
def batch_norm_gradient(
    gradient: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    _scratch: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    axes, per_channel = _channel_layout(x, data_format)
    inverse_deviation = (1 / np.sqrt(variance + epsilon)).reshape(per_channel)
    normalized = (x - mean.reshape(per_channel)) * inverse_deviation
    by_scale, by_offset = (gradient * normalized).sum(axes), gradient.sum(axes, scale.dtype)
    if is_training:
        count = x.size // max(scale.size, 1)
        gradient = gradient - (by_offset.reshape(per_channel) + normalized * by_scale.reshape(per_channel)) / count
    by_x = (gradient * (scale.reshape(per_channel) * inverse_deviation)).astype(x.dtype, copy=False)
    return by_x, by_scale, by_offset, np.zeros(0, scale.dtype), np.zeros(0, scale.dtype)
