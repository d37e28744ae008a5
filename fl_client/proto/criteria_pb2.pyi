from google.protobuf import timestamp_pb2 as _timestamp_pb2
from fl_client.proto import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SelectionCriteria(_message.Message):
    __slots__ = ("client_query", "inner_selection_criteria", "min_client_sql_version", "contribution_strategy", "client_queries", "event_time_column_configs", "privacy_id_config", "partition_key_config")
    CLIENT_QUERY_FIELD_NUMBER: _ClassVar[int]
    INNER_SELECTION_CRITERIA_FIELD_NUMBER: _ClassVar[int]
    MIN_CLIENT_SQL_VERSION_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTION_STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CLIENT_QUERIES_FIELD_NUMBER: _ClassVar[int]
    EVENT_TIME_COLUMN_CONFIGS_FIELD_NUMBER: _ClassVar[int]
    PRIVACY_ID_CONFIG_FIELD_NUMBER: _ClassVar[int]
    PARTITION_KEY_CONFIG_FIELD_NUMBER: _ClassVar[int]
    client_query: SqlQuery
    inner_selection_criteria: bytes
    min_client_sql_version: int
    contribution_strategy: ContributionStrategy
    client_queries: SqlQuerySet
    event_time_column_configs: _containers.RepeatedScalarFieldContainer[bytes]
    privacy_id_config: bytes
    partition_key_config: bytes
    def __init__(self, client_query: _Optional[_Union[SqlQuery, _Mapping]] = ..., inner_selection_criteria: _Optional[bytes] = ..., min_client_sql_version: _Optional[int] = ..., contribution_strategy: _Optional[_Union[ContributionStrategy, _Mapping]] = ..., client_queries: _Optional[_Union[SqlQuerySet, _Mapping]] = ..., event_time_column_configs: _Optional[_Iterable[bytes]] = ..., privacy_id_config: _Optional[bytes] = ..., partition_key_config: _Optional[bytes] = ...) -> None: ...

class ContributionStrategy(_message.Message):
    __slots__ = ("recontribute_inputs_each_participation",)
    RECONTRIBUTE_INPUTS_EACH_PARTICIPATION_FIELD_NUMBER: _ClassVar[int]
    recontribute_inputs_each_participation: bool
    def __init__(self, recontribute_inputs_each_participation: bool = ...) -> None: ...

class SqlQuery(_message.Message):
    __slots__ = ("sql_dialect", "database_schema", "raw_sql", "output_columns", "output_blob_id")
    class SqlDialect(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[SqlQuery.SqlDialect]
        SQLITE: _ClassVar[SqlQuery.SqlDialect]
    UNKNOWN: SqlQuery.SqlDialect
    SQLITE: SqlQuery.SqlDialect
    SQL_DIALECT_FIELD_NUMBER: _ClassVar[int]
    DATABASE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    RAW_SQL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BLOB_ID_FIELD_NUMBER: _ClassVar[int]
    sql_dialect: SqlQuery.SqlDialect
    database_schema: bytes
    raw_sql: str
    output_columns: _containers.RepeatedCompositeFieldContainer[ColumnSchema]
    output_blob_id: int
    def __init__(self, sql_dialect: _Optional[_Union[SqlQuery.SqlDialect, str]] = ..., database_schema: _Optional[bytes] = ..., raw_sql: _Optional[str] = ..., output_columns: _Optional[_Iterable[_Union[ColumnSchema, _Mapping]]] = ..., output_blob_id: _Optional[int] = ...) -> None: ...

class SqlQuerySet(_message.Message):
    __slots__ = ("sql_queries", "database_schema")
    class SqlQueriesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SqlQuery
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SqlQuery, _Mapping]] = ...) -> None: ...
    SQL_QUERIES_FIELD_NUMBER: _ClassVar[int]
    DATABASE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    sql_queries: _containers.MessageMap[str, SqlQuery]
    database_schema: bytes
    def __init__(self, sql_queries: _Optional[_Mapping[str, SqlQuery]] = ..., database_schema: _Optional[bytes] = ...) -> None: ...

class ColumnSchema(_message.Message):
    __slots__ = ("name", "type")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: _plan_pb2.ExampleQuerySpec.OutputVectorSpec.DataType
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[_plan_pb2.ExampleQuerySpec.OutputVectorSpec.DataType, str]] = ...) -> None: ...

class OpStatsSelectionCriteria(_message.Message):
    __slots__ = ("start_time", "end_time", "last_successful_contribution")
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    LAST_SUCCESSFUL_CONTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    start_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    last_successful_contribution: bool
    def __init__(self, start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., last_successful_contribution: bool = ...) -> None: ...
