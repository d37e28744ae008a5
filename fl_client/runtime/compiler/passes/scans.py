"""Moves work out of scans: one product for all the steps is far faster than a thin one in each."""

import collections
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from fl_client.common.tensors import Shape
from fl_client.runtime.compiler.passes.op_kinds import ELEMENTWISE, size_of
from fl_client.runtime.compiler.passes.rewriting import shape_of
from fl_client.runtime.compiler.passes.scan_parts import Scan
from fl_client.runtime.ir import Graph, Node, Value, constant

OPTIMIZATIONS = ("multiply_before_scan", "multiply_after_scan", "sum_after_scan")
_MOST_STACKED_ITEMS = 1 << 25


def batch_across_steps(graph: Graph, simplify: Callable[[Graph], Graph], disabled: frozenset[str]) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op != "_Scan":
            nodes.append(node)
            continue
        mover = _Mover(with_body(node, simplify(node.attributes["body"])))
        mover.hoist_what_never_changes()
        for name in OPTIMIZATIONS:
            if name not in disabled:
                getattr(mover, name)()
        nodes += [*mover.before, mover.scan.node(), *mover.after]
    return graph.with_nodes(nodes)


def with_body(node: Node, body: Graph) -> Node:
    return attrs.evolve(node, attributes={**node.attributes, "body": body})


