"""Runs resolved graphs, and decides when a function is compiled instead of interpreted.

A compiled program rounds differently. So whether a call is compiled depends only on the calls
before it in the same run, and a run gives the same bits whatever the process has run before.
"""

import collections
import contextvars
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common import forking
from fl_client.common.collector import paused_collector
from fl_client.profiling import scopes
from fl_client.runtime import checks, compiler, native
from fl_client.runtime.compiler.codegen import Program
from fl_client.runtime.compiler.passes.specialize import trace, trace_shapes
from fl_client.runtime.compiler.payback import calls_to_repay
from fl_client.runtime.context import RunContext
from fl_client.runtime.interpreter import Interpreter
from fl_client.runtime.ir import Graph
from fl_client.runtime.kernels import Function, has_effects
from fl_client.runtime.ownership import exclusive_copies

Signature: TypeAlias = tuple[Any, ...]

_ALIGNMENT_SLACK = 64
_MAX_SPECIALIZATIONS = 48
_MAX_COUNTED_SIGNATURES = 1024
_CALLS_BEFORE_GENERIC_PROGRAM = 4
_CALLED_ONCE_EACH = ("If", "Case", "PartitionedCall", "_CallOnce")
_AS_PURE_AS_THEIR_FUNCTIONS = ("If", "Case", "PartitionedCall", "While", "Assert", "CheckNumerics")
_ONLY_READING = ("LookupTableFindV2", "LookupTableSizeV2")
"""They must keep their places, but do no harm if a trace runs them once more."""
_SHAPE = operator.attrgetter("shape")
_DTYPE = operator.attrgetter("dtype")


@attrs.define
class _Versions:
    """What has been compiled for one function. A race between threads only repeats work."""

    is_pure: bool
    specialized: dict[Signature, Program] = attrs.Factory(dict)
    generic: Program | None = None
    lock: forking.Lock = attrs.Factory(forking.Lock)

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

    def run(self, arguments: Sequence[Any], context: RunContext, *, check_numerics: bool = False) -> tuple[Any, ...]:
        # In a copy of the context, so that what is set there ends with the run.
        return contextvars.copy_context().run(self._run, arguments, context, check_numerics)

    def _run(self, arguments: Sequence[Any], context: RunContext, check_numerics: bool) -> tuple[Any, ...]:
        native.draws_in_c.set(native.IS_BUILT and "draw_in_c" not in self.disabled)
        if native.IS_BUILT:
            native.module.limit_arrays(context.limits.tensor_bytes + _ALIGNMENT_SLACK)
        jit = _Jit(self, context, check_numerics)
        try:
            with np.errstate(all="ignore"):
                return jit.interpreter.run(self.main, *arguments)
        finally:
            jit.release()


@attrs.define
class _Calls:
    """One function's calls in one run."""

    ready: dict[Signature, Function] = attrs.Factory(dict)
    counts: collections.Counter[Signature] = attrs.Factory(collections.Counter)
    unspecialized: int = 0
    generic: Function | None = None
    calls_to_repay: int = 0
    """For the last shapes that it was specialised on."""

    def is_worth_specializing(self, signature: Signature, at_first_sight: bool) -> bool:
        """Counts a call, and decides. Ragged data has many shapes. Beyond a loop's full and last batch, one must
        recur, unless a call is so heavy that it repays the compiling."""
        if len(self.counts) > _MAX_COUNTED_SIGNATURES:
            self.counts.clear()
        self.counts[signature] += 1
        needed = min(len(self.ready), self.calls_to_repay) + (0 if at_first_sight else 2)
        return len(self.ready) < _MAX_SPECIALIZATIONS and self.counts[signature] >= needed


class _Jit:
    """The policy for compiling in one run. It supplies the functions that its interpreter's kernels call."""

    def __init__(self, executable: Executable, context: RunContext, check_numerics: bool = False) -> None:
        compiles = not check_numerics and "compile" not in executable.disabled
        self.interpreter = Interpreter(context, check_numerics, self._function if compiles else None)
        self._executable, self._context = executable, context
        self._versions, self._disabled = executable.versions, executable.disabled
        self._calls: dict[Graph, _Calls] = collections.defaultdict(_Calls)
        top_calls = (node for node in executable.main.nodes if node.op in _CALLED_ONCE_EACH)
        self._outside_loops = {callee for node in top_calls for callee in node.callees()}

    def release(self) -> None:
        """Breaks the reference cycles that would keep the buffers until the next collection."""
        for calls in self._calls.values():
            calls.ready.clear()
            calls.generic = None
        self.interpreter.kernels.clear()
        self.interpreter.compiled = None

    def _function(self, graph: Graph) -> Function:
        ready = self._calls[graph].ready

        def call(*arguments: Any) -> tuple[Any, ...]:
            signature = (*map(_SHAPE, arguments), *map(_DTYPE, arguments))
            program = ready.get(signature)
            return program(*arguments) if program else self._call_slowly(graph, signature, arguments)

        return call

    def _call_slowly(self, graph: Graph, signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
        checks.check_argument_count(graph, arguments)
        if graph not in self._versions:
            effects = (node for node in graph.all_nodes() if has_effects(node) and node.op not in _ONLY_READING)
            self._versions[graph] = _Versions(all(node.op in _AS_PURE_AS_THEIR_FUNCTIONS for node in effects))
        calls, versions, is_in_loop = self._calls[graph], self._versions[graph], graph not in self._outside_loops
        if "specialize" not in self._disabled and calls.is_worth_specializing(signature, is_in_loop):
            return self._specialize(graph, signature, arguments)
        calls.unspecialized += 1
        if calls.unspecialized < _CALLS_BEFORE_GENERIC_PROGRAM:
            return self.interpreter.run(graph, *arguments)
        if versions.generic is None:
            with scopes.phase("compile"):
                versions.generic = compiler.compile_graph(graph, self._disabled | {"outline_dynamic_tail"})
        calls.generic = calls.generic or versions.generic.instantiate(self.interpreter.bind, self._context)
        return calls.generic(*arguments)

    def _specialize(self, graph: Graph, signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """A pure call is traced for its shapes and then made, compiled. Any other is made by the trace itself."""
        versions, disabled, most_bytes = self._versions[graph], self._disabled, self._context.limits.tensor_bytes
        program, results = versions.specialized.get(signature), None
        if not versions.is_pure:
            residual, results = trace(graph, arguments, self.interpreter.apply, disabled, most_bytes)
        if program is None:
            with scopes.phase("compile"), paused_collector():
                if versions.is_pure:
                    unprofiled = _Jit(self._executable, attrs.evolve(self._context, is_profiled=False))
                    residual = trace_shapes(graph, arguments, unprofiled.interpreter.apply, disabled, most_bytes)
                    unprofiled.release()
                program = compiler.compile_graph(residual, disabled, self._context.check_stop)
                program = attrs.evolve(program, calls_to_repay=calls_to_repay(graph, residual))
            versions.keep(signature, program)
        function = program.instantiate(self.interpreter.bind, self._context)
        self._calls[graph].ready[signature] = function
        self._calls[graph].calls_to_repay = program.calls_to_repay
        return function(*arguments) if results is None else exclusive_copies(results, graph.exclusive)
