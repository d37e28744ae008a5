"""Reads a TFLite flatbuffer into the IR."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from flatbuffers.table import Table
from google.protobuf.message import DecodeError

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, MAX_RANK, STRING, DType, Shape, Tensor, bfloat16, strings, zeros
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.runtime.litert_fallback import LiteRtOp
from fl_client.runtime.readers import builtins
from fl_client.runtime.readers.attributes import decode_attributes
from fl_client.runtime.readers.flat_tables import Tables
from fl_client.runtime.readers.linking import Linker

FLEX_PREFIX = "Flex"
_BUDGET_PER_BYTE = 16
_OBJECT_COST = 64

_BUILTIN_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_NUMERIC_TYPES = "BOOL COMPLEX64 COMPLEX128 FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
DTYPES: dict[int, DType] = {
    **{getattr(schema.TensorType, name): np.dtype(name.lower()) for name in _NUMERIC_TYPES.split()},
    schema.TensorType.STRING: STRING,
    schema.TensorType.RESOURCE: HANDLE,
    schema.TensorType.VARIANT: HANDLE,
}
# The generated accessors follow offsets blindly, so damage surfaces as any of these.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, AssertionError, struct.error, DecodeError)


class TfLiteReader:
    """Gives a flatbuffer's main function, whatever is asked of it. Its outputs pair with the fetches by position."""

    def __init__(self, content: bytes, limits: Limits) -> None:
        self._main = read_tflite(content, limits)

    def graph(self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]) -> Graph:
        if (count := len(self._main.outputs)) != len(fetches):
            raise ComputationError(f"The TFLite graph has {count} outputs, but the spec names {len(fetches)}.")
        return self._main


def read_tflite(content: bytes, limits: Limits) -> Graph:
    """The model's main function. Raises ComputationError if the flatbuffer is damaged."""
    try:
        if not schema.Model.ModelBufferHasIdentifier(content, 0):
            raise ValueError("it does not start like a TFLite flatbuffer")
        return _ModelReader(content, limits).graph(0)
    except _DAMAGE as error:
        detail = error if type(error) is ValueError else "the flatbuffer is damaged"
        raise ComputationError(f"The plan's TFLite graph cannot be read: {detail}. Rebuild the plan.") from error


class _Slot:
    """The positions of fields in TFLite's schema."""

    MODEL_SUBGRAPHS, MODEL_BUFFERS = 2, 4
    BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE = 0, 1, 2
    GRAPH_TENSORS, GRAPH_INPUTS, GRAPH_OUTPUTS, GRAPH_OPERATORS, GRAPH_NAME = 0, 1, 2, 3, 4
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, IS_VARIABLE, SPARSITY, SHAPE_SIGNATURE, HAS_RANK = range(9)
    SCALE, DETAILS_TYPE = 2, 4
    OPCODE, INPUTS, OUTPUTS, OPTIONS_TYPE, OPTIONS, CUSTOM_OPTIONS = range(6)


class _Tensor(NamedTuple):
    name: str
    type: int
    shape: Shape
    signature: Shape
    has_rank: bool
    buffer: int
    is_variable: bool
    is_sparse: bool


class _Operator(NamedTuple):
    position: int
    opcode: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options_type: int
    options_position: int
    options_fingerprint: bytes
    custom_options: bytes