class _Mover:
    def __init__(self, node: Node) -> None:
        self.scan = Scan.of(node)
        self.before: list[Node] = []
        self.after: list[Node] = []
        self._producers = {value: each for each in self.scan.nodes for value in each.outputs}

    def hoist_what_never_changes(self) -> None:
        scan = self.scan
        for node in list(scan.nodes):
            if all(map(self._is_unchanged, node.inputs)):
                outputs = tuple(Value(value.dtype, value.shape) for value in node.outputs)
                self.before.append(attrs.evolve(node, inputs=tuple(map(self._outside, node.inputs)), outputs=outputs))
                scan.unchanged |= dict(zip(node.outputs, outputs, strict=True))
                scan.nodes.remove(node)

    def multiply_before_scan(self) -> None:
        """A recurrent layer multiplies each step's input by the same weights."""
        for node in list(self.scan.nodes):
            if self._is_product_with_weights(node) and (rows := self._stack_beforehand(node.inputs[0])):
                self.scan.stacks[node.outputs[0]] = self._product_for_all_steps(self.before, node, rows)
                self.scan.nodes.remove(node)

    def multiply_after_scan(self) -> None:
        """So does its gradient for the input, which no later step needs."""
        readers = self._readers()
        for stack, row in list(self.scan.written.items()):
            node = self._producers.get(row)
            if (
                node in self.scan.nodes
                and readers[row] == 1
                and self._is_product_with_weights(node)
                and self._fits(node.inputs[0])
            ):
                del self.scan.written[stack]
                total = self._product_for_all_steps(self.after, node, self._stack_afterwards(node.inputs[0]))
                self.after.append(Node("Identity", (total,), (stack,), {}, node.origin))

    def sum_after_scan(self) -> None:
        """The gradient of the weights is a sum over the steps, which they would otherwise each read and write."""
        readers = self._readers()
        for state, (first, following, last) in list(self.scan.carried.items()):
            add = self._producers.get(following)
            if (
                add is None
                or add.op != "Add"
                or state not in add.inputs
                or (readers[state], readers[following]) != (1, 1)
            ):
                continue
            term = add.inputs[1] if add.inputs[0] is state else add.inputs[0]
            if term.shape == state.shape and readers[term] == 1 and (total := self._sum_of_all_steps(term)):
                del self.scan.carried[state]
                self.scan.nodes.remove(add)
                self.after.append(Node("Add", (first, total), (last,), {}, add.origin))

    def _sum_of_all_steps(self, term: Value) -> Value | None:
        node = self._producers.get(term)
        if node is None or node not in self.scan.nodes or np.dtype(term.dtype).kind != "f":
            return None
        if node.op == "Sum" and self._fits(node.inputs[0]):
            axes = np.append(0, node.inputs[1].constant.ravel() % len(shape_of(node.inputs[0])) + 1)
            stack = self._stack_afterwards(node.inputs[0])
            kept = tuple(size for at, size in enumerate(shape_of(stack)) if at not in axes)
            return self._reshape(
                self.after, node, _emit(self.after, node, "Sum", [stack, constant(axes)], kept), shape_of(term)
            )
        if node.op != "_Product" or len(shape_of(term)) != 2:
            return None
        turned, right = self._producers.get(node.inputs[0]), node.inputs[1]
        if turned is None or turned.op != "Transpose" or not (self._fits(turned.inputs[0]) and self._fits(right)):
            return None
        left, right = (
            self._all_rows(self.after, node, self._stack_afterwards(each)) for each in (turned.inputs[0], right)
        )
        left = _emit(self.after, node, "Transpose", [left, constant([1, 0], np.int64)], shape_of(left)[::-1])
        return _emit(self.after, node, "_Product", [left, right], shape_of(term))

    def _stack_beforehand(self, row: Value, depth: int = 4) -> Value | None:
        """The stack of `row`, if it follows from the rows of other stacks item by item, as after dropout."""
        if row in self.scan.stacks:
            return self.scan.stacks[row]
        node = self._producers.get(row)
        if node is None or node.op not in ELEMENTWISE or not depth or not self._fits(row):
            return None
        inputs = []
        for value in node.inputs:
            if self._is_unchanged(value):
                inputs.append(self._outside(value))
            elif value.shape == row.shape and (stack := self._stack_beforehand(value, depth - 1)):
                inputs.append(stack)
            else:
                return None
        output = Value(row.dtype, (self.scan.length, *shape_of(row)))
        self.before.append(attrs.evolve(node, inputs=tuple(inputs), outputs=(output,)))
        return output

    def _stack_afterwards(self, row: Value) -> Value:
        if row in self.scan.stacks:
            return self.scan.stacks[row]
        stack = next((stack for stack, each in self.scan.written.items() if each is row), None)
        stack = stack or Value(row.dtype, (self.scan.length, *shape_of(row)))
        self.scan.written[stack] = row
        return stack

    def _product_for_all_steps(self, nodes: list[Node], product: Node, rows: Value) -> Value:
        left, shape = self._all_rows(nodes, product, rows), shape_of(product.outputs[0])
        result = _emit(
            nodes, product, "_Product", [left, self._outside(product.inputs[1])], (shape_of(left)[0], shape[1])
        )
        return self._reshape(nodes, product, result, (self.scan.length, *shape))

    def _all_rows(self, nodes: list[Node], like: Node, stack: Value) -> Value:
        steps, rows, width = shape_of(stack)
        return self._reshape(nodes, like, stack, (steps * rows, width))

    def _reshape(self, nodes: list[Node], like: Node, value: Value, shape: Shape) -> Value:
        return _emit(nodes, like, "Reshape", [value, constant(shape, np.int64)], shape)

    def _is_product_with_weights(self, node: Node) -> bool:
        is_matrix = node.op == "_Product" and len(shape_of(node.outputs[0])) == 2
        return is_matrix and self._is_unchanged(node.inputs[1]) and self._fits(node.outputs[0])

    def _fits(self, row: Value) -> bool:
        return not self._is_unchanged(row) and 0 < size_of(row) * self.scan.length <= _MOST_STACKED_ITEMS

    def _is_unchanged(self, value: Value) -> bool:
        return value.constant is not None or value in self.scan.unchanged

    def _outside(self, unchanged: Value) -> Value:
        return self.scan.unchanged.get(unchanged, unchanged)

    def _readers(self) -> collections.Counter[Value]:
        return collections.Counter([*(value for node in self.scan.nodes for value in node.inputs), *self.scan.outputs])


def _emit(nodes: list[Node], like: Node, op: str, inputs: Sequence[Value], shape: Shape) -> Value:
    nodes.append(Node(op, tuple(inputs), (Value(inputs[0].dtype, shape),), {}, like.origin))
    return nodes[-1].outputs[0]
