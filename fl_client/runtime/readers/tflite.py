"""Reads a TFLite flatbuffer into the IR."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, MAX_RANK, STRING, DType, Shape, Tensor, strings, zeros
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.litert_fallback import LiteRtOp
from fl_client.runtime.readers import builtins
from fl_client.runtime.readers.attributes import decode_attributes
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


class _ModelReader:
    def __init__(self, content: bytes, limits: Limits) -> None:
        self._content, self.limits = content, limits
        self._model = schema.Model.GetRootAs(content, 0)
        self._budget = _BUDGET_PER_BYTE * len(content)
        self._buffers: dict[int, bytes] = {}
        self.operator_codes = []
        for index in range(self._model.OperatorCodesLength()):
            self.operator_codes.append(code := schema.OperatorCodeT.InitFromObj(self._model.OperatorCodes(index)))
            self.spend(_OBJECT_COST + len(code.customCode or ""))
        self._index_by_name = {
            self.text(self._model.Subgraphs(index).Name()): index for index in range(self._model.SubgraphsLength())
        }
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

    def text(self, raw: bytes | None) -> str:
        self.spend(_OBJECT_COST + len(raw or ""))
        return _text(raw)

    def numbers(self, vector: Tensor | int) -> list[int]:
        """A vector's items. The accessors return 0 for an absent one."""
        self.spend(0 if isinstance(vector, int) else vector.nbytes)
        return [] if isinstance(vector, int) else vector.tolist()

    def buffer(self, index: int) -> bytes:
        if index not in self._buffers:
            self._buffers[index] = self._read_buffer(index)
            self.spend(len(self._buffers[index]))
        return self._buffers[index]

    def _read_buffer(self, index: int) -> bytes:
        if not 0 <= index < self._model.BuffersLength():
            raise ValueError("a tensor's buffer is missing")
        buffer = self._model.Buffers(index)
        if buffer.DataLength():
            return buffer.DataAsNumpy().tobytes()
        start = buffer.Offset()
        return self._content[start : start + buffer.Size()] if start > 1 else b""

    def _read_graph(self, index: int) -> Graph:
        if not 0 <= index < self._model.SubgraphsLength():
            raise ValueError(f"it refers to subgraph {index}, which it does not contain")
        return _SubgraphReader(self, self._model.Subgraphs(index)).read()


