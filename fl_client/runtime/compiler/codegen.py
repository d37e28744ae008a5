"""Turns a graph into one straight-line Python function, which spares the cost of dispatch.

The source holds only names that we number; no text from a plan goes into it.
"""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fl_client.common.limits import Limits
from fl_client.runtime import checks, failures
from fl_client.runtime.compiler.passes.buffers import BufferPlan, Scratch
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Node, Value
from fl_client.runtime.kernels import KERNELS, Function

_LARGE = 1 << 16
"""From this many elements on, a value is worth freeing early and its op worth an abort check."""


@attrs.frozen(eq=False)
class Program:
    """Compiled code, free of any run's state."""

    source: str
    code: types.CodeType
    constants: dict[str, Any]
    scratch: dict[str, Scratch]
    kernels: dict[str, Node]
    node_by_line: dict[int, tuple[Node, list[str]]]
    calls_to_repay: int = 0

    def instantiate(self, bind: Callable[[Node], Callable[..., Any]], context: RunContext) -> Function:
        namespace = {
            **self.constants,
            **{name: np.empty(buffer.shape, buffer.dtype) for name, buffer in self.scratch.items()},
            **{name: bind(node) for name, node in self.kernels.items()},
            "check_stop": context.check_stop,
            "check_dtype": checks.check_dtype,
            "explain": functools.partial(self._explain, context.limits),
        }
        return types.FunctionType(self.code, namespace)

    def _explain(self, limits: Limits, error: Exception) -> Exception:
        traceback = error.__traceback__
        assert traceback is not None
        if traceback.tb_lineno not in self.node_by_line:
            return error
        node, names = self.node_by_line[traceback.tb_lineno]
        visible = {**self.constants, **traceback.tb_frame.f_locals}
        return failures.explain(error, node, [visible[name] for name in names], limits)


def generate(plan: BufferPlan) -> Program:
    graph = plan.graph
    names: dict[Value | Scratch, str] = {}

    def name(item: Value | Scratch) -> str:
        return names.setdefault(item, f"v{len(names)}")

    lines = [f"def program({', '.join(map(name, graph.inputs))}):", " try:"]
    kernels, node_by_line, dtypes = {}, {}, {}
    last_uses = graph.last_uses()
    for index, node in enumerate(graph.nodes):
        kernels[f"k{index}"] = node
        inputs = list(map(name, node.inputs))
        arguments = [*inputs, f"out={name(plan.destinations[node])}"] if node in plan.destinations else inputs
        targets = ", ".join(map(name, node.outputs))
        targets = f"[{targets}]" if KERNELS[node.op].returns_many else targets
        lines.append(f"  {targets} = k{index}({', '.join(arguments)})")
        node_by_line[len(lines)] = (node, inputs)
        for value in node.outputs:
            if value.shape is None and value.dtype is not None:  # otherwise tracing has shown what it always is
                actual, declared = f"{name(value)}.dtype", f"{name(value)}_dtype"
                dtypes[declared] = value.dtype
                lines.append(f"  if {actual} is not {declared}: check_dtype({actual}, {declared})")
                node_by_line[len(lines)] = (node, inputs)
        large = [value for value in dict.fromkeys(node.inputs + node.outputs) if _may_be_large(value)]
        if any(value.shape is not None for value in large):
            lines.append("  check_stop()")
        lines += [f"  del {name(value)}" for value in large if last_uses[value] == index]
    lines.append(f"  return ({''.join(f'{name(value)}, ' for value in graph.outputs)})")
    lines += [" except Exception as error:", "  raise explain(error) from None"]

    source = "\n".join(lines)
    module = compile(source, "<fl_client program>", "exec")
    constants = {n: v.constant for v, n in names.items() if isinstance(v, Value) and v.constant is not None}
    return Program(
        source=source,
        code=next(item for item in module.co_consts if isinstance(item, types.CodeType)),
        constants=constants | dtypes,
        scratch={n: buffer for buffer, n in names.items() if isinstance(buffer, Scratch)},
        kernels=kernels,
        node_by_line=node_by_line,
    )


def _may_be_large(value: Value) -> bool:
    return value.constant is None and (value.shape is None or math.prod(value.shape) >= _LARGE)
