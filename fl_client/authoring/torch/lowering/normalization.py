"""Batch, group and layer normalisation. Instance normalisation arrives as batch normalisation."""

from collections.abc import Sequence
from typing import Any

from fl_client.authoring.graphs import ops
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Out, Value


def _per_channel(vector: Value, x: Value) -> Value:
    """A value for each channel, or for each example and channel, as it broadcasts against `x`."""
    return vector.reshape([*vector.with_rank(2).shape, *[1] * (x.rank - 2)])


def _times(x: Value, weight: Value | None) -> Value:
    return x if weight is None else x * weight


def _scaled(centred: Value, gain: Value, bias: Value | None) -> Value:
    scaled = centred * _per_channel(gain, centred)
    return scaled if bias is None else scaled + _per_channel(bias, centred)


def _all_but_channels(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    outs: Sequence[Out],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    axes = _all_but_channels(x)
    mean = x.reduce("Mean", axes, keepdim=False) if training else running_mean
    centred = x - _per_channel(mean, x)
    variance = centred.map(ops.square).reduce("Mean", axes, keepdim=False) if training else running_variance
    inverse_deviation = (variance + epsilon).map(ops.rsqrt)
    if training and running_mean is not None:
        count = Value.full((), x.count(axes), x.dtype)
        unbiased = variance * count.map(lambda n: n / ops.maximum(n - 1, 1))
        running_mean = running_mean * (1 - momentum) + mean * momentum
        running_variance = running_variance * (1 - momentum) + unbiased * momentum
    y = _scaled(centred, _times(inverse_deviation, weight), bias)
    return [y, mean, inverse_deviation, running_mean, running_variance][: len(outs)]


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(outs: Sequence[Out], x: Value, weight: Any, bias: Any, *rest: Any) -> list[Value]:
    return _batch_norm(outs, x, weight, bias, None, None, *rest)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm_at_rest(
    outs: Sequence[Out], x: Value, weight: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    return _batch_norm(outs, x, weight, bias, mean, variance, False, momentum, epsilon)


@lowers("native_batch_norm_backward")
def _batch_norm_gradients(
    outs: Sequence[Out],
    gradient: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    inverse_deviation: Value,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> list[Value]:
    if not training:
        mean, inverse_deviation = running_mean, (running_variance + epsilon).map(ops.rsqrt)
    axes, centred = _all_but_channels(x), x - _per_channel(mean, x)
    by_bias = gradient.reduce("Sum", axes, keepdim=False)
    by_weight = (gradient * centred).reduce("Sum", axes, keepdim=False) * inverse_deviation
    if training:
        count = x.count(axes)
        gradient = gradient - _scaled(centred, by_weight * inverse_deviation / count, by_bias / count)
    return [gradient * _per_channel(_times(inverse_deviation, weight), x), by_weight, by_bias]


# A group's statistics go by way of its channels', so that every pass over an image is along whole rows of channels.
def _by_channel(kind: str, x: Value) -> Value:
    return x.reduce(kind, range(2, x.rank), keepdim=False)


def _group_means(by_channel: Value, groups: int) -> Value:
    batch, channels = by_channel.shape
    return by_channel.reshape([batch, groups, channels // groups]).reduce("Mean", [2], keepdim=False)


def _for_channels(by_group: Value, channels: int) -> Value:
    batch, groups = by_group.shape
    return by_group.unsqueeze(2).expand([batch, groups, channels // groups]).reshape([batch, channels])


@lowers("native_group_norm")
def _group_norm(
    outs: Sequence[Out],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Any,
    channels: int,
    area: Any,
    groups: int,
    epsilon: float,
) -> list[Value]:
    mean = _group_means(_by_channel("Mean", x), groups)
    centred = x - _per_channel(_for_channels(mean, channels), x)
    inverse_deviation = (_group_means(_by_channel("Mean", centred.map(ops.square)), groups) + epsilon).map(ops.rsqrt)
    return [_scaled(centred, _times(_for_channels(inverse_deviation, channels), weight), bias), mean, inverse_deviation]


@lowers("native_group_norm_backward")
def _group_norm_gradients(
    outs: Sequence[Out],
    gradient: Value,
    x: Value,
    mean: Value,
    inverse_deviation: Value,
    weight: Value | None,
    batch: Any,
    channels: int,
    area: Any,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    centred, inverse = x - _per_channel(_for_channels(mean, channels), x), _for_channels(inverse_deviation, channels)
    by_bias, by_weight = _by_channel("Sum", gradient), _by_channel("Sum", gradient * centred) * inverse
    offset, slope = (
        _for_channels(_group_means(_times(each, weight), groups), channels) * inverse / area
        for each in (by_bias, by_weight)
    )
    by_x = gradient * _per_channel(_times(inverse, weight), x) - _scaled(centred, slope * inverse, offset)
    return [by_x, by_weight.reduce("Sum", [0], keepdim=False), by_bias.reduce("Sum", [0], keepdim=False)]


@lowers("native_layer_norm")
def _layer_norm(
    outs: Sequence[Out], x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    axes = range(x.rank - len(shape), x.rank)
    mean = x.reduce("Mean", axes)
    centred = x - mean
    inverse_deviation = (centred.map(ops.square).reduce("Mean", axes) + epsilon).map(ops.rsqrt)
    y = _times(centred * inverse_deviation, weight)
    return [y if bias is None else y + bias, mean, inverse_deviation]


@lowers("native_layer_norm_backward")
def _layer_norm_gradients(
    outs: Sequence[Out],
    gradient: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    inverse_deviation: Value,
    weight: Value | None,
    bias: Value | None,
    wanted: Sequence[bool],
) -> list[Value]:
    rows, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normalized, weighted = (x - mean) * inverse_deviation, _times(gradient, weight)
    by_x = weighted - weighted.reduce("Mean", axes) - normalized * (weighted * normalized).reduce("Mean", axes)
    by_weight, by_bias = (each.reduce("Sum", rows, keepdim=False) for each in (gradient * normalized, gradient))
    return [by_x * inverse_deviation, by_weight, by_bias]
