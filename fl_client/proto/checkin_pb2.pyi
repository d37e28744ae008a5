from google.protobuf import any_pb2 as _any_pb2
from google.protobuf import duration_pb2 as _duration_pb2
from fl_client.proto import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OK: _ClassVar[Code]
    CANCELLED: _ClassVar[Code]
    UNKNOWN: _ClassVar[Code]
    INVALID_ARGUMENT: _ClassVar[Code]
    DEADLINE_EXCEEDED: _ClassVar[Code]
    NOT_FOUND: _ClassVar[Code]
    ALREADY_EXISTS: _ClassVar[Code]
    PERMISSION_DENIED: _ClassVar[Code]
    RESOURCE_EXHAUSTED: _ClassVar[Code]
    FAILED_PRECONDITION: _ClassVar[Code]
    ABORTED: _ClassVar[Code]
    OUT_OF_RANGE: _ClassVar[Code]
    UNIMPLEMENTED: _ClassVar[Code]
    INTERNAL: _ClassVar[Code]
    UNAVAILABLE: _ClassVar[Code]
    DATA_LOSS: _ClassVar[Code]
    UNAUTHENTICATED: _ClassVar[Code]

class ResourceCompressionFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RESOURCE_COMPRESSION_FORMAT_UNSPECIFIED: _ClassVar[ResourceCompressionFormat]
    RESOURCE_COMPRESSION_FORMAT_GZIP: _ClassVar[ResourceCompressionFormat]
OK: Code
CANCELLED: Code
UNKNOWN: Code
INVALID_ARGUMENT: Code
DEADLINE_EXCEEDED: Code
NOT_FOUND: Code
ALREADY_EXISTS: Code
PERMISSION_DENIED: Code
RESOURCE_EXHAUSTED: Code
FAILED_PRECONDITION: Code
ABORTED: Code
OUT_OF_RANGE: Code
UNIMPLEMENTED: Code
INTERNAL: Code
UNAVAILABLE: Code
DATA_LOSS: Code
UNAUTHENTICATED: Code
RESOURCE_COMPRESSION_FORMAT_UNSPECIFIED: ResourceCompressionFormat
RESOURCE_COMPRESSION_FORMAT_GZIP: ResourceCompressionFormat

