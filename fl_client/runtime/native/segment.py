"""A run of nodes as one call into C."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.collector import paused_collector
from fl_client.common.errors import CancelledError, KernelError
from fl_client.common.tensors import Shape
from fl_client.profiling import registry, scopes
from fl_client.profiling.tree import Label
from fl_client.runtime import failures, native
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Value
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.native import loops, lowerings  # noqa: F401 (loops adds its lowering)
from fl_client.runtime.native.assembly import assemble
from fl_client.runtime.native.bands import form_bands
from fl_client.runtime.native.fusion import fuse
from fl_client.runtime.native.instructions import Instruction, Kind
from fl_client.runtime.native.layout import Layout
from fl_client.runtime.native.recorder import Recorder
from fl_client.runtime.native.symbols import Symbol

_Orders: TypeAlias = tuple[tuple[int, Shape], ...]
"""For the inputs that arrive transposed, the position and the order of the axes in memory."""
_MIN_SIZE_TO_READ_TRANSPOSED = 4096


def input_symbol(recorder: Recorder, value: Value, order: Shape | None = None) -> Symbol:
    assert value.shape is not None
    assert value.dtype is not None
    layout = Layout.dense([value.shape[axis] for axis in order] if order else value.shape)
    buffer = recorder.buffer(value.dtype, math.prod(value.shape))
    return Symbol(recorder, buffer, layout.transposed(np.argsort(order).tolist()) if order else layout)


@attrs.frozen(eq=False, slots=False)
class _Compiled:
    program: "native.module.Program"
    instructions: list[Instruction]

    @functools.cached_property
    def ops(self) -> list[tuple[Label, int, int]]:
        """Each instruction's name, count and bytes in a profile. An op that takes several counts with its last."""
        last = set({each.nodes[-1]: each for each in self.instructions}.values())
        return [
            (Label(_name(each), "op"), 1 if each in last else 0, _bytes(each) if each in last else 0)
            for each in self.instructions
        ]


@attrs.frozen(eq=False)
class Segment:
    graph: Graph
    disabled: frozenset[str]
    donated: frozenset[int] = frozenset()
    programs: dict[_Orders, _Compiled] = attrs.field(factory=dict, init=False)

    def program(self, orders: _Orders) -> _Compiled:
        if orders not in self.programs:
            with scopes.phase("compile"), paused_collector():
                self.programs[orders] = self._compile(dict(orders))
        return self.programs[orders]

    def _compile(self, orders: dict[int, Shape]) -> _Compiled:
        recorder = Recorder()
        inputs = [input_symbol(recorder, value, orders.get(at)) for at, value in enumerate(self.graph.inputs)]
        results = {symbol.buffer: symbol.shape for symbol in lowerings.lower_graph(recorder, self.graph, inputs)}
        donated = {inputs[position].buffer for position in self.donated}
        work = fuse(recorder.record, results, joins="join_elementwise_steps" not in self.disabled)
        if "run_in_bands" not in self.disabled:
            work = form_bands(work, donated)
        return _Compiled(*assemble(work, {symbol.buffer: symbol.shape for symbol in inputs}, donated, results))

    def run(self, machine: "native.module.Machine", inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Runs it the careful way: for inputs in any layout, with a profile, or to explain a failure."""
        orders, arrays = self._arranged(inputs)
        compiled = self.program(orders)
        timings = np.zeros(len(compiled.instructions), np.int64) if registry.active else None
        outcome = compiled.program.run(machine, arrays, timings)
        assert outcome is not None
        if isinstance(outcome, int):
            raise failure(compiled.instructions[outcome])
        if timings is not None:
            scopes.record_ops(compiled.ops, timings.tolist())
        return outcome

    def _arranged(self, inputs: Sequence[Any]) -> tuple[_Orders, tuple[Any, ...]]:
        orders, arrays = [], list(inputs)
        for position, array in enumerate(inputs):
            flags, is_donated = array.flags, position in self.donated
            if flags.c_contiguous and flags.aligned and (flags.writeable or not is_donated):
                continue
            if array.size >= _MIN_SIZE_TO_READ_TRANSPOSED and flags.aligned and not is_donated:
                order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
                if (turned := array.transpose(order)).flags.c_contiguous:
                    orders.append((position, order))
                    arrays[position] = turned
                    continue
            arrays[position] = np.array(array, order="C")
        return tuple(orders), tuple(arrays)


def _turned(inputs: Sequence[Any], orders: _Orders) -> tuple[Any, ...]:
    arrays = list(inputs)
    for position, order in orders:
        arrays[position] = arrays[position].transpose(order)
    return tuple(arrays)


def failure(instruction: Instruction) -> Exception:
    """Why the machine stopped at an instruction. If it was cancelled instead, the runner knows, and reports that."""
    node = instruction.nodes[0]
    if instruction.kind not in (Kind.GATHER, Kind.SCATTER):
        return CancelledError("The run was stopped.")
    return failures.explain(KernelError(lowerings.range_error(node, instruction.variant)), node, node.inputs)


def _name(instruction: Instruction) -> str:
    return "+".join(dict.fromkeys(node.origin.op for node in instruction.nodes))


def _bytes(instruction: Instruction) -> int:
    return sum(math.prod(value.shape or ()) * np.dtype(value.dtype).itemsize for value in instruction.nodes[-1].outputs)


@computes("_Segment", takes=["segment", "run"], returns_many=True)
def run_segment(*inputs: Any, segment: Segment, run: RunContext) -> tuple[Any, ...]:
    if run.is_profiled:
        return segment.run(run.machine, inputs)
    # A program declines inputs in another layout, and trying is quicker than looking. Other threads may add one.
    for orders, compiled in tuple(segment.programs.items()):
        outcome = compiled.program.run(run.machine, _turned(inputs, orders) if orders else inputs, None)
        if type(outcome) is tuple:
            return outcome
        if type(outcome) is int:
            raise failure(compiled.instructions[outcome])
    return segment.run(run.machine, inputs)
