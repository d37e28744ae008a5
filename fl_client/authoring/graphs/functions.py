"""Functions of a graph's library: traced from Python or imported, and then called or looped over."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from fl_client.authoring.graphs import nest, ops
from fl_client.authoring.graphs.attributes import StaticShape, dtype_from_number, dtype_number, encode
from fl_client.authoring.graphs.graph import Graph, Spec, Symbol, convert, current, op, operation
from fl_client.common.tensors import DType
from fl_client.proto.graph_pb2 import FunctionDef, FunctionReference, GraphDef, NodeDef


@attrs.frozen
class Trace:
    """What a Python function added to a graph of its own."""

    graph: Graph
    arguments: list[Symbol]
    result: Any

    @property
    def captures(self) -> list[Symbol]:
        """The outer tensors that it uses."""
        return [outer for outer, _ in self.graph.captures.values()]

    def define(
        self, name: str, arguments: Sequence[Symbol], captures: Sequence[Symbol], results: Sequence[Symbol]
    ) -> FunctionReference:
        """Adds it to the library, as a function of `arguments` and then of the outer tensors in `captures`."""
        graph = self.graph
        inputs = [*arguments, *map(graph.local, captures)]
        with graph:
            returns = {graph.unique_name("result"): op("Identity", each) for each in results}
        name = f"{name}_{len(graph.library)}"
        signature = FunctionDef.Signature(
            name=name,
            inputs=[FunctionDef.Argument(name=each.name, dtype=dtype_number(each.dtype)) for each in inputs],
            outputs=[FunctionDef.Argument(name=key, dtype=dtype_number(x.dtype)) for key, x in returns.items()],
            is_stateful=True,  # which is safe to say of any function
        )
        names = {key: each.name for key, each in returns.items()}
        graph.library[name] = FunctionDef(
            signature=signature,
            nodes=_needed(graph.nodes, names.values()),
            returns=names,
            attributes={"_input_shapes": encode("_input_shapes", [each.shape for each in inputs])},
        )
        return FunctionReference(name=name)


def _needed(nodes: Sequence[NodeDef], results: Iterable[str]) -> list[NodeDef]:
    """Those that the results depend on. Each node comes after its inputs."""
    wanted, kept = set(map(_producer, results)), []
    for node in reversed(nodes):
        if node.name in wanted:
            wanted.update(map(_producer, node.inputs))
            kept.append(node)
    return kept[::-1]


def _producer(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def trace(function: Callable[..., Any], *likes: Any) -> Trace:
    """Calls `function` on stand-ins for `likes`, which are structures of symbols or specs."""
    with Graph(current()) as graph:
        arguments = nest.map_structure(lambda like: graph.argument(Spec(like.dtype, like.shape)), likes)
        result = nest.map_structure(lambda each: graph.local(convert(each)), function(*arguments))
    return Trace(graph, nest.flatten(arguments), result)


def next_state(body: Trace, state: Sequence[Symbol]) -> list[Symbol]:
    """A loop's results, which must be of its state's kind."""
    results = nest.flatten(body.result)
    if [each.dtype for each in results] != [each.dtype for each in state]:
        raise TypeError("a loop's body must return what it takes")
    return results


def while_loop(condition: Callable[[Any], Symbol], body: Callable[[Any], Any], state: Any) -> Any:
    """The last state. Both functions take the whole state, which keeps its shapes."""
    state = nest.map_structure(convert, state)
    first = nest.flatten(state)
    test, step = trace(condition, state), trace(body, state)
    captures = list({(each.graph, each.name): each for each in [*test.captures, *step.captures]}.values())
    results = [*next_state(step, first), *map(step.graph.local, captures)]
    inputs = [*first, *captures]
    last = operation(
        "While",
        inputs,
        cond=test.define("condition", test.arguments, captures, [test.result]),
        body=step.define("body", step.arguments, captures, results),
        output_shapes=[each.shape for each in inputs],
    )
    return nest.pack_as(state, (new.with_shape(old.shape) for new, old in zip(last.outputs, first, strict=False)))


def import_library(library: GraphDef.Library) -> None:
    """Takes in functions that TensorFlow wrote. The fields that our protos do not know are kept."""
    for function in library.functions:
        if current().library.setdefault(function.signature.name, function) != function:
            raise ValueError(f"two functions are called {function.signature.name}")


def call(name: str, arguments: Sequence[Any], shapes: Sequence[StaticShape]) -> list[Symbol]:
    """The results, which have these shapes, of one of the library's functions."""
    dtypes = [dtype_from_number(each.dtype) for each in current().library[name].signature.outputs]
    called = operation("StatefulPartitionedCall", arguments, Tout=dtypes, f=FunctionReference(name=name))
    return [result.with_shape(shape) for result, shape in zip(called.outputs, shapes, strict=True)]


def scan(
    step: Callable[[list[Symbol], list[Symbol]], tuple[list[Symbol], list[Symbol]]],
    state: list[Symbol],
    sequences: Sequence[Symbol],
    output_dtypes: Sequence[DType],
    *,
    reverse: bool = False,
) -> tuple[list[Symbol], list[Symbol]]:
    """Calls `step(state, rows) -> (state, outputs)` along the first axis. Gives the last state and stacked outputs."""
    length, any_shape = ops.dimension(sequences[0], 0), -1
    lists = [op("TensorListFromTensor", each, any_shape) for each in sequences]

    def body(loop: Any) -> Any:
        count, state, written = loop
        at = length - 1 - count if reverse else count
        rows = [
            op("TensorListGetItem", each, at, any_shape, element_dtype=sequence.dtype)
            for each, sequence in zip(lists, sequences, strict=True)
        ]
        state, outputs = step(state, rows)
        return (
            count + 1,
            state,
            [op("TensorListSetItem", each, at, x) for each, x in zip(written, outputs, strict=True)],
        )

    empty = [op("TensorListReserve", any_shape, length, element_dtype=dtype) for dtype in output_dtypes]
    _, state, written = while_loop(lambda loop: loop[0] < length, body, (0, state, empty))
    pairs = zip(written, output_dtypes, strict=True)
    return state, [op("TensorListStack", each, any_shape, element_dtype=dtype) for each, dtype in pairs]
