"""Runs graphs on the runtime alone, without a plan around them."""

import contextlib
import threading

import numpy as np

from fl_client.common.limits import Limits
from fl_client.common.tensors import is_float, is_half
from fl_client.plan.workspace import Workspace
from fl_client.runtime import native
from fl_client.runtime.compiler import C_OPTIMIZATIONS
from fl_client.runtime.context import RunContext
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.runtime.resolver import resolve

INSTRUCTION_SETS = {"best": frozenset(), "avx2": frozenset({"avx512"}), "baseline": frozenset({"avx512", "avx2"})}
BACK_ENDS = [*INSTRUCTION_SETS.values(), C_OPTIMIZATIONS]
"""Each as the optimizations to switch off."""


@contextlib.contextmanager
def run_context(disabled=frozenset()):
    yield RunContext(Workspace(Limits()), threading.Event(), Limits(), native.create_machine(None, disabled))


def call_repeatedly(graph, calls, disabled=frozenset()):
    """The results of each call. With equal shapes, the first is interpreted and the rest are compiled."""
    inputs = [tuple(Value() for _ in graph.inputs) for _ in calls]
    outputs = [tuple(Value() for _ in graph.outputs) for _ in calls]
    nodes = tuple(
        Node("PartitionedCall", i, o, {"f": graph}, Origin("call", "call"))
        for i, o in zip(inputs, outputs, strict=True)
    )
    main = Graph("main", sum(inputs, ()), nodes, sum(outputs, ()))
    with run_context(disabled) as context:
        flat = iter(Executable(resolve(main), disabled).run([frozen(x) for call in calls for x in call], context))
    return [[next(flat) for _ in graph.outputs] for _ in calls]


def through_views(graph, calls, kind):
    """The same computation, but each input reaches it as a reversed, a transposed or a strided view."""
    store, index = [
        (np.flip, lambda x: (*[slice(None, None, -1)] * x.ndim, ...)),
        (np.transpose, None),
        (lambda x: np.stack([x, x], -1), lambda x: (..., 1)),
    ][kind]
    sources, nodes = tuple(Value() for _ in graph.inputs), []
    for source, value, x in zip(sources, graph.inputs, map(np.asarray, calls[0]), strict=True):
        op, attributes = (
            ("_Index", {"index": index(x)}) if index else ("_Permute", {"axes": tuple(range(x.ndim))[::-1]})
        )
        nodes.append(Node(op, (source,), (value,), attributes, Origin("view", op)))
    stored = [[np.array(store(np.asarray(x)), np.asarray(x).dtype, order="C") for x in call] for call in calls]
    return Graph(graph.name, sources, (*nodes, *graph.nodes), graph.outputs), stored


def frozen(value):
    """A kernel that writes to its input then fails."""
    array = np.array(value)
    array.flags.writeable = False
    return array


def assert_same(got, want, tolerance=2e-5):
    want = np.asarray(want, object if isinstance(want, bytes) else None)
    assert isinstance(got, np.ndarray | np.generic)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if is_float(want.dtype):
        if is_half(want.dtype):
            tolerance = max(tolerance, 1e-2 if want.dtype == np.float16 else 3e-2)
            got, want = got.astype(np.float32), want.astype(np.float32)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 1) + 1e-30)
    else:
        np.testing.assert_array_equal(got, want)
