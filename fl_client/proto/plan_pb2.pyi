from google.protobuf import any_pb2 as _any_pb2
from fl_client.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientOnlyPlan(_message.Message):
    __slots__ = ("graph", "phase", "tensorflow_config_proto", "tflite_graph", "client_persisted_data")
    class ClientPersistedData(_message.Message):
        __slots__ = ("min_sep_policy_current_index", "min_sep_policy_index")
        MIN_SEP_POLICY_CURRENT_INDEX_FIELD_NUMBER: _ClassVar[int]
        MIN_SEP_POLICY_INDEX_FIELD_NUMBER: _ClassVar[int]
        min_sep_policy_current_index: _containers.RepeatedScalarFieldContainer[bytes]
        min_sep_policy_index: int
        def __init__(self, min_sep_policy_current_index: _Optional[_Iterable[bytes]] = ..., min_sep_policy_index: _Optional[int] = ...) -> None: ...
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_CONFIG_PROTO_FIELD_NUMBER: _ClassVar[int]
    TFLITE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    CLIENT_PERSISTED_DATA_FIELD_NUMBER: _ClassVar[int]
    graph: bytes
    phase: ClientPhase
    tensorflow_config_proto: _any_pb2.Any
    tflite_graph: bytes
    client_persisted_data: ClientOnlyPlan.ClientPersistedData
    def __init__(self, graph: _Optional[bytes] = ..., phase: _Optional[_Union[ClientPhase, _Mapping]] = ..., tensorflow_config_proto: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., tflite_graph: _Optional[bytes] = ..., client_persisted_data: _Optional[_Union[ClientOnlyPlan.ClientPersistedData, _Mapping]] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("server_savepoint", "phase", "server_graph_bytes", "client_graph_bytes", "version", "tensorflow_config_proto", "client_tflite_graph_bytes", "server_graph_prepare_bytes", "server_graph_result_bytes", "privacy", "quantization", "groups")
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
    PRIVACY_FIELD_NUMBER: _ClassVar[int]
    QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    server_savepoint: CheckpointOp
    phase: _containers.RepeatedCompositeFieldContainer[Plan.Phase]
    server_graph_bytes: _any_pb2.Any
    client_graph_bytes: _any_pb2.Any
    version: int
    tensorflow_config_proto: _any_pb2.Any
    client_tflite_graph_bytes: bytes
    server_graph_prepare_bytes: _any_pb2.Any
    server_graph_result_bytes: _any_pb2.Any
    privacy: PrivacySpec
    quantization: QuantizationSpec
    groups: GroupSpec
    def __init__(self, server_savepoint: _Optional[_Union[CheckpointOp, _Mapping]] = ..., phase: _Optional[_Iterable[_Union[Plan.Phase, _Mapping]]] = ..., server_graph_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., client_graph_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., version: _Optional[int] = ..., tensorflow_config_proto: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., client_tflite_graph_bytes: _Optional[bytes] = ..., server_graph_prepare_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., server_graph_result_bytes: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., privacy: _Optional[_Union[PrivacySpec, _Mapping]] = ..., quantization: _Optional[_Union[QuantizationSpec, _Mapping]] = ..., groups: _Optional[_Union[GroupSpec, _Mapping]] = ...) -> None: ...

class GroupSpec(_message.Message):
    __slots__ = ("keys", "sums", "max_groups", "min_devices", "epsilon", "delta", "is_secure", "period_seconds")
    class Key(_message.Message):
        __slots__ = ("name", "texts", "integers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TEXTS_FIELD_NUMBER: _ClassVar[int]
        INTEGERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        texts: _containers.RepeatedScalarFieldContainer[bytes]
        integers: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., texts: _Optional[_Iterable[bytes]] = ..., integers: _Optional[_Iterable[int]] = ...) -> None: ...
    class Sum(_message.Message):
        __slots__ = ("name", "max_value", "is_integer")
        NAME_FIELD_NUMBER: _ClassVar[int]
        MAX_VALUE_FIELD_NUMBER: _ClassVar[int]
        IS_INTEGER_FIELD_NUMBER: _ClassVar[int]
        name: str
        max_value: float
        is_integer: bool
        def __init__(self, name: _Optional[str] = ..., max_value: _Optional[float] = ..., is_integer: bool = ...) -> None: ...
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    MAX_GROUPS_FIELD_NUMBER: _ClassVar[int]
    MIN_DEVICES_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    IS_SECURE_FIELD_NUMBER: _ClassVar[int]
    PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[GroupSpec.Key]
    sums: _containers.RepeatedCompositeFieldContainer[GroupSpec.Sum]
    max_groups: int
    min_devices: int
    epsilon: float
    delta: float
    is_secure: bool
    period_seconds: int
    def __init__(self, keys: _Optional[_Iterable[_Union[GroupSpec.Key, _Mapping]]] = ..., sums: _Optional[_Iterable[_Union[GroupSpec.Sum, _Mapping]]] = ..., max_groups: _Optional[int] = ..., min_devices: _Optional[int] = ..., epsilon: _Optional[float] = ..., delta: _Optional[float] = ..., is_secure: bool = ..., period_seconds: _Optional[int] = ...) -> None: ...

class QuantizationSpec(_message.Message):
    __slots__ = ("steps_per_norm",)
    STEPS_PER_NORM_FIELD_NUMBER: _ClassVar[int]
    steps_per_norm: float
    def __init__(self, steps_per_norm: _Optional[float] = ...) -> None: ...

class PrivacySpec(_message.Message):
    __slots__ = ("noise_multiplier", "withholds_metrics")
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    WITHHOLDS_METRICS_FIELD_NUMBER: _ClassVar[int]
    noise_multiplier: float
    withholds_metrics: bool
    def __init__(self, noise_multiplier: _Optional[float] = ..., withholds_metrics: bool = ...) -> None: ...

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
    federated_compute: FederatedComputeIORouter
    local_compute: LocalComputeIORouter
    federated_compute_eligibility: FederatedComputeEligibilityIORouter
    federated_example_query: FederatedExampleQueryIORouter
    def __init__(self, name: _Optional[str] = ..., minimum_number_of_participants: _Optional[int] = ..., tensorflow_spec: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., example_query_spec: _Optional[_Union[ExampleQuerySpec, _Mapping]] = ..., federated_compute: _Optional[_Union[FederatedComputeIORouter, _Mapping]] = ..., local_compute: _Optional[_Union[LocalComputeIORouter, _Mapping]] = ..., federated_compute_eligibility: _Optional[_Union[FederatedComputeEligibilityIORouter, _Mapping]] = ..., federated_example_query: _Optional[_Union[FederatedExampleQueryIORouter, _Mapping]] = ...) -> None: ...

class TensorflowSpec(_message.Message):
    __slots__ = ("dataset_token_tensor_name", "input_tensor_specs", "output_tensor_specs", "target_node_names", "constant_inputs", "model")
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
    MODEL_FIELD_NUMBER: _ClassVar[int]
    dataset_token_tensor_name: str
    input_tensor_specs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    output_tensor_specs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    target_node_names: _containers.RepeatedScalarFieldContainer[str]
    constant_inputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
    model: ModelSpec
    def __init__(self, dataset_token_tensor_name: _Optional[str] = ..., input_tensor_specs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., output_tensor_specs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., target_node_names: _Optional[_Iterable[str]] = ..., constant_inputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ..., model: _Optional[_Union[ModelSpec, _Mapping]] = ...) -> None: ...

class ModelSpec(_message.Message):
    __slots__ = ("version", "weights", "frozen_digest", "clip_norm", "inference", "why_no_inference")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    FROZEN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CLIP_NORM_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    WHY_NO_INFERENCE_FIELD_NUMBER: _ClassVar[int]
    version: int
    weights: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    frozen_digest: int
    clip_norm: float
    inference: InferenceSpec
    why_no_inference: str
    def __init__(self, version: _Optional[int] = ..., weights: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., frozen_digest: _Optional[int] = ..., clip_norm: _Optional[float] = ..., inference: _Optional[_Union[InferenceSpec, _Mapping]] = ..., why_no_inference: _Optional[str] = ...) -> None: ...

class InferenceSpec(_message.Message):
    __slots__ = ("graph", "examples_tensor_name", "weight_feeds", "constant_feeds", "outputs", "batch_size", "needs_full_batches", "collection_uri")
    class Classes(_message.Message):
        __slots__ = ("names", "axis", "threshold")
        NAMES_FIELD_NUMBER: _ClassVar[int]
        AXIS_FIELD_NUMBER: _ClassVar[int]
        THRESHOLD_FIELD_NUMBER: _ClassVar[int]
        names: _containers.RepeatedScalarFieldContainer[str]
        axis: int
        threshold: float
        def __init__(self, names: _Optional[_Iterable[str]] = ..., axis: _Optional[int] = ..., threshold: _Optional[float] = ...) -> None: ...
    class Output(_message.Message):
        __slots__ = ("name", "tensor", "classes")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        CLASSES_FIELD_NUMBER: _ClassVar[int]
        name: str
        tensor: _tensor_pb2.TensorSpec
        classes: InferenceSpec.Classes
        def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[_tensor_pb2.TensorSpec, _Mapping]] = ..., classes: _Optional[_Union[InferenceSpec.Classes, _Mapping]] = ...) -> None: ...
    class WeightFeedsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FEEDS_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FEEDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_FULL_BATCHES_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_URI_FIELD_NUMBER: _ClassVar[int]
    graph: bytes
    examples_tensor_name: str
    weight_feeds: _containers.ScalarMap[str, str]
    constant_feeds: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedCompositeFieldContainer[InferenceSpec.Output]
    batch_size: int
    needs_full_batches: bool
    collection_uri: str
    def __init__(self, graph: _Optional[bytes] = ..., examples_tensor_name: _Optional[str] = ..., weight_feeds: _Optional[_Mapping[str, str]] = ..., constant_feeds: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[_Union[InferenceSpec.Output, _Mapping]]] = ..., batch_size: _Optional[int] = ..., needs_full_batches: bool = ..., collection_uri: _Optional[str] = ...) -> None: ...

