"""The plain interpreter, which runs a resolved graph node by node."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from fl_client.profiling import scopes
from fl_client.runtime import checks, failures, sizes
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS, Function
from fl_client.runtime.ownership import exclusive_copies


@attrs.define
class Interpreter:
    context: RunContext
    check_numerics: bool = False
    compiled: Callable[[Graph], Function] | None = None
    """Gives the functions that kernels call, such as a loop's body. Without it, they are interpreted too."""
    kernels: dict[Node, Callable[..., Any]] = attrs.Factory(dict)

    def run(self, graph: Graph, *arguments: Any) -> tuple[Any, ...]:
        checks.check_argument_count(graph, arguments)
        live = dict(zip(graph.inputs, arguments, strict=True))
        last_uses = graph.last_uses()
        for index, node in enumerate(graph.nodes):
            results = self.apply(node, [live.get(value, value.constant) for value in node.inputs])
            live.update(zip(node.outputs, results, strict=True))
            for value in (*node.inputs, *node.outputs):
                if last_uses[value] == index:
                    live.pop(value, None)
        return exclusive_copies([live.get(value, value.constant) for value in graph.outputs], graph.exclusive)

    def apply(self, node: Node, arguments: Sequence[Any]) -> Sequence[Any]:
        self.context.check_stop()
        if node not in self.kernels:
            self.kernels[node] = self.bind(node)
        try:
            result = self.kernels[node](*arguments)
            results = result if KERNELS[node.op].returns_many else (result,)
            checks.check_call(node, arguments, results, self.context.limits)
            if self.check_numerics:
                checks.check_numerics(arguments, results)
        except Exception as error:
            raise failures.explain(error, node, arguments, self.context.limits) from None
        return results

    def bind(self, node: Node) -> Callable[..., Any]:
        """The node's kernel as a function of its inputs alone."""
        kernel = KERNELS[node.op]
        keywords = {name: self._bind_attribute(value) for name, value in node.attributes.items()}
        if kernel.needs_context:
            keywords["run"] = self.context
        if kernel.needs_limits:
            keywords["limits"] = self.context.limits
        bound = functools.partial(kernel.function, **keywords) if keywords else kernel.function
        bound = sizes.guarded(bound, node, self.context.limits)
        is_timed = self.context.is_profiled and node.op != "_Segment"  # a segment reports its own ops
        return scopes.timed(bound, node.origin.op, "op") if is_timed else bound

    def _bind_attribute(self, value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(self._bind_attribute, value))
        if not isinstance(value, Graph):
            return value
        function = self.compiled(value) if self.compiled else functools.partial(self.run, value)
        return scopes.timed(function, value.name, "function") if self.context.is_profiled else function
