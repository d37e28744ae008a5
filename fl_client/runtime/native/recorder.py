"""Writes down the instructions that compute a run of nodes."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fl_client.common.tensors import DType, Tensor
from fl_client.runtime import native
from fl_client.runtime.ir import Node
from fl_client.runtime.native.instructions import (
    MAX_ITEMS,
    TYPE_CODES,
    Block,
    Buffer,
    Instruction,
    Kind,
    Operand,
    Step,
    UnsupportedError,
)
from fl_client.runtime.native.layout import Layout

Entry: TypeAlias = Step | Instruction | Block
_Made = TypeVar("_Made")
_MAX_SHARED_CONSTANT = 64


@functools.cache
def _operations() -> dict[tuple[str, str], int]:
    return {(name, types.rstrip("n")): index for index, (name, types) in enumerate(native.module.OPERATIONS)}


class Recorder:
    """The record so far. A buffer is written by one node only, and is complete before another reads it."""

    def __init__(self) -> None:
        self.record: list[Entry] = []
        self.node: Node
        """The one being recorded."""
        self.makers: dict[Buffer, Step] = {}
        """For buffers that hold just the result of one step."""
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def buffer(self, dtype: DType, size: int, constant: Tensor | None = None) -> Buffer:
        if dtype not in TYPE_CODES or not 0 < size <= MAX_ITEMS:
            raise UnsupportedError
        return Buffer(dtype, size, constant)

    def constant(self, array: Tensor) -> tuple[Buffer, Layout]:
        """A buffer for an array. Repeats are kept once, so that a tensor of zeros is a scalar."""
        if array.dtype not in TYPE_CODES or not array.size:
            raise UnsupportedError
        if array.ndim == 0:
            return self.once((array.dtype, array.tobytes()), lambda: Buffer(array.dtype, 1, array.copy())), Layout(
                (), ()
            )
        compact = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        bits = compact.view(f"u{array.itemsize}")
        if compact.size > 1 and (bits == bits.flat[0]).all():
            compact = compact[(0,) * array.ndim + (...,)]
        is_small = compact.size <= _MAX_SHARED_CONSTANT
        stored = np.require(compact, requirements=["C", "A"])
        buffer = self.buffer(array.dtype, stored.size, stored)
        buffer = self.once((array.dtype, stored.tobytes()), lambda: buffer) if is_small else buffer
        return buffer, Layout.dense(compact.shape).broadcast(array.shape)

    def step(self, name: str, result: Operand, inputs: Sequence[Operand]) -> Step:
        types = "".join([TYPE_CODES[operand.buffer.dtype] for operand in (result, *inputs)])
        if (operation := _operations().get((name, types))) is None:
            raise UnsupportedError
        step = Step(name, operation, result, tuple(inputs), self.node)
        self.record.append(step)
        return step

    def instruction(self, kind: Kind, variant: int, *operands: Operand) -> None:
        lengths = (
            math.prod(size for size, _ in axes) for each in operands for axes in (each.batch, each.rows, each.depth)
        )
        if max(lengths) > MAX_ITEMS:
            raise UnsupportedError
        self.record.append(Instruction(kind, variant, operands, (self.node,)))