class AggregationConfig(_message.Message):
    __slots__ = ("secure_aggregation", "tf_v1_checkpoint_aggregation", "federated_compute_checkpoint_aggregation")
    class Empty(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    SECURE_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    TF_V1_CHECKPOINT_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_COMPUTE_CHECKPOINT_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    secure_aggregation: AggregationConfig.Empty
    tf_v1_checkpoint_aggregation: AggregationConfig.Empty
    federated_compute_checkpoint_aggregation: AggregationConfig.Empty
    def __init__(self, secure_aggregation: _Optional[_Union[AggregationConfig.Empty, _Mapping]] = ..., tf_v1_checkpoint_aggregation: _Optional[_Union[AggregationConfig.Empty, _Mapping]] = ..., federated_compute_checkpoint_aggregation: _Optional[_Union[AggregationConfig.Empty, _Mapping]] = ...) -> None: ...

class FederatedComputeIORouter(_message.Message):
    __slots__ = ("input_filepath_tensor_name", "output_filepath_tensor_name", "aggregations")
    class AggregationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AggregationConfig
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AggregationConfig, _Mapping]] = ...) -> None: ...
    INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    input_filepath_tensor_name: str
    output_filepath_tensor_name: str
    aggregations: _containers.MessageMap[str, AggregationConfig]
    def __init__(self, input_filepath_tensor_name: _Optional[str] = ..., output_filepath_tensor_name: _Optional[str] = ..., aggregations: _Optional[_Mapping[str, AggregationConfig]] = ...) -> None: ...

