"""Parts of tensors: what a TF v1 checkpoint stores, and what the save and restore ops name."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from fl_client.common.tensors import DType, Shape, Tensor, zeros

WHOLE_DIMENSION = (0, -1)


@attrs.frozen(slots=False)
class Region:
    """A box inside a tensor of shape `full_shape`: a start and a length for each dimension."""

    full_shape: Shape
    extents: tuple[tuple[int, int], ...]

    def __attrs_post_init__(self) -> None:
        if len(self.extents) != len(self.full_shape) or not all(
            size >= 0 and (extent == WHOLE_DIMENSION or (min(extent) >= 0 and sum(extent) <= size))
            for extent, size in zip(self.extents, self.full_shape, strict=True)
        ):
            raise ValueError(f"a slice lies outside its tensor of shape {list(self.full_shape)}")

    @staticmethod
    @functools.lru_cache(256)
    def whole(shape: Shape) -> "Region":
        return Region(shape, (WHOLE_DIMENSION,) * len(shape))

    @classmethod
    def parse(cls, spec: bytes) -> "Region":
        """Reads an op's `shape_and_slices` entry, such as `4 5 0,2:-`."""
        *sizes, extents = spec.split()
        try:
            pairs = [
                WHOLE_DIMENSION if part == b"-" else tuple(map(int, part.split(b","))) for part in extents.split(b":")
            ]
            return cls(tuple(map(int, sizes)), tuple((start, length) for start, length in pairs))
        except ValueError:
            raise ValueError("a slice is not of the form '4 5 0,2:-', or lies outside its tensor") from None

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(
            size if length < 0 else length for (_, length), size in zip(self.extents, self.full_shape, strict=True)
        )

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for (start, _), size in zip(self.extents, self.shape, strict=True))


@attrs.frozen(eq=False)
class SavedSlice:
    name: str
    region: Region
    values: Tensor

    @classmethod
    def whole(cls, name: str, tensor: Tensor) -> "SavedSlice":
        return cls(name, Region.whole(tensor.shape), tensor)


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape


class StoredSlice(NamedTuple):
    """A slice in a file, which is not read yet."""

    name: str
    tensor_type: TensorType
    """Of the whole tensor."""
    read: Callable[[], SavedSlice]
    """Raises ValueError or DecodeError on any damage."""

    @classmethod
    def of(cls, part: SavedSlice) -> "StoredSlice":
        return cls(part.name, TensorType(part.values.dtype, part.region.full_shape), lambda: part)


def join(name: str, parts: list[SavedSlice]) -> Tensor:
    """Puts a tensor together from its slices."""
    first = parts[0]
    shape = first.region.full_shape
    if len(parts) == 1 and first.values.shape == shape:
        return first.values
    if sum(part.values.size for part in parts) == math.prod(shape):
        tensor, covered = zeros(shape, first.values.dtype), np.zeros(shape, bool)
        for part in parts:
            tensor[part.region.index] = part.values
            covered[part.region.index] = True
        if covered.all():
            return tensor
    raise ValueError(f"the slices of tensor {name!r} overlap or leave gaps")
