"""Runs resolved graphs: node by node at first, and as compiled programs once they are hot.

A compiled program rounds differently. So whether a call is compiled depends only on the calls
before it in the same run, and a run gives the same bits whatever the process has run before.
"""

import collections
import contextvars
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common import limits
from fl_client.common.errors import ComputationError, KernelError
from fl_client.profiling import scopes
from fl_client.runtime import compiler, failures, native, sizes
from fl_client.runtime.compiler.codegen import Program
from fl_client.runtime.compiler.passes.specialize import trace
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS, Function
from fl_client.runtime.ownership import exclusive_copy

Signature: TypeAlias = tuple[Any, ...]

_ALIGNMENT_SLACK = 64
_MAX_SPECIALIZATIONS = 48
_MAX_COUNTED_SIGNATURES = 1024
_CALLS_BEFORE_GENERIC_PROGRAM = 4
_CALLED_ONCE_EACH = ("If", "Case", "PartitionedCall", "_CallOnce")
_AS_PURE_AS_THEIR_FUNCTIONS = ("If", "Case", "PartitionedCall", "While", "Assert", "CheckNumerics")


@attrs.define
class _Versions:
    """What has been compiled for one function. A race between threads only repeats work."""

    is_pure: bool
    specialized: dict[Signature, Program] = attrs.Factory(dict)
    generic: Program | None = None
    lock: threading.Lock = attrs.Factory(threading.Lock)

    def keep(self, signature: Signature, program: Program) -> None:
        with self.lock:
            if len(self.specialized) >= _MAX_SPECIALIZATIONS:
                del self.specialized[next(iter(self.specialized))]
            self.specialized[signature] = program


@attrs.frozen
class Executable:
    """A resolved graph and the programs compiled from it, which all its runs share."""

    main: Graph
    disabled: frozenset[str] = frozenset()
    """Names from `compiler.OPTIMIZATIONS` to leave out."""
    versions: dict[Graph, _Versions] = attrs.field(factory=dict, init=False)

    def versions_of(self, graph: Graph) -> _Versions:
        if graph not in self.versions:
            effects = (node for node in graph.all_nodes() if KERNELS[node.op].stateful)
            self.versions[graph] = _Versions(all(node.op in _AS_PURE_AS_THEIR_FUNCTIONS for node in effects))
        return self.versions[graph]

    def run(self, arguments: Sequence[Any], context: RunContext, *, check_numerics: bool = False) -> tuple[Any, ...]:
        # In a copy of the context, so that what is set there ends with the run.
        return contextvars.copy_context().run(self._run, _Execution(self, context, check_numerics), arguments)

    def _run(self, execution: "_Execution", arguments: Sequence[Any]) -> tuple[Any, ...]:
        native.draws_in_c.set(native.IS_BUILT and "draw_in_c" not in self.disabled)
        if native.IS_BUILT:
            native.module.limit_arrays(limits.current().tensor_bytes + _ALIGNMENT_SLACK)
        try:
            with np.errstate(all="ignore"):
                return execution.interpret(self.main, arguments)
        finally:
            execution.release()


@attrs.define
class _Calls:
    """One function's calls in one run."""

    ready: dict[Signature, Function] = attrs.Factory(dict)
    counts: collections.Counter[Signature] = attrs.Factory(collections.Counter)
    unspecialized: int = 0
    generic: Function | None = None

    def is_worth_specializing(self, signature: Signature, at_first_sight: bool) -> bool:
        """A loop has its full batch and its last one. Further shapes must recur, as ragged data has no end of them."""
        if len(self.counts) > _MAX_COUNTED_SIGNATURES:
            self.counts.clear()
        self.counts[signature] += 1
        needed = len(self.ready) if at_first_sight else len(self.ready) + 2
        return len(self.ready) < _MAX_SPECIALIZATIONS and self.counts[signature] >= needed