class LocalComputeIORouter(_message.Message):
    __slots__ = ("input_dir_tensor_name", "multiple_input_resources", "output_dir_tensor_name")
    class MultipleInputResources(_message.Message):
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
    multiple_input_resources: LocalComputeIORouter.MultipleInputResources
    output_dir_tensor_name: str
    def __init__(self, input_dir_tensor_name: _Optional[str] = ..., multiple_input_resources: _Optional[_Union[LocalComputeIORouter.MultipleInputResources, _Mapping]] = ..., output_dir_tensor_name: _Optional[str] = ...) -> None: ...

class FederatedComputeEligibilityIORouter(_message.Message):
    __slots__ = ("input_filepath_tensor_name", "task_eligibility_info_tensor_name")
    INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    TASK_ELIGIBILITY_INFO_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    input_filepath_tensor_name: str
    task_eligibility_info_tensor_name: str
    def __init__(self, input_filepath_tensor_name: _Optional[str] = ..., task_eligibility_info_tensor_name: _Optional[str] = ...) -> None: ...

class FederatedExampleQueryIORouter(_message.Message):
    __slots__ = ("aggregations",)
    class AggregationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AggregationConfig
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AggregationConfig, _Mapping]] = ...) -> None: ...
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    aggregations: _containers.MessageMap[str, AggregationConfig]
    def __init__(self, aggregations: _Optional[_Mapping[str, AggregationConfig]] = ...) -> None: ...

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
    __slots__ = ("example_queries", "privacy_id_config", "groups")
    class OutputVectorSpec(_message.Message):
        __slots__ = ("vector_name", "data_type")
        class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            UNSPECIFIED: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            INT32: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            INT64: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            BOOL: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            FLOAT: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            DOUBLE: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            BYTES: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
            STRING: _ClassVar[ExampleQuerySpec.OutputVectorSpec.DataType]
        UNSPECIFIED: ExampleQuerySpec.OutputVectorSpec.DataType
        INT32: ExampleQuerySpec.OutputVectorSpec.DataType
        INT64: ExampleQuerySpec.OutputVectorSpec.DataType
        BOOL: ExampleQuerySpec.OutputVectorSpec.DataType
        FLOAT: ExampleQuerySpec.OutputVectorSpec.DataType
        DOUBLE: ExampleQuerySpec.OutputVectorSpec.DataType
        BYTES: ExampleQuerySpec.OutputVectorSpec.DataType
        STRING: ExampleQuerySpec.OutputVectorSpec.DataType
        VECTOR_NAME_FIELD_NUMBER: _ClassVar[int]
        DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
        vector_name: str
        data_type: ExampleQuerySpec.OutputVectorSpec.DataType
        def __init__(self, vector_name: _Optional[str] = ..., data_type: _Optional[_Union[ExampleQuerySpec.OutputVectorSpec.DataType, str]] = ...) -> None: ...
    class ExampleQuery(_message.Message):
        __slots__ = ("example_selector", "output_vector_specs", "direct_output_tensor_name", "min_output_row_count")
        class OutputVectorSpecsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: ExampleQuerySpec.OutputVectorSpec
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ExampleQuerySpec.OutputVectorSpec, _Mapping]] = ...) -> None: ...
        EXAMPLE_SELECTOR_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_VECTOR_SPECS_FIELD_NUMBER: _ClassVar[int]
        DIRECT_OUTPUT_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        MIN_OUTPUT_ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
        example_selector: ExampleSelector
        output_vector_specs: _containers.MessageMap[str, ExampleQuerySpec.OutputVectorSpec]
        direct_output_tensor_name: str
        min_output_row_count: int
        def __init__(self, example_selector: _Optional[_Union[ExampleSelector, _Mapping]] = ..., output_vector_specs: _Optional[_Mapping[str, ExampleQuerySpec.OutputVectorSpec]] = ..., direct_output_tensor_name: _Optional[str] = ..., min_output_row_count: _Optional[int] = ...) -> None: ...
    EXAMPLE_QUERIES_FIELD_NUMBER: _ClassVar[int]
    PRIVACY_ID_CONFIG_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    example_queries: _containers.RepeatedCompositeFieldContainer[ExampleQuerySpec.ExampleQuery]
    privacy_id_config: bytes
    groups: GroupSpec
    def __init__(self, example_queries: _Optional[_Iterable[_Union[ExampleQuerySpec.ExampleQuery, _Mapping]]] = ..., privacy_id_config: _Optional[bytes] = ..., groups: _Optional[_Union[GroupSpec, _Mapping]] = ...) -> None: ...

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

