"""Specialises a function on the shapes of its arguments, by tracing one real call.

Each node is executed, so no op needs a shape function. A result that follows from constants and
shapes alone becomes a constant; the other nodes are recorded with the shapes they gave. Branches
and loops whose conditions turn out constant are inlined, which unrolls most RNNs.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from fl_client.common.tensors import HANDLE
from fl_client.runtime.checks import is_declared_as
from fl_client.runtime.compiler.passes.list_forwarding import ListForwarder
from fl_client.runtime.compiler.passes.traced import Traced
from fl_client.runtime.ir import Graph, Node, Value, constant
from fl_client.runtime.kernels import KERNELS, has_effects
from fl_client.runtime.kernels.control import is_true

Apply: TypeAlias = Callable[[Node, Sequence[Any]], Sequence[Any]]

_MAX_FOLDED_SIZE = 1 << 16
_UNROLL_BUDGET = 40_000
"""Nodes to visit before loops and branches stop being inlined, which bounds the time to compile."""


def trace(graph: Graph, arguments: Sequence[Any], apply: Apply, disabled: frozenset[str]) -> tuple[Graph, list[Any]]:
    """Calls `graph`. Returns what remains to be done for other arguments of these shapes, and the results."""
    tracer = _Tracer(apply, disabled)
    inputs = [Traced(Value(argument.dtype, argument.shape), argument) for argument in arguments]
    outputs = tracer.inline(graph, inputs)
    residual = attrs.evolve(
        graph,
        inputs=tuple(traced.value for traced in inputs),
        nodes=tuple(tracer.nodes),
        outputs=tuple(traced.value for traced in outputs),
    )
    return residual, [traced.actual for traced in outputs]


class _Tracer:
    def __init__(self, apply: Apply, disabled: frozenset[str]) -> None:
        self.nodes: list[Node] = []
        self._apply = apply
        self._folds = "fold_constants" not in disabled
        self._inlines = "inline_control_flow" not in disabled
        self._lists = None if "forward_list_items" in disabled else ListForwarder(self.record)
        self._budget = _UNROLL_BUDGET

    def inline(self, graph: Graph, arguments: Sequence[Traced]) -> list[Traced]:
        live = dict(zip(graph.inputs, arguments, strict=True))

        def lookup(value: Value) -> Traced:
            return live.get(value) or Traced(value, value.constant)

        self._budget -= len(graph.nodes) + 1
        for node in graph.nodes:
            live.update(zip(node.outputs, self._visit(node, list(map(lookup, node.inputs))), strict=True))
        return list(map(lookup, graph.outputs))

    def _visit(self, node: Node, inputs: list[Traced]) -> Sequence[Traced]:
        if self._inlines and self._budget > 0:
            if node.op == "If" and inputs[0].is_constant:
                branch = node.attributes["then_branch" if is_true(inputs[0].actual) else "else_branch"]
                if _fits(branch, len(inputs) - 1, node.outputs):
                    return self.inline(branch, inputs[1:])
            if node.op == "While":
                return self._unroll(node, inputs)
        outputs = self.record(node, inputs)
        return self._lists.forward(node, inputs, outputs) if self._lists else outputs

    def _unroll(self, node: Node, state: list[Traced]) -> Sequence[Traced]:
        cond, body = node.attributes["cond"], node.attributes["body"]
        values = [each.value for each in state]
        ends_as_declared = _fits(body, len(state), node.outputs) and _agree(values, node.outputs)
        if ends_as_declared and _fits(cond, len(state), [Value()]):
            while self._budget > 0 and not any(map(has_effects, cond.nodes)):
                (go_on,) = self.inline(cond, state)
                if not go_on.is_constant:
                    break
                if not is_true(go_on.actual):
                    return state
                state = self.inline(body, state)
        results = self.record(node, state)
        # What the loop only passes along keeps its shape, and stays a constant if it is one.
        unchanged = [old is new for old, new in zip(body.inputs, body.outputs, strict=False)]
        return [old if same else new for old, new, same in zip(state, results, unchanged, strict=True)]

    def record(self, node: Node, inputs: Sequence[Traced]) -> list[Traced]:
        """Executes `node`, and records it unless its results are constants."""
        kernel = KERNELS[node.op]
        results = self._apply(node, [traced.actual for traced in inputs])
        shapes_known = all(traced.value.shape is not None for traced in inputs)
        values_known = all(
            traced.is_constant or (index in kernel.shape_only_inputs and traced.has_known_tensor_shape)
            for index, traced in enumerate(inputs)
        )
        if self._folds and values_known and not has_effects(node) and all(map(_is_small, results)):
            return [Traced(value := constant(result), value.constant) for result in results]

        deciding = kernel.inputs_that_decide_shapes(len(inputs))
        exact = deciding is not None and shapes_known and all(inputs[index].is_constant for index in deciding)
        outputs = [Value(result.dtype, result.shape if exact or result.dtype == HANDLE else None) for result in results]
        values = tuple(traced.value for traced in inputs)
        self.nodes.append(Node(node.op, values, tuple(outputs), node.attributes, node.origin))
        return [Traced(output, result) for output, result in zip(outputs, results, strict=True)]


def _fits(graph: Graph, input_count: int, outputs: Sequence[Value]) -> bool:
    """Whether a call matches its function. A malformed one is left to its kernel, which reports it."""
    return len(graph.inputs) == input_count and _agree(graph.outputs, outputs)


def _agree(values: Sequence[Value], declared: Sequence[Value]) -> bool:
    return len(values) == len(declared) and all(
        is_declared_as(value.dtype, other.dtype) for value, other in zip(values, declared, strict=True)
    )


def _is_small(result: Any) -> bool:
    return result.size <= _MAX_FOLDED_SIZE
