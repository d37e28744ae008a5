"""Traces one step of a loop for all of them, and records the scan."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from fl_client.common.tensors import HANDLE, INT64, Tensor
from fl_client.runtime.compiler.passes.op_kinds import ELEMENTWISE
from fl_client.runtime.compiler.passes.stand_ins import stand_in
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.compiler.passes.tracer import Tracer
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import has_effects

Ending: TypeAlias = Callable[[], Traced]
"""Gives a result of the loop, once the scan is recorded."""


class CannotRollError(Exception):
    """The loop does something that a scan cannot."""


class Lists(Protocol):
    def visit(self, node: Node, inputs: Sequence[Traced]) -> Sequence[Traced]: ...


class ScanBody(Tracer):
    """What is the same in every step goes to the outer tracer instead, and so runs once."""

    def __init__(self, outer: Tracer, loop: Node, length: int) -> None:
        super().__init__(outer.tracing)
        self.outer, self.length, self.node = outer, length, loop
        self.lists: Lists | None = None
        self.varying: set[Value] = set()
        self._firsts: dict[Value, Traced] = {}
        self._nexts: dict[Value, Value] = {}
        self._stacks: dict[Value, Traced] = {}
        """The stack that each row is read from."""
        self._written: dict[Value, None] = {}
        self._outside: dict[Value, Traced] = {}
        self._lasts: dict[Value, Traced] = {}
        self._stacked: dict[Value, Traced] = {}

    def visit(self, node: Node, inputs: Sequence[Traced]) -> Sequence[Traced]:
        if node.op == "Identity":
            return inputs
        if node.op == "If" and inputs[0].is_constant:
            return super().visit(node, inputs)
        if has_effects(node):
            raise CannotRollError
        if self.varying.isdisjoint(each.value for each in inputs):
            return self.outer.visit(node, inputs)
        if any(each.value.dtype == HANDLE for each in inputs):
            if self.lists is None:
                raise CannotRollError
            return self.lists.visit(node, inputs)
        is_counting = all(self.sequence_of(each) is not None for each in inputs)
        if is_counting and node.op in ELEMENTWISE:
            return [self.row_of(self.outer.visit(node, [self._stacks.get(each.value, each) for each in inputs])[0])]
        return self.record(node, inputs)

    def record(self, node: Node, inputs: Sequence[Traced]) -> list[Traced]:
        if has_effects(node):
            raise CannotRollError
        outputs = super().record(node, inputs)
        for each in inputs:
            self._note(each)
        if not all(each.has_known_tensor_shape for each in outputs):
            raise CannotRollError
        self.varying.update(each.value for each in outputs if not each.is_constant)
        return outputs

    def sequence_of(self, scalar: Traced) -> Tensor | None:
        """Its value in each step, if that is known beforehand."""
        if not scalar.has_known_tensor_shape or scalar.value.shape != ():
            return None
        if scalar.is_constant:
            return np.broadcast_to(scalar.actual, self.length)
        stack = self._stacks.get(scalar.value)
        return stack.actual if stack and stack.is_constant else None

    def carry(self, first: Traced) -> Traced:
        """A value that each step gets from the one before it."""
        state = self._input(first.actual, first)
        self._firsts[state.value] = first
        return state

    def hand_on(self, state: Traced, following: Traced) -> Ending:
        if (following.value.dtype, following.value.shape) != (state.value.dtype, state.value.shape):
            raise CannotRollError
        self._nexts[state.value] = self._note(following)
        return lambda: self._lasts[state.value]

    def row_of(self, stack: Traced) -> Traced:
        """The row that each step reads."""
        if stack.value in self.tracing.repeated:
            return self.tracing.repeated[stack.value]
        if stack.actual.shape[:1] != (self.length,):
            raise CannotRollError
        if stack.is_constant and stack.actual.tobytes() == stack.actual[0, ...].tobytes() * self.length:
            return Traced.of_constant(stack.actual[0, ...])
        row = self._input(stack.actual[0, ...], stack)
        self._stacks[row.value] = stack
        return row

    def stack_of(self, row: Traced) -> Ending:
        """The stack of what `row` is in each step."""
        if not row.has_known_tensor_shape or row.actual.nbytes * self.length > self.tracing.most_bytes:
            raise CannotRollError
        if row.value in self._stacks:
            return lambda: self._stacks[row.value]
        if row.value in self.varying:
            self._written[row.value] = None
            return lambda: self._stacked[row.value]
        shape = Traced.of_constant((self.length, *row.actual.shape), INT64)
        stack = self.outer.emit(self.node, "BroadcastTo", row, shape)
        self.tracing.repeated[stack.value] = row
        return lambda: stack

    def finish(self) -> None:
        """Records the scan in the outer trace."""
        if self._nexts.keys() != self._firsts.keys():
            raise CannotRollError
        inputs = self._firsts | self._stacks | self._outside
        outputs = (*map(self._nexts.__getitem__, self._firsts), *self._written)
        body = Graph(self.node.attributes["body"].name, tuple(inputs), tuple(self.nodes), outputs)
        attributes = {"body": body, "length": self.length, "carried": len(self._firsts), "stacked": len(self._stacks)}
        results = (
            *(Value(state.dtype, state.shape) for state in self._firsts),
            *(Value(row.dtype, (self.length, *(row.shape or ()))) for row in self._written),
        )
        node = Node("_Scan", tuple(each.value for each in inputs.values()), results, attributes, self.node.origin)
        if self.tracing.may_guess:
            self.tracing.has_guessed = True
            actuals = [stand_in(value.shape or (), np.dtype(value.dtype)) for value in results]
        else:
            actuals = list(self.tracing.apply(node, [each.actual for each in inputs.values()]))
        self.outer.nodes.append(node)
        traced = list(map(Traced, results, actuals))
        self._lasts = dict(zip(self._firsts, traced, strict=False))
        self._stacked = dict(zip(self._written, traced[len(self._firsts) :], strict=True))

    def _input(self, actual: Tensor, source: Traced) -> Traced:
        if not source.has_known_tensor_shape or actual.dtype.kind not in "biuf":
            raise CannotRollError
        value = Value(actual.dtype, actual.shape)
        self.varying.add(value)
        return Traced(value, actual)

    def _note(self, used: Traced) -> Value:
        """Makes a value from outside the loop an input of the body."""
        if used.value not in self.varying and not used.is_constant:
            self._outside[used.value] = used
        return used.value