class CheckpointOp(_message.Message):
    __slots__ = ("saver_def", "before_restore_op", "after_restore_op", "before_save_op", "after_save_op")
    class SaverDef(_message.Message):
        __slots__ = ("filename_tensor_name", "save_tensor_name", "restore_op_name")
        FILENAME_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        SAVE_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        RESTORE_OP_NAME_FIELD_NUMBER: _ClassVar[int]
        filename_tensor_name: str
        save_tensor_name: str
        restore_op_name: str
        def __init__(self, filename_tensor_name: _Optional[str] = ..., save_tensor_name: _Optional[str] = ..., restore_op_name: _Optional[str] = ...) -> None: ...
    SAVER_DEF_FIELD_NUMBER: _ClassVar[int]
    BEFORE_RESTORE_OP_FIELD_NUMBER: _ClassVar[int]
    AFTER_RESTORE_OP_FIELD_NUMBER: _ClassVar[int]
    BEFORE_SAVE_OP_FIELD_NUMBER: _ClassVar[int]
    AFTER_SAVE_OP_FIELD_NUMBER: _ClassVar[int]
    saver_def: CheckpointOp.SaverDef
    before_restore_op: str
    after_restore_op: str
    before_save_op: str
    after_save_op: str
    def __init__(self, saver_def: _Optional[_Union[CheckpointOp.SaverDef, _Mapping]] = ..., before_restore_op: _Optional[str] = ..., after_restore_op: _Optional[str] = ..., before_save_op: _Optional[str] = ..., after_save_op: _Optional[str] = ...) -> None: ...

