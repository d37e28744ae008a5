"""A recorded step, which writes itself into a graph."""

import collections
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph, Symbol
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.convolution import filter_order
from fl_client.authoring.torch.lowering.pooling import Maxima
from fl_client.authoring.torch.lowering.registry import LOWERINGS, UnsupportedError, arguments_of, name_of
from fl_client.authoring.torch.lowering.values import Order, Out, Value
from fl_client.authoring.torch.source import DTYPES
from fl_client.authoring.torch.tracing.draws import DRAWS, draw
from fl_client.authoring.torch.tracing.free_sizes import FreeSizes
from fl_client.authoring.torch.tracing.origins import is_backward, origin_of
from fl_client.authoring.torch.tracing.recording import Function, Recording, record
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import INT64

_DTYPES = {getattr(torch, name): np.dtype(name) for name in DTYPES}
_MOST_LISTED_MODULES = 3


class StepResult(NamedTuple):
    loss: Symbol
    outputs: dict[str, Symbol]
    gradients: dict[str, Symbol]
    buffers: dict[str, Symbol]


def trace(
    module: nn.Module,
    function: Function,
    sample: Mapping[str, Tensor],
    *,
    batch_size: int,
    lengths: Mapping[str, str] | None = None,
    differentiate: bool = True,
) -> "Step":
    """Records `function(module, batch)` for batches like `sample`, of up to `batch_size` examples.

    The tensors that `lengths` lists have a free second size, which those with the same name for it share.
    """
    free = FreeSizes(sample, batch_size, lengths or {})
    return Step(record(module, function, sample, free, differentiate=differentiate), free)


class Step:
    def __init__(self, recording: Recording, free: FreeSizes) -> None:
        self._recording, self._free = recording, free
        nodes = recording.program.graph.nodes
        # Those that nothing needs count too, since PyTorch draws for them.
        self._draws = {node: at for at, node in enumerate(each for each in nodes if name_of(each.target) in DRAWS)}
        self._needed = _needed(recording.program.graph)
        self.trained = list(recording.results["gradients"])
        """The keys of the weights that get a gradient."""
        self.changed = list(recording.results["buffers"])
        """The keys of the buffers that a step changes."""
        self.is_random = any(node in self._draws for node in self._needed)
        self.orders: dict[str, Order] = {
            key: order for key in self.trained if (order := _best_order(recording.inputs["state"][key]))
        }
        """The weights that a step takes with their axes in another order, as it gives their gradients."""
        with Graph():  # for its errors
            state, batch = (
                {key: ops.placeholder(_DTYPES.get(node.meta["val"].dtype), None, "") for key, node in each.items()}
                for each in recording.inputs.values()
            )
            self(state, batch, ops.placeholder(INT64, (2,), ""))

    def __call__(self, state: Mapping[str, Symbol], batch: Mapping[str, Symbol], seed: Symbol | None) -> StepResult:
        """Adds the step's ops to the current graph. `seed` is two int64s, and should be new in every step."""
        inputs, results = self._recording.inputs, self._recording.results
        values: dict[fx.Node, Any] = {node: Value.of(batch[key], _shape(node)) for key, node in inputs["batch"].items()}
        for key, node in inputs["state"].items():
            if key not in self._recording.constants:
                values[node] = Value.of(state[key], _shape(node), self.orders.get(key))
            elif node in self._needed:
                values[node] = _constant(self._recording.constants[key])
        with sizes.bound(self._free.measured(batch)):
            self._lower_all(values, seed)

            def symbols(kind: str) -> dict[str, Symbol]:
                orders = self.orders if kind == "gradients" else {}
                return {key: _symbol(values[node], orders.get(key)) for key, node in results[kind].items()}

            loss = self._free.checked(symbols("loss")[""]).with_shape(())
            return StepResult(loss, symbols("outputs"), symbols("gradients"), symbols("buffers"))

    def _lower_all(self, values: dict[fx.Node, Any], seed: Symbol | None) -> None:
        left: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for node in (each for each in self._needed if each not in values):
            try:
                values[node] = self._lower(node, values, seed)
            except UnsupportedError as error:
                left[name_of(node.target) + (f" with {error}" if str(error) else "")][origin_of(node)] = None
                values[node] = _stand_in(node.meta.get("val"))
        if left:
            raise InvalidArgumentError(
                f"A plan cannot hold these ops: {'; '.join(f'{op} in {_listed(each)}' for op, each in left.items())}. "
                "Write those parts with other ops."
            )

    def _lower(self, node: fx.Node, values: Mapping[fx.Node, Any], seed: Symbol | None) -> Any:
        if node.op == "get_attr":
            return _constant(getattr(self._recording.program, str(node.target)))
        if _is_size(node):
            return sizes.of(node.meta["val"])
        args, kwargs = fx.map_arg(node.args, values.__getitem__), fx.map_arg(node.kwargs, values.__getitem__)
        if node.target is operator.getitem:
            return operator.getitem(*args)
        if (name := name_of(node.target)) not in LOWERINGS:
            raise UnsupportedError("item() or the like" if name == "_local_scalar_dense" else "")
        arguments, out = arguments_of(node.target, args, kwargs), _described(node.meta["val"])
        if any(isinstance(each, Maxima) for each in arguments) and not name.endswith("with_indices_backward"):
            raise UnsupportedError("the indices from max pooling")
        if name in DRAWS:
            if is_backward(node):  # it would have to repeat the forward pass's draw
                raise UnsupportedError("activation checkpointing")
            assert seed is not None
            arguments.insert(0, draw(name, (out if isinstance(out, Out) else out[0]).shape, seed, self._draws[node]))
        return _as_values(LOWERINGS[name](out, *arguments), out)


