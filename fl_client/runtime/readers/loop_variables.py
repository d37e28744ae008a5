"""Makes the variables that a loop uses part of its state.

The compiler knows nothing about a variable's contents. It knows the shapes of a loop's state, and updates that in
place. So a variable is read before the loop, carried through it as a value, and assigned after it. Nothing can tell,
provided that the loop ends without an error and that there is no other way to the variable meanwhile.
"""

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from fl_client.common.tensors import DType
from fl_client.runtime.ir import BRANCH_OPS, WHILE_OPS, Graph, Node, Origin, Value, constant
from fl_client.runtime.kernels.variables import ANONYMOUS_NAME, UPDATES

_CONTROL_FLOW = (*BRANCH_OPS, *WHILE_OPS, "ReduceDataset")
_READS = ("ReadVariableOp", "VarIsInitializedOp", "VariableShape", "ResourceGather", "ResourceGatherNd")
_MAX_COPIES_OF_A_NODE = 64


def carry_variables(main: Graph) -> Graph:
    """Takes the variables that `main` itself makes and assigns, since another may have no value yet."""
    every_node = list(main.all_nodes())
    makers = collections.Counter(_identity(node) for node in every_node if node.op == "VarHandleOp")
    handles = {node.outputs[0] for node in main.nodes if node.op == "VarHandleOp" and makers[_identity(node)] == 1}
    uses, budget = _Uses(), iter(range(_MAX_COPIES_OF_A_NODE * sum(1 + len(node.inputs) for node in every_node)))
    dtypes: dict[Value, DType | None] = {}
    nodes: list[Node] = []
    for node in main.nodes:
        if node.op == "AssignVariableOp" and node.inputs[0] in handles:
            dtypes[node.inputs[0]] = node.inputs[1].dtype
        passed = [value for value in node.inputs if value in dtypes] if node.op in _CONTROL_FLOW else []
        rewriter = _Rewriter({each: Value(dtypes[each]) for each in passed if uses.are_plain(main, each)}, budget)
        initial = dict(rewriter.current)
        rewriter.add(node)
        nodes += [_read(handle, value, node.origin) for handle, value in initial.items()]
        nodes += rewriter.nodes
        nodes += [_assign(each, new, node.origin) for each, new in rewriter.current.items() if new is not initial[each]]
    return main.with_nodes(nodes)


def _identity(node: Node) -> Hashable:
    name = node.attributes["shared_name"] or node.origin.name
    return node if name == ANONYMOUS_NAME else (node.attributes["container"], name)


def _read(handle: Value, value: Value, origin: Origin) -> Node:
    return Node("ReadVariableOp", (handle,), (value,), {"dtype": value.dtype}, origin)


def _assign(handle: Value, value: Value, origin: Origin) -> Node:
    return Node("AssignVariableOp", (handle, value), (), {}, origin)


def _parameter(node: Node, callee: Graph, position: int) -> Value:
    """The callee's input for one of the node's. Whatever else a callee takes comes first, so they end together."""
    return callee.inputs[position - len(node.inputs)]


class _Uses:
    """Finds out whether a handle is only read and written, and never stored, returned or given to a dataset."""

    def __init__(self) -> None:
        self._readers: dict[Graph, dict[Value, list[tuple[Node, int]]]] = {}
        self._known: dict[Hashable, bool] = {}

    def are_plain(self, graph: Graph, handle: Value, *, may_write: bool = True, returns: int = 0) -> bool:
        if (key := (graph, handle, may_write, returns)) not in self._known:
            readers = self._readers_in(graph).get(handle, [])
            self._known[key] = (
                graph.outputs.count(handle) == returns
                and len({node for node, _ in readers}) == len(readers)
                and all(self._is_plain(node, position, may_write) for node, position in readers)
            )
        return self._known[key]

    def _is_plain(self, node: Node, position: int, may_write: bool) -> bool:
        if node.op in _READS:
            return position == 0
        if node.op == "AssignVariableOp" or node.op in UPDATES:
            return may_write and position < UPDATES.get(node.op, 1)
        if node.op in WHILE_OPS:
            cond, body = node.attributes["cond"], node.attributes["body"]
            return (
                body.outputs[position] is body.inputs[position]
                and self.are_plain(cond, cond.inputs[position], may_write=False)
                and self.are_plain(body, body.inputs[position], may_write=may_write, returns=1)
            )
        is_captured = node.op in _CONTROL_FLOW and position > len(node.attributes.get("Tstate", ()))
        return is_captured and all(
            self.are_plain(callee, _parameter(node, callee, position), may_write=may_write) for callee in node.callees()
        )

    def _readers_in(self, graph: Graph) -> Mapping[Value, list[tuple[Node, int]]]:
        if graph not in self._readers:
            readers = self._readers[graph] = {}
            for node in graph.nodes:
                for position, value in enumerate(node.inputs):
                    readers.setdefault(value, []).append((node, position))
        return self._readers[graph]


