"""A graph under construction, its symbolic tensors, and the one function that adds an op to it."""

import collections
import contextlib
import contextvars
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from fl_client.authoring.graphs import attributes as encoding
from fl_client.authoring.graphs.attributes import StaticShape
from fl_client.authoring.graphs.op_arguments import arguments_by_op
from fl_client.common.tensors import FLOAT32, HANDLE, INT32, STRING, DType, as_tensor, is_float
from fl_client.proto.graph_pb2 import FunctionDef, GraphDef, NodeDef
from fl_client.runtime.readers.signatures import REQUIRED, signature_of

BOOL: DType = np.dtype(bool)

_PRODUCER = 1882
"""TensorFlow 2.17's GraphDef version. Without one, TensorFlow would read the graph by its oldest rules."""
_FIXED_DTYPES: dict[str, DType] = {
    **{name: np.dtype(name) for name in ("bool", "float32", "int32", "int64")},
    "string": STRING,
    "handle": HANDLE,
}
_LARGEST_SHARED_CONSTANT = 64
_current: contextvars.ContextVar["Graph"] = contextvars.ContextVar("graph")


@attrs.frozen
class Spec:
    dtype: DType = attrs.field(converter=np.dtype)
    shape: StaticShape = None


def _operator(name: str, *, reflected: bool = False) -> Any:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return elementwise(name, other, self) if reflected else elementwise(name, self, other)

    return method


@attrs.frozen(eq=False)
class Symbol:
    """A tensor of a graph. `==` compares by identity, and `/` is for floats."""

    graph: "Graph" = attrs.field(repr=False)
    name: str
    """How the graph's nodes, feeds and fetches refer to it."""
    dtype: DType
    shape: StaticShape

    __array_ufunc__ = None  # NumPy then leaves `array * symbol` to us
    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")
    __and__, __or__ = _operator("LogicalAnd"), _operator("LogicalOr")

    def __neg__(self) -> "Symbol":
        return elementwise("Neg", self)

    def __invert__(self) -> "Symbol":
        return elementwise("LogicalNot", self)

    def __bool__(self) -> bool:
        raise TypeError("a symbolic tensor has no truth value")

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.shape)

    def with_shape(self, shape: StaticShape) -> "Symbol":
        """The same tensor, where the caller knows its shape."""
        return attrs.evolve(self, shape=shape)


@attrs.frozen
class Operation:
    name: str
    outputs: list[Symbol]


class Graph:
    """The main graph or, with a parent, a function's body. Ops go to the graph of the innermost `with`."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        self.parent = parent
        self.nodes: list[NodeDef] = []
        self.library: dict[str, FunctionDef] = parent.library if parent else {}
        self.captures: dict[tuple[Graph, str], tuple[Symbol, Symbol]] = {}
        """The outer tensors that a function uses, each with the argument that stands for it."""
        self.prefix = ""
        self.controls: tuple[str, ...] = ()
        self._names: collections.Counter[str] = collections.Counter()
        self._constants: dict[Any, Symbol] = {}

    def __enter__(self) -> "Graph":
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    @property
    def main(self) -> "Graph":
        return self.parent.main if self.parent else self

    def graph_def(self) -> GraphDef:
        return GraphDef(
            nodes=self.nodes,
            library=GraphDef.Library(functions=self.library.values()),
            versions=GraphDef.Versions(producer=_PRODUCER),
        )

    def unique_name(self, wanted: str) -> str:
        name = wanted = re.sub(r"^[^A-Za-z0-9.]|[^A-Za-z0-9_./-]", ".", wanted)
        while self._names[name]:
            name = f"{wanted}_{self._names[wanted]}"
            self._names[wanted] += 1
        self._names[name] += 1
        return name

    def argument(self, spec: Spec) -> Symbol:
        return Symbol(self, self.unique_name("argument"), spec.dtype, spec.shape)

    def local(self, symbol: Symbol) -> Symbol:
        """The tensor as this graph sees it. A function captures one of an outer graph."""
        if symbol.graph is self:
            return symbol
        if self.parent is None:
            raise ValueError(f"{symbol.name} belongs to another graph")
        if (key := (symbol.graph, symbol.name)) not in self.captures:
            self.captures[key] = symbol, self.argument(symbol.spec)
        return self.captures[key][1]

    def add(self, node: NodeDef, inputs: Sequence[Symbol], outputs: Sequence[tuple[str, Spec]]) -> Operation:
        """Names the node and connects it. Each output comes with what a function calls it, such as `values:0`."""
        node.name = self.unique_name(self.prefix + (node.name or node.op))
        node.inputs.extend(self.local(each).name.removesuffix("" if self.parent else ":0") for each in inputs)
        node.inputs.extend(f"^{name}" for name in self.controls)
        self.nodes.append(node)
        symbols = [
            Symbol(self, f"{node.name}:{label if self.parent else index}", spec.dtype, spec.shape)
            for index, (label, spec) in enumerate(outputs)
        ]
        return Operation(node.name, symbols)

    def constant(self, value: Any) -> Symbol:
        is_shared = value.size <= _LARGEST_SHARED_CONSTANT and value.dtype != STRING and not self.controls
        key = (value.dtype, value.shape, value.tobytes()) if is_shared else None
        if key in self._constants:
            return self._constants[key]
        symbol = op("Const", value=value, dtype=value.dtype).with_shape(value.shape)
        if is_shared:
            self._constants[key] = symbol
        return symbol


def current() -> Graph:
    return _current.get()


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[None]:
    graph = current()
    before, graph.prefix = graph.prefix, f"{graph.prefix}{name}/" if name else graph.prefix
    try:
        yield
    finally:
        graph.prefix = before


@contextlib.contextmanager
def control_dependencies(operations: Sequence[Operation]) -> Iterator[None]:
    """The ops that are added meanwhile run after these, which are of the same graph."""
    graph = current()
    before, graph.controls = graph.controls, (*graph.controls, *(each.name for each in operations))
    try:
        yield
    finally:
        graph.controls = before


def convert(value: Any, dtype: Any = None) -> Symbol:
    """A symbol as it is, and anything else as a constant. Python's numbers are float32 and int32 by default."""
    if isinstance(value, Symbol):
        if dtype is not None and value.dtype != dtype:
            raise TypeError(f"{value.name} is {value.dtype}, where {np.dtype(dtype)} is needed")
        return value
    if isinstance(value, list | tuple) and any(isinstance(each, Symbol) for each in value):
        shape = next(each.shape for each in value if isinstance(each, Symbol))
        return convert(op("Pack", list(value)).with_shape(None if shape is None else (len(value), *shape)), dtype)
    array = as_tensor(value)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        dtype = {"f": FLOAT32 if array.size else INT32, "i": INT32}.get(array.dtype.kind)
    if dtype is not None and array.dtype != dtype:
        with np.errstate(over="ignore", invalid="ignore"):
            array, exact = array.astype(dtype), array
        if not is_float(array.dtype) and not np.array_equal(array, exact):
            raise TypeError(f"a constant does not fit {array.dtype}")
    return current().constant(array)


