"""Joins elementwise steps into instructions that pass over memory once.

A step waits until something needs its result. It then runs together with all the waiting steps that
feed it item by item, and those that nothing needs never run.
"""

from collections.abc import Collection, Iterable, Sequence

from fl_client.runtime.native.instructions import (
    MAX_OPERANDS,
    MAX_TILE,
    Block,
    Buffer,
    Instruction,
    Kind,
    Operand,
    Step,
)
from fl_client.runtime.native.recorder import Entry

_MAX_STEPS = 24
_LANES = 16
_USUAL_TILE = 512


def fuse(record: Sequence[Entry], results: Collection[Buffer], *, joins: bool) -> list[Instruction | Block]:
    scheduler = _Scheduler(record, _MAX_STEPS if joins else 1)
    due: list[Buffer] = []
    for item in record:
        if isinstance(item, Step) and item.result.is_whole and item.result.buffer not in scheduler.started:
            scheduler.waiting[item.result.buffer] = item
            scheduler.started.add(item.result.buffer)
            if item.result.buffer in results:
                due.append(item.result.buffer)
        else:
            # A result does not wait, so that a gradient is applied, and freed, as soon as it exists. The last goes
            # first: it takes along the other results that it reads, such as an optimizer's moments.
            scheduler.complete(reversed(due))
            due.clear()
            scheduler.issue(item)
    scheduler.complete(reversed(due))
    return scheduler.instructions


class _Scheduler:
    def __init__(self, record: Sequence[Entry], max_steps: int) -> None:
        self.instructions: list[Instruction | Block] = []
        self.waiting: dict[Buffer, Step] = {}
        self.started: set[Buffer] = set()
        self._positions = {item: position for position, item in enumerate(record)}
        self._max_steps = max_steps

    def issue(self, item: Entry) -> None:
        if not isinstance(item, Step):
            self.complete(item.buffers)
            self.started.update(item.buffers)
            self.instructions.append(item)
        else:
            self.complete([item.result.buffer])
            self.started.add(item.result.buffer)
            self._issue_steps(item)

    def complete(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self.waiting:
                self._issue_steps(self.waiting[buffer])

    def _issue_steps(self, last: Step) -> None:
        """Issues a step and those that feed it, without recursion, since chains can be thousands of steps long."""
        stack = [last]
        while stack:
            if stack[-1] is not last and stack[-1].result.buffer not in self.waiting:
                stack.pop()
                continue
            chain, first_needed = self._chain(stack[-1])
            if first_needed:
                stack.append(first_needed)
                continue
            stack.pop()
            for step in chain:
                self.waiting.pop(step.result.buffer, None)
            self.instructions.append(_instruction(sorted(chain, key=self._positions.__getitem__)))

    def _chain(self, last: Step) -> tuple[list[Step], Step | None]:
        """The steps to run with `last`, or else one that must run before them."""
        chain, operands = [last], {last.result, *last.inputs}
        for step in chain:
            for operand in step.inputs:
                maker = self.waiting.get(operand.buffer)
                if maker is None or (operand.is_whole and maker in chain):
                    continue
                operands.update(maker.inputs)
                if not operand.is_whole or len(chain) == self._max_steps or len(operands) > MAX_OPERANDS:
                    return [], maker
                chain.append(maker)
        return chain, None


def _instruction(steps: Sequence[Step]) -> Instruction:
    operands = tuple(dict.fromkeys(operand for step in steps for operand in (*step.inputs, step.result)))
    nodes = tuple(dict.fromkeys(step.node for step in steps))
    return Instruction(Kind.MAP, _tile_length(operands), operands, nodes, tuple(steps))


def _tile_length(operands: Sequence[Operand]) -> int:
    """If a row such as a bias repeats: whole rows, so that it is loaded once, or a part, which is read in place."""
    usual = _USUAL_TILE if len(operands) <= MAX_OPERANDS // 2 else _USUAL_TILE // 2
    width = next((operand.width for operand in operands if operand.rows and operand.step), None)
    if width is None:
        return usual
    if width > usual:
        return next((length for length in range(min(width, MAX_TILE), usual // 2, -1) if width % length == 0), usual)
    lengths = range(usual // width * width, usual // 2, -width)
    return next((length for length in lengths if length % _LANES == 0), lengths.start)