class ServerPhase(_message.Message):
    __slots__ = ("phase_init_op", "write_client_init", "read_update", "aggregate_into_accumulators_op", "apply_aggregrated_updates_op", "metrics", "write_intermediate_update", "name", "read_intermediate_update", "intermediate_aggregate_into_accumulators_op")
    class Metric(_message.Message):
        __slots__ = ("variable_name", "stat_name")
        VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
        STAT_NAME_FIELD_NUMBER: _ClassVar[int]
        variable_name: str
        stat_name: str
        def __init__(self, variable_name: _Optional[str] = ..., stat_name: _Optional[str] = ...) -> None: ...
    PHASE_INIT_OP_FIELD_NUMBER: _ClassVar[int]
    WRITE_CLIENT_INIT_FIELD_NUMBER: _ClassVar[int]
    READ_UPDATE_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_INTO_ACCUMULATORS_OP_FIELD_NUMBER: _ClassVar[int]
    APPLY_AGGREGRATED_UPDATES_OP_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    WRITE_INTERMEDIATE_UPDATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    READ_INTERMEDIATE_UPDATE_FIELD_NUMBER: _ClassVar[int]
    INTERMEDIATE_AGGREGATE_INTO_ACCUMULATORS_OP_FIELD_NUMBER: _ClassVar[int]
    phase_init_op: str
    write_client_init: CheckpointOp
    read_update: CheckpointOp
    aggregate_into_accumulators_op: str
    apply_aggregrated_updates_op: str
    metrics: _containers.RepeatedCompositeFieldContainer[ServerPhase.Metric]
    write_intermediate_update: CheckpointOp
    name: str
    read_intermediate_update: CheckpointOp
    intermediate_aggregate_into_accumulators_op: str
    def __init__(self, phase_init_op: _Optional[str] = ..., write_client_init: _Optional[_Union[CheckpointOp, _Mapping]] = ..., read_update: _Optional[_Union[CheckpointOp, _Mapping]] = ..., aggregate_into_accumulators_op: _Optional[str] = ..., apply_aggregrated_updates_op: _Optional[str] = ..., metrics: _Optional[_Iterable[_Union[ServerPhase.Metric, _Mapping]]] = ..., write_intermediate_update: _Optional[_Union[CheckpointOp, _Mapping]] = ..., name: _Optional[str] = ..., read_intermediate_update: _Optional[_Union[CheckpointOp, _Mapping]] = ..., intermediate_aggregate_into_accumulators_op: _Optional[str] = ...) -> None: ...

