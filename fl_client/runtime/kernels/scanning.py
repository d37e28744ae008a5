"""The loop that the compiler makes of a While with a constant number of steps."""

from typing import Any

import numpy as np

from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.registry import Function, computes


@computes("_Scan", takes=["body", "length", "carried", "stacked", "run"], returns_many=True)
def scan(*inputs: Any, body: Function, length: int, carried: int, stacked: int, run: RunContext) -> list[Any]:
    """The inputs are the first state, the stacks of which each step reads a row, and what every step reads.

    The body returns the next state, and then a row for each stack that the scan returns after its last state.
    """
    state, stacks, unchanged = inputs[:carried], inputs[carried : carried + stacked], inputs[carried + stacked :]
    rows = []
    for step in range(length):
        run.check_stop()
        results = body(*state, *(stack[step, ...] for stack in stacks), *unchanged)
        state = results[:carried]
        rows.append(results[carried:])
    return [*map(np.array, state), *map(np.stack, zip(*rows, strict=True))]
