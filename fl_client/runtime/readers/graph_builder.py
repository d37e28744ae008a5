"""Builds one function of the IR from a GraphDef's operations.

Identities vanish, calls are inlined, reference variables become resources, and conditionals become If nodes. So the
compiler meets the same kind of graph as TFLite's converter would have given it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, DType, Shape
from fl_client.runtime.checks import is_declared_as
from fl_client.runtime.ir import CALL_OPS, WHILE_OPS, Graph, Node, Origin, Value, constant
from fl_client.runtime.kernels.variables import REFERENCE_TWINS
from fl_client.runtime.readers.conditionals import ALWAYS, Condition, ConditionalNodes, Conditions
from fl_client.runtime.readers.node_list import BACK_EDGES, PLACEHOLDERS, Endpoint, Operation

_IDENTITIES = ("Identity", "IdentityN", "RefIdentity", "StopGradient", "PreventGradient", "PlaceholderWithDefault")


@attrs.frozen
class _Reference:
    """A reference variable. As in TensorFlow, it is read only when an op needs its value."""

    handle: Value
    dtype: DType | None
    shape: Shape | None


@attrs.frozen
class _Tensor:
    source: Value | _Reference
    alive: Conditions = ALWAYS


class GraphBuilder:
    def __init__(self, inputs: Mapping[Endpoint, Value], may_inline: Callable[[Graph], bool], limits: Limits) -> None:
        self._inputs, self._limits = inputs, limits
        self._may_inline = may_inline
        self._tensors = {endpoint: _Tensor(value) for endpoint, value in inputs.items()}
        self._runs_if: dict[str, Conditions] = {}
        self._restored: set[Value] = set()
        self._nodes = ConditionalNodes()

    def build(self, name: str, operations: Sequence[Operation], fetches: Sequence[Endpoint]) -> Graph:
        back_edges = {operation.origin.name for operation in operations if operation.op in BACK_EDGES}
        for operation in operations:  # the resolver refuses such a loop; without its cycle it can be explained
            self._add(operation, [self._tensor(each) for each in operation.inputs if each.node not in back_edges])
        outputs = tuple(map(self._fetch, fetches))
        return Graph(name, tuple(self._inputs.values()), self._nodes.finish(), outputs)

    def _tensor(self, endpoint: Endpoint) -> _Tensor:
        tensor = self._tensors.get(endpoint) or self._tensors.get(endpoint._replace(group=""))
        if tensor is None:
            raise ValueError(f"it refers to an output that node {endpoint.node!r} does not have")
        return tensor

    def _fetch(self, endpoint: Endpoint) -> Value:
        tensor, origin = self._tensor(endpoint), Origin(endpoint.node, "Switch")
        if tensor.alive:
            message = {"constant_text": "the result is on a branch that was not taken"}
            self._nodes.add(Node("Assert", (self._nodes.truth(tensor.alive, origin),), (), message, origin))
        return self._read(tensor.source, origin, ALWAYS)

    def _add(self, operation: Operation, inputs: list[_Tensor]) -> None:
        after = (self._runs_if.get(name, ALWAYS) for name in operation.after)
        alive = ALWAYS.union(*after, *(tensor.alive for tensor in inputs))
        if operation.op in ("Merge", "RefMerge"):
            alive, outputs = self._merge(operation, inputs)
        elif operation.op in ("Switch", "RefSwitch"):
            data, predicate = inputs
            taken = self._read(predicate.source, operation.origin, alive)
            outputs = [_Tensor(data.source, alive | {Condition(taken, outcome)}) for outcome in (False, True)]
        else:
            alive = ALWAYS if operation.op in ("Exit", "RefExit") else alive
            results = self._apply(operation, [tensor.source for tensor in inputs], alive)
            outputs = [_Tensor(result, alive) for result in results]
        self._limits.check("call_depth", len(alive), "The nesting of the plan's conditionals", ComputationError)
        _check_outputs(operation, [tensor.source.dtype for tensor in outputs])
        self._runs_if[operation.origin.name] = alive
        for endpoint, tensor in zip(operation.outputs, outputs, strict=True):
            self._tensors.setdefault(endpoint, tensor)  # unless it is fed

    def _merge(self, operation: Operation, inputs: list[_Tensor]) -> tuple[Conditions, list[_Tensor]]:
        values = [self._read(tensor.source, operation.origin, tensor.alive) for tensor in inputs]
        node = _node(operation, values)
        alive = self._nodes.merge(node, [tensor.alive for tensor in inputs])
        return alive, [_Tensor(value, alive) for value in node.outputs]

    def _apply(
        self, operation: Operation, sources: list[Value | _Reference], alive: Conditions
    ) -> Sequence[Value | _Reference]:
        op, attributes, origin = operation.op, operation.attributes, operation.origin
        if op in _IDENTITIES:
            return sources
        if op in PLACEHOLDERS:
            raise ValueError(f"it needs the placeholder {origin.name!r}, which nothing feeds")
        if op == "Const" and attributes["value"] is not None:
            return [constant(attributes["value"])]
        if op in ("Variable", "VariableV2"):
            handle = Value(HANDLE)
            self._nodes.add(Node("VarHandleOp", (), (handle,), attributes, origin), alive)
            # The older op cannot tell a scalar from an unknown shape.
            shape = None if op == "Variable" and attributes["shape"] == () else attributes["shape"]
            return [_Reference(handle, attributes["dtype"], shape)]
        if op in REFERENCE_TWINS:
            return self._access(operation, sources, alive)
        inputs = [self._read(source, origin, alive) for source in sources]
        if op in CALL_OPS and self._may_inline(attributes["f"]):
            return self._inline(operation, inputs, alive)
        self._nodes.add(node := _node(operation, inputs), alive)
        if op == "RestoreV2":
            self._restored.update(node.outputs)
        if op in WHILE_OPS:  # what a loop only passes along stays the same value
            body = attributes["body"]
            steps = zip(inputs, body.inputs, body.outputs, node.outputs, strict=True)
            return [initial if old is new else final for initial, old, new, final in steps]
        return node.outputs

    def _read(self, source: Value | _Reference, origin: Origin, alive: Conditions) -> Value:
        if isinstance(source, Value):
            return source
        return self._emit("ReadVariableOp", source.handle, source.dtype, {"dtype": source.dtype}, origin, alive)

    def _emit(
        self,
        op: str,
        operand: Value,
        dtype: DType | None,
        attributes: dict[str, Any],
        origin: Origin,
        alive: Conditions,
    ) -> Value:
        result = Value(dtype)
        self._nodes.add(Node(op, (operand,), (result,), attributes, origin), alive)
        return result

    def _access(
        self, operation: Operation, sources: list[Value | _Reference], alive: Conditions
    ) -> Sequence[Value | _Reference]:
        """An op on reference variables, as its twin for resources."""
        twin, origin = REFERENCE_TWINS[operation.op], operation.origin
        variables = [source for source in sources[: twin.variables] if isinstance(source, _Reference)]
        if len(variables) != twin.variables:  # such as a temporary variable: left as it is, for the resolver to refuse
            self._nodes.add(node := _node(operation, [self._read(each, origin, alive) for each in sources]), alive)
            return node.outputs
        operands = [self._read(source, origin, alive) for source in sources[twin.variables :]]
        if operation.attributes.get("validate_shape"):
            (value,) = operands
            operands = [self._emit("EnsureShape", value, value.dtype, {"shape": variables[0].shape}, origin, alive)]
        node = attrs.evolve(_node(operation, [*(each.handle for each in variables), *operands]), op=twin.op)
        if operation.op == "IsVariableInitialized":
            self._nodes.add(node, alive)
            return node.outputs
        self._nodes.add(attrs.evolve(node, outputs=()), alive)
        return variables[:1]

    def _inline(self, call: Operation, arguments: list[Value], alive: Conditions) -> list[Value]:
        callee: Graph = call.attributes["f"]
        if len(arguments) != len(callee.inputs):
            raise ValueError(f"function {callee.name!r} takes {len(callee.inputs)} inputs but gets {len(arguments)}")
        values = dict(zip(callee.inputs, arguments, strict=True))
        for parameter, argument in values.items():
            # The function's signature may be all that says which shape a restored tensor should have.
            if parameter.declared_shape is not None and argument in self._restored:
                values[parameter] = attrs.evolve(parameter)
                self._nodes.add(Node("Identity", (argument,), (values[parameter],), {}, call.origin), alive)
        for node in callee.nodes:
            inputs = tuple(values.get(value, value) for value in node.inputs)
            outputs = tuple(Value(value.dtype) for value in node.outputs)
            values.update(zip(node.outputs, outputs, strict=True))
            self._nodes.add(Node(node.op, inputs, outputs, node.attributes, node.origin), alive)
        return [values.get(value, value) for value in callee.outputs]


def _check_outputs(operation: Operation, dtypes: Sequence[DType | None]) -> None:
    """The executor cannot check a node that has vanished."""
    declared = operation.outputs.values()
    if len(dtypes) != len(declared) or not all(map(is_declared_as, dtypes, declared)):
        raise ValueError(f"node {operation.origin.name!r} ({operation.origin.op}) declares the wrong outputs")


def _node(operation: Operation, inputs: Sequence[Value]) -> Node:
    outputs = tuple(Value(dtype) for dtype in operation.outputs.values())
    return Node(operation.op, tuple(inputs), outputs, operation.attributes, operation.origin)
