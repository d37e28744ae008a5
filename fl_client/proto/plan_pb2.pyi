from google.protobuf import any_pb2 as _any_pb2
from fl_client.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientOnlyPlan(_message.Message):
    __slots__ = ("graph", "phase", "tensorflow_config_proto", "tflite_graph", "to_remember")
    class ToRemember(_message.Message):
        __slots__ = ("min_sep_policy_current_index", "separation_index")
        MIN_SEP_POLICY_CURRENT_INDEX_FIELD_NUMBER: _ClassVar[int]
        SEPARATION_INDEX_FIELD_NUMBER: _ClassVar[int]
        min_sep_policy_current_index: _containers.RepeatedScalarFieldContainer[bytes]
        separation_index: int
        def __init__(self, min_sep_policy_current_index: _Optional[_Iterable[bytes]] = ..., separation_index: _Optional[int] = ...) -> None: ...
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_CONFIG_PROTO_FIELD_NUMBER: _ClassVar[int]
    TFLITE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    TO_REMEMBER_FIELD_NUMBER: _ClassVar[int]
    graph: bytes
    phase: ClientPhase
    tensorflow_config_proto: _any_pb2.Any
    tflite_graph: bytes
    to_remember: ClientOnlyPlan.ToRemember
    def __init__(self, graph: _Optional[bytes] = ..., phase: _Optional[_Union[ClientPhase, _Mapping]] = ..., tensorflow_config_proto: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., tflite_graph: _Optional[bytes] = ..., to_remember: _Optional[_Union[ClientOnlyPlan.ToRemember, _Mapping]] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("server_savepoint", "phase", "server_graph_bytes", "client_graph_bytes", "version", "tensorflow_config_proto", "client_tflite_graph_bytes", "server_graph_prepare_bytes", "server_graph_result_bytes")
    class Phase(_message.Message):
        __slots__ = ("client_phase", "server_phase", "server_phase_v2")
        CLIENT_PHASE_FIELD_NUMBER: _ClassVar[int]
        SERVER_PHASE_FIELD_NUMBER: _ClassVar[int]
        SERVER_PHASE_V2_FIELD_NUMBER: _ClassVar[int]
        client_phase: ClientPhase
        server_phase: ServerPhase
        server_phase_v2: ServerPhaseV2
        def __init__(self, client_phase: _Optional[_Union[ClientPhase, _Mapping]] = ..., server_phase: _Optional[_Union[ServerPhase, _Mapping]] = ..., server_phase_v2: _Optional[_Union[ServerPhaseV2, _Mapping]] = ...) -> None: ...
    SERVER_SAVEPOINT_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    SERVER_GRAPH_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLIENT_GRAPH_BYTES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_CONFIG_PROTO_FIELD_NUMBER: _ClassVar[int]
    CLIENT_TFLITE_GRAPH_BYTES_FIELD_NUMBER: _ClassVar[int]
    SERVER_GRAPH_PREPARE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SERVER_GRAPH_RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    server_savepoint: CheckpointStep
    phase: _containers.RepeatedCompositeFieldContainer[Plan.Phase]
    server_graph_bytes: _any_pb2.Any
    client_graph_bytes: _any_pb2.Any
    version: int
    tensorflow_config_proto: _any_pb2.Any
    client_tflite_graph_bytes: bytes
    server_graph_prepare_bytes: _any_pb2.Any
    server_graph_result_bytes: _any_pb2.Any
    def __init__(self, server_savepoint: _Optional[_Union[CheckpointStep, _Mapping]] = ..., phase: _Optional[_Iterable[_Union[Plan.Phase, _Mapping]]] = ..., server_graph_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., client_graph_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., version: _Optional[int] = ..., tensorflow_config_proto: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., client_tflite_graph_bytes: _Optional[bytes] = ..., server_graph_prepare_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., server_graph_result_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...

class ClientPhase(_message.Message):
    __slots__ = ("name", "minimum_number_of_participants", "tensorflow_spec", "example_query_spec", "federated_compute", "local_compute", "federated_compute_eligibility", "federated_example_query")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_NUMBER_OF_PARTICIPANTS_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_SPEC_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_QUERY_SPEC_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_COMPUTE_FIELD_NUMBER: _ClassVar[int]
    LOCAL_COMPUTE_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_COMPUTE_ELIGIBILITY_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_EXAMPLE_QUERY_FIELD_NUMBER: _ClassVar[int]
    name: str
    minimum_number_of_participants: int
    tensorflow_spec: TensorflowSpec
    example_query_spec: ExampleQuerySpec
    federated_compute: FederatedRouter
    local_compute: LocalRouter
    federated_compute_eligibility: EligibilityRouter
    federated_example_query: ExampleQueryRouter
    def __init__(self, name: _Optional[str] = ..., minimum_number_of_participants: _Optional[int] = ..., tensorflow_spec: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., example_query_spec: _Optional[_Union[ExampleQuerySpec, _Mapping]] = ..., federated_compute: _Optional[_Union[FederatedRouter, _Mapping]] = ..., local_compute: _Optional[_Union[LocalRouter, _Mapping]] = ..., federated_compute_eligibility: _Optional[_Union[EligibilityRouter, _Mapping]] = ..., federated_example_query: _Optional[_Union[ExampleQueryRouter, _Mapping]] = ...) -> None: ...

class TensorflowSpec(_message.Message):
    __slots__ = ("dataset_token_tensor_name", "input_tensor_specs", "output_tensor_specs", "target_node_names", "constant_inputs")
    class ConstantInputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    DATASET_TOKEN_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_TENSOR_SPECS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TENSOR_SPECS_FIELD_NUMBER: _ClassVar[int]
    TARGET_NODE_NAMES_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_INPUTS_FIELD_NUMBER: _ClassVar[int]
    dataset_token_tensor_name: str
    input_tensor_specs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    output_tensor_specs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    target_node_names: _containers.RepeatedScalarFieldContainer[str]
    constant_inputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
    def __init__(self, dataset_token_tensor_name: _Optional[str] = ..., input_tensor_specs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., output_tensor_specs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., target_node_names: _Optional[_Iterable[str]] = ..., constant_inputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ...) -> None: ...

class Aggregation(_message.Message):
    __slots__ = ("secure_aggregation", "tf_v1_checkpoint_aggregation", "federated_compute_checkpoint_aggregation")
    class Chosen(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    SECURE_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    TF_V1_CHECKPOINT_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_COMPUTE_CHECKPOINT_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    secure_aggregation: Aggregation.Chosen
    tf_v1_checkpoint_aggregation: Aggregation.Chosen
    federated_compute_checkpoint_aggregation: Aggregation.Chosen
    def __init__(self, secure_aggregation: _Optional[_Union[Aggregation.Chosen, _Mapping]] = ..., tf_v1_checkpoint_aggregation: _Optional[_Union[Aggregation.Chosen, _Mapping]] = ..., federated_compute_checkpoint_aggregation: _Optional[_Union[Aggregation.Chosen, _Mapping]] = ...) -> None: ...

class FederatedRouter(_message.Message):
    __slots__ = ("input_filepath_tensor_name", "output_filepath_tensor_name", "aggregations")
    class AggregationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Aggregation
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Aggregation, _Mapping]] = ...) -> None: ...
    INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    input_filepath_tensor_name: str
    output_filepath_tensor_name: str
    aggregations: _containers.MessageMap[str, Aggregation]
    def __init__(self, input_filepath_tensor_name: _Optional[str] = ..., output_filepath_tensor_name: _Optional[str] = ..., aggregations: _Optional[_Mapping[str, Aggregation]] = ...) -> None: ...

