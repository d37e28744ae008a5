"""Convolution and pooling. A window is a view, so no patches are ever copied."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fl_client.common.tensors import FLOAT32, Shape, Tensor
from fl_client.runtime.kernels import pooling
from fl_client.runtime.kernels.windows import Windows, place_windows
from fl_client.runtime.native.functions import pad
from fl_client.runtime.native.instructions import ADD, ASSIGN, MAXIMUM, PRODUCTS, SUBTRACT, SUM, Kind, UnsupportedError
from fl_client.runtime.native.layout import Layout
from fl_client.runtime.native.products import contract
from fl_client.runtime.native.symbols import Symbol


def _padded(x: Symbol, before: Shape, sizes: Shape, value: float) -> Symbol:
    """Made anew for the gradient: in a band that costs less than keeping it would."""
    if x.dtype != FLOAT32:
        raise UnsupportedError
    if sizes == x.shape[1:-1]:
        return x.dense()
    margins = [(low, size - extent - low) for low, size, extent in zip(before, sizes, x.shape[1:-1], strict=True)]
    return pad(x, [(0, 0), *margins, (0, 0)], value)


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


class _Convolution(NamedTuple):
    windows: Windows
    taps: tuple[slice, ...]
    """The part of the filter that ever meets the input. On a small image, the rest only multiplies padding."""
    groups: int

    @classmethod
    def of(cls, input_shape: Shape, filter_shape: Shape, window: dict[str, Any]) -> "_Convolution":
        if len(input_shape) != len(filter_shape):
            raise UnsupportedError
        full = place_windows(input_shape, filter_shape[:-2], **window)
        taps, margins = [], []
        axes = zip(full.input, full.size, full.strides, full.dilations, full.before, full.output, strict=True)
        for extent, size, stride, gap, before, count in axes:
            travel = (count - 1) * stride
            meeting = [tap for tap in range(size) if before - travel <= tap * gap < before + extent]
            # The first tap that is kept may not start inside the input, as a margin cannot be negative.
            first, last = min([*meeting, before // gap, size - 1]), max(meeting, default=size - 1)
            taps.append(slice(first, last + 1))
            margins += [before - first * gap, max(travel + last * gap + 1 - before - extent, 0)]
        sizes = tuple(tap.stop - tap.start for tap in taps)
        explicit = {**window, "padding": "EXPLICIT", "explicit_paddings": (0, 0, *margins, 0, 0)}
        windows = place_windows(input_shape, sizes, **explicit)
        groups = input_shape[-1] // filter_shape[-2]
        if windows.output != full.output:
            return cls(full, (slice(None),) * len(taps), groups)
        return cls(windows, tuple(taps), groups)

    def by_group(self, x: Symbol) -> Symbol:
        """(..., channels) as (group, ..., channels of the group)."""
        return x.reshape(*x.shape[:-1], self.groups, -1).transpose([x.ndim - 1, *range(x.ndim - 1), x.ndim])

    def by_tap(self, x: Symbol) -> Symbol:
        """The windows of `x` as (group, *size, channels of the group, batch, *output)."""
        view = self.by_group(_windows_of(x, self.windows))
        return view.transpose([0, *range(x.ndim, view.ndim), *range(1, x.ndim)])


def convolve(x: Symbol, filters: Symbol, **window: Any) -> Symbol:
    conv = _Convolution.of(x.shape, filters.shape, window)
    out = x.empty((len(x), *conv.windows.output, filters.shape[-1]))
    operands = map(conv.by_group, (out, _windows_of(x, conv.windows), filters[conv.taps]))
    contract(*operands, batch=1, depth=filters.ndim - 1)
    return out


def filter_gradient(x: Symbol, filter_shape: Tensor, gradient: Symbol, **window: Any) -> Symbol:
    out = x.empty(filter_shape.tolist())
    conv = _Convolution.of(x.shape, out.shape, window)
    part = out[conv.taps]
    if part.shape != out.shape:
        out.assign(np.float32(0))
    contract(conv.by_group(part), conv.by_tap(x), conv.by_group(gradient), batch=1, depth=x.ndim - 1)
    return out


def subtract_filter_gradient(filters: Symbol, x: Symbol, gradient: Symbol, **window: Any) -> Symbol:
    conv, out = _Convolution.of(x.shape, filters.shape, window), filters.copy()
    operands = conv.by_group(out[conv.taps]), conv.by_tap(x), conv.by_group(gradient)
    contract(*operands, batch=1, depth=x.ndim - 1, variant=SUBTRACT)
    return out


def input_gradient(input_shape: Tensor, filters: Symbol, gradient: Symbol, **window: Any) -> Symbol:
    result = gradient.empty(input_shape.tolist())
    conv = _Convolution.of(result.shape, filters.shape, window)
    turned = conv.by_group(filters[conv.taps]).mT
    for part, view, taps in _phases(gradient, result, conv.windows):
        contract(conv.by_group(part), conv.by_group(view), turned[:, *taps], batch=1, depth=filters.ndim - 1)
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
    "_SubtractFilterGradient": subtract_filter_gradient,
    "Conv2DBackpropInput": input_gradient,
    "DepthwiseConv2dNative": depthwise_convolve,
    "DepthwiseConv2dNativeBackpropFilter": depthwise_filter_gradient,
    "DepthwiseConv2dNativeBackpropInput": depthwise_input_gradient,
    "MaxPool": max_pool,
    "MaxPoolGrad": max_pool_gradient,
    "AvgPool": average_pool,
    "AvgPoolGrad": average_pool_gradient,
}
