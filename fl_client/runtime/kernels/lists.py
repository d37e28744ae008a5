"""Tensor lists, in which loops collect their steps."""

import itertools
from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, INT32, DType, Shape, Tensor, zeros
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import DATA, views
from fl_client.runtime.sizes import POINTER_BYTES


@attrs.frozen(eq=False)
class TensorList(Handle):
    items: tuple[Any, ...]
    """None is an item that was never set, and reads as zeros."""
    element_shape: Shape | None
    element_dtype: DType

    def with_items(self, items: tuple[Any, ...]) -> "TensorList":
        return TensorList(items, self.element_shape, self.element_dtype)

    def position(self, index: int) -> int:
        if not 0 <= index < len(self.items):
            raise KernelError(f"the index is outside a list of {len(self.items)} items")
        return index

    def read(self, position: int, shape_hint: Tensor) -> Any:
        item = self.items[position]
        if item is not None:
            return item
        if self.element_dtype == HANDLE:
            return TensorList((), None, HANDLE)
        return zeros(self.full_element_shape(shape_hint), self.element_dtype)

    def full_element_shape(self, hint: Tensor) -> Shape:
        """What the list, the reading op and the items that are set say about it together."""
        example = next((item.shape for item in self.items if item is not None), None)
        known = [shape for shape in (self.element_shape, _partial_shape(hint), example) if shape is not None]
        merged = tuple(map(max, zip(*known, strict=True)))
        if not known or -1 in merged:
            raise KernelError("the shape of the list's items is unknown")
        return merged

    def stack(self, positions: list[int] | range, shape_hint: Tensor) -> Tensor:
        if not positions:
            return zeros((0, *self.full_element_shape(shape_hint)), self.element_dtype)
        return np.stack([self.read(position, shape_hint) for position in positions])


def _partial_shape(shape: Tensor) -> Shape | None:
    return tuple(shape.tolist()) if shape.ndim else None


def _rows(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x[position, ...] for position in range(len(x)))


def zeros_like_list(source: TensorList) -> TensorList:
    def zeros_like(item: Any) -> Any:
        return zeros_like_list(item) if isinstance(item, TensorList) else zeros(item.shape, item.dtype)

    return source.with_items(tuple(None if item is None else zeros_like(item) for item in source.items))


def add_lists(left: TensorList, right: TensorList) -> TensorList:
    def add(a: Any, b: Any) -> Any:
        if a is None or b is None:
            return b if a is None else a
        return add_lists(a, b) if isinstance(a, TensorList) else a + b

    if len(left.items) != len(right.items):
        raise KernelError("the lists differ in length")
    return left.with_items(tuple(map(add, left.items, right.items)))


@views("EmptyTensorList", takes=["element_dtype"])
def empty_list(element_shape: Tensor, _capacity: Tensor, *, element_dtype: DType) -> TensorList:
    return TensorList((), _partial_shape(element_shape), element_dtype)


@views("TensorListReserve", takes=["limits", "element_dtype"])
def reserve(element_shape: Tensor, length: Tensor, *, element_dtype: DType, limits: Limits) -> TensorList:
    return resize(TensorList((), _partial_shape(element_shape), element_dtype), length, limits=limits)


@views("TensorListFromTensor")
def from_tensor(x: Tensor, element_shape: Tensor) -> TensorList:
    return TensorList(_rows(x), _partial_shape(element_shape), x.dtype)


@views("TensorListSplit")
def split(x: Tensor, element_shape: Tensor, lengths: Tensor) -> TensorList:
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths.tolist())])
    return TensorList(tuple(x[start:end] for start, end in bounds), _partial_shape(element_shape), x.dtype)


@views("TensorListPushBack")
def push_back(source: TensorList, item: Any) -> TensorList:
    return source.with_items((*source.items, item))


@views("TensorListPopBack", shaped_by=DATA, returns_many=True)
def pop_back(source: TensorList, shape_hint: Tensor) -> tuple[TensorList, Any]:
    if not source.items:
        raise KernelError("the list is empty")
    return source.with_items(source.items[:-1]), source.read(-1, shape_hint)


@views("TensorListGetItem", shaped_by=DATA)
def get_item(source: TensorList, index: Tensor, shape_hint: Tensor) -> Any:
    return source.read(source.position(index.item()), shape_hint)


@views("TensorListSetItem", takes=["limits", "resize_if_index_out_of_bounds"])
def set_item(
    source: TensorList, index: Tensor, item: Any, *, limits: Limits, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    if resize_if_index_out_of_bounds and index.item() >= len(source.items):
        source = resize(source, index + 1, limits=limits)
    position = source.position(index.item())
    return source.with_items((*source.items[:position], item, *source.items[position + 1 :]))


@views("TensorListResize", takes=["limits"])
def resize(source: TensorList, length: Tensor, *, limits: Limits) -> TensorList:
    limits.check_tensor(length.item() * POINTER_BYTES)
    return source.with_items(source.items[: length.item()] + (None,) * (length.item() - len(source.items)))


@views("TensorListScatterIntoExistingList", takes=["limits"])
def scatter_into(source: TensorList, x: Tensor, indices: Tensor, *, limits: Limits) -> TensorList:
    grown = resize(source, np.maximum(indices.max(initial=-1) + 1, len(source.items)), limits=limits)
    items = list(grown.items)
    for index, row in zip(indices.tolist(), _rows(x), strict=True):
        items[grown.position(index)] = row
    return source.with_items(tuple(items))


@views("TensorListScatterV2", takes=["limits"])
def scatter(x: Tensor, indices: Tensor, element_shape: Tensor, length: Tensor, *, limits: Limits) -> TensorList:
    return scatter_into(reserve(element_shape, length, element_dtype=x.dtype, limits=limits), x, indices, limits=limits)


@views("TensorListLength")
def length(source: TensorList) -> Tensor:
    return np.array(len(source.items), INT32)


@views("TensorListElementShape", shaped_by=DATA, takes=["shape_type"])
def element_shape(source: TensorList, *, shape_type: DType) -> Tensor:
    return np.array(-1 if source.element_shape is None else source.element_shape, shape_type)


@views("TensorListStack", shaped_by=DATA, takes=["num_elements"])
def stack(source: TensorList, shape_hint: Tensor, *, num_elements: int = -1) -> Tensor:
    if num_elements not in (-1, len(source.items)):
        raise KernelError(f"the list has {len(source.items)} items instead of {num_elements}")
    return source.stack(range(len(source.items)), shape_hint)


@views("TensorListGather", shaped_by=DATA)
def gather(source: TensorList, indices: Tensor, shape_hint: Tensor) -> Tensor:
    return source.stack([source.position(index) for index in indices.tolist()], shape_hint)


@views("TensorListConcatV2", shaped_by=DATA, returns_many=True)
def concatenate(source: TensorList, shape_hint: Tensor, _leading_sizes: Tensor) -> tuple[Tensor, Tensor]:
    parts = [source.read(position, shape_hint) for position in range(len(source.items))]
    lengths = np.array([len(part) for part in parts], np.int64)
    if not parts:
        shape = _partial_shape(shape_hint) or source.element_shape or ()
        return zeros((0, *shape[1:]), source.element_dtype), lengths
    return np.concatenate(parts), lengths
