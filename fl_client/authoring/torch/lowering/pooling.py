"""Max and average pooling, channels-last. Pooling over one axis arrives as over two."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import UnsupportedError, lowers
from fl_client.authoring.torch.lowering.values import Out, Value, channels_last


class _Windows:
    """Where a window goes over `rank` axes. An input without a batch gets one of a single example."""

    def __init__(self, rank: int, x: Value, pooled_shape: Sequence[Any], size: Any, stride: Any, padding: Any) -> None:
        self._shape, self._pooled_shape, x = x.shape, pooled_shape, x.with_rank(rank + 2)
        size, stride, self._before = (list(each) * (rank // len(each)) for each in (size, stride or size, padding))
        self._x, self.area, self._order = x, math.prod(size), channels_last(x.rank)
        self.suffix = "3D" if rank == 3 else ""
        self.attributes: dict[str, Any] = {"ksize": [1, *size, 1], "strides": [1, *stride, 1], "padding": "VALID"}
        # With ceil_mode, the last window may reach beyond the padding.
        axes = zip(x.shape[2:], pooled_shape[-rank:], size, stride, self._before, strict=True)
        reaches = [sizes.scalar((count - 1) * step + taps - extent - low) for extent, count, taps, step, low in axes]
        self._after = [max(each, 0) if isinstance(each, int) else ops.maximum(each, 0) for each in reaches]

    def image(self, x: Value) -> Symbol:
        return x.with_rank(self._x.rank).get(self._order)

    def padded_input(self, value: float) -> Symbol:
        return self._pad(self.image(self._x), self._before, self._after, value)

    def pooled(self, image: Symbol) -> Value:
        shape = (*self._x.shape[:2], *self._pooled_shape[-len(self._before) :])
        return Value.of(image, shape, self._order).reshape(self._pooled_shape)

    def cropped(self, padded: Symbol) -> Value:
        cut = op("Slice", padded, [0, *self._before, 0], self._x.sizes(self._order))
        return Value.of(cut, self._x.shape, self._order).reshape(self._shape)

    def cells(self, counts_padding: bool) -> Symbol:
        """The share of each window that counts towards its average."""
        ones = ops.fill([1, *self._x.sizes()[2:], 1], 1, self._x.dtype)
        both_sides = self._pad(ones, self._before, self._before, 1 if counts_padding else 0)
        pairs = zip(self._after, self._before, strict=True)
        beyond = [ops.maximum(after - before, 0) for after, before in pairs]
        return op(f"AvgPool{self.suffix}", self._pad(both_sides, [0] * len(beyond), beyond, 0), **self.attributes)

    def _pad(self, x: Symbol, before: Sequence[Any], after: Sequence[Any], value: float) -> Symbol:
        margins = [ops.stack(pair) for pair in zip([0, *before, 0], [0, *after, 0], strict=True)]
        return op("PadV2", x, ops.stack(margins), value)


@attrs.frozen
class Maxima:
    """Stands for the maxima's indices, which only the gradient may use. TensorFlow's finds them from the maxima."""

    pooled: Symbol


@lowers("max_pool2d_with_indices")
def _max_pool(
    outs: Sequence[Out], x: Value, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Any]:
    if max(dilation) > 1:
        raise UnsupportedError("dilation")
    windows = _Windows(2, x, outs[0].shape, size, stride, padding)
    pooled = op("MaxPool", windows.padded_input(-math.inf), **windows.attributes)
    return [windows.pooled(pooled), Maxima(pooled)]


@lowers("max_pool2d_with_indices_backward")
def _max_pool_gradient(out: Out, gradient: Value, x: Value, size: Any, stride: Any, padding: Any, *rest: Any) -> Value:
    windows, maxima = _Windows(2, x, gradient.shape, size, stride, padding), rest[-1]
    if not isinstance(maxima, Maxima):
        raise UnsupportedError("dilation")
    inputs = windows.padded_input(-math.inf), maxima.pooled, windows.image(gradient)
    return windows.cropped(op("MaxPoolGrad", *inputs, **windows.attributes))


def _rescaled(x: Symbol, windows: _Windows, ceil_mode: bool, counts_padding: bool, divisor: int | None) -> Symbol:
    """From averages over whole windows to PyTorch's."""
    if divisor:
        return x * (windows.area / divisor)
    return x if counts_padding and not ceil_mode else x / windows.cells(counts_padding)


def _average_pool(rank: int, out: Out, x: Value, size: Any, stride: Any, padding: Any, *counting: Any) -> Value:
    windows = _Windows(rank, x, out.shape, size, stride, padding)
    pooled = op(f"AvgPool{windows.suffix}", windows.padded_input(0), **windows.attributes)
    return windows.pooled(_rescaled(pooled, windows, *counting))


def _average_pool_gradient(
    rank: int, out: Out, gradient: Value, x: Value, size: Any, stride: Any, padding: Any, *counting: Any
) -> Value:
    windows = _Windows(rank, x, gradient.shape, size, stride, padding)
    inputs = ops.shape(windows.padded_input(0)), _rescaled(windows.image(gradient), windows, *counting)
    return windows.cropped(op(f"AvgPool{windows.suffix}Grad", *inputs, **windows.attributes))


for _rank in (2, 3):
    lowers(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(functools.partial(_average_pool_gradient, _rank))
