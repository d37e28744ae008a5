"""Convolutions of any rank and their gradients, as matrix products of patches.

Filters are (*size, input channels, output channels).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Shape, Tensor
from fl_client.runtime.kernels.registry import computes, views
from fl_client.runtime.kernels.windows import WINDOW_ATTRIBUTES, Windows, channels_last, place_windows

_TRAITS: dict[str, Any] = {"when": channels_last, "takes": WINDOW_ATTRIBUTES}
_MAX_PATCH_ELEMENTS = 1 << 20


def _batch_parts(windows: Windows, input_shape: Shape) -> Iterator[slice]:
    """The parts in which to take a large batch, since patches repeat each pixel many times."""
    per_example = math.prod(windows.output) * math.prod(windows.size) * input_shape[-1]
    step = max(_MAX_PATCH_ELEMENTS // max(per_example, 1), 1)
    return (slice(start, start + step) for start in range(0, input_shape[0], step))


def _group_count(input_shape: Shape, filter_shape: Shape) -> int:
    groups, remainder = divmod(input_shape[-1], filter_shape[-2] or 1)
    if remainder or not groups or filter_shape[-1] % groups:
        raise KernelError("the input's channels do not match the filter's")
    return groups


def _by_group(x: Tensor, groups: int) -> Tensor:
    """(..., channels) as (group, rows, channels of the group)."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _patches(x: Tensor, windows: Windows, groups: int) -> Tensor:
    """(group, output position, window position and channel)."""
    view = windows.view(x)
    grouped = np.moveaxis(view.reshape(*view.shape[:-1], groups, x.shape[-1] // groups), -2, 0)
    return grouped.reshape(groups, len(x) * math.prod(windows.output), math.prod(windows.size) * x.shape[-1] // groups)


@computes("Conv2D", "Conv3D", **_TRAITS)
def convolve(x: Tensor, filters: Tensor, **window: Any) -> Tensor:
    windows, groups = place_windows(x.shape, filters.shape[:-2], **window), _group_count(x.shape, filters.shape)
    result = np.empty((len(x), *windows.output, filters.shape[-1]), x.dtype)
    weights = _by_group(filters, groups)
    for part in _batch_parts(windows, x.shape):
        np.matmul(_patches(x[part], windows, groups), weights, out=_by_group(result[part], groups))
    return result


@computes("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", shaped_by=["filter_shape"], **_TRAITS)
def filter_gradient(x: Tensor, filter_shape: Tensor, gradient: Tensor, **window: Any) -> Tensor:
    result = np.zeros(filter_shape.tolist(), x.dtype)
    windows, groups = place_windows(x.shape, result.shape[:-2], **window), _group_count(x.shape, result.shape)
    windows.check_gradient(gradient, len(x), result.shape[-1])
    weights = _by_group(result, groups)
    for part in _batch_parts(windows, x.shape):
        weights += _patches(x[part], windows, groups).mT @ _by_group(gradient[part], groups)
    return result


@computes("Conv2DBackpropInput", "Conv3DBackpropInputV2", shaped_by=["input_shape"], **_TRAITS)
def input_gradient(input_shape: Tensor, filters: Tensor, gradient: Tensor, **window: Any) -> Tensor:
    shape = tuple(input_shape.tolist())
    if len(shape) == filters.ndim - 2:  # TensorFlow also accepts the spatial sizes alone
        shape = (len(gradient), *shape, filters.shape[-2])
    windows, groups = place_windows(shape, filters.shape[:-2], **window), _group_count(shape, filters.shape)
    windows.check_gradient(gradient, shape[0], filters.shape[-1])
    padded = windows.padded_zeros(shape[0], shape[-1], gradient.dtype)
    # (tap, group, output channels of the group, input channels of the group)
    weights = filters.reshape(len(windows.taps), filters.shape[-2], groups, filters.shape[-1] // groups)
    weights = weights.transpose(0, 2, 3, 1)
    for part in _batch_parts(windows, shape):
        target = padded[part]
        shares = (_by_group(gradient[part], groups) @ weights).swapaxes(1, 2)
        for tap, share in zip(windows.taps, shares, strict=True):
            target[tap] += share.reshape(len(target), *windows.output, shape[-1])
    return windows.crop(padded)


@views("_SplitDepthwiseFilter", shape_only_inputs=[1])
def split_depthwise_filter(filters: Tensor, x: Tensor) -> Tensor:
    """From TFLite's (1, height, width, output channels) to (height, width, channels, multiplier)."""
    return filters.reshape(*filters.shape[1:3], x.shape[-1], -1)


def _depthwise_windows(input_shape: Shape, filter_shape: Shape, window: dict[str, Any]) -> Windows:
    if len(filter_shape) != 4 or input_shape[-1] != filter_shape[2]:
        raise KernelError("the input's channels do not match the filter's")
    return place_windows(input_shape, filter_shape[:2], **window)


@computes("DepthwiseConv2dNative", **_TRAITS)
def depthwise_convolve(x: Tensor, filters: Tensor, **window: Any) -> Tensor:
    windows = _depthwise_windows(x.shape, filters.shape, window)
    result = np.einsum("nhwijc,ijcm->nhwcm", windows.view(x), filters)
    return result.reshape(len(x), *windows.output, math.prod(filters.shape[2:]))


@computes("DepthwiseConv2dNativeBackpropFilter", shaped_by=["filter_shape"], **_TRAITS)
def depthwise_filter_gradient(x: Tensor, filter_shape: Tensor, gradient: Tensor, **window: Any) -> Tensor:
    shape = tuple(filter_shape.tolist())
    windows = _depthwise_windows(x.shape, shape, window)
    windows.check_gradient(gradient, len(x), math.prod(shape[2:]))
    return np.einsum("nhwijc,nhwcm->ijcm", windows.view(x), gradient.reshape(gradient.shape[:3] + shape[2:]))


@computes("DepthwiseConv2dNativeBackpropInput", shaped_by=["input_shape"], **_TRAITS)
def depthwise_input_gradient(input_shape: Tensor, filters: Tensor, gradient: Tensor, **window: Any) -> Tensor:
    shape = tuple(input_shape.tolist())
    windows = _depthwise_windows(shape, filters.shape, window)
    windows.check_gradient(gradient, shape[0], math.prod(filters.shape[2:]))
    padded = windows.padded_zeros(shape[0], shape[-1], gradient.dtype)
    by_channel = gradient.reshape(gradient.shape[:3] + filters.shape[2:])
    for tap, weights in zip(windows.taps, filters.reshape(len(windows.taps), *filters.shape[2:]), strict=True):
        padded[tap] += np.einsum("nhwcm,cm->nhwc", by_channel, weights)
    return windows.crop(padded)
