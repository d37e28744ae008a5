from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Feature(_message.Message):
    __slots__ = ("strings", "floats", "ints")
    class Strings(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, values: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Floats(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...
    class Ints(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    strings: Feature.Strings
    floats: Feature.Floats
    ints: Feature.Ints
    def __init__(self, strings: _Optional[_Union[Feature.Strings, _Mapping]] = ..., floats: _Optional[_Union[Feature.Floats, _Mapping]] = ..., ints: _Optional[_Union[Feature.Ints, _Mapping]] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("serialized",)
    class SerializedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    SERIALIZED_FIELD_NUMBER: _ClassVar[int]
    serialized: _containers.ScalarMap[str, bytes]
    def __init__(self, serialized: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Example(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: Features
    def __init__(self, features: _Optional[_Union[Features, _Mapping]] = ...) -> None: ...

class SequenceExample(_message.Message):
    __slots__ = ("context", "sequences")
    class Steps(_message.Message):
        __slots__ = ("serialized",)
        SERIALIZED_FIELD_NUMBER: _ClassVar[int]
        serialized: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, serialized: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Sequences(_message.Message):
        __slots__ = ("by_name",)
        class ByNameEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: SequenceExample.Steps
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SequenceExample.Steps, _Mapping]] = ...) -> None: ...
        BY_NAME_FIELD_NUMBER: _ClassVar[int]
        by_name: _containers.MessageMap[str, SequenceExample.Steps]
        def __init__(self, by_name: _Optional[_Mapping[str, SequenceExample.Steps]] = ...) -> None: ...
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    context: Features
    sequences: SequenceExample.Sequences
    def __init__(self, context: _Optional[_Union[Features, _Mapping]] = ..., sequences: _Optional[_Union[SequenceExample.Sequences, _Mapping]] = ...) -> None: ...
