"""Wraps a node in transposes or casts, so that no kernel needs to know channels first, or floats of 16 bits."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import FLOAT32, HANDLE, STRING, is_half
from fl_client.runtime.ir import Node, Value, constant
from fl_client.runtime.kernels import KERNELS


@attrs.frozen
class _Layout:
    """Which of an op's inputs and outputs follow its `data_format`."""

    images: tuple[int, ...]
    shapes: tuple[int, ...] = ()
    gives_images: bool = True


_LAYOUTS = {
    op: layout
    for ops, layout in {
        "Conv2D Conv3D DepthwiseConv2dNative AvgPool AvgPool3D MaxPool MaxPool3D": _Layout((0,)),
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput": _Layout((2,), (0,)),
        "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter": _Layout((0, 2), (), False),
        "AvgPoolGrad AvgPool3DGrad": _Layout((1,), (0,)),
        "MaxPoolGrad MaxPool3DGrad": _Layout((0, 1, 2)),
    }.items()
    for op in ops.split()
}
_CHANNELS_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_NEVER_WIDENED = ("Cast", "Bitcast", "Fingerprint", "GatherV2")
"""These need the very bits, or read little of a large input."""


def channels_last_attributes(node: Node) -> Mapping[str, Any]:
    """The node's attributes, as they are once its channels come last."""
    if not _has_channels_first(node):
        return node.attributes
    attributes = {**node.attributes, "data_format": _CHANNELS_LAST[node.attributes["data_format"]]}
    for name, per_axis in {"strides": 1, "dilations": 1, "ksize": 1, "explicit_paddings": 2}.items():
        if sizes := attributes.get(name):
            attributes[name] = (*sizes[:per_axis], *sizes[2 * per_axis :], *sizes[per_axis : 2 * per_axis])
    return attributes


def _has_channels_first(node: Node) -> bool:
    return node.op in _LAYOUTS and node.attributes.get("data_format") in _CHANNELS_LAST


def with_channels_last(node: Node) -> list[Node]:
    """Nodes that compute the same, with a convolution or pooling whose channels come last."""
    if not _has_channels_first(node):
        return [node]
    layout, axes = _LAYOUTS[node.op], [0, *range(2, len(node.attributes["data_format"])), 1]
    before, inputs = [], list(node.inputs)
    for position, value in enumerate(node.inputs):
        if position in (*layout.images, *layout.shapes):
            inputs[position] = moved = Value(value.dtype)
            op = "Transpose" if position in layout.images else "Gather"
            before.append(Node(op, (value, constant(axes, np.int32)), (moved,), {}, node.origin))
    inner = attrs.evolve(node, inputs=tuple(inputs), attributes=channels_last_attributes(node))
    if not layout.gives_images:
        return [*before, inner]
    results = tuple(Value(value.dtype) for value in node.outputs)
    back = Node("Transpose", (*results, constant(np.argsort(axes), np.int32)), node.outputs, {}, node.origin)
    return [*before, attrs.evolve(inner, outputs=results), back]


def in_float32(node: Node) -> list[Node]:
    """For a resolved node on floats of 16 bits, nodes that compute in float32 and round each result once."""
    halves = [position for position, value in enumerate(node.inputs) if is_half(value.dtype)]
    if not halves or not _computes_with(node, halves):
        return [node]
    wide = {value: Value(FLOAT32) for value in (*node.inputs, *node.outputs) if is_half(value.dtype)}

    def cast(source: Value, result: Value) -> Node:
        return Node("Cast", (source,), (result,), {"DstT": result.dtype}, node.origin)

    inner = attrs.evolve(
        node,
        inputs=tuple(wide.get(value, value) for value in node.inputs),
        outputs=tuple(wide.get(value, value) for value in node.outputs),
        attributes={name: _widened(value) for name, value in node.attributes.items()},
    )
    before = [cast(value, wide[value]) for value in dict.fromkeys(node.inputs) if value in wide]
    return [*before, inner, *(cast(wide[value], value) for value in node.outputs if value in wide)]


def _computes_with(node: Node, positions: list[int]) -> bool:
    kernel = KERNELS[node.op]
    return (
        kernel.fresh
        and node.op not in _NEVER_WIDENED
        and any(position not in kernel.shape_only_inputs for position in positions)
        and not any(value.dtype == HANDLE for value in (*node.inputs, *node.outputs))
        and (node.op == "AsString" or not any(value.dtype == STRING for value in node.outputs))
    )


def _widened(attribute: Any) -> Any:
    return FLOAT32 if isinstance(attribute, np.dtype) and is_half(attribute) else attribute