class Status(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("name", "metadata", "done", "error", "response")
    NAME_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    name: str
    metadata: _any_pb2.Any
    done: bool
    error: Status
    response: _any_pb2.Any
    def __init__(self, name: _Optional[str] = ..., metadata: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., done: bool = ..., error: _Optional[_Union[Status, _Mapping]] = ..., response: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...

class ForwardingInfo(_message.Message):
    __slots__ = ("target_uri_prefix", "extra_request_headers")
    class ExtraRequestHeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TARGET_URI_PREFIX_FIELD_NUMBER: _ClassVar[int]
    EXTRA_REQUEST_HEADERS_FIELD_NUMBER: _ClassVar[int]
    target_uri_prefix: str
    extra_request_headers: _containers.ScalarMap[str, str]
    def __init__(self, target_uri_prefix: _Optional[str] = ..., extra_request_headers: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Resource(_message.Message):
    __slots__ = ("uri", "inline_resource", "client_cache_id", "max_age")
    class InlineResource(_message.Message):
        __slots__ = ("data", "compression_format")
        DATA_FIELD_NUMBER: _ClassVar[int]
        COMPRESSION_FORMAT_FIELD_NUMBER: _ClassVar[int]
        data: bytes
        compression_format: ResourceCompressionFormat
        def __init__(self, data: _Optional[bytes] = ..., compression_format: _Optional[_Union[ResourceCompressionFormat, str]] = ...) -> None: ...
    URI_FIELD_NUMBER: _ClassVar[int]
    INLINE_RESOURCE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_CACHE_ID_FIELD_NUMBER: _ClassVar[int]
    MAX_AGE_FIELD_NUMBER: _ClassVar[int]
    uri: str
    inline_resource: Resource.InlineResource
    client_cache_id: str
    max_age: _duration_pb2.Duration
    def __init__(self, uri: _Optional[str] = ..., inline_resource: _Optional[_Union[Resource.InlineResource, _Mapping]] = ..., client_cache_id: _Optional[str] = ..., max_age: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ResourceCapabilities(_message.Message):
    __slots__ = ("supported_compression_formats", "supports_confidential_aggregation", "supports_attestation_transparency_verifier", "supports_willow_secure_aggregation")
    SUPPORTED_COMPRESSION_FORMATS_FIELD_NUMBER: _ClassVar[int]
    SUPPORTS_CONFIDENTIAL_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    SUPPORTS_ATTESTATION_TRANSPARENCY_VERIFIER_FIELD_NUMBER: _ClassVar[int]
    SUPPORTS_WILLOW_SECURE_AGGREGATION_FIELD_NUMBER: _ClassVar[int]
    supported_compression_formats: _containers.RepeatedScalarFieldContainer[ResourceCompressionFormat]
    supports_confidential_aggregation: bool
    supports_attestation_transparency_verifier: bool
    supports_willow_secure_aggregation: bool
    def __init__(self, supported_compression_formats: _Optional[_Iterable[_Union[ResourceCompressionFormat, str]]] = ..., supports_confidential_aggregation: bool = ..., supports_attestation_transparency_verifier: bool = ..., supports_willow_secure_aggregation: bool = ...) -> None: ...

class ClientVersion(_message.Message):
    __slots__ = ("version_code",)
    VERSION_CODE_FIELD_NUMBER: _ClassVar[int]
    version_code: str
    def __init__(self, version_code: _Optional[str] = ...) -> None: ...

class AttestationMeasurement(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: str
    def __init__(self, value: _Optional[str] = ...) -> None: ...

class RejectionInfo(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class EligibilityEvalTaskRequest(_message.Message):
    __slots__ = ("attestation_measurement", "client_version", "resource_capabilities", "eligibility_eval_task_capabilities")
    ATTESTATION_MEASUREMENT_FIELD_NUMBER: _ClassVar[int]
    CLIENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    ELIGIBILITY_EVAL_TASK_CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    attestation_measurement: AttestationMeasurement
    client_version: ClientVersion
    resource_capabilities: ResourceCapabilities
    eligibility_eval_task_capabilities: EligibilityEvalTaskCapabilities
    def __init__(self, attestation_measurement: _Optional[_Union[AttestationMeasurement, _Mapping]] = ..., client_version: _Optional[_Union[ClientVersion, _Mapping]] = ..., resource_capabilities: _Optional[_Union[ResourceCapabilities, _Mapping]] = ..., eligibility_eval_task_capabilities: _Optional[_Union[EligibilityEvalTaskCapabilities, _Mapping]] = ...) -> None: ...

class EligibilityEvalTaskCapabilities(_message.Message):
    __slots__ = ("supports_multiple_task_assignment", "supports_native_eets")
    SUPPORTS_MULTIPLE_TASK_ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SUPPORTS_NATIVE_EETS_FIELD_NUMBER: _ClassVar[int]
    supports_multiple_task_assignment: bool
    supports_native_eets: bool
    def __init__(self, supports_multiple_task_assignment: bool = ..., supports_native_eets: bool = ...) -> None: ...

class EligibilityEvalTaskResponse(_message.Message):
    __slots__ = ("task_assignment_forwarding_info", "session_id", "eligibility_eval_task", "no_eligibility_eval_configured", "rejection_info", "retry_window_if_accepted", "retry_window_if_rejected", "forgives_lost_uploads")
    TASK_ASSIGNMENT_FORWARDING_INFO_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    ELIGIBILITY_EVAL_TASK_FIELD_NUMBER: _ClassVar[int]
    NO_ELIGIBILITY_EVAL_CONFIGURED_FIELD_NUMBER: _ClassVar[int]
    REJECTION_INFO_FIELD_NUMBER: _ClassVar[int]
    RETRY_WINDOW_IF_ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    RETRY_WINDOW_IF_REJECTED_FIELD_NUMBER: _ClassVar[int]
    FORGIVES_LOST_UPLOADS_FIELD_NUMBER: _ClassVar[int]
    task_assignment_forwarding_info: ForwardingInfo
    session_id: str
    eligibility_eval_task: EligibilityEvalTask
    no_eligibility_eval_configured: NoEligibilityEvalConfigured
    rejection_info: RejectionInfo
    retry_window_if_accepted: RetryWindow
    retry_window_if_rejected: RetryWindow
    forgives_lost_uploads: bool
    def __init__(self, task_assignment_forwarding_info: _Optional[_Union[ForwardingInfo, _Mapping]] = ..., session_id: _Optional[str] = ..., eligibility_eval_task: _Optional[_Union[EligibilityEvalTask, _Mapping]] = ..., no_eligibility_eval_configured: _Optional[_Union[NoEligibilityEvalConfigured, _Mapping]] = ..., rejection_info: _Optional[_Union[RejectionInfo, _Mapping]] = ..., retry_window_if_accepted: _Optional[_Union[RetryWindow, _Mapping]] = ..., retry_window_if_rejected: _Optional[_Union[RetryWindow, _Mapping]] = ..., forgives_lost_uploads: bool = ...) -> None: ...

class EligibilityEvalTask(_message.Message):
    __slots__ = ("init_checkpoint", "plan", "execution_id", "population_eligibility_spec")
    INIT_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    POPULATION_ELIGIBILITY_SPEC_FIELD_NUMBER: _ClassVar[int]
    init_checkpoint: Resource
    plan: Resource
    execution_id: str
    population_eligibility_spec: Resource
    def __init__(self, init_checkpoint: _Optional[_Union[Resource, _Mapping]] = ..., plan: _Optional[_Union[Resource, _Mapping]] = ..., execution_id: _Optional[str] = ..., population_eligibility_spec: _Optional[_Union[Resource, _Mapping]] = ...) -> None: ...

class NoEligibilityEvalConfigured(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RetryWindow(_message.Message):
    __slots__ = ("delay_min", "delay_max")
    DELAY_MIN_FIELD_NUMBER: _ClassVar[int]
    DELAY_MAX_FIELD_NUMBER: _ClassVar[int]
    delay_min: _duration_pb2.Duration
    delay_max: _duration_pb2.Duration
    def __init__(self, delay_min: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., delay_max: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ReportEligibilityEvalTaskResultRequest(_message.Message):
    __slots__ = ("status_code",)
    STATUS_CODE_FIELD_NUMBER: _ClassVar[int]
    status_code: Code
    def __init__(self, status_code: _Optional[_Union[Code, str]] = ...) -> None: ...

class PopulationEligibilitySpec(_message.Message):
    __slots__ = ("task_info", "eligibility_policies")
    class TaskInfo(_message.Message):
        __slots__ = ("task_name", "task_assignment_mode", "eligibility_policy_indices")
        class TaskAssignmentMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            TASK_ASSIGNMENT_MODE_UNSPECIFIED: _ClassVar[PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode]
            TASK_ASSIGNMENT_MODE_SINGLE: _ClassVar[PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode]
            TASK_ASSIGNMENT_MODE_MULTIPLE: _ClassVar[PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode]
        TASK_ASSIGNMENT_MODE_UNSPECIFIED: PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode
        TASK_ASSIGNMENT_MODE_SINGLE: PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode
        TASK_ASSIGNMENT_MODE_MULTIPLE: PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode
        TASK_NAME_FIELD_NUMBER: _ClassVar[int]
        TASK_ASSIGNMENT_MODE_FIELD_NUMBER: _ClassVar[int]
        ELIGIBILITY_POLICY_INDICES_FIELD_NUMBER: _ClassVar[int]
        task_name: str
        task_assignment_mode: PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode
        eligibility_policy_indices: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, task_name: _Optional[str] = ..., task_assignment_mode: _Optional[_Union[PopulationEligibilitySpec.TaskInfo.TaskAssignmentMode, str]] = ..., eligibility_policy_indices: _Optional[_Iterable[int]] = ...) -> None: ...
    TASK_INFO_FIELD_NUMBER: _ClassVar[int]
    ELIGIBILITY_POLICIES_FIELD_NUMBER: _ClassVar[int]
    task_info: _containers.RepeatedCompositeFieldContainer[PopulationEligibilitySpec.TaskInfo]
    eligibility_policies: _containers.RepeatedCompositeFieldContainer[EligibilityPolicyEvalSpec]
    def __init__(self, task_info: _Optional[_Iterable[_Union[PopulationEligibilitySpec.TaskInfo, _Mapping]]] = ..., eligibility_policies: _Optional[_Iterable[_Union[EligibilityPolicyEvalSpec, _Mapping]]] = ...) -> None: ...

class EligibilityPolicyEvalSpec(_message.Message):
    __slots__ = ("name", "min_version", "data_availability_policy", "swor_policy", "tf_custom_policy", "min_sep_policy", "participation_policy")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MIN_VERSION_FIELD_NUMBER: _ClassVar[int]
    DATA_AVAILABILITY_POLICY_FIELD_NUMBER: _ClassVar[int]
    SWOR_POLICY_FIELD_NUMBER: _ClassVar[int]
    TF_CUSTOM_POLICY_FIELD_NUMBER: _ClassVar[int]
    MIN_SEP_POLICY_FIELD_NUMBER: _ClassVar[int]
    PARTICIPATION_POLICY_FIELD_NUMBER: _ClassVar[int]
    name: str
    min_version: int
    data_availability_policy: DataAvailabilityPolicy
    swor_policy: SamplingWithoutReplacementPolicy
    tf_custom_policy: TensorFlowCustomPolicy
    min_sep_policy: MinimumSeparationPolicy
    participation_policy: ParticipationPolicy
    def __init__(self, name: _Optional[str] = ..., min_version: _Optional[int] = ..., data_availability_policy: _Optional[_Union[DataAvailabilityPolicy, _Mapping]] = ..., swor_policy: _Optional[_Union[SamplingWithoutReplacementPolicy, _Mapping]] = ..., tf_custom_policy: _Optional[_Union[TensorFlowCustomPolicy, _Mapping]] = ..., min_sep_policy: _Optional[_Union[MinimumSeparationPolicy, _Mapping]] = ..., participation_policy: _Optional[_Union[ParticipationPolicy, _Mapping]] = ...) -> None: ...

class DataAvailabilityPolicy(_message.Message):
    __slots__ = ("selector", "min_example_count", "use_example_query_result_format")
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    MIN_EXAMPLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    USE_EXAMPLE_QUERY_RESULT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    selector: _plan_pb2.ExampleSelector
    min_example_count: int
    use_example_query_result_format: bool
    def __init__(self, selector: _Optional[_Union[_plan_pb2.ExampleSelector, _Mapping]] = ..., min_example_count: _Optional[int] = ..., use_example_query_result_format: bool = ...) -> None: ...

class SamplingWithoutReplacementPolicy(_message.Message):
    __slots__ = ("min_period", "group_regex")
    MIN_PERIOD_FIELD_NUMBER: _ClassVar[int]
    GROUP_REGEX_FIELD_NUMBER: _ClassVar[int]
    min_period: _duration_pb2.Duration
    group_regex: str
    def __init__(self, min_period: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., group_regex: _Optional[str] = ...) -> None: ...

class TensorFlowCustomPolicy(_message.Message):
    __slots__ = ("arguments",)
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    arguments: bytes
    def __init__(self, arguments: _Optional[bytes] = ...) -> None: ...

class MinimumSeparationPolicy(_message.Message):
    __slots__ = ("current_index", "minimum_separation", "min_trustworthiness_period")
    CURRENT_INDEX_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_SEPARATION_FIELD_NUMBER: _ClassVar[int]
    MIN_TRUSTWORTHINESS_PERIOD_FIELD_NUMBER: _ClassVar[int]
    current_index: int
    minimum_separation: int
    min_trustworthiness_period: _duration_pb2.Duration
    def __init__(self, current_index: _Optional[int] = ..., minimum_separation: _Optional[int] = ..., min_trustworthiness_period: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ParticipationPolicy(_message.Message):
    __slots__ = ("run_id", "round", "min_separation", "max_participations", "period_seconds")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    MIN_SEPARATION_FIELD_NUMBER: _ClassVar[int]
    MAX_PARTICIPATIONS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    round: int
    min_separation: int
    max_participations: int
    period_seconds: int
    def __init__(self, run_id: _Optional[str] = ..., round: _Optional[int] = ..., min_separation: _Optional[int] = ..., max_participations: _Optional[int] = ..., period_seconds: _Optional[int] = ...) -> None: ...

class StartTaskAssignmentRequest(_message.Message):
    __slots__ = ("client_version", "task_eligibility_info", "resource_capabilities", "attestation_measurement")
    CLIENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    TASK_ELIGIBILITY_INFO_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    ATTESTATION_MEASUREMENT_FIELD_NUMBER: _ClassVar[int]
    client_version: ClientVersion
    task_eligibility_info: _plan_pb2.TaskEligibilityInfo
    resource_capabilities: ResourceCapabilities
    attestation_measurement: AttestationMeasurement
    def __init__(self, client_version: _Optional[_Union[ClientVersion, _Mapping]] = ..., task_eligibility_info: _Optional[_Union[_plan_pb2.TaskEligibilityInfo, _Mapping]] = ..., resource_capabilities: _Optional[_Union[ResourceCapabilities, _Mapping]] = ..., attestation_measurement: _Optional[_Union[AttestationMeasurement, _Mapping]] = ...) -> None: ...

class StartTaskAssignmentMetadata(_message.Message):
    __slots__ = ("polling_interval",)
    POLLING_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    polling_interval: _duration_pb2.Duration
    def __init__(self, polling_interval: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class StartTaskAssignmentResponse(_message.Message):
    __slots__ = ("task_assignment", "rejection_info")
    TASK_ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    REJECTION_INFO_FIELD_NUMBER: _ClassVar[int]
    task_assignment: TaskAssignment
    rejection_info: RejectionInfo
    def __init__(self, task_assignment: _Optional[_Union[TaskAssignment, _Mapping]] = ..., rejection_info: _Optional[_Union[RejectionInfo, _Mapping]] = ...) -> None: ...

class PerformMultipleTaskAssignmentsRequest(_message.Message):
    __slots__ = ("client_version", "resource_capabilities", "task_names", "attestation_measurement")
    CLIENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    TASK_NAMES_FIELD_NUMBER: _ClassVar[int]
    ATTESTATION_MEASUREMENT_FIELD_NUMBER: _ClassVar[int]
    client_version: ClientVersion
    resource_capabilities: ResourceCapabilities
    task_names: _containers.RepeatedScalarFieldContainer[str]
    attestation_measurement: AttestationMeasurement
    def __init__(self, client_version: _Optional[_Union[ClientVersion, _Mapping]] = ..., resource_capabilities: _Optional[_Union[ResourceCapabilities, _Mapping]] = ..., task_names: _Optional[_Iterable[str]] = ..., attestation_measurement: _Optional[_Union[AttestationMeasurement, _Mapping]] = ...) -> None: ...

class PerformMultipleTaskAssignmentsResponse(_message.Message):
    __slots__ = ("task_assignments",)
    TASK_ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    task_assignments: _containers.RepeatedCompositeFieldContainer[TaskAssignment]
    def __init__(self, task_assignments: _Optional[_Iterable[_Union[TaskAssignment, _Mapping]]] = ...) -> None: ...

class TaskAssignment(_message.Message):
    __slots__ = ("aggregation_data_forwarding_info", "aggregation_id", "init_checkpoint", "plan", "session_id", "authorization_token", "task_name", "federated_select_uri_info", "aggregation_info", "secure_aggregation_info", "confidential_aggregation_info", "willow_aggregation_info")
    class AggregationInfo(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class SecureAggregationInfo(_message.Message):
        __slots__ = ("minimum_clients_in_server_visible_aggregate",)
        MINIMUM_CLIENTS_IN_SERVER_VISIBLE_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
        minimum_clients_in_server_visible_aggregate: int
        def __init__(self, minimum_clients_in_server_visible_aggregate: _Optional[int] = ...) -> None: ...
    class ConfidentialAggregationInfo(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class WillowAggregationInfo(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    AGGREGATION_DATA_FORWARDING_INFO_FIELD_NUMBER: _ClassVar[int]
    AGGREGATION_ID_FIELD_NUMBER: _ClassVar[int]
    INIT_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    AUTHORIZATION_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_SELECT_URI_INFO_FIELD_NUMBER: _ClassVar[int]
    AGGREGATION_INFO_FIELD_NUMBER: _ClassVar[int]
    SECURE_AGGREGATION_INFO_FIELD_NUMBER: _ClassVar[int]
    CONFIDENTIAL_AGGREGATION_INFO_FIELD_NUMBER: _ClassVar[int]
    WILLOW_AGGREGATION_INFO_FIELD_NUMBER: _ClassVar[int]
    aggregation_data_forwarding_info: ForwardingInfo
    aggregation_id: str
    init_checkpoint: Resource
    plan: Resource
    session_id: str
    authorization_token: str
    task_name: str
    federated_select_uri_info: FederatedSelectUriInfo
    aggregation_info: TaskAssignment.AggregationInfo
    secure_aggregation_info: TaskAssignment.SecureAggregationInfo
    confidential_aggregation_info: TaskAssignment.ConfidentialAggregationInfo
    willow_aggregation_info: TaskAssignment.WillowAggregationInfo
    def __init__(self, aggregation_data_forwarding_info: _Optional[_Union[ForwardingInfo, _Mapping]] = ..., aggregation_id: _Optional[str] = ..., init_checkpoint: _Optional[_Union[Resource, _Mapping]] = ..., plan: _Optional[_Union[Resource, _Mapping]] = ..., session_id: _Optional[str] = ..., authorization_token: _Optional[str] = ..., task_name: _Optional[str] = ..., federated_select_uri_info: _Optional[_Union[FederatedSelectUriInfo, _Mapping]] = ..., aggregation_info: _Optional[_Union[TaskAssignment.AggregationInfo, _Mapping]] = ..., secure_aggregation_info: _Optional[_Union[TaskAssignment.SecureAggregationInfo, _Mapping]] = ..., confidential_aggregation_info: _Optional[_Union[TaskAssignment.ConfidentialAggregationInfo, _Mapping]] = ..., willow_aggregation_info: _Optional[_Union[TaskAssignment.WillowAggregationInfo, _Mapping]] = ...) -> None: ...

class FederatedSelectUriInfo(_message.Message):
    __slots__ = ("uri_template",)
    URI_TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    uri_template: str
    def __init__(self, uri_template: _Optional[str] = ...) -> None: ...

class ReportTaskResultRequest(_message.Message):
    __slots__ = ("computation_status_code", "client_stats", "aggregation_id", "task_name")
    COMPUTATION_STATUS_CODE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_STATS_FIELD_NUMBER: _ClassVar[int]
    AGGREGATION_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    computation_status_code: Code
    client_stats: ClientStats
    aggregation_id: str
    task_name: str
    def __init__(self, computation_status_code: _Optional[_Union[Code, str]] = ..., client_stats: _Optional[_Union[ClientStats, _Mapping]] = ..., aggregation_id: _Optional[str] = ..., task_name: _Optional[str] = ...) -> None: ...

class ClientStats(_message.Message):
    __slots__ = ("computation_execution_duration",)
    COMPUTATION_EXECUTION_DURATION_FIELD_NUMBER: _ClassVar[int]
    computation_execution_duration: _duration_pb2.Duration
    def __init__(self, computation_execution_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class StartAggregationDataUploadRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StartAggregationDataUploadResponse(_message.Message):
    __slots__ = ("aggregation_protocol_forwarding_info", "resource", "client_token")
    AGGREGATION_PROTOCOL_FORWARDING_INFO_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    aggregation_protocol_forwarding_info: ForwardingInfo
    resource: ByteStreamResource
    client_token: str
    def __init__(self, aggregation_protocol_forwarding_info: _Optional[_Union[ForwardingInfo, _Mapping]] = ..., resource: _Optional[_Union[ByteStreamResource, _Mapping]] = ..., client_token: _Optional[str] = ...) -> None: ...

class ByteStreamResource(_message.Message):
    __slots__ = ("data_upload_forwarding_info", "resource_name")
    DATA_UPLOAD_FORWARDING_INFO_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    data_upload_forwarding_info: ForwardingInfo
    resource_name: str
    def __init__(self, data_upload_forwarding_info: _Optional[_Union[ForwardingInfo, _Mapping]] = ..., resource_name: _Optional[str] = ...) -> None: ...

class SubmitAggregationResultRequest(_message.Message):
    __slots__ = ("resource_name",)
    RESOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    resource_name: str
    def __init__(self, resource_name: _Optional[str] = ...) -> None: ...

class AbortAggregationRequest(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: Status
    def __init__(self, status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...
