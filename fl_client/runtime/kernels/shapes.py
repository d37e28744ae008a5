"""Ops that read, change or fill shapes."""

import itertools
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT32, DType, Shape, Tensor, zeros
from fl_client.runtime.kernels.lists import TensorList, zeros_like_list
from fl_client.runtime.kernels.registry import EVERY_INPUT, computes, views
from fl_client.runtime.kernels.windows import channels_last


def sizes_of(shape: Tensor) -> list[int]:
    return shape.ravel().tolist()


@computes("Shape", shape_only_inputs=[0], takes=["out_type"])
def shape(x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return np.array(x.shape, out_type)


@computes("ShapeN", shape_only_inputs=EVERY_INPUT, takes=["out_type"], returns_many=True)
def shape_n(*tensors: Tensor, out_type: DType = INT32) -> list[Tensor]:
    return [np.array(x.shape, out_type) for x in tensors]


@computes("Size", shape_only_inputs=[0], takes=["out_type"])
def size(x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return np.array(x.size, out_type)


@computes("Rank", shape_only_inputs=[0])
def rank(x: Tensor) -> Tensor:
    return np.array(x.ndim, INT32)


@views("ZerosLike", shape_only_inputs=[0])
def zeros_like(x: Any) -> Any:
    return zeros_like_list(x) if isinstance(x, TensorList) else zeros(x.shape, x.dtype)


@computes("OnesLike", shape_only_inputs=[0])
def ones_like(x: Tensor) -> Tensor:
    return np.ones(x.shape, x.dtype)


@computes("Fill", shaped_by=["shape"])
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return np.full(sizes_of(shape), value.reshape(()), value.dtype)


@computes("Empty", shaped_by=["shape"], takes=["dtype"])
def empty(shape: Tensor, *, dtype: DType) -> Tensor:
    return zeros(sizes_of(shape), dtype)


@computes("Range", shaped_by=["start", "limit", "delta"])
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0 or (end - first) * step < 0:
        raise KernelError("the step does not lead from the start to the limit")
    if start.dtype.kind != "f":
        return np.arange(first, end, step, dtype=start.dtype)
    count = int(np.ceil(np.abs((limit - start) / delta)).item())
    return first + np.arange(count, dtype=start.dtype) * step


@computes("LinSpace", shaped_by=["count"])
def linear_space(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    return np.linspace(start.item(), stop.item(), count.item(), dtype=start.dtype)


@views("Reshape", shaped_by=["shape"])
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes = sizes_of(shape)
    if x.size == 0 and 0 in sizes and -1 in sizes:
        # NumPy finds this ambiguous; TensorFlow leaves the zeros out on both sides.
        known = np.prod([size for size in sizes if size > 0], dtype=int)
        sizes[sizes.index(-1)] = np.prod([size for size in x.shape if size], dtype=int) // known
    return x.reshape(sizes)


@views("_Reshape", takes=["sizes"])
def reshape_to(x: Tensor, *, sizes: Shape) -> Tensor:
    return x.reshape(sizes)


@views("ExpandDims", shaped_by=["axis"])
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return np.expand_dims(x, axis.item())


@views("Squeeze", takes=["squeeze_dims"])
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return x.squeeze(tuple({axis + x.ndim if axis < 0 else axis for axis in squeeze_dims}) or None)


@views("Transpose", shaped_by=["axes"])
def transpose(x: Tensor, axes: Tensor) -> Tensor:
    return x.transpose(axes.tolist())


@views("_Permute", takes=["axes"])
def permute(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return x.transpose(axes)


@computes("InvertPermutation")
def invert_permutation(axes: Tensor) -> Tensor:
    return np.argsort(axes).astype(axes.dtype)


@views("BroadcastTo", shaped_by=["shape"])
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return np.broadcast_to(x, sizes_of(shape))


@computes("BroadcastArgs")
def broadcast_shapes(left: Tensor, right: Tensor) -> Tensor:
    return np.array(np.broadcast_shapes(sizes_of(left), sizes_of(right)), left.dtype)


@computes("BroadcastGradientArgs", shaped_by=["left", "right"], returns_many=True)
def broadcast_gradient_axes(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The axes over which each operand's gradient must be summed."""
    lefts, rights = left.tolist(), right.tolist()
    pairs = list(itertools.zip_longest(lefts[::-1], rights[::-1], fillvalue=1))[::-1] if lefts != rights else []
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise KernelError(f"shapes {lefts} and {rights} do not broadcast")
    return (
        np.array([axis for axis, pair in enumerate(pairs) if pair[0] == 1], left.dtype),
        np.array([axis for axis, pair in enumerate(pairs) if pair[1] == 1], left.dtype),
    )


@computes("Tile", shaped_by=["multiples"])
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    if multiples.size != x.ndim:
        raise KernelError("it needs one multiple for each dimension")
    return np.tile(x, sizes_of(multiples))


@views("SpaceToBatchND", shaped_by=["block_shape", "paddings"])
def space_to_batch(x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = block_shape.tolist()
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    padded = np.pad(x, [(0, 0), *paddings.tolist(), *[(0, 0)] * len(rest)])
    outer = [size // block for size, block in zip(padded.shape[1:], blocks, strict=False)]
    split = padded.reshape(len(x), *itertools.chain(*zip(outer, blocks, strict=True)), *rest)
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, split.ndim))
    return split.transpose(order).reshape(len(x) * int(block_shape.prod()), *outer, *rest)


@views("BatchToSpaceND", shaped_by=["block_shape", "crops"])
def batch_to_space(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = block_shape.tolist()
    rank, batch = len(blocks), len(x) // int(block_shape.prod())
    split = x.reshape(*blocks, batch, *x.shape[1:])
    interleaved = itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    order = (rank, *interleaved, *range(2 * rank + 1, split.ndim))
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    merged = split.transpose(order).reshape(batch, *sizes, *x.shape[rank + 1 :])
    return merged[:, *(slice(low, size - high) for size, (low, high) in zip(sizes, crops.tolist(), strict=True))]


@views("DepthToSpace", takes=["block_size"], when=channels_last)
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    batch, height, width, depth = x.shape
    blocks = x.reshape(batch, height, width, block_size, block_size, depth // block_size**2)
    return blocks.transpose(0, 1, 3, 2, 4, 5).reshape(batch, height * block_size, width * block_size, blocks.shape[-1])


@views("SpaceToDepth", takes=["block_size"], when=channels_last)
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    batch, height, width, depth = len(x), x.shape[1] // block_size, x.shape[2] // block_size, x.shape[3]
    blocks = x.reshape(batch, height, block_size, width, block_size, depth)
    return blocks.transpose(0, 1, 3, 2, 4, 5).reshape(batch, height, width, depth * block_size**2)