def _is_size(node: fx.Node) -> bool:
    """Whether it is a number that follows from the batch's shape, and not from its values."""
    number = node.meta.get("val")
    return isinstance(number, int | float | bool) or (
        isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        and name_of(node.target) != "_local_scalar_dense"
    )


def _needed(graph: fx.Graph) -> dict[fx.Node, None]:
    """The nodes that the results come from, in order."""
    needed = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return {node: None for node in graph.nodes if node in needed}


def _best_order(weight: fx.Node) -> Order | None:
    """The order that a weight's gradient comes in, where the weight is used as a filter."""
    if any(name_of(user.target) == "convolution" and user.args[1] is weight for user in weight.users):
        return filter_order(weight.meta["val"].ndim)
    return None


def _shape(node: fx.Node) -> tuple[sizes.Size, ...]:
    return tuple(map(sizes.of, node.meta["val"].shape))


def _described(result: Any) -> Any:
    if not isinstance(result, Tensor):
        return result and [_described(each) for each in result]
    if result.dtype not in _DTYPES:
        raise UnsupportedError(str(result.dtype))
    return Out(tuple(map(sizes.of, result.shape)), _DTYPES[result.dtype])


def _as_values(lowered: Any, out: Any) -> Any:
    if isinstance(lowered, list):
        return [_as_values(each, own) for each, own in zip(lowered, out, strict=True)]
    return Value.of(lowered, out.shape) if isinstance(lowered, Symbol) else lowered


def _constant(tensor: Tensor) -> Value:
    _described(tensor)
    return Value.of(ops.constant(tensor.numpy(force=True)), tensor.shape)


def _stand_in(result: Any) -> Any:
    """For the result of an op that is left, so that the search for others can go on."""
    if isinstance(result, list | tuple):
        return [_stand_in(each) for each in result]
    if not isinstance(result, Tensor):
        return sizes.of(result)
    return Value.full(tuple(map(sizes.of, result.shape)), 0, _DTYPES.get(result.dtype, np.dtype("float32")))


def _symbol(value: Value, order: Order | None) -> Symbol:
    shape = (value.shape[axis] for axis in order or range(value.rank))
    return value.get(order).with_shape(tuple(size if isinstance(size, int) else None for size in shape))


def _listed(origins: Mapping[str, None]) -> str:
    names = list(origins)
    more = len(names) - _MOST_LISTED_MODULES
    return ", ".join(names[:_MOST_LISTED_MODULES]) + (f" and {more} more" if more > 0 else "")
