"""Gives each buffer a place: in one of the program's arrays, or in the arena for as long as it lives."""

import bisect
import collections
from collections.abc import Sequence
from typing import NamedTuple

from fl_client.common.tensors import Shape
from fl_client.runtime.native.bands import keeps_to_its_band
from fl_client.runtime.native.instructions import Block, Buffer, Instruction, Kind

TEMPORARY, SHARED, PRIVATE, FIRST_ARRAY = range(-1, 3)
_CACHE_LINE = 64


class Place(NamedTuple):
    slot: int
    offset: int = 0


class Arena:
    """Hands out the smallest gap that fits, or else grows."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []
        """The start and end of each, in order."""
        self._ends: dict[int, int] = {}

    def take(self, byte_count: int) -> int:
        length = -(-byte_count // _CACHE_LINE) * _CACHE_LINE
        if fitting := [(end - start, start, end) for start, end in self._gaps if end - start >= length]:
            _, start, end = min(fitting)
            at = bisect.bisect_left(self._gaps, (start, end))
            self._gaps[at : at + 1] = [(start + length, end)] if end - start > length else []
        else:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
            self.size = start + length
        self._ends[start] = start + length
        return start

    def give_back(self, start: int) -> None:
        end, at = self._ends.pop(start), bisect.bisect_left(self._gaps, (start, start))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            self._gaps[at - 1] = (self._gaps[at - 1][0], end)
        else:
            self._gaps.insert(at, (start, end))


class Memory:
    """The buffers' places. One takes that of a dead one if it can, so weights are updated where they are.

    A buffer without a place lives only in a MAP's tile.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        given: Sequence[Buffer],
        donated: dict[Buffer, Shape],
        results: dict[Buffer, Shape],
    ) -> None:
        self.places = {buffer: Place(slot) for slot, buffer in enumerate(given, FIRST_ARRAY)}
        self.new: list[Buffer] = []
        """The results that need an array of their own."""
        self.arenas = {SHARED: Arena(), PRIVATE: Arena()}
        self._first_new, self._shapes, self._results = FIRST_ARRAY + len(given), donated | results, results
        self._free_arrays: dict[object, list[Place]] = collections.defaultdict(list)
        self._last_use: dict[Buffer, tuple[Block, Instruction]] = {
            block.home_of(buffer): (block, instruction)
            for block in blocks
            for instruction in block.instructions
            for buffer in instruction.buffers
        }
        for block in blocks:
            self._place_all(block)

    def _place_all(self, block: Block) -> None:
        stacks = dict.fromkeys(row.stack for row in block.rows.values())
        for stack in stacks:  # before the body's own buffers, whose places are used again in every step
            if stack not in self.places:
                self._allocate(stack, SHARED, stack.byte_count)
        made_here: set[Buffer] = set()
        # Another repeat may still need what is dead in this one, so it stays until the block ends.
        lingering: list[Buffer] = []
        for instruction in block.instructions:
            buffers = dict.fromkeys(map(block.home_of, instruction.buffers))
            dying = [each for each in buffers if self._last_use[each][1] is instruction and each not in self._results]
            for buffer in buffers:
                if buffer in self.places or (instruction.steps and buffer in dying):
                    continue
                if self._last_use[buffer][0] is block and buffer not in self._results:
                    made_here.add(buffer)
                self._place(buffer, block, instruction, dying, lingering, made_here)
            for buffer in filter(self.places.__contains__, dying):
                if block.repeats == 1 or buffer in made_here:
                    self._release(buffer)
                else:
                    lingering.append(buffer)
        for buffer in lingering:
            self._release(buffer)

    def _place(
        self,
        buffer: Buffer,
        block: Block,
        instruction: Instruction,
        dying: list[Buffer],
        lingering: list[Buffer],
        made_here: set[Buffer],
    ) -> None:
        is_loop = block.repeats > 1 and not block.cuts
        slot = PRIVATE if buffer in made_here and block.cuts else SHARED
        for dead in (dying, lingering):
            for old in dead:
                if old not in self.places or not self._is_like(old, buffer, slot):
                    continue
                if is_loop and old not in made_here:
                    continue
                if dead is dying and not _may_overwrite(instruction, old, buffer):
                    continue
                if not block.cuts or keeps_to_its_band(old, block):
                    dead.remove(old)
                    self.places[buffer] = self.places[old]
                    return
        self._allocate(buffer, slot, buffer.byte_count // block.repeats if slot == PRIVATE else buffer.byte_count)

    def _allocate(self, buffer: Buffer, slot: int, byte_count: int) -> None:
        if buffer not in self._results:
            self.places[buffer] = Place(slot, self.arenas[slot].take(byte_count))
        elif free := self._free_arrays[buffer.dtype, self._shapes[buffer]]:
            self.places[buffer] = free.pop()
        else:
            self.places[buffer] = Place(self._first_new + len(self.new))
            self.new.append(buffer)

    def _is_like(self, old: Buffer, new: Buffer, slot: int) -> bool:
        """Whether `new`, which unless it is a result belongs in `slot`, fits the place of `old`."""
        if new in self._results:
            return (old.dtype, self._shapes.get(old)) == (new.dtype, self._shapes[new])
        return self.places[old].slot == slot and old.byte_count == new.byte_count

    def _release(self, buffer: Buffer) -> None:
        slot, offset = place = self.places[buffer]
        if slot in self.arenas:
            self.arenas[slot].give_back(offset)
        elif buffer in self._shapes:
            self._free_arrays[buffer.dtype, self._shapes[buffer]].append(place)


def _may_overwrite(instruction: Instruction, old: Buffer, new: Buffer) -> bool:
    """Only item by item, and only once every step that reads the old item has run."""
    if instruction.kind != Kind.MAP or old.size != new.size:
        return False
    if not all(operand.is_whole for operand in instruction.operands if operand.buffer in (old, new)):
        return False
    written = next(at for at, step in enumerate(instruction.steps) if step.result.buffer is new)
    return not any(operand.buffer is old for step in instruction.steps[written + 1 :] for operand in step.inputs)