class _ModelReader:
    def __init__(self, content: bytes, limits: Limits) -> None:
        self.content, self.limits = content, limits
        self._budget = _BUDGET_PER_BYTE * len(content)
        model, root = schema.Model.GetRootAs(content, 0), Tables.root(content, self.spend)
        self.operator_codes = []
        for index in range(model.OperatorCodesLength()):
            self.operator_codes.append(code := schema.OperatorCodeT.InitFromObj(model.OperatorCodes(index)))
            self.spend(_OBJECT_COST + len(code.customCode or ""))
        self.op_names = list(map(_op_name, self.operator_codes))
        buffers = root.children(_Slot.MODEL_BUFFERS)
        outside = zip(
            buffers.scalars(_Slot.BUFFER_OFFSET, "<i8"), buffers.scalars(_Slot.BUFFER_SIZE, "<i8"), strict=True
        )
        self._buffers = [
            inside if inside[1] or span[0] <= 1 else span
            for inside, span in zip(buffers.spans(_Slot.BUFFER_DATA), outside, strict=True)
        ]
        self._subgraphs = root.children(_Slot.MODEL_SUBGRAPHS)
        self._names = list(map(_text, self._subgraphs.strings(_Slot.GRAPH_NAME)))
        self._inputs, self._outputs = map(self._subgraphs.integers, (_Slot.GRAPH_INPUTS, _Slot.GRAPH_OUTPUTS))
        self._index_by_name = {name: index for index, name in enumerate(self._names)}
        self._copies: dict[int, bytes] = {}
        self._options: dict[tuple[int, bytes], Any] = {}
        self._flex_nodes: dict[bytes, tuple[NodeDef, dict[str, Any]]] = {}
        self.graph = Linker(self._read_graph, limits)

    def graph_named(self, name: str) -> Graph:
        if name not in self._index_by_name:
            raise ValueError(f"it calls function {name!r}, which it does not contain")
        return self.graph(self._index_by_name[name])

    def spend(self, cost: int) -> None:
        """Bounds the work of reading, since any number of tables may point at the same bytes."""
        self._budget -= cost
        if self._budget < 0:
            raise ValueError("it refers to the same data over and over")

    def buffer(self, index: int) -> memoryview:
        if not 0 <= index < len(self._buffers):
            raise ValueError("a tensor's buffer is missing")
        start, size = self._buffers[index]
        return memoryview(self.content)[start : start + size]

    def aligned_buffer(self, index: int) -> bytes:
        """A copy, which all tensors of that buffer share."""
        if index not in self._copies:
            self.spend(len(self.buffer(index)))
            self._copies[index] = bytes(self.buffer(index))
        return self._copies[index]

    def options(self, operator: _Operator) -> Any:
        """A builtin's options, which many operators have in common."""
        if not operator.options_position:
            return None
        if (key := (operator.options_type, operator.options_fingerprint)) in self._options:
            return self._options[key]
        options = schema.BuiltinOptionsCreator(operator.options_type, Table(self.content, operator.options_position))
        if options is None or all(isinstance(value, int | float | None) for value in vars(options).values()):
            self._options[key] = options
        return options

    def flex_node(self, options: bytes, op: str, name: str) -> tuple[Origin, dict[str, Any]]:
        """The origin and attributes of a Flex op. `name` is that of its first output."""
        if options not in self._flex_nodes:
            node_def = NodeDef.FromString(bytes(flexbuffers.GetRoot(options).AsVector[1].AsStringBytes))
            _check_op(node_def, op)
            named = _renamed(node_def, name)
            self._flex_nodes[options] = node_def, decode_attributes(named, self.graph_named, self.limits)
        node_def, attributes = self._flex_nodes[options]
        _check_op(node_def, op)
        return Origin(name or node_def.name, op), {**attributes, "node_def": _renamed(node_def, name)}

    def _read_graph(self, index: int) -> Graph:
        if not 0 <= index < len(self._subgraphs):
            raise ValueError(f"it refers to subgraph {index}, which it does not contain")
        tensors, operators = (
            self._subgraphs.children(at, index) for at in (_Slot.GRAPH_TENSORS, _Slot.GRAPH_OPERATORS)
        )
        reader = _SubgraphReader(self, tensors)
        inputs = tuple(map(reader.define, self._inputs[index]))
        nodes = tuple(node for operator in _operators(operators) for node in reader.nodes(operator))
        return Graph(self._names[index], inputs, nodes, tuple(map(reader.use, self._outputs[index])))


def _op_name(code: Any) -> str:
    return _text(code.customCode) or _BUILTIN_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")


def _check_op(node_def: NodeDef, op: str) -> None:
    if node_def.op != op:  # the allow-list would see the one, and TensorFlow run the other
        raise ValueError(f"a {op} op holds the node of a {node_def.op!r}")


def _renamed(node_def: NodeDef, name: str) -> NodeDef:
    copy = NodeDef()
    copy.CopyFrom(node_def)
    copy.name = name or node_def.name
    return copy


def _operators(tables: Tables) -> Iterator[_Operator]:
    tables.spend(_OBJECT_COST * len(tables))
    options = tables.tables(_Slot.OPTIONS)
    return map(
        _Operator,
        tables.positions.tolist(),
        tables.scalars(_Slot.OPCODE, "<u4"),
        tables.integers(_Slot.INPUTS),
        tables.integers(_Slot.OUTPUTS),
        tables.scalars(_Slot.OPTIONS_TYPE, "u1"),
        options.positions.tolist(),
        options.fingerprints(),
        tables.strings(_Slot.CUSTOM_OPTIONS),
    )


def _tensors(tables: Tables) -> Iterator[_Tensor]:
    return map(
        _Tensor,
        [name.decode(errors="replace") for name in tables.strings(_Slot.NAME)],
        tables.scalars(_Slot.TYPE, "i1"),
        tables.integers(_Slot.SHAPE),
        tables.integers(_Slot.SHAPE_SIGNATURE),
        map(bool, tables.scalars(_Slot.HAS_RANK, "u1")),
        tables.scalars(_Slot.BUFFER, "<u4"),
        map(bool, tables.scalars(_Slot.IS_VARIABLE, "u1")),
        map(bool, tables.tables(_Slot.SPARSITY).positions.tolist()),
    )


