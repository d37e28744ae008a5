"""Follows a call node by node, and records what remains to be done for other arguments of the same shapes."""

from collections.abc import Sequence
from typing import Any

import attrs

from fl_client.common.tensors import HANDLE
from fl_client.runtime.checks import is_declared_as
from fl_client.runtime.compiler.passes.list_forwarding import ListForwarder
from fl_client.runtime.compiler.passes.stand_ins import Apply, stand_ins
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import KERNELS, has_effects
from fl_client.runtime.kernels.control import is_true

MAX_FOLDED_SIZE = 1 << 16
_INLINING_BUDGET = 40_000
"""Nodes to visit before loops and branches stop being inlined, which bounds the time to compile."""


class NeedsValuesError(Exception):
    """The trace cannot go on from stand-ins."""


@attrs.define
class Tracing:
    """What the tracers of a call, and of the loops in it, share."""

    apply: Apply
    disabled: frozenset[str]
    most_bytes: int
    may_guess: bool
    """Whether stand-ins will do for the results of heavy ops."""
    has_guessed: bool = False
    budget: int = _INLINING_BUDGET
    repeated: dict[Value, Traced] = attrs.Factory(dict)
    """The stacks whose rows are all one value."""


class Tracer:
    def __init__(self, tracing: Tracing) -> None:
        self.nodes: list[Node] = []
        self.tracing = tracing
        self._folds = "fold_constants" not in tracing.disabled
        self._inlines = "inline_control_flow" not in tracing.disabled
        self._lists = None if "forward_list_items" in tracing.disabled else ListForwarder(self.record)

    def inline(self, graph: Graph, arguments: Sequence[Traced]) -> list[Traced]:
        live = dict(zip(graph.inputs, arguments, strict=True))
        last_uses = graph.last_uses()

        def lookup(value: Value) -> Traced:
            return live.get(value) or Traced(value, value.constant)

        self.tracing.budget -= len(graph.nodes) + 1
        for index, node in enumerate(graph.nodes):
            live.update(zip(node.outputs, self.visit(node, list(map(lookup, node.inputs))), strict=True))
            for value in node.inputs:
                if last_uses[value] == index:
                    live.pop(value, None)
        return list(map(lookup, graph.outputs))

    def visit(self, node: Node, inputs: Sequence[Traced]) -> Sequence[Traced]:
        if self._inlines and self.tracing.budget > 0:
            if node.op == "If" and inputs[0].is_constant:
                branch = node.attributes["then_branch" if is_true(inputs[0].actual) else "else_branch"]
                if fits(branch, len(inputs) - 1, node.outputs):
                    return self.inline(branch, inputs[1:])
            if node.op == "While":
                return self.loop(node, inputs)
        if self._lists is None:
            return self.record(node, inputs)
        return self._lists.forward(node, inputs, self.record(node, inputs))

    def loop(self, node: Node, state: Sequence[Traced]) -> Sequence[Traced]:
        """Records a While as it is."""
        body, results = node.attributes["body"], self.record(node, state)
        # What the loop only passes along keeps its shape, and stays a constant if it is one.
        unchanged = [old is new for old, new in zip(body.inputs, body.outputs, strict=False)]
        return [old if same else new for old, new, same in zip(state, results, unchanged, strict=True)]

    def emit(self, like: Node, op: str, *inputs: Traced, **attributes: Any) -> Traced:
        """Visits a node of our own making, which errors and profiles name as they do `like`."""
        return self.visit(Node(op, (), (Value(),), attributes, like.origin), inputs)[0]

    def record(self, node: Node, inputs: Sequence[Traced]) -> list[Traced]:
        """Finds the node's results, and records it unless they are constants."""
        kernel = KERNELS[node.op]
        values_known = all(
            traced.is_constant or (index in kernel.shape_only_inputs and traced.has_known_tensor_shape)
            for index, traced in enumerate(inputs)
        )
        may_fold = self._folds and values_known and not kernel.stateful
        results = self._results(node, [traced.actual for traced in inputs], may_fold)
        if may_fold and all(result.size <= MAX_FOLDED_SIZE for result in results):
            return list(map(Traced.of_constant, results))

        shapes_known = all(traced.value.shape is not None for traced in inputs)
        deciding = kernel.inputs_that_decide_shapes(len(inputs))
        exact = deciding is not None and shapes_known and all(inputs[index].is_constant for index in deciding)
        outputs = [Value(result.dtype, result.shape if exact or result.dtype == HANDLE else None) for result in results]
        values = tuple(traced.value for traced in inputs)
        self.nodes.append(Node(node.op, values, tuple(outputs), node.attributes, node.origin))
        return [Traced(output, result) for output, result in zip(outputs, results, strict=True)]

    def _results(self, node: Node, arguments: Sequence[Any], must_be_real: bool) -> Sequence[Any]:
        tracing = self.tracing
        if tracing.may_guess and not must_be_real:
            if results := stand_ins(node, arguments, tracing.apply, tracing.most_bytes):
                tracing.has_guessed = True
                return results
            # On made-up values a loop might never end.
            if tracing.has_guessed and has_effects(node) and _has_loop(node):
                raise NeedsValuesError
        return tracing.apply(node, arguments)


def _has_loop(node: Node) -> bool:
    nested = (inner for callee in node.callees() for inner in callee.all_nodes())
    return any(each.op == "While" for each in (node, *nested))


def fits(graph: Graph, input_count: int, outputs: Sequence[Value]) -> bool:
    """Whether a call matches its function. A malformed one is left to its kernel, which reports it."""
    return len(graph.inputs) == input_count and agree(graph.outputs, outputs)


def agree(values: Sequence[Value], declared: Sequence[Value]) -> bool:
    return len(values) == len(declared) and all(
        is_declared_as(value.dtype, other.dtype) for value, other in zip(values, declared, strict=True)
    )
