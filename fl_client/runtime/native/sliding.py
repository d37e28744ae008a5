"""Convolution and pooling. A window is a view, so no patches are ever copied."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fl_client.common.tensors import FLOAT32, Shape, Tensor
from fl_client.runtime.kernels import pooling
from fl_client.runtime.kernels.windows import Windows, place_windows
from fl_client.runtime.native.instructions import ADD, ASSIGN, MAXIMUM, PRODUCTS, SUM, Kind, UnsupportedError
from fl_client.runtime.native.layout import Layout
from fl_client.runtime.native.products import contract
from fl_client.runtime.native.symbols import Symbol


def _padded(x: Symbol, before: Shape, sizes: Shape, value: float) -> Symbol:
    def pad() -> Symbol:
        result = x.empty((len(x), *sizes, x.shape[-1])).assign(np.float32(value))
        interior = (slice(low, low + size) for low, size in zip(before, x.shape[1:-1], strict=True))
        result[:, *interior].assign(x)
        return result

    if x.dtype != FLOAT32:
        raise UnsupportedError
    return x.dense() if sizes == x.shape[1:-1] else x.recorder.once((x.buffer, x.layout, before, sizes, value), pad)


def _view(padded: Symbol, windows: Windows) -> Symbol:
    """(batch, *output, *size, channels)."""
    batch_step, *steps, _ = Layout.dense(padded.shape).strides
    between = (step * stride for step, stride in zip(steps, windows.strides, strict=True))
    within = (step * dilation for step, dilation in zip(steps, windows.dilations, strict=True))
    shape = (len(padded), *windows.output, *windows.size, padded.shape[-1])
    return padded.viewed(Layout(shape, (batch_step, *between, *within, 1), padded.layout.offset))


def _windows_of(x: Symbol, windows: Windows, value: float = 0.0) -> Symbol:
    return _view(_padded(x, windows.before, windows.padded, value), windows)


def _fold(variant: int, out: Symbol, x: Symbol, y: Symbol | None = None) -> Symbol:
    """`out` is (*rows, width), and the others broadcast to (*rows, *depth, width)."""
    rows = out.ndim - 1
    inputs = (x, x if y is None else y.with_dense_rows().broadcast(x.shape))
    operands = (each.operand(rows=rows, depth=x.ndim - out.ndim) for each in inputs)
    out.recorder.instruction(Kind.FOLD, variant, out.operand(rows=rows), *operands)
    return out


def _phases(gradient: Symbol, result: Symbol, windows: Windows) -> Iterator[tuple[Symbol, Symbol, tuple[slice, ...]]]:
    """Splits an input's gradient into the parts that the same taps reach; with a stride of one, there is one.

    Each is a plain convolution of the output's gradient: a part of `result`, its windows, and their taps.
    """
    axes = list(zip(windows.input, windows.size, windows.strides, windows.dilations, windows.before, strict=True))
    lows = tuple(-(min(before - (size - 1) * gap, 0) // stride) for _, size, stride, gap, before in axes)
    ends = (
        max((extent - 1 + before) // stride + 1, count)
        for (extent, _, stride, _, before), count in zip(axes, windows.output, strict=True)
    )
    padded = _padded(gradient, lows, tuple(low + end for low, end in zip(lows, ends, strict=True)), 0.0)
    batch_step, *steps, _ = Layout.dense(padded.shape).strides
    for phase in itertools.product(*(range(min(stride, extent)) for extent, _, stride, *_ in axes)):
        part = result[:, *(slice(first, None, stride) for first, stride in zip(phase, windows.strides, strict=True))]
        offset, counts, within, taps = padded.layout.offset, [], [], []
        for first, (_, size, stride, gap, before), low, step in zip(phase, axes, lows, steps, strict=True):
            reaching = [tap for tap in range(size) if (first + before - tap * gap) % stride == 0]
            if not reaching:
                part.assign(np.float32(0))
                break
            apart = stride // math.gcd(stride, gap)
            offset += (low + (first + before - reaching[0] * gap) // stride) * step
            counts.append(len(reaching))
            within.append(-(apart * gap // stride) * step)
            taps.append(slice(reaching[0], None, apart))
        else:
            shape = (*part.shape[:-1], *counts, padded.shape[-1])
            yield part, padded.viewed(Layout(shape, (batch_step, *steps, *within, 1), offset)), tuple(taps)


def _ungrouped(input_shape: Shape, filter_shape: Shape, window: dict[str, Any]) -> Windows:
    if len(input_shape) != len(filter_shape) or input_shape[-1] != filter_shape[-2]:
        raise UnsupportedError
    return place_windows(input_shape, filter_shape[:-2], **window)


def convolve(x: Symbol, filters: Symbol, **window: Any) -> Symbol:
    windows = _ungrouped(x.shape, filters.shape, window)
    out = x.empty((len(x), *windows.output, filters.shape[-1]))
    return contract(out, _windows_of(x, windows), filters, depth=filters.ndim - 1)


def _by_tap(view: Symbol, positions: int) -> Symbol:
    """Moves the batch and output axes of a window view to the end."""
    return view.transpose([*range(positions, view.ndim), *range(positions)])


def filter_gradient(x: Symbol, filter_shape: Tensor, gradient: Symbol, **window: Any) -> Symbol:
    out = x.empty(filter_shape.tolist())
    patches = _windows_of(x, _ungrouped(x.shape, out.shape, window))
    return contract(out, _by_tap(patches, x.ndim - 1), gradient, depth=x.ndim - 1)


def input_gradient(input_shape: Tensor, filters: Symbol, gradient: Symbol, **window: Any) -> Symbol:
    result = gradient.empty(input_shape.tolist())
    windows, turned = _ungrouped(result.shape, filters.shape, window), filters.mT.with_dense_rows()
    for part, view, taps in _phases(gradient, result, windows):
        contract(part, view, turned[taps], depth=filters.ndim - 1)
    return result


def _for_each_multiple(x: Symbol, multiplier: int) -> Symbol:
    return x[..., None].broadcast((*x.shape, multiplier)).reshape(*x.shape[:-1], -1)


def depthwise_convolve(x: Symbol, filters: Symbol, **window: Any) -> Symbol:
    windows = place_windows(x.shape, filters.shape[:2], **window)
    view = _windows_of(_for_each_multiple(x, filters.shape[3]), windows)
    return _fold(PRODUCTS, x.empty((len(x), *windows.output, view.shape[-1])), view, filters.reshape(*windows.size, -1))


def depthwise_filter_gradient(x: Symbol, filter_shape: Tensor, gradient: Symbol, **window: Any) -> Symbol:
    shape = tuple(filter_shape.tolist())
    view = _windows_of(_for_each_multiple(x, shape[3]), place_windows(x.shape, shape[:2], **window))
    # Image by image, so that each is read from the cache for all taps but the first.
    shares = x.empty((len(x), *shape[:2], view.shape[-1]))
    _fold(PRODUCTS, shares, view.transpose([0, 3, 4, 1, 2, 5]), gradient.with_dense_rows()[:, None, None])
    return shares.sum(0).reshape(shape)


def depthwise_input_gradient(input_shape: Tensor, filters: Symbol, gradient: Symbol, **window: Any) -> Symbol:
    shape = tuple(input_shape.tolist())
    windows = place_windows(shape, filters.shape[:2], **window)
    result = gradient.empty((*shape[:-1], gradient.shape[-1]))
    weights = filters.reshape(*windows.size, -1).with_dense_rows()
    for part, view, taps in _phases(gradient, result, windows):
        _fold(PRODUCTS, part, view, weights[taps])
    return result.reshape(*shape, -1).sum(-1)


def _pool(variant: int, x: Symbol, windows: Windows, padding: float) -> Symbol:
    return _fold(variant, x.empty((len(x), *windows.output, x.shape[-1])), _windows_of(x, windows, padding))


def max_pool(x: Symbol, *, ksize: Shape, **window: Any) -> Symbol:
    return _pool(MAXIMUM, x, place_windows(x.shape, ksize[1:-1], **window), -math.inf)


def max_pool_gradient(x: Symbol, pooled: Symbol, gradient: Symbol, *, ksize: Shape, **window: Any) -> Symbol:
    windows, rank = place_windows(x.shape, ksize[1:-1], **window), x.ndim - 2
    result = x.empty((len(x), *windows.padded, x.shape[-1]))
    covered = tuple(count * size for count, size in zip(windows.output, windows.size, strict=True))
    are_tiles = windows.strides == windows.size and covered == windows.padded
    views = _view(result if are_tiles else result.assign(np.float32(0)), windows), _windows_of(x, windows, math.nan)
    per_window = (each.broadcast(gradient.shape).with_dense_rows().operand(1, rank) for each in (pooled, gradient))
    x.recorder.instruction(
        Kind.ROUTE, ASSIGN if are_tiles else ADD, *(view.operand(1, rank, rank) for view in views), *per_window
    )
    return result[windows.interior]


def average_pool(x: Symbol, *, ksize: Shape, **window: Any) -> Symbol:
    windows = place_windows(x.shape, ksize[1:-1], **window)
    return _pool(SUM, x, windows, 0.0) / pooling.cells_per_window(x.shape, windows.size, x.dtype, **window)


def average_pool_gradient(input_shape: Tensor, gradient: Symbol, *, ksize: Shape, **window: Any) -> Symbol:
    result = gradient.empty(input_shape.tolist())
    windows = place_windows(result.shape, ksize[1:-1], **window)
    shares = gradient / pooling.cells_per_window(result.shape, windows.size, gradient.dtype, **window)
    for part, view, _ in _phases(shares, result, windows):
        _fold(SUM, part, view)
    return result


LOWERINGS: dict[str, Callable[..., Symbol]] = {
    "Conv2D": convolve,
    "Conv2DBackpropFilter": filter_gradient,
    "Conv2DBackpropInput": input_gradient,
    "DepthwiseConv2dNative": depthwise_convolve,
    "DepthwiseConv2dNativeBackpropFilter": depthwise_filter_gradient,
    "DepthwiseConv2dNativeBackpropInput": depthwise_input_gradient,
    "MaxPool": max_pool,
    "MaxPoolGrad": max_pool_gradient,
    "AvgPool": average_pool,
    "AvgPoolGrad": average_pool_gradient,
}