class _SubgraphReader:
    def __init__(self, model: _ModelReader, subgraph: Any) -> None:
        self._model = model
        self._subgraph = subgraph
        self._values: dict[int, Value] = {}
        self._quantized: set[int] = set()

    def read(self) -> Graph:
        subgraph = self._subgraph
        inputs = tuple(map(self._define, self._model.numbers(subgraph.InputsAsNumpy())))
        operators = map(subgraph.Operators, range(subgraph.OperatorsLength()))
        nodes = tuple(node for operator in operators for node in self._read_operator(operator))
        outputs = tuple(map(self._use, self._model.numbers(subgraph.OutputsAsNumpy())))
        return Graph(self._model.text(subgraph.Name()), inputs, nodes, outputs)

    def _read_operator(self, operator: Any) -> list[Node]:
        self._model.spend(_OBJECT_COST + operator.CustomOptionsLength())
        code = self._model.operator_codes[operator.OpcodeIndex()]
        op = _text(code.customCode) or _BUILTIN_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        input_indices = self._model.numbers(operator.InputsAsNumpy())
        output_indices = self._model.numbers(operator.OutputsAsNumpy())
        slots = [None if index < 0 else self._use(index) for index in input_indices]
        inputs = tuple(value for value in slots if value is not None)
        outputs = tuple(map(self._define, output_indices))
        name = outputs[0].name if outputs else ""

        if op.startswith(FLEX_PREFIX):
            options = flexbuffers.GetRoot(operator.CustomOptionsAsNumpy().tobytes()).AsVector
            node_def = NodeDef.FromString(bytes(options[1].AsStringBytes))
            origin = Origin(name or node_def.name, op.removeprefix(FLEX_PREFIX))
            if node_def.op != origin.op:  # the allow-list would see the one, and TensorFlow run the other
                raise ValueError(f"a {origin.op} op holds the node of a {node_def.op!r}")
            node_def.name = origin.name
            attributes = decode_attributes(node_def, self._model.graph_named, self._model.limits)
            attributes["node_def"] = node_def
            return [Node(origin.op, inputs, outputs, attributes, origin)]

        origin = Origin(name, op)
        if not code.customCode and self._quantized.isdisjoint(input_indices + output_indices):
            options = schema.BuiltinOptionsCreator(operator.BuiltinOptionsType(), operator.BuiltinOptions())
            nodes = builtins.translate(builtins.Builtin(origin, slots, outputs, options, self._model.graph))
            if nodes is not None:
                return nodes
        litert_op = LiteRtOp(
            code,
            schema.OperatorT.InitFromObj(operator),
            [None if index < 0 else schema.TensorT.InitFromObj(self._tensor(index)) for index in input_indices],
            [schema.TensorT.InitFromObj(self._tensor(index)) for index in output_indices],
            [value.constant for value in inputs],
        )
        return [Node("_LiteRt", inputs, outputs, {"op": litert_op}, origin)]

    def _tensor(self, index: int) -> Any:
        if not 0 <= index < self._subgraph.TensorsLength():
            raise ValueError(f"it refers to tensor {index}, which it does not contain")
        return self._subgraph.Tensors(index)

    def _declare(self, index: int) -> tuple[Value, Any]:
        if index in self._values:
            raise ValueError(f"tensor {self._values[index].name!r} is written twice")
        tensor = self._tensor(index)
        name = self._model.text(tensor.Name())
        if tensor.Type() not in DTYPES or tensor.Sparsity() is not None:
            raise ValueError(f"tensor {name!r} is sparse or of a type that is not supported, such as bfloat16 or int4")
        quantization = tensor.Quantization()
        if quantization is not None and (quantization.ScaleLength() or quantization.DetailsType()):
            self._quantized.add(index)
        shape = _declared_shape(tensor, self._model.numbers)
        return Value(DTYPES[tensor.Type()], name=name, declared_shape=shape), tensor

    def _define(self, index: int) -> Value:
        value = self._values[index] = self._declare(index)[0]
        return value

    def _use(self, index: int) -> Value:
        if index not in self._values:
            declared, tensor = self._declare(index)
            shape = tuple(self._model.numbers(tensor.ShapeAsNumpy()))
            data = self._model.buffer(tensor.Buffer())
            self._model.spend(len(data) if declared.dtype == STRING else 0)
            array = _constant_array(declared, shape, data, tensor.IsVariable(), self._model.limits)
            self._values[index] = attrs.evolve(constant(array), name=declared.name)
        return self._values[index]


def _declared_shape(tensor: Any, numbers: Callable[[Any], list[int]]) -> Shape | None:
    """The shape, or None for an unknown rank. That looks like a scalar, so only `has_rank` vouches for one."""
    if max(tensor.ShapeSignatureLength(), tensor.ShapeLength()) > MAX_RANK:
        raise ValueError(f"a tensor has more than {MAX_RANK} dimensions")
    shape = numbers(tensor.ShapeSignatureAsNumpy()) or numbers(tensor.ShapeAsNumpy())
    return tuple(shape) if shape or tensor.HasRank() else None


def _constant_array(declared: Value, shape: Shape, data: bytes, is_variable: bool, limits: Limits) -> Tensor:
    assert declared.dtype is not None
    if declared.dtype == HANDLE or min(shape, default=0) < 0 or not (data or is_variable or 0 in shape):
        raise ValueError(f"tensor {declared.name!r} is read before anything writes it")
    size = math.prod(shape) * declared.dtype.itemsize
    limits.check("tensor_bytes", size, f"Constant {declared.name!r}", ComputationError)
    if not data:
        return np.broadcast_to(zeros((), declared.dtype), shape)
    if declared.dtype != STRING:
        return np.frombuffer(data, declared.dtype, math.prod(shape)).reshape(shape)
    (count,) = struct.unpack_from("<I", data)
    offsets = np.frombuffer(data, "<u4", count + 1, offset=4).tolist()
    if offsets != sorted(offsets):
        raise ValueError(f"the strings of tensor {declared.name!r} overlap")
    return strings((data[start:end] for start, end in itertools.pairwise(offsets)), shape)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
