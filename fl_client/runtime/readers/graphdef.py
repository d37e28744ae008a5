"""Reads a GraphDef into the IR."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from google.protobuf.message import DecodeError

from fl_client.common import forking
from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, shape_from_proto
from fl_client.proto.graph_pb2 import FunctionDef, GraphDef
from fl_client.runtime.ir import Graph, Value
from fl_client.runtime.kernels import is_pure_op
from fl_client.runtime.readers.attributes import dtype_or_none
from fl_client.runtime.readers.graph_builder import GraphBuilder
from fl_client.runtime.readers.linking import Linker
from fl_client.runtime.readers.loop_variables import carry_variables
from fl_client.runtime.readers.node_list import PLACEHOLDERS, Endpoint, NodeList

_BASE_ALLOWANCE = 1 << 16
"""How many outputs, and how many inlined values, a graph may have beyond one for each of the file's bytes."""
_MOST_BYTES_OF_A_VALUE = 8
"""In memory, of one that takes a single byte in the file."""
_ONLY_IF_NEEDED = ("Const", *PLACEHOLDERS)


class GraphDefReader:
    """A parsed GraphDef, from which any number of graphs can be cut. Threads may share it.

    Graphs of one reader that run with the same `RunContext` share their variables, tables and random streams.
    Raises ComputationError for whatever is malformed.
    """

    def __init__(self, content: bytes, limits: Limits) -> None:
        self._lock = forking.Lock()
        with _reading():
            graph_def = GraphDef.FromString(content)
            self._library = _Library(graph_def.library.functions, len(content) + _BASE_ALLOWANCE, limits)
            self._nodes = NodeList(graph_def.nodes, self._library)

    def graph(self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]) -> Graph:
        """What the fetches and targets need, as a function from the feeds to the fetches.

        A name is `node` or `node:0`.
        """
        with forking.postponed(), self._lock, _reading():  # the library changes as it is read
            for name in (*feeds, *fetches, *targets):
                if Endpoint.parse(name).node not in self._nodes.definitions:
                    raise ValueError(f"the spec names {name!r}, which the graph does not contain")
            self._library.renew_allowances()
            inputs = {Endpoint.parse(name): self._feed(name) for name in feeds}
            if len(inputs) != len(feeds):
                raise ValueError("the spec feeds a tensor twice")
            outputs = list(map(Endpoint.parse, fetches))
            operations = self._nodes.needed(outputs, [Endpoint.parse(name).node for name in targets], inputs)
            return carry_variables(
                GraphBuilder(inputs, self._library.may_inline, self._library.limits).build("main", operations, outputs)
            )

    def _feed(self, name: str) -> Value:
        endpoint = Endpoint.parse(name)
        operation = self._nodes.operation(endpoint.node)
        if endpoint not in operation.outputs:
            raise ValueError(f"the spec feeds {name!r}, an output that the node does not have")
        shape = operation.attributes["shape"] if operation.op in PLACEHOLDERS else None
        return Value(operation.outputs[endpoint], name=name, declared_shape=shape)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, DecodeError) as error:
        detail = error if type(error) is ValueError else "it is damaged"
        raise ComputationError(f"The plan's GraphDef cannot be read: {detail}. Rebuild the plan.") from error


class _Library:
    """The functions, each read on first use."""

    def __init__(self, functions: Sequence[FunctionDef], allowance: int, limits: Limits) -> None:
        self.definitions = {function.signature.name: function for function in functions}
        self.function, self.limits = Linker(self._read, limits), limits
        self._allowance = allowance
        self._constant_bytes = 0
        self.renew_allowances()

    def renew_allowances(self) -> None:
        self._spare_outputs = self._spare_copies = self._allowance

    def spend(self, cost: int) -> None:
        self._spare_outputs -= cost
        if self._spare_outputs < 0:
            raise ValueError("its nodes have far more outputs than it can use")

    def hold(self, tensor: Tensor) -> None:
        self._constant_bytes += tensor.nbytes if any(tensor.strides) else 0  # one repeated value takes no memory
        expanded = self._constant_bytes - _MOST_BYTES_OF_A_VALUE * self._allowance
        self.limits.check("tensor_bytes", expanded, "What the plan's constants expand to", ComputationError)

    def may_inline(self, callee: Graph) -> bool:
        """Whether there is room for a copy. Functions that each call the next one twice would grow without bound."""
        if self._spare_copies > 0:
            self._spare_copies -= sum(1 + len(node.inputs) + len(node.outputs) for node in callee.nodes)
        return self._spare_copies > 0

    def _read(self, name: str) -> Graph:
        if name not in self.definitions:
            raise ValueError(f"it calls function {name!r}, which it does not contain")
        function = self.definitions[name]
        nodes = NodeList(function.nodes, self, function)
        shapes = function.attributes["_input_shapes"].list.shapes if "_input_shapes" in function.attributes else ()
        declared = itertools.chain(map(shape_from_proto, shapes), itertools.repeat(None))
        inputs = {
            Endpoint(argument.name): Value(dtype_or_none(argument.dtype), name=argument.name, declared_shape=shape)
            for argument, shape in zip(function.signature.inputs, declared, strict=False)
        }
        outputs = [Endpoint.parse(function.returns.get(result.name, "")) for result in function.signature.outputs]
        # As in TensorFlow, a function's side effects happen whether or not its results depend on them.
        effects = [node.name for node in function.nodes if node.op not in _ONLY_IF_NEEDED and not is_pure_op(node.op)]
        operations = nodes.needed(outputs, [*effects, *function.control_returns.values()], inputs)
        return GraphBuilder(inputs, self.may_inline, self.limits).build(name, operations, outputs)
