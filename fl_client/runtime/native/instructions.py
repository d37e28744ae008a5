"""Instructions over buffers that have no place in memory yet. c/machine.h defines what they do."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.ir import Node
from fl_client.runtime.native.layout import Axes, Layout, merged

TYPE_CODES: dict[DType, str] = {
    np.dtype(np.float32): "f", np.dtype(np.int32): "i", np.dtype(np.int64): "l", np.dtype(bool): "b",
    np.dtype(np.int8): "c",
}  # fmt: skip
MAX_ITEMS = 2**31 - 1
MAX_OPERANDS = 32
MAX_TILE = 1024


class Kind(enum.IntEnum):
    MAP = 0
    CONTRACT = 1
    FOLD = 2
    REDUCE = 3
    ROUTE = 4
    GATHER = 5
    SCATTER = 6


class Axis(enum.Enum):
    """The parts of an operand that are tables, by the names of its fields."""

    BATCH = "batch"
    ROWS = "rows"
    DEPTH = "depth"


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
        axes = merged(layout.axes) or ((1, 1),)
        return cls(buffer, layout.offset, (), axes[:-1], (), *axes[-1])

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

    @property
    def written(self) -> set[Buffer]:
        if self.steps:
            return {step.result.buffer for step in self.steps}
        return {self.operands[1 if self.kind == Kind.GATHER else 0].buffer}

    @property
    def buffers(self) -> list[Buffer]:
        return [operand.buffer for operand in self.operands]


class Row(NamedTuple):
    """Where a buffer of a loop's body lies in the stack that holds it for all the steps."""

    stack: Buffer
    offset: int
    advance: int


@attrs.frozen(eq=False)
class Block:
    """Instructions that run a number of times: as the steps of a loop, or as bands."""

    instructions: Sequence[Instruction]
    repeats: int = 1
    rows: Mapping[Buffer, Row] = attrs.Factory(dict)
    """For a loop."""
    cuts: Mapping[Instruction, Axis] = attrs.Factory(dict)
    """For bands: the axis along which each instruction is divided."""

    @property
    def buffers(self) -> list[Buffer]:
        return [self.home_of(buffer) for instruction in self.instructions for buffer in instruction.buffers]

    def home_of(self, buffer: Buffer) -> Buffer:
        return self.rows[buffer].stack if buffer in self.rows else buffer
