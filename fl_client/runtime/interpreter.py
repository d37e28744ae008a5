"""The plain interpreter, which runs a resolved graph node by node."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from fl_client.common import mapping
from fl_client.common.tensors import Tensor
from fl_client.profiling import scopes
from fl_client.runtime import checks, failures, sizes
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import KERNELS, Function
from fl_client.runtime.kernels.registry import EVERY_INPUT
from fl_client.runtime.ownership import MIN_OWNED_SIZE, exclusive_copies, exclusive_copy, is_transposed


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
        owned: set[Value] = set()  # the large arrays that nothing else can see
        for index, node in enumerate(graph.nodes):
            dying = [value for value in (*node.inputs, *node.outputs) if last_uses[value] == index]
            self._step(node, live, owned, dying)
        return exclusive_copies([live.get(value, value.constant) for value in graph.outputs], graph.exclusive)

    def _step(self, node: Node, live: dict[Value, Any], owned: set[Value], dying: list[Value]) -> None:
        """Runs a node, over one of its inputs if it can, and lets go of what is no longer needed."""
        kernel, out = KERNELS[node.op], None
        if kernel.stateful:
            _align(node, live)
        works_in_place = kernel.overwrites is EVERY_INPUT and kernel.accepts_out and not self.check_numerics
        for value in dying:
            if works_in_place and is_transposed(live.get(value)):
                live[value] = exclusive_copy(live[value])
                owned.add(value)
        arguments = [live.get(value, value.constant) for value in node.inputs]
        if works_in_place:
            spares = (live[value] for value in dying if value in owned)
            out = next((spare for spare in spares if _can_hold_result(spare, node, arguments)), None)
        results = self.apply(node, arguments, out)
        is_fresh = kernel.fresh and (out is not None or not _share_memory(results, arguments))
        if not is_fresh:
            owned.difference_update(node.inputs)
        donated = node.attributes.get("donated", ())
        if donated and self.context.machine:  # the training loop is over, so its room can go to the deltas
            self.context.machine.free_arena()
        for position, (value, result) in enumerate(zip(node.outputs, results, strict=True)):
            live[value] = result
            if (is_fresh or position in donated) and _is_large(result) and result.flags.writeable:
                owned.add(value)
        for value in dying:
            if _is_large(dead := live.pop(value, None)) and is_fresh and not dead.flags.writeable:
                mapping.release(dead)

    def apply(self, node: Node, arguments: Sequence[Any], out: Tensor | None = None) -> Sequence[Any]:
        self.context.check_stop()
        if (function := self.kernels.get(node)) is None:
            function = self.kernels[node] = self.bind(node)
        try:
            result = function(*arguments) if out is None else function(*arguments, out=out)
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


def _is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.size >= MIN_OWNED_SIZE


def _share_memory(results: Sequence[Any], arguments: Sequence[Any]) -> bool:
    """A kernel that takes a short cut and returns its input must not get that overwritten."""
    arrays = [result for result in results if type(result) is np.ndarray]
    return any(np.may_share_memory(array, each) for each in arguments if _is_large(each) for array in arrays)


def _can_hold_result(spare: Tensor, node: Node, arguments: Sequence[Any]) -> bool:
    """Whether an elementwise node's result has the dtype and shape of `spare`, which is just one of its arguments."""
    others = [each for each in arguments if each is not spare]
    return (
        len(others) == len(arguments) - 1
        and spare.dtype.kind == "f"
        and [value.dtype for value in node.outputs] == [spare.dtype]
        and all(each.shape in ((), spare.shape) and each.dtype in (spare.dtype, np.bool_) for each in others)
    )


def _align(node: Node, live: dict[Value, Any]) -> None:
    """Copies the views of a file that lie unaligned, before a loop or a variable has each step copy them."""
    donated = node.attributes.get("donated", ())
    first_of_state = 1 if node.op == "ReduceDataset" else 0
    for position, value in enumerate(node.inputs, -first_of_state):
        if position not in donated and type(array := live.get(value)) is np.ndarray and not array.flags.aligned:
            live[value] = exclusive_copy(array)
