"""The base of everything that travels through a graph but is not an array."""

from typing import ClassVar

from fl_client.common.tensors import HANDLE, DType, Shape


class Handle:
    """To the executor it looks like a scalar, as variants and resources do in TensorFlow."""

    __slots__ = ()
    shape: ClassVar[Shape] = ()
    ndim: ClassVar[int] = 0
    size: ClassVar[int] = 1
    dtype: ClassVar[DType] = HANDLE
