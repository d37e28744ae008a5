"""Tensor lists in a scan. They vanish: their items become rows of stacks.

A step may push an item, pop one, or read and set one at an index that is known beforehand. The gradient of a read
adds a list with one item set. That is all that TensorFlow makes of a recurrent layer, and of its gradient.
"""

import enum
from collections.abc import Sequence

import attrs
import numpy as np

from fl_client.common.tensors import HANDLE, INT32, Tensor
from fl_client.runtime.compiler.passes.scan_body import CannotRollError, Ending, ScanBody
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.ir import Node, Value
from fl_client.runtime.kernels.lists import TensorList


class _Change(enum.Enum):
    PUSH = enum.auto()
    POP = enum.auto()
    SET = enum.auto()
    ADD = enum.auto()


@attrs.frozen(eq=False)
class _Reads:
    """What a step has taken from a list, which limits how it may change it."""

    indices: list[Tensor] = attrs.Factory(list)
    carried: list[Traced] = attrs.Factory(list)
    """The item at an index that is the same in every step."""
    measures: list[Node] = attrs.Factory(list)


@attrs.frozen(eq=False)
class _List:
    first: Traced
    """As it was before the loop."""
    reads: _Reads | None
    """None unless it is part of the loop's state."""
    change: _Change | None = None
    item: Traced | None = None
    indices: Tensor | None = None


def is_list(traced: Traced) -> bool:
    return isinstance(traced.actual, TensorList)


def _require(condition: object) -> None:
    if not condition:
        raise CannotRollError


