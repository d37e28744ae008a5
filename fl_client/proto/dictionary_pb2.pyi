from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Dictionary(_message.Message):
    __slots__ = ("special_ids", "vocabulary")
    class SpecialIds(_message.Message):
        __slots__ = ("unknown", "sequence_start", "sequence_end")
        UNKNOWN_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_START_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_END_FIELD_NUMBER: _ClassVar[int]
        unknown: int
        sequence_start: int
        sequence_end: int
        def __init__(self, unknown: _Optional[int] = ..., sequence_start: _Optional[int] = ..., sequence_end: _Optional[int] = ...) -> None: ...
    class Vocabulary(_message.Message):
        __slots__ = ("index",)
        class Index(_message.Message):
            __slots__ = ("tokens",)
            TOKENS_FIELD_NUMBER: _ClassVar[int]
            tokens: _containers.RepeatedScalarFieldContainer[bytes]
            def __init__(self, tokens: _Optional[_Iterable[bytes]] = ...) -> None: ...
        INDEX_FIELD_NUMBER: _ClassVar[int]
        index: Dictionary.Vocabulary.Index
        def __init__(self, index: _Optional[_Union[Dictionary.Vocabulary.Index, _Mapping]] = ...) -> None: ...
    SPECIAL_IDS_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    special_ids: Dictionary.SpecialIds
    vocabulary: Dictionary.Vocabulary
    def __init__(self, special_ids: _Optional[_Union[Dictionary.SpecialIds, _Mapping]] = ..., vocabulary: _Optional[_Union[Dictionary.Vocabulary, _Mapping]] = ...) -> None: ...
