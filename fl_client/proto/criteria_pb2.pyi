from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SqlCriteria(_message.Message):
    __slots__ = ("query", "query_set")
    class Query(_message.Message):
        __slots__ = ("sql",)
        SQL_FIELD_NUMBER: _ClassVar[int]
        sql: str
        def __init__(self, sql: _Optional[str] = ...) -> None: ...
    class QuerySet(_message.Message):
        __slots__ = ("by_name",)
        class ByNameEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: SqlCriteria.Query
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SqlCriteria.Query, _Mapping]] = ...) -> None: ...
        BY_NAME_FIELD_NUMBER: _ClassVar[int]
        by_name: _containers.MessageMap[str, SqlCriteria.Query]
        def __init__(self, by_name: _Optional[_Mapping[str, SqlCriteria.Query]] = ...) -> None: ...
    QUERY_FIELD_NUMBER: _ClassVar[int]
    QUERY_SET_FIELD_NUMBER: _ClassVar[int]
    query: SqlCriteria.Query
    query_set: SqlCriteria.QuerySet
    def __init__(self, query: _Optional[_Union[SqlCriteria.Query, _Mapping]] = ..., query_set: _Optional[_Union[SqlCriteria.QuerySet, _Mapping]] = ...) -> None: ...

class OpStatsCriteria(_message.Message):
    __slots__ = ("start", "end", "only_last_contribution")
    class Time(_message.Message):
        __slots__ = ("seconds", "nanos")
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        NANOS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        nanos: int
        def __init__(self, seconds: _Optional[int] = ..., nanos: _Optional[int] = ...) -> None: ...
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    ONLY_LAST_CONTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    start: OpStatsCriteria.Time
    end: OpStatsCriteria.Time
    only_last_contribution: bool
    def __init__(self, start: _Optional[_Union[OpStatsCriteria.Time, _Mapping]] = ..., end: _Optional[_Union[OpStatsCriteria.Time, _Mapping]] = ..., only_last_contribution: bool = ...) -> None: ...