class LocalRouter(_message.Message):
    __slots__ = ("input_dir_tensor_name", "multiple_input_resources", "output_dir_tensor_name")
    class Resources(_message.Message):
        __slots__ = ("input_resource_tensor_name_map",)
        class InputResourceTensorNameMapEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        INPUT_RESOURCE_TENSOR_NAME_MAP_FIELD_NUMBER: _ClassVar[int]
        input_resource_tensor_name_map: _containers.ScalarMap[str, str]
        def __init__(self, input_resource_tensor_name_map: _Optional[_Mapping[str, str]] = ...) -> None: ...
    INPUT_DIR_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_INPUT_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DIR_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    input_dir_tensor_name: str
    multiple_input_resources: LocalRouter.Resources
    output_dir_tensor_name: str
    def __init__(self, input_dir_tensor_name: _Optional[str] = ..., multiple_input_resources: _Optional[_Union[LocalRouter.Resources, _Mapping]] = ..., output_dir_tensor_name: _Optional[str] = ...) -> None: ...

class EligibilityRouter(_message.Message):
    __slots__ = ("input_filepath_tensor_name", "task_eligibility_info_tensor_name")
    INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    TASK_ELIGIBILITY_INFO_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    input_filepath_tensor_name: str
    task_eligibility_info_tensor_name: str
    def __init__(self, input_filepath_tensor_name: _Optional[str] = ..., task_eligibility_info_tensor_name: _Optional[str] = ...) -> None: ...