class LoopLists:
    def __init__(self, body: ScanBody) -> None:
        self._body, self._outer = body, body.outer
        self._lists: dict[Value, _List] = {}

    def enter(self, first: Traced) -> Traced:
        return self._traced(_List(first, _Reads()))

    def visit(self, node: Node, inputs: Sequence[Traced]) -> Sequence[Traced]:
        if node.op == "AddN":
            return [self._add(*sorted(map(self._list, inputs), key=lambda each: each.change is not None))]
        source, body = self._list(inputs[0]), self._body
        _require(source.change is None)
        if node.op in ("TensorListLength", "TensorListElementShape") and source.reads:
            source.reads.measures.append(node)
            return self._outer.visit(node, [source.first])
        if node.op == "TensorListPushBack":
            return [self._traced(attrs.evolve(source, change=_Change.PUSH, item=inputs[1]))]
        if node.op == "TensorListPopBack":
            _require(self._length(source.first) == body.length)
            item = body.row_of(self._take(self._stack(source.first, inputs[1]), np.arange(body.length)[::-1]))
            return [self._traced(attrs.evolve(source, change=_Change.POP)), item]
        _require(node.op in ("TensorListGetItem", "TensorListSetItem"))
        indices = body.sequence_of(inputs[1])
        if indices is None or indices.min() < 0 or indices.max() >= self._length(source.first):
            raise CannotRollError
        if node.op == "TensorListSetItem":
            return [self._traced(attrs.evolve(source, change=_Change.SET, item=inputs[2], indices=indices))]
        return [self._get(node, source, indices, inputs)]

    def leave(self, entered: Traced, result: Traced) -> Ending:
        """The list after the last step."""
        final, body = self._list(result), self._body
        first, reads = final.first, self._list(entered).reads
        if reads is None or final.reads is not reads:
            raise CannotRollError
        if final.change is None:
            for item in reads.carried:
                body.hand_on(item, item)
            return lambda: first
        _require(all(final.indices is not None and np.array_equal(each, final.indices) for each in reads.indices))
        if final.change in (_Change.PUSH, _Change.POP):
            _require(not reads.measures)
        if final.item is None:
            return lambda: self._outer.emit(body.node, "TensorListResize", first, Traced.of_constant(0, INT32))
        _require(final.item.value.dtype == first.actual.element_dtype)
        if final.indices is not None and (final.indices == final.indices[0]).all():
            _require(final.change is _Change.SET)
            return self._leave_one_item(first, reads, final.item, final.indices[0])
        return self._leave_all_items(final, final.item)

    def _leave_one_item(self, first: Traced, reads: _Reads, item: Traced, index: int) -> Ending:
        body, emit = self._body, self._outer.emit
        _require(item.has_known_tensor_shape)
        states = reads.carried or [body.carry(Traced.of_constant(np.zeros_like(item.actual)))]
        last, *_ = [body.hand_on(state, item) for state in states]
        return lambda: emit(body.node, "TensorListSetItem", first, Traced.of_constant(index, INT32), last())

    def _leave_all_items(self, final: _List, item: Traced) -> Ending:
        body, first, emit = self._body, final.first, self._outer.emit
        order = np.arange(body.length) if final.indices is None else np.argsort(final.indices)
        if final.indices is None:
            _require(self._length(first) == 0)
        else:
            _require(np.array_equal(final.indices[order], np.arange(self._length(first))))
        rows = body.stack_of(item)
        before = (
            self._stack(first, Traced.of_constant(item.actual.shape, INT32)) if final.change is _Change.ADD else None
        )
        _require(before is None or before.actual.shape[1:] == item.actual.shape)
        declared = first.actual.element_shape
        element_shape = Traced.of_constant(-1 if declared is None else declared, INT32)

        def ending() -> Traced:
            stack = self._take(rows(), order)
            stack = emit(body.node, "Add", before, stack) if before else stack
            return emit(body.node, "TensorListFromTensor", stack, element_shape)

        return ending

    def _get(self, node: Node, source: _List, indices: Tensor, inputs: Sequence[Traced]) -> Traced:
        if source.reads is None:
            return self._body.row_of(self._take(self._stack(source.first, inputs[2]), indices))
        source.reads.indices.append(indices)
        if not inputs[1].is_constant:
            _require(len(np.unique(indices)) == len(indices))  # so no step reads what another has set
            return self._body.row_of(self._take(self._stack(source.first, inputs[2]), indices))
        _require(inputs[2].is_constant)
        source.reads.carried.append(self._body.carry(self._outer.visit(node, [source.first, *inputs[1:]])[0]))
        return source.reads.carried[-1]

    def _add(self, *terms: _List) -> Traced:
        _require(len(terms) == 2)
        total, one = terms
        _require(total.change is None and one.change is _Change.SET and one.reads is None)
        _require(one.first.is_constant and all(item is None for item in one.first.actual.items))
        _require(self._length(total.first) == self._length(one.first))
        return self._traced(attrs.evolve(total, change=_Change.ADD, item=one.item, indices=one.indices))

    def _traced(self, state: _List) -> Traced:
        value = Value(HANDLE, ())
        self._lists[value] = state
        self._body.varying.add(value)
        return Traced(value, state.first.actual)

    def _list(self, traced: Traced) -> _List:
        _require(is_list(traced))
        return self._lists.get(traced.value) or _List(traced, None)

    def _length(self, outside: Traced) -> int:
        length = self._outer.emit(self._body.node, "TensorListLength", outside)
        _require(length.is_constant)
        return int(length.actual)

    def _stack(self, outside: Traced, shape_hint: Traced) -> Traced:
        _require(shape_hint.is_constant)
        return self._outer.emit(self._body.node, "TensorListStack", outside, shape_hint)

    def _take(self, stack: Traced, indices: Tensor) -> Traced:
        """The stack's rows in this order."""
        _require(stack.has_known_tensor_shape)
        if stack.value in self._body.tracing.repeated or np.array_equal(indices, np.arange(len(stack.actual))):
            return stack
        if np.array_equal(indices[::-1], np.arange(len(stack.actual))):
            return self._outer.emit(self._body.node, "ReverseV2", stack, Traced.of_constant([0], INT32))
        axis = Traced.of_constant(0, INT32)
        return self._outer.emit(self._body.node, "GatherV2", stack, Traced.of_constant(indices), axis)
