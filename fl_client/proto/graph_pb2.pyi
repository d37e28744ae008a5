from fl_client.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FunctionReference(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("list", "text", "integer", "real", "flag", "dtype", "shape", "tensor", "function")
    class List(_message.Message):
        __slots__ = ("strings", "ints", "floats", "bools", "dtypes", "shapes", "tensors", "functions")
        STRINGS_FIELD_NUMBER: _ClassVar[int]
        INTS_FIELD_NUMBER: _ClassVar[int]
        FLOATS_FIELD_NUMBER: _ClassVar[int]
        BOOLS_FIELD_NUMBER: _ClassVar[int]
        DTYPES_FIELD_NUMBER: _ClassVar[int]
        SHAPES_FIELD_NUMBER: _ClassVar[int]
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
        strings: _containers.RepeatedScalarFieldContainer[bytes]
        ints: _containers.RepeatedScalarFieldContainer[int]
        floats: _containers.RepeatedScalarFieldContainer[float]
        bools: _containers.RepeatedScalarFieldContainer[bool]
        dtypes: _containers.RepeatedScalarFieldContainer[int]
        shapes: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Shape]
        tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
        functions: _containers.RepeatedCompositeFieldContainer[FunctionReference]
        def __init__(self, strings: _Optional[_Iterable[bytes]] = ..., ints: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., bools: _Optional[_Iterable[bool]] = ..., dtypes: _Optional[_Iterable[int]] = ..., shapes: _Optional[_Iterable[_Union[_tensor_pb2.Shape, _Mapping]]] = ..., tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., functions: _Optional[_Iterable[_Union[FunctionReference, _Mapping]]] = ...) -> None: ...
    LIST_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    list: Attribute.List
    text: bytes
    integer: int
    real: float
    flag: bool
    dtype: int
    shape: _tensor_pb2.Shape
    tensor: _tensor_pb2.Tensor
    function: FunctionReference
    def __init__(self, list: _Optional[_Union[Attribute.List, _Mapping]] = ..., text: _Optional[bytes] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., flag: bool = ..., dtype: _Optional[int] = ..., shape: _Optional[_Union[_tensor_pb2.Shape, _Mapping]] = ..., tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., function: _Optional[_Union[FunctionReference, _Mapping]] = ...) -> None: ...

class NodeDef(_message.Message):
    __slots__ = ("name", "op", "inputs", "attributes")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    attributes: _containers.MessageMap[str, Attribute]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., attributes: _Optional[_Mapping[str, Attribute]] = ...) -> None: ...

class FunctionDef(_message.Message):
    __slots__ = ("signature", "nodes", "returns", "attributes", "control_returns")
    class Argument(_message.Message):
        __slots__ = ("name", "dtype")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        dtype: int
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[int] = ...) -> None: ...
    class Signature(_message.Message):
        __slots__ = ("name", "inputs", "outputs", "is_stateful")
        NAME_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        IS_STATEFUL_FIELD_NUMBER: _ClassVar[int]
        name: str
        inputs: _containers.RepeatedCompositeFieldContainer[FunctionDef.Argument]
        outputs: _containers.RepeatedCompositeFieldContainer[FunctionDef.Argument]
        is_stateful: bool
        def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[FunctionDef.Argument, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[FunctionDef.Argument, _Mapping]]] = ..., is_stateful: bool = ...) -> None: ...
    class ReturnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    class ControlReturnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    RETURNS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    CONTROL_RETURNS_FIELD_NUMBER: _ClassVar[int]
    signature: FunctionDef.Signature
    nodes: _containers.RepeatedCompositeFieldContainer[NodeDef]
    returns: _containers.ScalarMap[str, str]
    attributes: _containers.MessageMap[str, Attribute]
    control_returns: _containers.ScalarMap[str, str]
    def __init__(self, signature: _Optional[_Union[FunctionDef.Signature, _Mapping]] = ..., nodes: _Optional[_Iterable[_Union[NodeDef, _Mapping]]] = ..., returns: _Optional[_Mapping[str, str]] = ..., attributes: _Optional[_Mapping[str, Attribute]] = ..., control_returns: _Optional[_Mapping[str, str]] = ...) -> None: ...

class GraphDef(_message.Message):
    __slots__ = ("nodes", "library", "versions")
    class Library(_message.Message):
        __slots__ = ("functions",)
        FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
        functions: _containers.RepeatedCompositeFieldContainer[FunctionDef]
        def __init__(self, functions: _Optional[_Iterable[_Union[FunctionDef, _Mapping]]] = ...) -> None: ...
    class Versions(_message.Message):
        __slots__ = ("producer",)
        PRODUCER_FIELD_NUMBER: _ClassVar[int]
        producer: int
        def __init__(self, producer: _Optional[int] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeDef]
    library: GraphDef.Library
    versions: GraphDef.Versions
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeDef, _Mapping]]] = ..., library: _Optional[_Union[GraphDef.Library, _Mapping]] = ..., versions: _Optional[_Union[GraphDef.Versions, _Mapping]] = ...) -> None: ...