class ExampleQueryRouter(_message.Message):
    __slots__ = ("aggregations",)
    class AggregationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Aggregation
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Aggregation, _Mapping]] = ...) -> None: ...
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    aggregations: _containers.MessageMap[str, Aggregation]
    def __init__(self, aggregations: _Optional[_Mapping[str, Aggregation]] = ...) -> None: ...

class ExampleSelector(_message.Message):
    __slots__ = ("criteria", "collection_uri", "resumption_token")
    CRITERIA_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_URI_FIELD_NUMBER: _ClassVar[int]
    RESUMPTION_TOKEN_FIELD_NUMBER: _ClassVar[int]
    criteria: _any_pb2.Any
    collection_uri: str
    resumption_token: _any_pb2.Any
    def __init__(self, criteria: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., collection_uri: _Optional[str] = ..., resumption_token: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...

class SlicesSelector(_message.Message):
    __slots__ = ("served_at_id", "keys")
    SERVED_AT_ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    served_at_id: str
    keys: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, served_at_id: _Optional[str] = ..., keys: _Optional[_Iterable[int]] = ...) -> None: ...

class ExampleQuerySpec(_message.Message):
    __slots__ = ("example_queries", "privacy_id_config")
    class Vector(_message.Message):
        __slots__ = ("vector_name", "data_type")
        class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            UNSPECIFIED: _ClassVar[ExampleQuerySpec.Vector.DataType]
            INT32: _ClassVar[ExampleQuerySpec.Vector.DataType]
            INT64: _ClassVar[ExampleQuerySpec.Vector.DataType]
            BOOL: _ClassVar[ExampleQuerySpec.Vector.DataType]
            FLOAT: _ClassVar[ExampleQuerySpec.Vector.DataType]
            DOUBLE: _ClassVar[ExampleQuerySpec.Vector.DataType]
            BYTES: _ClassVar[ExampleQuerySpec.Vector.DataType]
            STRING: _ClassVar[ExampleQuerySpec.Vector.DataType]
        UNSPECIFIED: ExampleQuerySpec.Vector.DataType
        INT32: ExampleQuerySpec.Vector.DataType
        INT64: ExampleQuerySpec.Vector.DataType
        BOOL: ExampleQuerySpec.Vector.DataType
        FLOAT: ExampleQuerySpec.Vector.DataType
        DOUBLE: ExampleQuerySpec.Vector.DataType
        BYTES: ExampleQuerySpec.Vector.DataType
        STRING: ExampleQuerySpec.Vector.DataType
        VECTOR_NAME_FIELD_NUMBER: _ClassVar[int]
        DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
        vector_name: str
        data_type: ExampleQuerySpec.Vector.DataType
        def __init__(self, vector_name: _Optional[str] = ..., data_type: _Optional[_Union[ExampleQuerySpec.Vector.DataType, str]] = ...) -> None: ...
    class Query(_message.Message):
        __slots__ = ("example_selector", "output_vector_specs", "direct_output_tensor_name", "min_output_row_count")
        class OutputVectorSpecsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: ExampleQuerySpec.Vector
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ExampleQuerySpec.Vector, _Mapping]] = ...) -> None: ...
        EXAMPLE_SELECTOR_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_VECTOR_SPECS_FIELD_NUMBER: _ClassVar[int]
        DIRECT_OUTPUT_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        MIN_OUTPUT_ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
        example_selector: ExampleSelector
        output_vector_specs: _containers.MessageMap[str, ExampleQuerySpec.Vector]
        direct_output_tensor_name: str
        min_output_row_count: int
        def __init__(self, example_selector: _Optional[_Union[ExampleSelector, _Mapping]] = ..., output_vector_specs: _Optional[_Mapping[str, ExampleQuerySpec.Vector]] = ..., direct_output_tensor_name: _Optional[str] = ..., min_output_row_count: _Optional[int] = ...) -> None: ...
    EXAMPLE_QUERIES_FIELD_NUMBER: _ClassVar[int]
    PRIVACY_ID_CONFIG_FIELD_NUMBER: _ClassVar[int]
    example_queries: _containers.RepeatedCompositeFieldContainer[ExampleQuerySpec.Query]
    privacy_id_config: bytes
    def __init__(self, example_queries: _Optional[_Iterable[_Union[ExampleQuerySpec.Query, _Mapping]]] = ..., privacy_id_config: _Optional[bytes] = ...) -> None: ...

