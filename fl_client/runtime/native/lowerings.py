"""Records a node: by running its NumPy kernel on symbols or, where that would not do, a version from here."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fl_client.common.tensors import FLOAT32, INT64, DType, Shape, Tensor
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS, activations, arithmetic, losses
from fl_client.runtime.kernels.slicing import Index
from fl_client.runtime.native import functions, products, sliding
from fl_client.runtime.native.instructions import ADD, SUBTRACT, Buffer, Kind, UnsupportedError
from fl_client.runtime.native.recorder import Recorder
from fl_client.runtime.native.symbols import Symbol, apply

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])
_LOWERINGS: dict[str, Callable[..., Any]] = {"_Product": products.product, **sliding.LOWERINGS}
_LARGEST_EXACT_FLOAT = 1 << 24


def lower(recorder: Recorder, node: Node, inputs: Sequence[Symbol | None]) -> list[Symbol]:
    """Records the node, and returns its outputs. `inputs` has None for each constant."""
    kernel, recorder.node = KERNELS[node.op], node
    some = next((symbol for symbol in inputs if symbol is not None), None)
    if some is None or kernel.stateful:
        raise UnsupportedError
    function = _LOWERINGS.get(node.op, kernel.function)
    stay_arrays = kernel.inputs_that_decide_shapes(len(inputs)) or ()
    arguments = []
    for position, (value, symbol) in enumerate(zip(node.inputs, inputs, strict=True)):
        if symbol is not None:
            arguments.append(symbol.viewed(symbol.layout))
        elif node.op in _LOWERINGS and position not in stay_arrays:
            arguments.append(some.like(value.constant))
        else:
            arguments.append(value.constant)
    try:
        result = function(*arguments, **node.attributes)
    except (TypeError, ValueError, LookupError) as error:  # NumPy refuses a symbol, or the inputs are an odd case
        raise UnsupportedError from error
    results = [some.like(each) for each in (result if kernel.returns_many else [result])]
    if [(each.dtype, each.shape) for each in results] != [(value.dtype, value.shape) for value in node.outputs]:
        raise UnsupportedError
    return results


def lower_graph(recorder: Recorder, graph: Graph, inputs: Sequence[Symbol]) -> list[Symbol]:
    """Records the graph. Each output is the whole of a buffer that is no input and no other output."""
    symbols = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        outputs = lower(recorder, node, [symbols.get(value) for value in node.inputs])
        symbols.update(zip(node.outputs, outputs, strict=True))
    taken: set[Buffer] = {symbol.buffer for symbol in inputs}
    results = []
    for value in graph.outputs:
        symbol = symbols[value] if value.constant is None else inputs[0].like(value.constant)
        is_own = symbol.buffer not in taken and symbol.buffer.constant is None and symbol.in_order().is_whole
        results.append(symbol if is_own else symbol.copy())
        taken.add(results[-1].buffer)
    return results


def range_error(node: Node, limit: int) -> str:
    return losses.label_problem(limit) if "CrossEntropy" in node.op else f"an index is outside the range [0, {limit})"


def lowers(*ops: str) -> Callable[[_Lowering], _Lowering]:
    def register(function: _Lowering) -> _Lowering:
        _LOWERINGS.update(dict.fromkeys(ops, function))
        return function

    return register


@lowers("_SubtractProduct")
def _subtract_product(start: Symbol, a: Symbol, b: Symbol) -> Symbol:
    return products.product(a, b, start, SUBTRACT)


@lowers("_AddProduct")
def _add_product(start: Symbol, a: Symbol, b: Symbol) -> Symbol:
    return products.product(a, b, start, ADD)


@lowers("ReluGrad")
def _relu_gradient(gradient: Symbol, x: Symbol) -> Symbol:
    return apply("times_positive", FLOAT32, gradient, x)


@lowers("Relu6")
def _relu6(x: Symbol) -> Symbol:
    return apply("relu_up_to", x.dtype, x, x.like(6, x.dtype))


@lowers("Relu6Grad")
def _relu6_gradient(gradient: Symbol, x: Symbol) -> Symbol:
    return apply("times_within", FLOAT32, gradient, x, x.like(6, x.dtype))


@lowers("Sigmoid")
def _sigmoid(x: Symbol) -> Symbol:
    return apply("sigmoid", x.dtype, x)


@lowers("Erfc")
def _erfc(x: Symbol) -> Any:
    return apply("erfc", x.dtype, x)


@lowers("Softmax")
def _softmax(logits: Any) -> Any:
    weights = np.exp(activations.below_maximum(logits))
    return weights * (1 / weights.sum(-1, keepdims=True))


@lowers("Erf")
def _erf(x: Any) -> Any:
    return arithmetic.erf_from(x, _erfc(x))


@lowers("_Gelu")
def _gelu(x: Any, *, approximate: bool) -> Any:
    return activations.gelu(x, approximate=True) if approximate else 0.5 * x * _erfc(x * -math.sqrt(0.5))


@lowers("Pack")
def _pack(*parts: Symbol, axis: int = 0) -> Symbol:
    return functions.stack(parts, axis)


@lowers("Fill")
def _fill(shape: Tensor, value: Symbol) -> Symbol:
    return value.reshape(()).broadcast(shape.ravel().tolist())


@lowers("_Embed")
def _embed_in_zeros(x: Symbol, *, index: Index, sizes: Shape, value: Any = None) -> Symbol:
    result = x.empty(sizes).assign(x.dtype.type(0) if value is None else value.reshape(()))
    result[index].assign(x)
    return result


@lowers("Pad", "PadV2")
def _pad(x: Symbol, paddings: Tensor, value: Symbol | None = None) -> Symbol:
    return functions.pad(x, paddings.reshape(-1, 2).tolist(), 0 if value is None else value.reshape(()))


@lowers("OneHot")
def _one_hot(indices: Symbol, depth: Tensor, on: Symbol, off: Symbol, *, axis: int = -1) -> Symbol:
    is_hot = indices[..., None] == np.arange(depth.item(), dtype=indices.dtype)
    return functions.move_axis(functions.where(is_hot, on.reshape(()), off.reshape(())), -1, axis)


@lowers("ArgMax")
def _arg_max(x: Symbol, axis: Tensor, *, output_type: DType = INT64) -> Symbol:
    rows: Any = functions.move_axis(functions.where(x != x, -np.inf, x), axis.item(), -1)
    if rows.shape[-1] > _LARGEST_EXACT_FLOAT:
        raise UnsupportedError
    is_largest = rows == np.maximum.reduce(rows, -1, keepdims=True)
    positions: Any = functions.where(is_largest, np.arange(rows.shape[-1], dtype=FLOAT32), np.inf)
    return np.minimum.reduce(positions, -1).astype(output_type)


def _index_rows(kind: Kind, table: Symbol, picked: Symbol, indices: Symbol) -> None:
    """`table` is (batch, rows, width), and `picked` is (batch, indices, width)."""
    if indices.dtype.kind != "i":
        raise UnsupportedError
    operands = table.operand(1), picked.operand(1, 1), indices.operand(rows=indices.ndim)
    table.recorder.instruction(kind, table.shape[1], *operands)


@lowers("GatherV2")
def _gather(x: Symbol, indices: Symbol, axis: Tensor, *, batch_dims: int = 0) -> Symbol:
    if batch_dims:
        raise UnsupportedError
    along = range(x.ndim)[axis.item()]
    table = x.dense().reshape(math.prod(x.shape[:along]), x.shape[along], -1)
    picked = x.empty((len(table), indices.size, table.shape[2]))
    _index_rows(Kind.GATHER, table, picked, indices)
    return picked.reshape(x.shape[:along] + indices.shape + x.shape[along + 1 :])


@lowers("_AddRows")
def _add_rows(table: Symbol, rows: Symbol, indices: Symbol) -> Symbol:
    if table.dtype != FLOAT32:
        raise UnsupportedError
    result = table.copy()
    picked = rows.reshape(1, indices.size, -1).with_dense_rows()
    _index_rows(Kind.SCATTER, result.reshape(1, len(table), -1), picked, indices)
    return result


@lowers("UnsortedSegmentSum")
def _segment_sum(data: Symbol, segments: Symbol, count: Tensor) -> Symbol:
    zeros = data.like(0, data.dtype).broadcast((count.item(), *data.shape[segments.ndim :]))
    return _add_rows(zeros, data, segments)


@lowers("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: Any, labels: Symbol) -> tuple[Any, Any]:
    log_probabilities = activations.log_softmax(logits)
    return -(labels * log_probabilities).sum(-1), np.exp(log_probabilities) - labels


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Any, labels: Symbol) -> tuple[Any, Any]:
    classes = labels.like(np.arange(logits.shape[1], dtype=np.int32))
    checked: Any = _gather(classes, labels, np.array(0))  # the gather checks the range
    chosen = _gather(logits.ravel(), checked + np.arange(0, logits.size, len(classes), dtype=np.int32), np.array(0))
    largest = np.maximum.reduce(logits, -1, keepdims=True)
    weights = np.exp(logits - largest)
    total = weights.sum(-1, keepdims=True)
    return np.log(total[:, 0]) - (chosen - largest[:, 0]), weights * (1 / total) - (checked[:, None] == classes)
