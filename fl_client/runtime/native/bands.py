"""Gathers instructions into blocks that run band by band, so that what one writes is still in the cache for the next.

A band is the same share of every large buffer: a few images, or a few rows of logits. Each thread takes whole
bands through the block without waiting for the others, and a buffer that only the block uses is one band long.
The number of bands depends on the shapes alone, so the number of threads cannot change a sum.
"""

import collections
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import attrs

from fl_client.runtime.native.instructions import (
    ASSIGN,
    PRODUCTS,
    SUM,
    Axis,
    Block,
    Buffer,
    Instruction,
    Kind,
    Operand,
)

_BAND_BYTES = 1 << 15
_FEWEST_BANDS = 8
_LARGE_BYTES = _FEWEST_BANDS * _BAND_BYTES
_MOST_BANDS = 1024
_ROWS_FOR_EACH_PACKING = 96
"""A product packs its right operand again for each band."""
_ROWS_FOR_A_SMALL_OPERAND = 24
_INPUT_FOR_EACH_PARTIAL_SUM = 4
_MOST_POSTPONED = 32


class _Cut(NamedTuple):
    """How an instruction can be divided."""

    axis: Axis
    extent: int
    """The number of bands must divide this."""
    most: int
    """More bands than this would slow it down."""
    astray: frozenset[Buffer]
    """The buffers of which a band touches more than its own share."""


def outermost(operand: Operand, axis: Axis, kind: Kind) -> tuple[int, int] | None:
    """The size and stride of what is cut, or None if every band has the whole operand."""
    axes = getattr(operand, axis.value)
    if axes:
        return axes[0]
    return (operand.width, operand.step) if kind == Kind.MAP else None


def form_bands(items: Sequence[Instruction | Block], donated: Collection[Buffer]) -> list[Instruction | Block]:
    cuts = {item: _cut_of(item) for item in items if isinstance(item, Instruction)}
    done: list[Instruction | Block] = []
    pending = collections.deque(items)
    while pending:
        first = pending.popleft()
        group = _Group(donated)
        if isinstance(first, Block) or not group.admit(first, cuts[first]):
            done.append(first)
            continue
        postponed: list[Instruction] = []
        waiting = _Footprint(donated)
        while pending and len(postponed) < _MOST_POSTPONED and isinstance(item := pending[0], Instruction):
            pending.popleft()
            must_wait = waiting.must_precede(item)
            if not must_wait and group.admit(item, cuts[item]):
                continue
            if must_wait or group.footprint.must_precede(item) or _largest(item) >= _LARGE_BYTES:
                postponed.append(item)
                waiting.add(item)
            else:
                done.append(item)
        block, sums = group.close()
        done.append(block)
        pending.extendleft(reversed(postponed))
        done += sums
    return done


@attrs.define
class _Footprint:
    """What some instructions touch."""

    _donated: Collection[Buffer]
    used: set[Buffer] = attrs.Factory(set)
    written: set[Buffer] = attrs.Factory(set)

    def add(self, instruction: Instruction) -> None:
        self.used.update(instruction.buffers)
        self.written |= instruction.written

    def must_precede(self, later: Instruction) -> bool:
        """Readers of a weight keep their order too, so that its update stays the last and can overwrite it."""
        shared = self.used.intersection(later.buffers)
        return bool(shared) and (
            any(buffer in self.written or buffer in self._donated for buffer in shared)
            or not shared.isdisjoint(later.written)
        )


class _Group:
    def __init__(self, donated: Collection[Buffer]) -> None:
        self.footprint = _Footprint(donated)
        self._cuts: dict[Instruction, Axis] = {}
        self._astray: set[Buffer] = set()
        self._unfinished: set[Buffer] = set()
        self._extent, self._most, self._largest = 0, _MOST_BANDS, 0

    def admit(self, instruction: Instruction, cut: _Cut | None) -> bool:
        """Adds the instruction if it can run band by band with the others, and gains by it."""
        if cut is None:
            return False
        largest, buffers = _largest(instruction), instruction.buffers
        if largest < _LARGE_BYTES and self.footprint.written.isdisjoint(buffers):
            return False
        extent, most = math.gcd(self._extent, cut.extent), min(self._most, cut.most)
        if _band_count(extent, most, max(largest, self._largest)) < _FEWEST_BANDS:
            return False
        sums_bands = cut.axis is Axis.DEPTH
        written = instruction.written
        if not (
            self._unfinished.isdisjoint(buffers)
            and cut.astray.isdisjoint(self.footprint.written)
            and self._astray.isdisjoint(written)
            and (sums_bands or cut.astray.isdisjoint(written))
        ):
            return False
        self._extent, self._most, self._largest = extent, most, max(largest, self._largest)
        self._cuts[instruction] = cut.axis
        self._astray |= cut.astray
        self._unfinished |= written if sums_bands else set()
        self.footprint.add(instruction)
        return True

    def close(self) -> tuple[Instruction | Block, list[Instruction]]:
        """The block, and the instructions that add up its bands' partial sums."""
        if len(self._cuts) == 1 and not self._unfinished:
            return next(iter(self._cuts)), []
        count = _band_count(self._extent, self._most, self._largest)
        cuts: dict[Instruction, Axis] = {}
        sums = []
        for instruction, axis in self._cuts.items():
            if axis is Axis.DEPTH:
                partial, total = _with_partial_sums(instruction, count)
                cuts[partial] = axis
                sums.append(total)
            else:
                cuts[instruction] = axis
        return Block(list(cuts), count, cuts=cuts), sums