class ExampleQueryResult(_message.Message):
    __slots__ = ("vector_data", "stats")
    class Int32s(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, value: _Optional[_Iterable[int]] = ...) -> None: ...
    class Int64s(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, value: _Optional[_Iterable[int]] = ...) -> None: ...
    class Bools(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[bool]
        def __init__(self, value: _Optional[_Iterable[bool]] = ...) -> None: ...
    class Floats(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, value: _Optional[_Iterable[float]] = ...) -> None: ...
    class Doubles(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, value: _Optional[_Iterable[float]] = ...) -> None: ...
    class Strings(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, value: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Values(_message.Message):
        __slots__ = ("int32_values", "int64_values", "bool_values", "float_values", "double_values", "string_values", "bytes_values")
        INT32_VALUES_FIELD_NUMBER: _ClassVar[int]
        INT64_VALUES_FIELD_NUMBER: _ClassVar[int]
        BOOL_VALUES_FIELD_NUMBER: _ClassVar[int]
        FLOAT_VALUES_FIELD_NUMBER: _ClassVar[int]
        DOUBLE_VALUES_FIELD_NUMBER: _ClassVar[int]
        STRING_VALUES_FIELD_NUMBER: _ClassVar[int]
        BYTES_VALUES_FIELD_NUMBER: _ClassVar[int]
        int32_values: ExampleQueryResult.Int32s
        int64_values: ExampleQueryResult.Int64s
        bool_values: ExampleQueryResult.Bools
        float_values: ExampleQueryResult.Floats
        double_values: ExampleQueryResult.Doubles
        string_values: ExampleQueryResult.Strings
        bytes_values: ExampleQueryResult.Strings
        def __init__(self, int32_values: _Optional[_Union[ExampleQueryResult.Int32s, _Mapping]] = ..., int64_values: _Optional[_Union[ExampleQueryResult.Int64s, _Mapping]] = ..., bool_values: _Optional[_Union[ExampleQueryResult.Bools, _Mapping]] = ..., float_values: _Optional[_Union[ExampleQueryResult.Floats, _Mapping]] = ..., double_values: _Optional[_Union[ExampleQueryResult.Doubles, _Mapping]] = ..., string_values: _Optional[_Union[ExampleQueryResult.Strings, _Mapping]] = ..., bytes_values: _Optional[_Union[ExampleQueryResult.Strings, _Mapping]] = ...) -> None: ...
    class VectorData(_message.Message):
        __slots__ = ("vectors",)
        class VectorsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: ExampleQueryResult.Values
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ExampleQueryResult.Values, _Mapping]] = ...) -> None: ...
        VECTORS_FIELD_NUMBER: _ClassVar[int]
        vectors: _containers.MessageMap[str, ExampleQueryResult.Values]
        def __init__(self, vectors: _Optional[_Mapping[str, ExampleQueryResult.Values]] = ...) -> None: ...
    class Stats(_message.Message):
        __slots__ = ("output_rows_count",)
        OUTPUT_ROWS_COUNT_FIELD_NUMBER: _ClassVar[int]
        output_rows_count: int
        def __init__(self, output_rows_count: _Optional[int] = ...) -> None: ...
    VECTOR_DATA_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    vector_data: ExampleQueryResult.VectorData
    stats: ExampleQueryResult.Stats
    def __init__(self, vector_data: _Optional[_Union[ExampleQueryResult.VectorData, _Mapping]] = ..., stats: _Optional[_Union[ExampleQueryResult.Stats, _Mapping]] = ...) -> None: ...

