"""Turns a While with a constant number of steps into a scan, whose body is traced once for all of them.

In a scan every value is carried from step to step, a row of a stack, or the same in every step. A counter is a
row of a constant stack. A tensor list is a stack too, as long as each step treats it in one of the ways in
`loop_lists`. Anything else leaves the loop as it was.
"""

import functools
from collections.abc import Sequence

import numpy as np

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import HANDLE
from fl_client.runtime.compiler.passes.loop_lists import LoopLists, is_list
from fl_client.runtime.compiler.passes.scan_body import CannotRollError, Ending, ScanBody
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.compiler.passes.tracer import MAX_FOLDED_SIZE, NeedsValuesError, Tracer
from fl_client.runtime.ir import Graph, Node, Value

_FEWEST_STEPS = 4


def roll(outer: Tracer, loop: Node, state: Sequence[Traced]) -> list[Traced] | None:
    """The loop's results. What a failed attempt has recorded is dead code."""
    try:
        increments = _increments(loop.attributes["body"], state)
        length = _length(outer, loop, state, increments)
        return _as_scan(outer, loop, state, increments, length) if length >= _FEWEST_STEPS else None
    except (CannotRollError, NeedsValuesError, ComputationError):
        return None


def _increments(body: Graph, state: Sequence[Traced]) -> dict[int, int]:
    """What each step adds to each counter. What it only passes along has 0."""
    producers = {node.outputs[0]: node for node in body.nodes if node.outputs}

    def source(value: Value) -> Value:
        while value in producers and producers[value].op == "Identity":
            value = producers[value].inputs[0]
        return value

    increments = {}
    for position, (old, new, first) in enumerate(zip(body.inputs, map(source, body.outputs), state, strict=True)):
        if new is old:
            increments[position] = 0
        elif first.is_constant and first.value.shape == () and first.actual.dtype.kind == "i" and new in producers:
            node = producers[new]
            step = source(node.inputs[-1]).constant if node.op == "Add" and source(node.inputs[0]) is old else None
            if step is not None and (step.shape, step.dtype) == ((), first.actual.dtype):
                increments[position] = step.item()
    return increments


def _counted(first: Traced, increment: int, steps: int) -> Traced:
    return Traced.of_constant(first.actual + np.arange(steps, dtype=first.actual.dtype) * increment)


def _after(first: Traced, increment: int, steps: int) -> Traced:
    return Traced.of_constant(_counted(first, increment, steps + 1).actual[-1]) if increment else first


def _arguments(body: ScanBody, lists: LoopLists, state: Sequence[Traced], increments: dict[int, int]) -> list[Traced]:
    arguments = []
    for position, first in enumerate(state):
        if position in increments:
            increment = increments[position]
            arguments.append(body.row_of(_counted(first, increment, body.length)) if increment else first)
        else:
            arguments.append(lists.enter(first) if is_list(first) else body.carry(first))
    return arguments


def _length(outer: Tracer, loop: Node, state: Sequence[Traced], increments: dict[int, int]) -> int:
    """Finds the condition for very many steps at once."""
    body = ScanBody(outer, loop, MAX_FOLDED_SIZE)
    (go_on,) = body.inline(loop.attributes["cond"], _arguments(body, LoopLists(body), state, increments))
    answers = body.sequence_of(go_on)
    if answers is None or answers.all():
        raise CannotRollError
    return int(np.argmin(answers != 0))


def _as_scan(
    outer: Tracer, loop: Node, state: Sequence[Traced], increments: dict[int, int], length: int
) -> list[Traced]:
    body = ScanBody(outer, loop, length)
    lists = body.lists = LoopLists(body)
    arguments = _arguments(body, lists, state, increments)
    results = body.inline(loop.attributes["body"], arguments)
    endings: list[Ending] = []
    for position, (first, old, new) in enumerate(zip(state, arguments, results, strict=True)):
        if position in increments:
            endings.append(functools.partial(_after, first, increments[position], length))
        elif first.value.dtype == HANDLE:
            endings.append(lists.leave(old, new))
        else:
            endings.append(body.hand_on(old, new))
    body.finish()
    return [ending() for ending in endings]