def operation(kind: str, /, *inputs: Any, name: str = "", **attributes: Any) -> Operation:
    """Adds an op of `op_arguments.TABLE`. Its inputs' dtypes and counts become attributes by themselves."""
    arguments, signature = arguments_by_op()[kind], signature_of(kind)
    assert signature is not None
    declared = list(zip(arguments.inputs, inputs, strict=True))
    for word, given in declared:  # symbols decide the dtypes, and constants follow them
        holder = word.rpartition("*")[2]
        if holder not in _FIXED_DTYPES and not word.startswith("*"):
            for each in given if isinstance(given, list | tuple) else [given]:
                if isinstance(each, Symbol):
                    attributes.setdefault(holder, each.dtype)
    symbols = [symbol for word, given in declared for symbol in _converted(word, given, attributes)]
    known = {key: spec.default for key, spec in signature.attributes.items() if spec.default is not REQUIRED}
    known |= {key: tuple(x) if isinstance(x, list) else x for key, x in attributes.items()}
    outputs = [
        (f"{group.name or arguments.output}:{index}", Spec(dtype))
        for group in signature.outputs
        for index, dtype in enumerate(group.dtypes(known))
    ]
    encoded = {key: encoding.encode(key, value) for key, value in attributes.items()}
    return current().add(NodeDef(name=name, op=kind, attributes=encoded), symbols, outputs)


def _converted(word: str, given: Any, attributes: dict[str, Any]) -> list[Symbol]:
    count, star, holder = word.rpartition("*")
    if star and not count:
        symbols = [convert(each) for each in given]
        attributes[holder] = [each.dtype for each in symbols]
        return symbols
    symbols = []
    for each in given if count else [given]:
        symbols.append(convert(each, _FIXED_DTYPES.get(holder, attributes.get(holder))))
        if holder not in _FIXED_DTYPES:
            attributes[holder] = symbols[-1].dtype
    if count:
        attributes[count] = len(symbols)
    return symbols


def op(kind: str, /, *inputs: Any, name: str = "", **attributes: Any) -> Symbol:
    """Like `operation`, but gives the op's only output, whose shape is unknown."""
    (output,) = operation(kind, *inputs, name=name, **attributes).outputs
    return output


def elementwise(kind: str, /, *inputs: Any, **attributes: Any) -> Symbol:
    """Like `op`, for one whose result has the shape that its inputs broadcast to."""
    shapes = [each.shape if isinstance(each, Symbol) else np.shape(each) for each in inputs]
    result = op(kind, *inputs, **attributes)
    if None in shapes:
        return result
    axes = itertools.zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue=1)
    return result.with_shape(tuple(reversed([_broadcast_size(sizes) for sizes in axes])))


def _broadcast_size(sizes: Sequence[int | None]) -> int | None:
    known = {size for size in sizes if size not in (1, None)}
    if len(known) > 1:
        raise ValueError(f"the sizes {sizes} do not broadcast")
    return known.pop() if known else None if None in sizes else 1
