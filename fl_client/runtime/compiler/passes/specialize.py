"""Specialises a function on the shapes of its arguments, by tracing one call.

A result that follows from constants and shapes alone becomes a constant; the other nodes are recorded with the
shapes that they gave. Branches whose conditions turn out constant are inlined. A loop with a constant number of steps
becomes a scan or, if it is short and cannot, is unrolled.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from fl_client.common.errors import ComputationError
from fl_client.runtime.compiler.passes.rolling import roll
from fl_client.runtime.compiler.passes.stand_ins import Apply
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.compiler.passes.tracer import NeedsValuesError, Tracer, Tracing, agree, fits
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import has_effects
from fl_client.runtime.kernels.control import is_true

_MOST_UNROLLED_STEPS = 32


def trace(
    graph: Graph, arguments: Sequence[Any], apply: Apply, disabled: frozenset[str], most_bytes: int
) -> tuple[Graph, list[Any]]:
    """Calls `graph`. Returns what remains to be done for other arguments of these shapes, and the results."""
    return _trace(graph, arguments, Tracing(apply, disabled, most_bytes, may_guess=False))


def trace_shapes(
    graph: Graph, arguments: Sequence[Any], apply: Apply, disabled: frozenset[str], most_bytes: int
) -> Graph:
    """Like `trace`, for a function without effects whose results are not wanted. It leaves out the heavy work."""
    tracing = Tracing(apply, disabled, most_bytes, may_guess="trace_with_stand_ins" not in disabled)
    try:
        return _trace(graph, arguments, tracing)[0]
    except (NeedsValuesError, ComputationError):
        if not tracing.has_guessed:
            raise
    return trace(graph, arguments, apply, disabled, most_bytes)[0]


def _trace(graph: Graph, arguments: Sequence[Any], tracing: Tracing) -> tuple[Graph, list[Any]]:
    tracer = _LoopTracer(tracing)
    inputs = [Traced(Value(argument.dtype, argument.shape), argument) for argument in arguments]
    outputs = tracer.inline(graph, inputs)
    residual = attrs.evolve(
        graph,
        inputs=tuple(traced.value for traced in inputs),
        nodes=tuple(tracer.nodes),
        outputs=tuple(traced.value for traced in outputs),
    )
    return residual, [traced.actual for traced in outputs]


class _LoopTracer(Tracer):
    def loop(self, node: Node, state: Sequence[Traced]) -> Sequence[Traced]:
        cond, body = node.attributes["cond"], node.attributes["body"]
        ends_as_declared = fits(body, len(state), node.outputs) and agree([each.value for each in state], node.outputs)
        if ends_as_declared and fits(cond, len(state), [Value()]) and not any(map(has_effects, cond.nodes)):
            if "roll_loops" not in self.tracing.disabled and (results := roll(self, node, state)):
                return results
            for _ in range(_MOST_UNROLLED_STEPS + 1):
                (go_on,) = self.inline(cond, state)
                if not go_on.is_constant or self.tracing.budget <= 0:
                    break
                if not is_true(go_on.actual):
                    return state
                state = self.inline(body, state)
        return super().loop(node, state)
