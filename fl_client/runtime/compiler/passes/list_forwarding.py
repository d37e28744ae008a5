"""Lets a trace read a tensor list's items straight from the nodes that made them.

An RNN's gradient keeps every step's activations and shapes in lists. The tracer still records
each list op; once all reads are forwarded, they are dead code.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.ir import Node, Value
from fl_client.runtime.kernels.lists import TensorList

Items: TypeAlias = tuple[Traced | None, ...]
"""None is an item that was never set."""


class ListForwarder:
    def __init__(self, record: Callable[[Node, Sequence[Traced]], list[Traced]]) -> None:
        self._record = record
        self._items: dict[Value, Items] = {}
        """Lists whose length and element shape are the same in every call."""
        self._stacks: dict[Value, Traced] = {}
        """Lists that are the rows of a tensor. They are taken apart only if an item is read."""

    def forward(self, node: Node, inputs: Sequence[Traced], outputs: Sequence[Traced]) -> Sequence[Traced]:
        """The node's outputs, with reads of known items replaced by those items."""
        if not any(isinstance(traced.actual, TensorList) for traced in (*inputs[:1], *outputs[:1])):
            return outputs
        if all(traced.is_constant for traced in outputs):
            return outputs
        if node.op == "TensorListFromTensor":
            if inputs[0].value.shape is not None and inputs[1].is_constant:
                self._stacks[outputs[0].value] = inputs[0]
            return outputs
        if inputs and (stack := self._stacks.get(inputs[0].value)):
            if node.op in ("TensorListLength", "TensorListElementShape"):
                return [Traced.of_constant(outputs[0].actual)]
            if node.op == "TensorListStack" and stack.actual.size:
                return [stack]
            if node.op == "ZerosLike":
                self._stacks[outputs[0].value] = self._emit(node, "ZerosLike", [stack], 1)[0]
                return outputs
        items = self._items_of(node, inputs[0]) if inputs else None
        if items is None:
            return outputs
        if all(traced.is_constant for traced in inputs[1:]) and (read := self._read(node, items, inputs, outputs)):
            return read
        if (written := self._write(node, items, inputs)) is not None:
            self._items[outputs[0].value] = written
        return outputs

    def _items_of(self, reader: Node, traced: Traced) -> Items | None:
        if traced.value not in self._items and (stack := self._stacks.get(traced.value)):
            count = len(stack.actual)
            self._items[traced.value] = tuple(self._emit(reader, "Unpack", [stack], count, num=count, axis=0))
        if traced.is_constant and isinstance(traced.actual, TensorList):
            return tuple(None if item is None else Traced.of_constant(item) for item in traced.actual.items)
        return self._items.get(traced.value)

    def _read(
        self, node: Node, items: Items, inputs: Sequence[Traced], outputs: Sequence[Traced]
    ) -> Sequence[Traced] | None:
        if node.op in ("TensorListLength", "TensorListElementShape"):
            return [Traced.of_constant(outputs[0].actual)]
        if node.op == "TensorListGetItem":
            return [items[inputs[1].actual.item()] or _zeros_or_itself(outputs[0], items)]
        if node.op == "TensorListPopBack":
            self._items[outputs[0].value] = items[:-1]
            return [outputs[0], items[-1] or _zeros_or_itself(outputs[1], items)]
        if node.op == "TensorListStack" and items and all(items):
            return self._emit(node, "Pack", [item for item in items if item], 1, axis=0)
        return None

    def _write(self, node: Node, items: Items, inputs: Sequence[Traced]) -> Items | None:
        if node.op == "TensorListPushBack":
            return (*items, inputs[1])
        if node.op == "TensorListSetItem" and inputs[1].is_constant and (index := inputs[1].actual.item()) < len(items):
            return (*items[:index], inputs[2], *items[index + 1 :])
        if node.op == "ZerosLike":
            return tuple(item and self._emit(node, "ZerosLike", [item], 1)[0] for item in items)
        if node.op == "AddN":
            return self._sum(node, inputs)
        return None

    def _sum(self, node: Node, inputs: Sequence[Traced]) -> Items | None:
        operands = [items for each in inputs if (items := self._items_of(node, each)) is not None]
        if len(operands) != len(inputs):
            return None
        sums: list[Traced | None] = []
        for column in zip(*operands, strict=True):
            terms = [item for item in column if item]
            sums.append(self._emit(node, "AddN", terms, 1)[0] if len(terms) > 1 else next(iter(terms), None))
        return tuple(sums)

    def _emit(
        self, like: Node, op: str, inputs: Sequence[Traced], output_count: int, **attributes: Any
    ) -> list[Traced]:
        return self._record(Node(op, (), (Value(),) * output_count, attributes, like.origin), inputs)


def _zeros_or_itself(unset_item: Traced, items: Items) -> Traced:
    """An item that was never set reads as zeros, whose shape may come from the other items."""
    if all(item is None or item.value.shape is not None for item in items):
        return Traced.of_constant(unset_item.actual)
    return unset_item
