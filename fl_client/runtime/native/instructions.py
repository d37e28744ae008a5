"""Instructions over buffers that have no place in memory yet. c/machine.h defines what they do."""

import enum
from typing import NamedTuple

import attrs
import numpy as np

from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.ir import Node
from fl_client.runtime.native.layout import Axes, Layout, merged

TYPE_CODES: dict[DType, str] = {
    np.dtype(np.float32): "f", np.dtype(np.int32): "i", np.dtype(np.int64): "l", np.dtype(bool): "b",
}  # fmt: skip
MAX_ITEMS = 2**31 - 1
MAX_OPERANDS = 32
MAX_TILE = 512


class Kind(enum.IntEnum):
    MAP = 0
    CONTRACT = 1
    FOLD = 2
    REDUCE = 3
    ROUTE = 4
    GATHER = 5
    SCATTER = 6


ASSIGN, ADD, SUBTRACT = range(3)
SUM, MAXIMUM, MINIMUM, PRODUCTS = range(4)


class UnsupportedError(Exception):
    """The machine cannot do this, so the node stays with NumPy."""


@attrs.frozen(eq=False)
class Buffer:
    dtype: DType
    size: int
    constant: Tensor | None = None

    @property
    def byte_count(self) -> int:
        return self.size * self.dtype.itemsize


class Operand(NamedTuple):
    buffer: Buffer
    offset: int
    batch: Axes
    rows: Axes
    depth: Axes
    width: int
    step: int

    @classmethod
    def in_order(cls, buffer: Buffer, layout: Layout) -> "Operand":
        """For an elementwise step, which goes through the items in the layout's order."""
        *rows, (width, step) = merged(layout.axes) or [(1, 1)]
        return cls(buffer, layout.offset, (), tuple(rows), (), width, step)

    @property
    def is_whole(self) -> bool:
        """Whether it is its buffer, from first item to last."""
        return self[1:] == (0, (), (), (), self.buffer.size, 1)


@attrs.frozen(eq=False)
class Step:
    """One elementwise operation."""

    name: str
    operation: int
    result: Operand
    inputs: tuple[Operand, ...]
    node: Node


@attrs.frozen(eq=False)
class Instruction:
    kind: Kind
    variant: int
    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    steps: tuple[Step, ...] = ()