class ServerPhaseV2(_message.Message):
    __slots__ = ("name", "aggregations", "tensorflow_spec_prepare", "prepare_router", "tensorflow_spec_result", "result_router")
    NAME_FIELD_NUMBER: _ClassVar[int]
    AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_SPEC_PREPARE_FIELD_NUMBER: _ClassVar[int]
    PREPARE_ROUTER_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_SPEC_RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_ROUTER_FIELD_NUMBER: _ClassVar[int]
    name: str
    aggregations: _containers.RepeatedCompositeFieldContainer[ServerAggregationConfig]
    tensorflow_spec_prepare: TensorflowSpec
    prepare_router: ServerPrepareIORouter
    tensorflow_spec_result: TensorflowSpec
    result_router: ServerResultIORouter
    def __init__(self, name: _Optional[str] = ..., aggregations: _Optional[_Iterable[_Union[ServerAggregationConfig, _Mapping]]] = ..., tensorflow_spec_prepare: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., prepare_router: _Optional[_Union[ServerPrepareIORouter, _Mapping]] = ..., tensorflow_spec_result: _Optional[_Union[TensorflowSpec, _Mapping]] = ..., result_router: _Optional[_Union[ServerResultIORouter, _Mapping]] = ...) -> None: ...

class ServerAggregationConfig(_message.Message):
    __slots__ = ("intrinsic_uri", "intrinsic_args", "output_tensors", "inner_aggregations")
    class IntrinsicArg(_message.Message):
        __slots__ = ("input_tensor", "state_tensor")
        INPUT_TENSOR_FIELD_NUMBER: _ClassVar[int]
        STATE_TENSOR_FIELD_NUMBER: _ClassVar[int]
        input_tensor: _tensor_pb2.TensorSpec
        state_tensor: _tensor_pb2.TensorSpec
        def __init__(self, input_tensor: _Optional[_Union[_tensor_pb2.TensorSpec, _Mapping]] = ..., state_tensor: _Optional[_Union[_tensor_pb2.TensorSpec, _Mapping]] = ...) -> None: ...
    INTRINSIC_URI_FIELD_NUMBER: _ClassVar[int]
    INTRINSIC_ARGS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    INNER_AGGREGATIONS_FIELD_NUMBER: _ClassVar[int]
    intrinsic_uri: str
    intrinsic_args: _containers.RepeatedCompositeFieldContainer[ServerAggregationConfig.IntrinsicArg]
    output_tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    inner_aggregations: _containers.RepeatedCompositeFieldContainer[ServerAggregationConfig]
    def __init__(self, intrinsic_uri: _Optional[str] = ..., intrinsic_args: _Optional[_Iterable[_Union[ServerAggregationConfig.IntrinsicArg, _Mapping]]] = ..., output_tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., inner_aggregations: _Optional[_Iterable[_Union[ServerAggregationConfig, _Mapping]]] = ...) -> None: ...

class ServerPrepareIORouter(_message.Message):
    __slots__ = ("prepare_server_state_input_filepath_tensor_name", "prepare_output_filepath_tensor_name", "prepare_intermediate_state_output_filepath_tensor_name")
    PREPARE_SERVER_STATE_INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    PREPARE_OUTPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    PREPARE_INTERMEDIATE_STATE_OUTPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    prepare_server_state_input_filepath_tensor_name: str
    prepare_output_filepath_tensor_name: str
    prepare_intermediate_state_output_filepath_tensor_name: str
    def __init__(self, prepare_server_state_input_filepath_tensor_name: _Optional[str] = ..., prepare_output_filepath_tensor_name: _Optional[str] = ..., prepare_intermediate_state_output_filepath_tensor_name: _Optional[str] = ...) -> None: ...

class ServerResultIORouter(_message.Message):
    __slots__ = ("result_intermediate_state_input_filepath_tensor_name", "result_aggregate_result_input_filepath_tensor_name", "result_server_state_output_filepath_tensor_name")
    RESULT_INTERMEDIATE_STATE_INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_AGGREGATE_RESULT_INPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_SERVER_STATE_OUTPUT_FILEPATH_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
    result_intermediate_state_input_filepath_tensor_name: str
    result_aggregate_result_input_filepath_tensor_name: str
    result_server_state_output_filepath_tensor_name: str
    def __init__(self, result_intermediate_state_input_filepath_tensor_name: _Optional[str] = ..., result_aggregate_result_input_filepath_tensor_name: _Optional[str] = ..., result_server_state_output_filepath_tensor_name: _Optional[str] = ...) -> None: ...
