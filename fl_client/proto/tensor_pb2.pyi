from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Shape(_message.Message):
    __slots__ = ("dimensions", "unknown_rank")
    class Dimension(_message.Message):
        __slots__ = ("size",)
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size: int
        def __init__(self, size: _Optional[int] = ...) -> None: ...
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_RANK_FIELD_NUMBER: _ClassVar[int]
    dimensions: _containers.RepeatedCompositeFieldContainer[Shape.Dimension]
    unknown_rank: bool
    def __init__(self, dimensions: _Optional[_Iterable[_Union[Shape.Dimension, _Mapping]]] = ..., unknown_rank: bool = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "content", "packed_floats", "packed_doubles", "packed_complex64s", "packed_complex128s", "small_ints", "strings", "int64s", "bools", "half_bits", "uint32s", "uint64s")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    PACKED_FLOATS_FIELD_NUMBER: _ClassVar[int]
    PACKED_DOUBLES_FIELD_NUMBER: _ClassVar[int]
    PACKED_COMPLEX64S_FIELD_NUMBER: _ClassVar[int]
    PACKED_COMPLEX128S_FIELD_NUMBER: _ClassVar[int]
    SMALL_INTS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    INT64S_FIELD_NUMBER: _ClassVar[int]
    BOOLS_FIELD_NUMBER: _ClassVar[int]
    HALF_BITS_FIELD_NUMBER: _ClassVar[int]
    UINT32S_FIELD_NUMBER: _ClassVar[int]
    UINT64S_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    shape: Shape
    content: bytes
    packed_floats: _containers.RepeatedScalarFieldContainer[bytes]
    packed_doubles: _containers.RepeatedScalarFieldContainer[bytes]
    packed_complex64s: _containers.RepeatedScalarFieldContainer[bytes]
    packed_complex128s: _containers.RepeatedScalarFieldContainer[bytes]
    small_ints: _containers.RepeatedScalarFieldContainer[int]
    strings: _containers.RepeatedScalarFieldContainer[bytes]
    int64s: _containers.RepeatedScalarFieldContainer[int]
    bools: _containers.RepeatedScalarFieldContainer[bool]
    half_bits: _containers.RepeatedScalarFieldContainer[int]
    uint32s: _containers.RepeatedScalarFieldContainer[int]
    uint64s: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[int] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., content: _Optional[bytes] = ..., packed_floats: _Optional[_Iterable[bytes]] = ..., packed_doubles: _Optional[_Iterable[bytes]] = ..., packed_complex64s: _Optional[_Iterable[bytes]] = ..., packed_complex128s: _Optional[_Iterable[bytes]] = ..., small_ints: _Optional[_Iterable[int]] = ..., strings: _Optional[_Iterable[bytes]] = ..., int64s: _Optional[_Iterable[int]] = ..., bools: _Optional[_Iterable[bool]] = ..., half_bits: _Optional[_Iterable[int]] = ..., uint32s: _Optional[_Iterable[int]] = ..., uint64s: _Optional[_Iterable[int]] = ...) -> None: ...

class TensorSpec(_message.Message):
    __slots__ = ("name", "shape", "dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: Shape
    dtype: int
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., dtype: _Optional[int] = ...) -> None: ...