def _band_count(extent: int, most: int, largest_bytes: int) -> int:
    limit = min(extent, most, largest_bytes // _BAND_BYTES)
    return next((count for count in range(limit, 0, -1) if extent % count == 0), 1)


def _largest(instruction: Instruction) -> int:
    return max(operand.buffer.byte_count for operand in instruction.operands)


def _with_partial_sums(instruction: Instruction, count: int) -> tuple[Instruction, Instruction]:
    out, *inputs = instruction.operands
    size = out.buffer.size
    shares = Buffer(out.buffer.dtype, count * size)
    partial = attrs.evolve(instruction, operands=(out._replace(buffer=shares, depth=((count, size),)), *inputs))
    terms = Operand(shares, 0, (), (), ((count, size),), size, 1)
    variant = instruction.variant if instruction.kind == Kind.FOLD and instruction.variant != PRODUCTS else SUM
    return partial, Instruction(
        Kind.FOLD, variant, (Operand(out.buffer, 0, (), (), (), size, 1), terms, terms), instruction.nodes
    )


def _cut_of(instruction: Instruction) -> _Cut | None:
    kind, out = instruction.kind, instruction.operands[0]
    if kind in (Kind.GATHER, Kind.SCATTER):
        return None
    axis, most = Axis.BATCH if out.batch else Axis.ROWS, _MOST_BANDS
    if kind in (Kind.CONTRACT, Kind.FOLD) and _is_long_sum(instruction):
        axis, most = Axis.DEPTH, _largest(instruction) // (_INPUT_FOR_EACH_PARTIAL_SUM * out.buffer.byte_count)
    elif kind == Kind.CONTRACT and axis is Axis.ROWS:
        is_small = instruction.operands[2].buffer.byte_count <= _BAND_BYTES
        most = _length(out.rows) // (_ROWS_FOR_A_SMALL_OPERAND if is_small else _ROWS_FOR_EACH_PACKING)
    elif kind == Kind.ROUTE:
        axis = Axis.BATCH
    cut = [(operand, outermost(operand, axis, kind)) for operand in instruction.operands]
    extent = math.gcd(*(outer[0] for _, outer in cut if outer))
    if min(extent, most) < _FEWEST_BANDS:
        return None
    astray = (operand.buffer for operand, outer in cut if not (outer and _keeps_to_its_share(operand, *outer)))
    return _Cut(axis, extent, most, frozenset(astray))


def _is_long_sum(instruction: Instruction) -> bool:
    """Whether it sums over the rows of large inputs, as batch statistics and the gradients of filters do."""
    out, x, y = instruction.operands
    if out.batch or _length(out.rows) * out.width != out.buffer.size or not x.depth:
        return False
    if instruction.kind == Kind.CONTRACT and instruction.variant != ASSIGN:
        return False
    return _keeps_to_its_share(x, *x.depth[0]) and _keeps_to_its_share(y, *y.depth[0])


def _keeps_to_its_share(operand: Operand, size: int, stride: int) -> bool:
    """Whether the axis steps through the whole buffer, and all the other axes stay within one of its steps."""
    if size * stride != operand.buffer.size:
        return False
    reaches = [(count - 1) * step for count, step in (*operand.batch, *operand.rows, *operand.depth)]
    reaches.append((operand.width - 1) * operand.step)
    lowest = operand.offset + sum(reach for reach in reaches if reach < 0)
    return lowest >= 0 and lowest + sum(map(abs, reaches)) - (size - 1) * stride < stride


def _length(axes: Iterable[tuple[int, int]]) -> int:
    return math.prod(size for size, _ in axes)


def keeps_to_its_band(buffer: Buffer, block: Block) -> bool:
    """Whether each band of the block touches only its own share of the buffer."""
    for instruction, axis in block.cuts.items():
        for operand in instruction.operands:
            if operand.buffer is buffer:
                outer = outermost(operand, axis, instruction.kind)
                if not (outer and _keeps_to_its_share(operand, *outer)):
                    return False
    return True