class TaskEligibilityInfo(_message.Message):
    __slots__ = ("version", "task_weights")
    class TaskWeight(_message.Message):
        __slots__ = ("task_name", "weight")
        TASK_NAME_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_FIELD_NUMBER: _ClassVar[int]
        task_name: str
        weight: float
        def __init__(self, task_name: _Optional[str] = ..., weight: _Optional[float] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TASK_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    version: int
    task_weights: _containers.RepeatedCompositeFieldContainer[TaskEligibilityInfo.TaskWeight]
    def __init__(self, version: _Optional[int] = ..., task_weights: _Optional[_Iterable[_Union[TaskEligibilityInfo.TaskWeight, _Mapping]]] = ...) -> None: ...

class CheckpointStep(_message.Message):
    __slots__ = ("saver", "before_restore_op", "after_restore_op", "before_save_op", "after_save_op")
    class Saver(_message.Message):
        __slots__ = ("path_tensor", "save_tensor", "restore_op")
        PATH_TENSOR_FIELD_NUMBER: _ClassVar[int]
        SAVE_TENSOR_FIELD_NUMBER: _ClassVar[int]
        RESTORE_OP_FIELD_NUMBER: _ClassVar[int]
        path_tensor: str
        save_tensor: str
        restore_op: str
        def __init__(self, path_tensor: _Optional[str] = ..., save_tensor: _Optional[str] = ..., restore_op: _Optional[str] = ...) -> None: ...
    SAVER_FIELD_NUMBER: _ClassVar[int]
    BEFORE_RESTORE_OP_FIELD_NUMBER: _ClassVar[int]
    AFTER_RESTORE_OP_FIELD_NUMBER: _ClassVar[int]
    BEFORE_SAVE_OP_FIELD_NUMBER: _ClassVar[int]
    AFTER_SAVE_OP_FIELD_NUMBER: _ClassVar[int]
    saver: CheckpointStep.Saver
    before_restore_op: str
    after_restore_op: str
    before_save_op: str
    after_save_op: str
    def __init__(self, saver: _Optional[_Union[CheckpointStep.Saver, _Mapping]] = ..., before_restore_op: _Optional[str] = ..., after_restore_op: _Optional[str] = ..., before_save_op: _Optional[str] = ..., after_save_op: _Optional[str] = ...) -> None: ...

class ServerPhase(_message.Message):
    __slots__ = ("init_op", "write_client_init", "read_update", "aggregate_op", "apply_op", "metrics", "write_intermediate_update", "name", "read_intermediate_update", "intermediate_aggregate_op")
    class Metric(_message.Message):
        __slots__ = ("tensor", "name")
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        tensor: str
        name: str
        def __init__(self, tensor: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    INIT_OP_FIELD_NUMBER: _ClassVar[int]
    WRITE_CLIENT_INIT_FIELD_NUMBER: _ClassVar[int]
    READ_UPDATE_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_OP_FIELD_NUMBER: _ClassVar[int]
    APPLY_OP_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    WRITE_INTERMEDIATE_UPDATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    READ_INTERMEDIATE_UPDATE_FIELD_NUMBER: _ClassVar[int]
    INTERMEDIATE_AGGREGATE_OP_FIELD_NUMBER: _ClassVar[int]
    init_op: str
    write_client_init: CheckpointStep
    read_update: CheckpointStep
    aggregate_op: str
    apply_op: str
    metrics: _containers.RepeatedCompositeFieldContainer[ServerPhase.Metric]
    write_intermediate_update: CheckpointStep
    name: str
    read_intermediate_update: CheckpointStep
    intermediate_aggregate_op: str
    def __init__(self, init_op: _Optional[str] = ..., write_client_init: _Optional[_Union[CheckpointStep, _Mapping]] = ..., read_update: _Optional[_Union[CheckpointStep, _Mapping]] = ..., aggregate_op: _Optional[str] = ..., apply_op: _Optional[str] = ..., metrics: _Optional[_Iterable[_Union[ServerPhase.Metric, _Mapping]]] = ..., write_intermediate_update: _Optional[_Union[CheckpointStep, _Mapping]] = ..., name: _Optional[str] = ..., read_intermediate_update: _Optional[_Union[CheckpointStep, _Mapping]] = ..., intermediate_aggregate_op: _Optional[str] = ...) -> None: ...

class ServerPhaseV2(_message.Message):
    __slots__ = ("name", "aggregations", "tensorflow_spec_prepare", "prepare_router", "tensorflow_spec_result", "result_router")
    class Aggregator(_message.Message):
        __slots__ = ("intrinsic_uri", "intrinsic_args", "output_tensors")
        class Argument(_message.Message):
            __slots__ = ("input_tensor", "state_tensor")
            INPUT_TENSOR_FIELD_NUMBER: _ClassVar[int]
            STATE_TENSOR_FIELD_NUMBER: _ClassVar[int]
            input_tensor: _tensor_pb2.TensorSpec
            state_tensor: _tensor_pb2.TensorSpec
            def __init__(self, input_tensor: _Optional[_Union[_tensor_pb2.TensorSpec, _Mapping]] = ..., state_tensor: _Optional[_Union[_tensor_pb2.TensorSpec, _Mapping]] = ...) -> None: ...
        INTRINSIC_URI_FIELD_NUMBER: _ClassVar[int]
        INTRINSIC_ARGS_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_TENSORS_FIELD_NUMBER: _ClassVar[int]
        intrinsic_uri: str
        intrinsic_args: _containers.RepeatedCompositeFieldContainer[ServerPhaseV2.Aggregator.Argument]
        output_tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
        def __init__(self, intrinsic_uri: _Optional[str] = ..., intrinsic_args: _Optional[_Iterable[_Union[ServerPhaseV2.Aggregator.Argument, _Mapping]]] = ..., output_tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ...) -> None: ...
    class PrepareRouter(_message.Message):
        __slots__ = ("server_state_input", "client_checkpoint_output", "intermediate_state_output")
        SERVER_STATE_INPUT_FIELD_NUMBER: _ClassVar[int]
        CLIENT_CHECKPOINT_OUTPUT_FIELD_NUMBER: _ClassVar[int]
        INTERMEDIATE_STATE_OUTPUT_FIELD_NUMBER: _ClassVar[int]
        server_state_input: str
        client_checkpoint_output: str
        intermediate_state_output: str
        def __init__(self, server_state_input: _Optional[str] = ..., client_checkpoint_output: _Optional[str] = ..., intermediate_state_output: _Optional[str] = ...) -> None: ...
    class ResultRouter(_message.Message):
        __slots__ = ("intermediate_state_input", "aggregate_input", "server_state_output")
        INTERMEDIATE_STATE_INPUT_FIELD_NUMBER: _ClassVar[int]
        AGGREGATE_INPUT_FIELD_NUMBER: _ClassVar[int]
        SERVER_STATE_OUTPUT_FIELD_NUMBER: _ClassVar[int]
        intermediate_state_input: str
        aggregate_input: str
        server_state_output: str
        def __init__(self, intermediate_state_input: _Optional[str] = ..., aggregate_input: _Optional[str] = ..., server_state_output: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_SPEC_PREPARE_FIELD_NUMBER: _ClassVar[int]
    PREPARE_ROUTER_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_SPEC_RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_ROUTER_FIELD_NUMBER: _ClassVar[int]
    name: str
    aggregations: _containers.RepeatedCompositeFieldContainer[ServerPhaseV2.Aggregator]
    tensorflow_spec_prepare: TensorflowSpec
    prepare_router: ServerPhaseV2.PrepareRouter
    tensorflow_spec_result: TensorflowSpec
    result_router: ServerPhaseV2.ResultRouter
    def __init__(self, name: _Optional[str] = ..., aggregations: _Optional[_Iterable[_Union[ServerPhaseV2.Aggregator, _Mapping]]] = ..., tensorflow_spec_prepare: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., prepare_router: _Optional[_Union[ServerPhaseV2.PrepareRouter, _Mapping]] = ..., tensorflow_spec_result: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., result_router: _Optional[_Union[ServerPhaseV2.ResultRouter, _Mapping]] = ...) -> None: ...
