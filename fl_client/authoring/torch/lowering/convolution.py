"""Convolutions, channels-last.

On a CPU, TensorFlow has no gradients for groups or dilation. So groups are convolved one by one, and dilation turns
into a larger batch.
"""

from collections.abc import Sequence
from typing import Any

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Order, Out, Value, channels_last

_KINDS = {
    "2-D": ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    "3-D": ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    "depthwise": (
        "DepthwiseConv2dNative",
        "DepthwiseConv2dNativeBackpropInput",
        "DepthwiseConv2dNativeBackpropFilter",
    ),
}


def filter_order(rank: int) -> Order:
    """TensorFlow's filters are (*size, input channels, output channels)."""
    return (*range(2, rank), 1, 0)


class _Convolution:
    """A convolution of inputs of one shape. One over a single axis is done as over an image of one row."""

    def __init__(
        self,
        input_shape: Sequence[Any],
        weight: Value,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> None:
        self._input_shape, self._weight, self._is_row = input_shape, weight, weight.rank == 3
        stride, padding, dilation = (list(x) * ((weight.rank - 2) // len(x)) for x in (stride, padding, dilation))
        space, size = list(input_shape[2:]), list(weight.shape[2:])
        if self._is_row:
            space, size, stride, padding, dilation = [1, *space], [1, *size], stride * 2, [0, *padding], [1, *dilation]
        is_depthwise = groups == input_shape[1] > 1 and len(space) == 2
        if is_depthwise and space[0] + 2 * padding[0] == size[0]:  # with one row of results, any stride will do
            stride[0] = stride[1]
        self._kinds = _KINDS["depthwise" if is_depthwise else f"{len(space)}-D"]
        self._groups = 1 if is_depthwise else groups
        self._filter_shape = [*size, groups, -1] if is_depthwise else [*size, weight.shape[1], -1]
        self._blocks, self._stride = dilation, [1, *stride, 1]
        # These are computed at every position, and the stride is taken afterwards.
        self._is_thinned = max(dilation) > 1 or (is_depthwise and stride[0] != stride[1])
        self._is_in_blocks = self._is_thinned or (len(space) == 3 and any(padding))
        self._window: dict[str, Any] = {"strides": [1] * len(self._stride) if self._is_thinned else self._stride}
        self._window["padding"] = "VALID"
        if self._is_in_blocks:
            padded = [sizes.scalar(extent + 2 * margin) for extent, margin in zip(space, padding, strict=True)]
            extra = [-extent % gap for extent, gap in zip(padded, dilation, strict=True)]
            self._margins = ops.stack([ops.stack([a, a + b]) for a, b in zip(padding, extra, strict=True)])
            self._crops = ops.stack([ops.stack([0, each]) for each in extra])
            spans = [extent - (taps - 1) * gap for extent, taps, gap in zip(padded, size, dilation, strict=True)]
            self._unstrided = [sizes.scalar(input_shape[0]), *spans, weight.shape[0]]
        elif any(padding):
            pairs = [margin for margin in (0, *padding, 0) for _ in range(2)]
            self._window |= {"padding": "EXPLICIT", "explicit_paddings": pairs}

    def apply(self, x: Value, shape: Sequence[Any]) -> Value:
        parts = zip(self._parts(self._input(x)), self._parts(self._filters()), strict=True)
        y = ops.concat([op(self._kinds[0], *pair, **self._window) for pair in parts], -1)
        if self._is_thinned:
            y = op("StridedSlice", op("BatchToSpaceND", y, self._blocks, self._crops), *self._every_stride())
        return self._value(y, shape)

    def input_gradient(self, gradient: Value) -> Value:
        shape = ops.shape(self._parts(self._input(Value.full(self._input_shape, 0, gradient.dtype)))[0])
        parts = zip(self._parts(self._filters()), self._parts(self._gradient(gradient)), strict=True)
        by_x = ops.concat([op(self._kinds[1], shape, *pair, **self._window) for pair in parts], -1)
        if self._is_in_blocks:
            by_x = op("BatchToSpaceND", by_x, self._blocks, self._margins)
        return self._value(by_x, self._input_shape)

    def weight_gradient(self, x: Value, gradient: Value) -> Value:
        shape = ops.shape(self._parts(self._filters())[0])
        parts = zip(self._parts(self._input(x)), self._parts(self._gradient(gradient)), strict=True)
        by_filters = ops.concat([op(self._kinds[2], a, shape, b, **self._window) for a, b in parts], -1)
        order = filter_order(self._weight.rank)
        return Value.of(ops.reshape(by_filters, self._weight.sizes(order)), self._weight.shape, order)

    def _filters(self) -> Symbol:
        return ops.reshape(self._weight.get(filter_order(self._weight.rank)), self._filter_shape)

    def _parts(self, x: Symbol) -> list[Symbol]:
        return [x] if self._groups == 1 else ops.split(x, self._groups, -1)

    def _image(self, x: Value) -> Symbol:
        stored = x.get(channels_last(x.rank))
        return op("ExpandDims", stored, 1) if self._is_row else stored

    def _input(self, x: Value) -> Symbol:
        image = self._image(x)
        return op("SpaceToBatchND", image, self._blocks, self._margins) if self._is_in_blocks else image

    def _gradient(self, gradient: Value) -> Symbol:
        if not self._is_thinned:
            return self._image(gradient)
        spread = op("StridedSliceGrad", self._unstrided, *self._every_stride(), self._image(gradient))
        return op("SpaceToBatchND", spread, self._blocks, self._crops)

    def _every_stride(self) -> tuple[Any, ...]:
        return [0] * len(self._stride), self._unstrided, self._stride

    def _value(self, image: Symbol, shape: Sequence[Any]) -> Value:
        order = channels_last(len(shape))
        stored = ops.reshape(image, sizes.vector([shape[axis] for axis in order])) if self._is_row else image
        return Value.of(stored, shape, order)


@lowers("convolution")
def _convolve(
    out: Out,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    convolution = _Convolution(out.shape if transposed else x.shape, weight, stride, padding, dilation, groups)
    y = convolution.input_gradient(x) if transposed else convolution.apply(x, out.shape)
    return y if bias is None else y + bias.reshape([*bias.shape, *[1] * (x.rank - 2)])


@lowers("convolution_backward")
def _gradients(
    outs: Sequence[Out],
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    gradient = Value.of(gradient.get(channels_last(x.rank)), gradient.shape, channels_last(x.rank))
    wide, narrow = (gradient, x) if transposed else (x, gradient)
    convolution = _Convolution(wide.shape, weight, stride, padding, dilation, groups)
    by_x = convolution.apply(gradient, x.shape) if transposed else convolution.input_gradient(gradient)
    by_bias = gradient.reduce("Sum", [0, *range(2, x.rank)], keepdim=False)
    return [by_x, convolution.weight_gradient(wide, narrow), by_bias]
