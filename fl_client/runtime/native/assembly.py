"""Encodes blocks of instructions for the C module."""

import collections
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fl_client.common.tensors import Shape
from fl_client.runtime import native
from fl_client.runtime.native.bands import outermost
from fl_client.runtime.native.instructions import Axis, Block, Buffer, Instruction, Kind, Operand, Step
from fl_client.runtime.native.layout import Axes
from fl_client.runtime.native.memory import PRIVATE, SHARED, TEMPORARY, Memory, Place


def assemble(
    items: Sequence[Instruction | Block],
    inputs: dict[Buffer, Shape],
    donated: Collection[Buffer],
    results: dict[Buffer, Shape],
) -> tuple["native.module.Program", list[Instruction]]:
    """The program, and the instructions that it kept."""
    blocks = list(_as_blocks(items))
    used = dict.fromkeys(buffer for block in blocks for buffer in block.buffers)
    constants = [buffer for buffer in used if buffer.constant is not None]
    donated_shapes = {buffer: shape for buffer, shape in inputs.items() if buffer in donated}
    memory = Memory(blocks, [*constants, *inputs], donated_shapes, results)
    kept = {block: [each for each in block.instructions if not _is_copy_onto_itself(each, memory)] for block in blocks}
    arena_sizes = memory.arenas[SHARED].size, memory.arenas[PRIVATE].size
    program = native.module.Program(
        (*arena_sizes, *(buffer.byte_count for buffer in (*constants, *inputs, *memory.new))),
        tuple(buffer.constant for buffer in constants),
        np.empty,
        tuple((results[buffer], buffer.dtype) for buffer in memory.new),
        tuple(memory.places[buffer].slot for buffer in results),
        tuple((len(kept[block]), block.repeats, bool(block.cuts)) for block in blocks),
        tuple(_encode(instruction, block, memory.places) for block in blocks for instruction in kept[block]),
    )
    return program, list(itertools.chain(*kept.values()))


def _as_blocks(items: Sequence[Instruction | Block]) -> Iterator[Block]:
    plain: list[Instruction] = []
    for item in items:
        if isinstance(item, Instruction):
            plain.append(item)
        else:
            yield from (Block(plain), item)
            plain = []
    yield Block(plain)


def _is_copy_onto_itself(instruction: Instruction, memory: Memory) -> bool:
    if len(instruction.steps) != 1 or (step := instruction.steps[0]).name != "copy":
        return False
    source, target = step.inputs[0].buffer, step.result.buffer
    return (
        source.dtype == target.dtype and source in memory.places and memory.places[source] == memory.places.get(target)
    )


def _encode(instruction: Instruction, block: Block, places: dict[Buffer, Place]) -> tuple[Any, ...]:
    operands: Sequence[Operand] = instruction.operands
    steps: tuple[Any, ...] = ()
    if instruction.steps:
        placed = {buffer for buffer in instruction.buffers if block.home_of(buffer) in places}
        operands, steps = _share_temporaries(instruction.steps, placed)
    encoded = []
    for whole in operands:
        stack, row_offset, advance = block.rows.get(whole.buffer) or (whole.buffer, 0, 0)
        slot, start = places.get(stack) or (TEMPORARY, 0)
        operand = whole
        if block.cuts:
            operand, advance = _first_band(whole, block.cuts[instruction], instruction.kind, block.repeats)
        _, offset, batch, rows, depth, width, step = operand
        item, tables = stack.dtype.itemsize, (_table(batch), _table(rows), _table(depth))
        start += (row_offset + offset) * item
        encoded.append((slot, start, item, 0 if slot == PRIVATE else advance, *tables, width, step))
    return instruction.kind, instruction.variant, tuple(encoded), steps


def _first_band(operand: Operand, axis: Axis, kind: Kind, count: int) -> tuple[Operand, int]:
    """The operand of the first band, and the distance to that of the next."""
    if (outer := outermost(operand, axis, kind)) is None:
        return operand, 0
    size, stride = outer[0] // count, outer[1]
    if axes := getattr(operand, axis.value):
        band: dict[str, Any] = {axis.value: ((size, stride), *axes[1:])}
        return operand._replace(**band), size * stride
    return operand._replace(width=size), size * stride


def _share_temporaries(steps: Sequence[Step], placed: Collection[Buffer]) -> tuple[Sequence[Operand], tuple[Any, ...]]:
    """Encodes the steps with as few temporary tiles as it can, so that they stay in the cache."""
    last_reader = {operand: step for step in steps for operand in step.inputs}
    operands: list[Operand] = []
    numbers: dict[Operand, int] = {}
    free: dict[int, list[int]] = collections.defaultdict(list)
    encoded = []
    for step in steps:
        for operand in (*step.inputs, step.result):
            spare = free[operand.buffer.dtype.itemsize]
            if operand not in numbers and operand.buffer not in placed and spare:
                numbers[operand] = spare.pop()
            elif operand not in numbers:
                numbers[operand] = len(operands)
                operands.append(operand)
        encoded.append((step.operation, *(numbers[operand] for operand in (step.result, *step.inputs))))
        for operand in dict.fromkeys(step.inputs):
            if last_reader[operand] is step and operand.buffer not in placed:
                free[operand.buffer.dtype.itemsize].append(numbers[operand])
    return operands, tuple(encoded)


@functools.lru_cache(256)
def _table(axes: Axes) -> bytes:
    offsets = np.zeros(1, np.int32)
    for size, stride in axes:
        offsets = (offsets[:, None] + np.arange(size, dtype=np.int32) * stride).ravel()
    return offsets.tobytes()
