"""Gives each buffer a place, and encodes the instructions for the C module."""

import collections
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fl_client.common.tensors import Shape
from fl_client.runtime import native
from fl_client.runtime.native.instructions import Buffer, Instruction, Kind, Operand, Step
from fl_client.runtime.native.layout import Axes

_TEMPORARY = -1
_CACHE_LINE = 64


class _Place(NamedTuple):
    slot: int
    offset: int = 0


def assemble(
    instructions: Sequence[Instruction],
    inputs: dict[Buffer, Shape],
    donated: Collection[Buffer],
    results: dict[Buffer, Shape],
) -> tuple["native.module.Program", list[Instruction]]:
    """The program, and the instructions that it kept."""
    used = dict.fromkeys(operand.buffer for instruction in instructions for operand in instruction.operands)
    constants = [buffer for buffer in used if buffer.constant is not None]
    donated_shapes = {buffer: shape for buffer, shape in inputs.items() if buffer in donated}
    memory = _Memory(instructions, [*constants, *inputs], donated_shapes, results)
    kept = [instruction for instruction in instructions if not memory.is_copy_onto_itself(instruction)]
    program = native.module.Program(
        (memory.scratch_size, *(buffer.byte_count for buffer in (*constants, *inputs, *memory.new))),
        tuple(buffer.constant for buffer in constants),
        np.empty,
        tuple((results[buffer], buffer.dtype) for buffer in memory.new),
        tuple(memory.places[buffer].slot for buffer in results),
        tuple(_encode(instruction, memory.places) for instruction in kept),
    )
    return program, kept


class _Memory:
    """The buffers' places. One takes that of a dead one if it can, so weights are updated where they are."""

    def __init__(
        self,
        instructions: Sequence[Instruction],
        given: Sequence[Buffer],
        donated: dict[Buffer, Shape],
        results: dict[Buffer, Shape],
    ) -> None:
        self.places = {buffer: _Place(slot) for slot, buffer in enumerate(given, 1)}
        self.new: list[Buffer] = []
        self.scratch_size = 0
        self._first_new, self._donated, self._results = len(given) + 1, donated, results
        self._free: dict[object, list[Buffer]] = collections.defaultdict(list)
        last_use = {operand.buffer: each for each in instructions for operand in each.operands}
        for instruction in instructions:
            buffers = dict.fromkeys(operand.buffer for operand in instruction.operands)
            dying = [buffer for buffer in buffers if last_use[buffer] is instruction and buffer not in results]
            for buffer in buffers:
                if buffer not in self.places and not (instruction.steps and buffer in dying):
                    self._place(buffer, instruction, dying)
            for buffer in dying:
                if buffer in self.places:
                    self._free[self._kind_of(buffer)].append(buffer)

    def _kind_of(self, buffer: Buffer) -> object:
        """Only buffers of one kind can take each other's place."""
        if buffer in self._results or buffer in self._donated:
            return buffer.dtype, self._results.get(buffer, self._donated.get(buffer))
        return buffer if buffer in self.places and self.places[buffer].slot else buffer.byte_count

    def _place(self, buffer: Buffer, instruction: Instruction, dying: list[Buffer]) -> None:
        kind = self._kind_of(buffer)
        alike = (each for each in dying if each in self.places and self._kind_of(each) == kind)
        if overwritten := next((each for each in alike if _may_overwrite(instruction, each, buffer)), None):
            dying.remove(overwritten)
            self.places[buffer] = self.places[overwritten]
        elif self._free[kind]:
            self.places[buffer] = self.places[self._free[kind].pop()]
        elif buffer in self._results:
            self.places[buffer] = _Place(self._first_new + len(self.new))
            self.new.append(buffer)
        else:
            self.places[buffer] = _Place(0, self.scratch_size)
            self.scratch_size += -(-buffer.byte_count // _CACHE_LINE) * _CACHE_LINE

    def is_copy_onto_itself(self, instruction: Instruction) -> bool:
        if len(instruction.steps) != 1 or (step := instruction.steps[0]).name != "copy":
            return False
        source, target = step.inputs[0].buffer, step.result.buffer
        return source.dtype == target.dtype and self.places.get(source) == self.places.get(target)


def _may_overwrite(instruction: Instruction, old: Buffer, new: Buffer) -> bool:
    """Only item by item, and only once every step that reads the old item has run."""
    if instruction.kind != Kind.MAP or old.size != new.size:
        return False
    if not all(operand.is_whole for operand in instruction.operands if operand.buffer in (old, new)):
        return False
    written = next(at for at, step in enumerate(instruction.steps) if step.result.buffer is new)
    return not any(operand.buffer is old for step in instruction.steps[written + 1 :] for operand in step.inputs)


def _encode(instruction: Instruction, places: dict[Buffer, _Place]) -> tuple[Any, ...]:
    operands, steps = _share_temporaries(instruction.steps, places) if instruction.steps else (instruction.operands, ())
    encoded = []
    for buffer, offset, batch, rows, depth, width, step in operands:
        slot, start = places.get(buffer, _Place(_TEMPORARY))
        item = buffer.dtype.itemsize
        encoded.append((slot, start + offset * item, item, _table(batch), _table(rows), _table(depth), width, step))
    return instruction.kind, instruction.variant, tuple(encoded), steps


def _share_temporaries(
    steps: Sequence[Step], places: dict[Buffer, _Place]
) -> tuple[Sequence[Operand], tuple[Any, ...]]:
    """Encodes the steps with as few temporary tiles as it can, so that they stay in the cache."""
    last_reader = {operand: step for step in steps for operand in step.inputs}
    operands: list[Operand] = []
    numbers: dict[Operand, int] = {}
    free: dict[int, list[int]] = collections.defaultdict(list)
    encoded = []
    for step in steps:
        for operand in (*step.inputs, step.result):
            spare = free[operand.buffer.dtype.itemsize]
            if operand not in numbers and operand.buffer not in places and spare:
                numbers[operand] = spare.pop()
            elif operand not in numbers:
                numbers[operand] = len(operands)
                operands.append(operand)
        encoded.append((step.operation, *(numbers[operand] for operand in (step.result, *step.inputs))))
        for operand in dict.fromkeys(step.inputs):
            if last_reader[operand] is step and operand.buffer not in places:
                free[operand.buffer.dtype.itemsize].append(numbers[operand])
    return operands, tuple(encoded)


@functools.lru_cache(64)
def _table(axes: Axes) -> bytes:
    offsets = np.zeros(1, np.int32)
    for size, stride in axes:
        offsets = (offsets[:, None] + np.arange(size, dtype=np.int32) * stride).ravel()
    return offsets.tobytes()