def _quantized(tensors: Tables) -> set[int]:
    parameters = tensors.tables(_Slot.QUANTIZATION)
    has_details = np.array(parameters.scalars(_Slot.DETAILS_TYPE, "u1"), bool)
    return set(np.flatnonzero((parameters.lengths(_Slot.SCALE) > 0) | has_details).tolist())


class _SubgraphReader:
    def __init__(self, model: _ModelReader, tensors: Tables) -> None:
        self._model, self._tables = model, tensors
        self._tensors, self._quantized = list(_tensors(tensors)), _quantized(tensors)
        self._values: dict[int, Value] = {}

    def nodes(self, operator: _Operator) -> list[Node]:
        model = self._model
        op, code = model.op_names[operator.opcode], model.operator_codes[operator.opcode]
        slots = [None if index < 0 else self.use(index) for index in operator.inputs]
        outputs = tuple(map(self.define, operator.outputs))
        name = outputs[0].name if outputs else ""
        if op.startswith(FLEX_PREFIX):
            origin, attributes = model.flex_node(operator.custom_options, op.removeprefix(FLEX_PREFIX), name)
            return [Node(origin.op, tuple(filter(None, slots)), outputs, attributes, origin)]

        origin = Origin(name, op)
        if not code.customCode and self._quantized.isdisjoint(operator.inputs + operator.outputs):
            nodes = builtins.translate(builtins.Builtin(origin, slots, outputs, model.options(operator), model.graph))
            if nodes is not None:
                return nodes
        inputs = tuple(filter(None, slots))
        litert_op = LiteRtOp(
            code,
            schema.OperatorT.InitFromBuf(model.content, operator.position),
            [None if index < 0 else self._unpacked(index) for index in operator.inputs],
            list(map(self._unpacked, operator.outputs)),
            [value.constant for value in inputs],
        )
        return [Node("_LiteRt", inputs, outputs, {"op": litert_op}, origin)]

    def define(self, index: int) -> Value:
        tensor, dtype = self._declared(index)
        # An unknown rank looks like a scalar, so only `has_rank` vouches for one.
        shape = tensor.signature or tensor.shape
        value = self._values[index] = Value(dtype, None, None, tensor.name, shape if shape or tensor.has_rank else None)
        return value

    def use(self, index: int) -> Value:
        if index not in self._values:
            tensor, dtype = self._declared(index)
            array = _constant_array(tensor, dtype, self._model)
            array.flags.writeable = False
            self._values[index] = Value(dtype, array.shape, array, tensor.name)
        return self._values[index]

    def _declared(self, index: int) -> tuple[_Tensor, DType]:
        if index in self._values:
            raise ValueError(f"tensor {self._values[index].name!r} is written twice")
        if not 0 <= index < len(self._tensors):
            raise ValueError(f"it refers to tensor {index}, which it does not contain")
        tensor = self._tensors[index]
        if (dtype := DTYPES.get(tensor.type)) is None and tensor.type == schema.TensorType.BFLOAT16:
            dtype = bfloat16()
        if dtype is None or tensor.is_sparse:
            raise ValueError(f"tensor {tensor.name!r} is sparse or of a type that is not supported, such as int4")
        if len(tensor.shape) > MAX_RANK or len(tensor.signature) > MAX_RANK:
            raise ValueError(f"a tensor has more than {MAX_RANK} dimensions")
        return tensor, dtype

    def _unpacked(self, index: int) -> Any:
        return schema.TensorT.InitFromBuf(self._model.content, int(self._tables.positions[index]))


def _constant_array(tensor: _Tensor, dtype: DType, model: _ModelReader) -> Tensor:
    shape, data = tensor.shape, model.buffer(tensor.buffer)
    if dtype == HANDLE or min(shape, default=0) < 0 or not (data or tensor.is_variable or 0 in shape):
        raise ValueError(f"tensor {tensor.name!r} is read before anything writes it")
    model.limits.check("tensor_bytes", math.prod(shape) * dtype.itemsize, f"Constant {tensor.name!r}", ComputationError)
    if not data:
        return np.broadcast_to(zeros((), dtype), shape)
    if dtype != STRING:
        array = np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)
        return array if array.flags.aligned else np.ndarray(shape, dtype, model.aligned_buffer(tensor.buffer))
    model.spend(len(data))
    (count,) = struct.unpack_from("<I", data)
    offsets = np.frombuffer(data, "<u4", count + 1, offset=4).tolist()
    if offsets != sorted(offsets):
        raise ValueError(f"the strings of tensor {tensor.name!r} overlap")
    return strings((bytes(data[start:end]) for start, end in itertools.pairwise(offsets)), shape)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
