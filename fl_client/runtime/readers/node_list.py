"""The NodeDefs of a GraphDef or of one of its functions: what each means, and which of them a result needs."""

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from fl_client.common import extras
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Tensor
from fl_client.proto.graph_pb2 import FunctionDef, NodeDef
from fl_client.runtime.allowed_ops import is_allowed
from fl_client.runtime.ir import Graph, Origin
from fl_client.runtime.readers.attributes import decode_attributes, dtype_or_none, registered_signature
from fl_client.runtime.readers.signatures import Signature, signature_of

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
BACK_EDGES = ("NextIteration", "RefNextIteration")


class Endpoint(NamedTuple):
    """One output of a node. Inside a function it is counted within its named group, and elsewhere within the node."""

    node: str
    group: str = ""
    position: int = 0

    @classmethod
    def parse(cls, reference: str) -> "Endpoint":
        """From `node`, `node:1`, `node:group:1` or `^node`."""
        node, *rest = reference.removeprefix("^").split(":")
        position = int(rest.pop()) if rest and rest[-1].isdecimal() else 0
        return cls(node, ":".join(rest), position)


@attrs.frozen
class Operation:
    """A NodeDef, decoded."""

    op: str
    origin: Origin
    inputs: tuple[Endpoint, ...]
    after: tuple[str, ...]
    """Its control dependencies."""
    outputs: Mapping[Endpoint, DType | None]
    attributes: Mapping[str, Any]


class Library(Protocol):
    """What nodes need from the GraphDef around them."""

    limits: Limits

    @property
    def definitions(self) -> Mapping[str, FunctionDef]: ...

    @property
    def function(self) -> Callable[[str], Graph]: ...

    def spend(self, cost: int) -> None:
        """Counts outputs against a bound, since one attribute can declare any number of them."""

    def hold(self, tensor: Tensor) -> None:
        """Counts a constant against a bound, since a few bytes can describe a large one."""


class NodeList:
    """A node is decoded when it is first needed, so one that no run needs can be anything."""

    def __init__(self, node_defs: Sequence[NodeDef], library: Library, function: FunctionDef | None = None) -> None:
        self.definitions = {node.name: node for node in node_defs}
        if len(self.definitions) != len(node_defs):
            raise ValueError("two nodes have the same name")
        self._positions = {name: position for position, name in enumerate(self.definitions)}
        self._library = library
        self._function = function
        self._operations: dict[str, Operation] = {}

    def operation(self, name: str) -> Operation:
        if name not in self._operations:
            if name not in self.definitions:
                raise ValueError(f"it refers to node {name!r}, which it does not contain")
            self._operations[name] = self._decode(self.definitions[name])
        return self._operations[name]

    def needed(self, fetches: Iterable[Endpoint], targets: Iterable[str], fed: Collection[Endpoint]) -> list[Operation]:
        """In the order of the file, as far as their dependencies allow."""

        def producers(inputs: Iterable[Endpoint], after: Iterable[str]) -> list[str]:
            controls = (name for name in after if not (Endpoint(name) in fed and self._is_only_a_feed(name)))
            return [*(each.node for each in inputs if each not in fed), *controls]

        dependencies: dict[str, list[str]] = {}
        pending = producers(fetches, targets)
        while pending:
            if (name := pending.pop()) not in dependencies:
                operation = self.operation(name)
                dependencies[name] = producers(operation.inputs, operation.after)
                pending += dependencies[name]
        return list(map(self.operation, self._dependencies_first(dependencies)))

    def _is_only_a_feed(self, name: str) -> bool:
        return name not in self.definitions or self.definitions[name].op in PLACEHOLDERS

    def _dependencies_first(self, dependencies: Mapping[str, list[str]]) -> Iterator[str]:
        is_done: dict[str, bool] = {}
        stack = [("", iter(sorted(dependencies, key=self._positions.__getitem__)))]
        while stack:
            name = next((name for name in stack[-1][1] if not is_done.get(name)), None)
            if name is None:
                finished, _ = stack.pop()
                if stack:
                    is_done[finished] = True
                    yield finished
            elif name in is_done:
                raise ValueError(f"node {name!r} depends on itself")
            else:
                is_done[name] = False
                forward = [each for each in dependencies[name] if self.definitions[each].op not in BACK_EDGES]
                stack.append((name, iter(forward)))

    def _decode(self, node: NodeDef) -> Operation:
        op, signature = node.op, _signature(node.op)
        if signature is None and op in self._library.definitions:
            results = self._library.definitions[op].signature.outputs
            groups = [(each.name if len(results) > 1 else "", [dtype_or_none(each.dtype)]) for each in results]
            op, attributes = "PartitionedCall", dict[str, Any](f=self._library.function(op))
            outputs = self._numbered(node.name, groups)
        elif signature is None:  # it cannot run here, but the plan can still be explained
            attributes = decode_attributes(node, self._library.function, self._library.limits)
            outputs = dict.fromkeys(self._used_outputs[node.name])
        else:
            attributes = decode_attributes(node, self._library.function, self._library.limits, signature)
            if op == "Const" and attributes["value"] is not None:
                self._library.hold(attributes["value"])
            lengths = [group.length(attributes) for group in signature.outputs]
            self._library.spend(sum(map(abs, lengths)))
            outputs = self._numbered(node.name, [(group.name, group.dtypes(attributes)) for group in signature.outputs])
        # The site is the same in every graph and every inlined call, so that they share a table or a random stream.
        site = (self._function and self._function.signature.name, node.name)
        return Operation(
            op,
            Origin(node.name, op),
            tuple(Endpoint.parse(reference) for reference in node.inputs if not reference.startswith("^")),
            tuple(reference[1:] for reference in node.inputs if reference.startswith("^")),
            outputs,
            {**attributes, "node_def": node, "site": site},
        )

    def _numbered(
        self, node: str, groups: Sequence[tuple[str, Sequence[DType | None]]]
    ) -> dict[Endpoint, DType | None]:
        if self._function is None:
            groups = [("", [dtype for _, dtypes in groups for dtype in dtypes])]
        return {Endpoint(node, name, at): dtype for name, dtypes in groups for at, dtype in enumerate(dtypes)}

    @functools.cached_property
    def _used_outputs(self) -> Mapping[str, list[Endpoint]]:
        references = [reference for node in self.definitions.values() for reference in node.inputs]
        references += self.definitions if self._function is None else self._function.returns.values()
        used = collections.defaultdict(list)
        for endpoint in sorted({Endpoint.parse(reference) for reference in references}):
            used[endpoint.node].append(endpoint)
        return used


def _signature(op: str) -> Signature | None:
    """TensorFlow is asked only about an op that it might have to run."""
    if (signature := signature_of(op)) is None and is_allowed(op) and extras.is_installed("tensorflow"):
        return registered_signature(op)
    return signature