@attrs.frozen
class _Callee:
    """A function that takes values where it took handles."""

    graph: Graph
    initial: Sequence[Value]
    final: Sequence[Value]

    def changes(self, index: int) -> bool:
        return self.final[index] is not self.initial[index]


class _Rewriter:
    def __init__(self, current: dict[Value, Value], budget: Iterator[int]) -> None:
        self.current = current
        """For the handle of each variable that is carried, its value after `nodes`."""
        self.nodes: list[Node] = []
        self._budget = budget
        self._replaced: dict[Value, Value] = {}

    def add(self, node: Node) -> None:
        if not self._replaced.keys().isdisjoint(node.inputs):
            node = attrs.evolve(node, inputs=tuple(self._replaced.get(value, value) for value in node.inputs))
        if self.current.keys().isdisjoint(node.inputs):
            self.nodes.append(node)
        elif node.op in _READS:
            self._add_read(node)
        elif node.op in _CONTROL_FLOW:
            self._add_control_flow(node)
        else:
            self._add_write(node)

    def _emit(self, op: str, like: Node, *inputs: Value, count: int = 1, **attributes: Any) -> tuple[Value, ...]:
        outputs = tuple(Value(inputs[0].dtype) for _ in range(count))
        self.nodes.append(Node(op, inputs, outputs, attributes, like.origin))
        return outputs

    def _add_read(self, node: Node) -> None:
        value, (result,) = self.current[node.inputs[0]], node.outputs
        if node.op == "VarIsInitializedOp":
            self._replaced[result] = constant(True, bool)
        elif node.op == "ReadVariableOp":
            if result.dtype != value.dtype:
                raise ValueError(f"node {node.origin.name!r} reads a variable of another dtype")
            self._replaced[result] = value
        else:
            op = {"VariableShape": "Shape", "ResourceGather": "GatherV2", "ResourceGatherNd": "GatherNd"}[node.op]
            axis = [constant(node.attributes["batch_dims"], "int64")] if op == "GatherV2" else []
            self.nodes.append(attrs.evolve(node, op=op, inputs=(value, *node.inputs[1:], *axis)))

    def _add_write(self, node: Node) -> None:
        count = UPDATES.get(node.op, 1)
        handles, operands = node.inputs[:count], node.inputs[count:]
        dtype = next(self.current[handle].dtype for handle in handles if handle in self.current)
        old = [self.current.get(handle) or Value(dtype) for handle in handles]
        others = [at for at, handle in enumerate(handles) if handle not in self.current]
        self.nodes += [_read(handles[at], old[at], node.origin) for at in others]
        new = self._new_values(node, old, operands)
        self.nodes += [_assign(handles[at], new[at], node.origin) for at in others]
        self.current.update((each, value) for each, value in zip(handles, new, strict=True) if each in self.current)

    def _new_values(self, node: Node, old: list[Value], operands: tuple[Value, ...]) -> tuple[Value, ...]:
        """The commonest updates become plain arithmetic, which the compiler fuses with what computes the step."""
        if node.op == "AssignVariableOp":
            if node.attributes.get("validate_shape"):
                self._emit("_CheckUpdate", node, *old, *operands, count=0)
            return operands
        if node.op == "ResourceApplyGradientDescent":
            operands = self._emit("Mul", node, *operands)
        elif node.op not in ("AssignAddVariableOp", "AssignSubVariableOp"):
            options = {"use_nesterov": True} if node.attributes.get("use_nesterov") else {}
            return self._emit(f"_{node.op}", node, *old, *operands, count=len(old), **options)
        self._emit("_CheckUpdate", node, *old, *operands, count=0)
        return self._emit("Add" if node.op == "AssignAddVariableOp" else "Sub", node, *old, *operands)

    def _add_control_flow(self, node: Node) -> None:
        positions = [position for position, value in enumerate(node.inputs) if value in self.current]
        callees = {callee: self._rewrite_callee(node, callee, positions) for callee in node.callees()}
        handles = [node.inputs[position] for position in positions]
        changed = [index for index in range(len(handles)) if any(each.changes(index) for each in callees.values())]
        results = [Value(self.current[handle].dtype) for handle in handles]
        node = attrs.evolve(node, inputs=tuple(self.current.get(value, value) for value in node.inputs))
        if node.op in BRANCH_OPS:
            graphs = {
                old: attrs.evolve(new.graph, outputs=(*new.graph.outputs, *(new.final[index] for index in changed)))
                for old, new in callees.items()
            }
            node = attrs.evolve(node, outputs=(*node.outputs, *(results[index] for index in changed)))
        elif node.op in WHILE_OPS:
            graphs = {old: new.graph for old, new in callees.items()}
            result_at = dict(zip(positions, results, strict=True))
            node = attrs.evolve(node, outputs=tuple(result_at.get(at, each) for at, each in enumerate(node.outputs)))
        else:
            ((old, step),) = callees.items()
            graphs = {old: _with_more_state(step, len(node.attributes["Tstate"]))}
            node = _reduce_with_more_state(node, positions, results)
        self.nodes.append(node.with_callees(graphs.__getitem__))
        self.current.update((handles[index], results[index]) for index in changed)

    def _rewrite_callee(self, node: Node, callee: Graph, positions: list[int]) -> _Callee:
        initial = {_parameter(node, callee, at): Value(self.current[node.inputs[at]].dtype) for at in positions}
        inner = _Rewriter(dict(initial), self._budget)
        for each in callee.nodes:
            if any(next(self._budget, None) is None for _ in (each, *each.inputs)):
                raise ValueError("its loops and branches share their functions over and over")
            inner.add(each)
        inputs = tuple(initial.get(value, value) for value in callee.inputs)
        outputs = tuple(inner.current.get(value) or inner._replaced.get(value, value) for value in callee.outputs)
        graph = Graph(callee.name, inputs, tuple(inner.nodes), outputs)
        return _Callee(graph, list(initial.values()), list(inner.current.values()))


def _with_more_state(step: _Callee, state_size: int) -> Graph:
    """A dataset's function takes its state, then the element, then what it captured."""
    graph, moved = step.graph, set(step.initial)
    rest = [value for value in graph.inputs[state_size:] if value not in moved]
    return attrs.evolve(
        graph, inputs=(*graph.inputs[:state_size], *step.initial, *rest), outputs=(*graph.outputs, *step.final)
    )


def _reduce_with_more_state(node: Node, positions: list[int], results: list[Value]) -> Node:
    state_end, moved = 1 + len(node.attributes["Tstate"]), set(positions)
    state = (*node.inputs[1:state_end], *(node.inputs[position] for position in positions))
    captured = [value for at, value in enumerate(node.inputs) if at >= state_end and at not in moved]
    dtypes = {"Tstate": tuple(each.dtype for each in state), "Targuments": tuple(each.dtype for each in captured)}
    return attrs.evolve(
        node,
        inputs=(node.inputs[0], *state, *captured),
        outputs=(*node.outputs, *results),
        attributes={**node.attributes, **dtypes},
    )
