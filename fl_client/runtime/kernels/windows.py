"""The geometry that convolutions and pooling share. Tensors are (batch, *space, channels)."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from fl_client.common.errors import KernelError
from fl_client.common.tensors import DType, Shape, Tensor

WINDOW_ATTRIBUTES = ("strides", "padding", "dilations", "explicit_paddings")
_MOST_TAPS = 1 << 20


def channels_last(attributes: Mapping[str, Any]) -> bool:
    """Whether the channels come last and the window slides over space alone, as TensorFlow's CPU kernels need."""
    spatial_only = all(attributes.get(name, (1,))[end] == 1 for name in ("strides", "ksize") for end in (0, -1))
    return attributes.get("data_format", "NHWC") in ("NHWC", "NDHWC") and spatial_only


@attrs.frozen
class Windows:
    """Where a sliding window goes. Each field has one entry for each spatial dimension."""

    input: Shape
    size: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    padded: Shape
    output: Shape
    taps: tuple[tuple[slice, ...], ...]
    """For each position in the window, the index of what it meets in the padded input."""

    @property
    def interior(self) -> tuple[slice, ...]:
        """The index of the input in the padded input."""
        return (slice(None), *(slice(low, low + size) for low, size in zip(self.before, self.input, strict=True)))

    def padded_zeros(self, batch: int, channels: int, dtype: DType) -> Tensor:
        return np.zeros((batch, *self.padded, channels), dtype)

    def pad(self, x: Tensor, value: Any = 0) -> Tensor:
        if self.padded == self.input:
            return x
        padded = np.full((len(x), *self.padded, x.shape[-1]), value, x.dtype)
        padded[self.interior] = x
        return padded

    def crop(self, padded: Tensor) -> Tensor:
        return np.ascontiguousarray(padded[self.interior])

    def view(self, x: Tensor) -> Tensor:
        """Every window of the zero-padded `x`, as (batch, *output, *size, channels)."""
        padded = self.pad(x)
        batch_step, *steps, channel_step = padded.strides
        between = (step * stride for step, stride in zip(steps, self.strides, strict=True))
        within = (step * dilation for step, dilation in zip(steps, self.dilations, strict=True))
        shape = (len(x), *self.output, *self.size, x.shape[-1])
        return as_strided(padded, shape, (batch_step, *between, *within, channel_step), writeable=False)

    def check_gradient(self, gradient: Tensor, batch: int, channels: int) -> None:
        if gradient.shape != (batch, *self.output, channels):
            raise KernelError(f"the gradient must have shape {[batch, *self.output, channels]}")


@functools.lru_cache(maxsize=512)
def place_windows(
    input_shape: Shape,
    size: Shape,
    *,
    strides: Shape,
    padding: str,
    dilations: Shape = (),
    explicit_paddings: Shape = (),
) -> Windows:
    """`size` is spatial; the other arguments cover all dimensions, as in TensorFlow's attributes."""
    space, steps, gaps = input_shape[1:-1], strides[1:-1], dilations[1:-1] or (1,) * len(size)
    if not len(space) == len(size) == len(steps) == len(gaps) or min(*size, *steps, *gaps) < 1:
        raise KernelError("the window does not fit the input's rank")
    spans = [(extent - 1) * gap + 1 for extent, gap in zip(size, gaps, strict=True)]
    margins = _margins(space, spans, steps, padding, explicit_paddings[2:-2])
    padded = tuple(low + extent + high for extent, (low, high) in zip(space, margins, strict=True))
    # TensorFlow rounds towards zero, so a window that is only a little too large gives an empty output.
    output = tuple(
        _truncated(extent - span + step, step) for extent, span, step in zip(padded, spans, steps, strict=True)
    )
    if min(output) < 0:
        raise KernelError("the window is larger than the input")
    if math.prod(size) > _MOST_TAPS:
        raise KernelError(f"a window may have at most {_MOST_TAPS:,} positions")
    per_axis = [
        [slice(tap * gap, tap * gap + count * step, step) for tap in range(extent)]
        for extent, gap, count, step in zip(size, gaps, output, steps, strict=True)
    ]
    taps = tuple(itertools.product([slice(None)], *per_axis))
    return Windows(space, size, steps, gaps, tuple(low for low, _ in margins), padded, output, taps)


def _truncated(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


def _margins(space: Shape, spans: Sequence[int], steps: Shape, padding: str, explicit: Shape) -> list[tuple[int, int]]:
    if padding == "EXPLICIT":
        if min(explicit) < 0:
            raise KernelError("a padding is negative")
        return list(zip(explicit[::2], explicit[1::2], strict=True))
    totals = [
        max((-(-extent // step) - 1) * step + span - extent, 0) if padding == "SAME" else 0
        for extent, span, step in zip(space, spans, steps, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]
