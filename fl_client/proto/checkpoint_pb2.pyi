from fl_client.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Slice(_message.Message):
    __slots__ = ("extents",)
    class Extent(_message.Message):
        __slots__ = ("start", "length")
        START_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        start: int
        length: int
        def __init__(self, start: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...
    EXTENTS_FIELD_NUMBER: _ClassVar[int]
    extents: _containers.RepeatedCompositeFieldContainer[Slice.Extent]
    def __init__(self, extents: _Optional[_Iterable[_Union[Slice.Extent, _Mapping]]] = ...) -> None: ...

class TableRecord(_message.Message):
    __slots__ = ("catalogue", "data")
    class Catalogue(_message.Message):
        __slots__ = ("entries", "versions")
        class Entry(_message.Message):
            __slots__ = ("name", "shape", "dtype", "slices")
            NAME_FIELD_NUMBER: _ClassVar[int]
            SHAPE_FIELD_NUMBER: _ClassVar[int]
            DTYPE_FIELD_NUMBER: _ClassVar[int]
            SLICES_FIELD_NUMBER: _ClassVar[int]
            name: str
            shape: _tensor_pb2.Shape
            dtype: int
            slices: _containers.RepeatedCompositeFieldContainer[Slice]
            def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Union[_tensor_pb2.Shape, _Mapping]] = ..., dtype: _Optional[int] = ..., slices: _Optional[_Iterable[_Union[Slice, _Mapping]]] = ...) -> None: ...
        class Versions(_message.Message):
            __slots__ = ("producer",)
            PRODUCER_FIELD_NUMBER: _ClassVar[int]
            producer: int
            def __init__(self, producer: _Optional[int] = ...) -> None: ...
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        VERSIONS_FIELD_NUMBER: _ClassVar[int]
        entries: _containers.RepeatedCompositeFieldContainer[TableRecord.Catalogue.Entry]
        versions: TableRecord.Catalogue.Versions
        def __init__(self, entries: _Optional[_Iterable[_Union[TableRecord.Catalogue.Entry, _Mapping]]] = ..., versions: _Optional[_Union[TableRecord.Catalogue.Versions, _Mapping]] = ...) -> None: ...
    class Data(_message.Message):
        __slots__ = ("name", "slice", "tensor")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SLICE_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        name: str
        slice: Slice
        tensor: _tensor_pb2.Tensor
        def __init__(self, name: _Optional[str] = ..., slice: _Optional[_Union[Slice, _Mapping]] = ..., tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    CATALOGUE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    catalogue: TableRecord.Catalogue
    data: TableRecord.Data
    def __init__(self, catalogue: _Optional[_Union[TableRecord.Catalogue, _Mapping]] = ..., data: _Optional[_Union[TableRecord.Data, _Mapping]] = ...) -> None: ...

class FcV1Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "content", "float_val", "double_val", "int_val", "int64_val", "string_val")
    class Dimensions(_message.Message):
        __slots__ = ("sizes",)
        SIZES_FIELD_NUMBER: _ClassVar[int]
        sizes: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VAL_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VAL_FIELD_NUMBER: _ClassVar[int]
    INT_VAL_FIELD_NUMBER: _ClassVar[int]
    INT64_VAL_FIELD_NUMBER: _ClassVar[int]
    STRING_VAL_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    shape: FcV1Tensor.Dimensions
    content: bytes
    float_val: _containers.RepeatedScalarFieldContainer[float]
    double_val: _containers.RepeatedScalarFieldContainer[float]
    int_val: _containers.RepeatedScalarFieldContainer[int]
    int64_val: _containers.RepeatedScalarFieldContainer[int]
    string_val: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, dtype: _Optional[int] = ..., shape: _Optional[_Union[FcV1Tensor.Dimensions, _Mapping]] = ..., content: _Optional[bytes] = ..., float_val: _Optional[_Iterable[float]] = ..., double_val: _Optional[_Iterable[float]] = ..., int_val: _Optional[_Iterable[int]] = ..., int64_val: _Optional[_Iterable[int]] = ..., string_val: _Optional[_Iterable[bytes]] = ...) -> None: ...