class _Execution:
    """One run: kernels bound to its context, and programs bound to its scratch buffers."""

    def __init__(self, executable: Executable, context: RunContext, check_numerics: bool) -> None:
        self._executable = executable
        self._context = context
        self._check_numerics = check_numerics
        self._most_bytes = limits.current().tensor_bytes
        self._kernels: dict[Node, Callable[..., Any]] = {}
        self._functions: dict[Graph, Function] = {}
        self._calls: dict[Graph, _Calls] = collections.defaultdict(_Calls)
        top_calls = (node for node in executable.main.nodes if node.op in _CALLED_ONCE_EACH)
        self._outside_loops = {callee for node in top_calls for callee in node.callees()}

    def release(self) -> None:
        """Breaks the reference cycles that would keep the buffers until the next collection."""
        for calls in self._calls.values():
            calls.ready.clear()
            calls.generic = None
        self._kernels.clear()
        self._functions.clear()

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
            for result in results:  # a view allocates nothing, but it would take for ever to read
                if result.size * result.dtype.itemsize > self._most_bytes:
                    raise KernelError(f"a tensor {limits.exceeded('tensor_bytes')}")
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
        bound = functools.partial(kernel.function, **keywords) if keywords else kernel.function
        if node.outputs and node.outputs[0].shape in (None, ()):  # a known shape was checked when it was traced
            op = node.origin.op if node.op == "_TensorFlow" else node.op
            bound = sizes.guarded(bound, op, node.outputs[0].dtype)
        # A segment reports its own ops.
        return (
            scopes.timed(bound, node.origin.op, "op") if self._context.is_profiled and node.op != "_Segment" else bound
        )

    def _bind_attribute(self, value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(self._bind_attribute, value))
        if not isinstance(value, Graph):
            return value
        if value not in self._functions:
            function = self._function(value)
            self._functions[value] = (
                scopes.timed(function, value.name, "function") if self._context.is_profiled else function
            )
        return self._functions[value]

    def _function(self, graph: Graph) -> Function:
        if self._check_numerics or "compile" in self._executable.disabled:
            return lambda *arguments: self.interpret(graph, arguments)
        ready = self._calls[graph].ready

        def call(*arguments: Any) -> tuple[Any, ...]:
            signature = (*map(_SHAPE, arguments), *map(_DTYPE, arguments))
            program = ready.get(signature)
            return program(*arguments) if program else self._call_slowly(graph, signature, arguments)

        return call

    def _call_slowly(self, graph: Graph, signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
        _check_argument_count(graph, arguments)
        calls, versions, disabled = self._calls[graph], self._executable.versions_of(graph), self._executable.disabled
        if "specialize" not in disabled and calls.is_worth_specializing(signature, graph not in self._outside_loops):
            return self._specialize(graph, signature, arguments)
        calls.unspecialized += 1
        if calls.unspecialized < _CALLS_BEFORE_GENERIC_PROGRAM:
            return self.interpret(graph, arguments)
        if versions.generic is None:
            with scopes.phase("compile"):
                versions.generic = compiler.compile_graph(graph, disabled | {"outline_dynamic_tail"})
        calls.generic = calls.generic or versions.generic.instantiate(self.bind, self._context.check_stop)
        return calls.generic(*arguments)

    def _specialize(self, graph: Graph, signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Tracing executes the call. A pure one is then made again, compiled; any other must keep that result."""
        versions, disabled = self._executable.versions_of(graph), self._executable.disabled
        program, results = versions.specialized.get(signature), None
        if not versions.is_pure:
            residual, results = trace(graph, arguments, self.apply, disabled)
        if program is None:
            with scopes.phase("compile"):
                if versions.is_pure:
                    rehearsal = _Execution(self._executable, attrs.evolve(self._context, is_profiled=False), False)
                    residual, _ = trace(graph, arguments, rehearsal.apply, disabled)
                    rehearsal.release()
                program = compiler.compile_graph(residual, disabled, self._context.check_stop)
            versions.keep(signature, program)
        function = self._calls[graph].ready[signature] = program.instantiate(self.bind, self._context.check_stop)
        return function(*arguments) if results is None else _made_exclusive(graph, results)


_SHAPE = operator.attrgetter("shape")
_DTYPE = operator.attrgetter("dtype")


def _check_argument_count(graph: Graph, arguments: Sequence[Any]) -> None:
    if len(arguments) != len(graph.inputs):
        raise ComputationError(f"Function {graph.name!r} takes {len(graph.inputs)} inputs but gets {len(arguments)}.")


def _made_exclusive(graph: Graph, results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(exclusive_copy(value) if index in graph.exclusive else value for index, value in enumerate(results))


def _is_finite(values: Sequence[Any]) -> bool:
    return all(np.isfinite(value).all() for value in values if value.dtype.kind in "fc")
