"""Runs resolved graphs: node by node at first, and as compiled programs once they are hot."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.errors import ComputationError, KernelError
from fl_client.runtime import compiler, failures
from fl_client.runtime.codegen import Program
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS, Function
from fl_client.runtime.ownership import exclusive_copy
from fl_client.runtime.passes.specialize import trace

Signature: TypeAlias = tuple[Any, ...]

_MAX_SPECIALIZATIONS = 48
_MAX_COUNTED_SIGNATURES = 1024
_CALLS_BEFORE_GENERIC_PROGRAM = 4


@attrs.define
class _Versions:
    """What has been compiled for one function. A race between threads only repeats work."""

    specialized: dict[Signature, Program] = attrs.Factory(dict)
    generic: Program | None = None
    calls: collections.Counter[Signature] = attrs.Factory(collections.Counter)
    slow_calls: int = 0

    def is_worth_specializing(self, signature: Signature) -> bool:
        """Each further set of shapes must recur more often, since ragged data has no end of them."""
        if len(self.calls) > _MAX_COUNTED_SIGNATURES:
            self.calls.clear()
        self.calls[signature] += 1
        return len(self.specialized) < _MAX_SPECIALIZATIONS and self.calls[signature] >= 2 + len(self.specialized)


@attrs.frozen
class Executable:
    """A resolved graph and the programs compiled from it, which all its runs share."""

    main: Graph
    disabled: frozenset[str] = frozenset()
    """Names from `compiler.OPTIMIZATIONS` to leave out."""
    versions: dict[Graph, _Versions] = attrs.field(factory=lambda: collections.defaultdict(_Versions), init=False)

    def run(self, arguments: Sequence[Any], context: RunContext, *, check_numerics: bool = False) -> tuple[Any, ...]:
        execution = _Execution(self, context, check_numerics)
        try:
            with np.errstate(all="ignore"):
                return execution.interpret(self.main, arguments)
        finally:
            execution.release()


class _Execution:
    """One run: kernels bound to its context, and programs bound to its scratch buffers."""

    def __init__(self, executable: Executable, context: RunContext, check_numerics: bool) -> None:
        self._executable = executable
        self._context = context
        self._check_numerics = check_numerics
        self._kernels: dict[Node, Callable[..., Any]] = {}
        self._functions: dict[Graph, Function] = {}
        self._programs: dict[Program, Function] = {}

    def release(self) -> None:
        """Breaks the reference cycles that would keep the buffers until the next collection."""
        self._kernels.clear()
        self._functions.clear()
        self._programs.clear()

    def interpret(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        _check_argument_count(graph, arguments)
        live = dict(zip(graph.inputs, arguments, strict=True))
        last_uses = graph.last_uses()
        for index, node in enumerate(graph.nodes):
            results = self.apply(node, [live.get(value, value.constant) for value in node.inputs])
            live.update(zip(node.outputs, results, strict=True))
            for value in (*node.inputs, *node.outputs):
                if last_uses[value] == index:
                    live.pop(value, None)
        return _made_exclusive(graph, [live.get(value, value.constant) for value in graph.outputs])

    def apply(self, node: Node, arguments: Sequence[Any]) -> Sequence[Any]:
        self._context.check_stop()
        if node not in self._kernels:
            self._kernels[node] = self.bind(node)
        try:
            result = self._kernels[node](*arguments)
            results = result if KERNELS[node.op].returns_many else (result,)
            if len(results) != len(node.outputs):
                raise KernelError(f"it gives {len(results)} outputs where the plan expects {len(node.outputs)}")
            if self._check_numerics and _is_finite(arguments) and not _is_finite(results):
                raise KernelError("it is the first op to produce NaN or infinity")
        except Exception as error:
            raise failures.explain(error, node, arguments) from None
        return results

    def bind(self, node: Node) -> Callable[..., Any]:
        kernel = KERNELS[node.op]
        keywords = {name: self._bind_attribute(value) for name, value in node.attributes.items()}
        if kernel.needs_context:
            keywords["run"] = self._context
        return functools.partial(kernel.function, **keywords) if keywords else kernel.function

    def _bind_attribute(self, value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(self._bind_attribute, value))
        if not isinstance(value, Graph):
            return value
        if value not in self._functions:
            self._functions[value] = self._function(value)
        return self._functions[value]

    def _function(self, graph: Graph) -> Function:
        if self._check_numerics or "compile" in self._executable.disabled:
            return lambda *arguments: self.interpret(graph, arguments)
        specialized = self._executable.versions[graph].specialized

        def call(*arguments: Any) -> tuple[Any, ...]:
            signature = (*map(_SHAPE, arguments), *map(_DTYPE, arguments))
            program = specialized.get(signature)
            if program is None:
                return self._call_unspecialized(graph, signature, arguments)
            return self._instance(program)(*arguments)

        return call

    def _call_unspecialized(self, graph: Graph, signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
        _check_argument_count(graph, arguments)
        versions, disabled = self._executable.versions[graph], self._executable.disabled
        if "specialize" not in disabled and versions.is_worth_specializing(signature):
            residual, results = trace(graph, arguments, self.apply, disabled)
            versions.specialized[signature] = compiler.compile_graph(residual, disabled)
            return _made_exclusive(graph, results)
        versions.slow_calls += 1
        if versions.slow_calls < _CALLS_BEFORE_GENERIC_PROGRAM:
            return self.interpret(graph, arguments)
        versions.generic = versions.generic or compiler.compile_graph(graph, disabled | {"outline_dynamic_tail"})
        return self._instance(versions.generic)(*arguments)

    def _instance(self, program: Program) -> Function:
        if program not in self._programs:
            self._programs[program] = program.instantiate(self.bind, self._context.check_stop)
        return self._programs[program]


_SHAPE = operator.attrgetter("shape")
_DTYPE = operator.attrgetter("dtype")


def _check_argument_count(graph: Graph, arguments: Sequence[Any]) -> None:
    if len(arguments) != len(graph.inputs):
        raise ComputationError(f"Function {graph.name!r} takes {len(graph.inputs)} inputs but gets {len(arguments)}.")


def _made_exclusive(graph: Graph, results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(exclusive_copy(value) if index in graph.exclusive else value for index, value in enumerate(results))


def _is_finite(values: Sequence[Any]) -> bool:
    return all(np.isfinite(value).all() for value in values if value.dtype.kind in "fc")
