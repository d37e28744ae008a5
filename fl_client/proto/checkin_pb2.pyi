from google.protobuf import any_pb2 as _any_pb2
from google.protobuf import duration_pb2 as _duration_pb2
from fl_client.proto import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Forwarding(_message.Message):
    __slots__ = ("prefix", "headers")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    headers: _containers.ScalarMap[str, str]
    def __init__(self, prefix: _Optional[str] = ..., headers: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Resource(_message.Message):
    __slots__ = ("url", "inline", "cache_id", "cache_for")
    class Inline(_message.Message):
        __slots__ = ("content", "compression")
        CONTENT_FIELD_NUMBER: _ClassVar[int]
        COMPRESSION_FIELD_NUMBER: _ClassVar[int]
        content: bytes
        compression: int
        def __init__(self, content: _Optional[bytes] = ..., compression: _Optional[int] = ...) -> None: ...
    URL_FIELD_NUMBER: _ClassVar[int]
    INLINE_FIELD_NUMBER: _ClassVar[int]
    CACHE_ID_FIELD_NUMBER: _ClassVar[int]
    CACHE_FOR_FIELD_NUMBER: _ClassVar[int]
    url: str
    inline: Resource.Inline
    cache_id: str
    cache_for: _duration_pb2.Duration
    def __init__(self, url: _Optional[str] = ..., inline: _Optional[_Union[Resource.Inline, _Mapping]] = ..., cache_id: _Optional[str] = ..., cache_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class Compressions(_message.Message):
    __slots__ = ("understood",)
    UNDERSTOOD_FIELD_NUMBER: _ClassVar[int]
    understood: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, understood: _Optional[_Iterable[int]] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("name", "progress", "is_done", "error", "reply")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    IS_DONE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    name: str
    progress: _any_pb2.Any
    is_done: bool
    error: Status
    reply: _any_pb2.Any
    def __init__(self, name: _Optional[str] = ..., progress: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., is_done: bool = ..., error: _Optional[_Union[Status, _Mapping]] = ..., reply: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...

class PollingAdvice(_message.Message):
    __slots__ = ("interval",)
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    interval: _duration_pb2.Duration
    def __init__(self, interval: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Greeting(_message.Message):
    __slots__ = ("version", "compressions", "abilities")
    class Abilities(_message.Message):
        __slots__ = ("multiple_assignment", "policies")
        MULTIPLE_ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
        POLICIES_FIELD_NUMBER: _ClassVar[int]
        multiple_assignment: bool
        policies: bool
        def __init__(self, multiple_assignment: bool = ..., policies: bool = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    ABILITIES_FIELD_NUMBER: _ClassVar[int]
    version: Version
    compressions: Compressions
    abilities: Greeting.Abilities
    def __init__(self, version: _Optional[_Union[Version, _Mapping]] = ..., compressions: _Optional[_Union[Compressions, _Mapping]] = ..., abilities: _Optional[_Union[Greeting.Abilities, _Mapping]] = ...) -> None: ...

class GreetingReply(_message.Message):
    __slots__ = ("assignment_service", "session", "eligibility_task", "no_eligibility_task", "rejection", "if_accepted", "if_rejected")
    class EligibilityTask(_message.Message):
        __slots__ = ("checkpoint", "plan", "rules")
        CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
        PLAN_FIELD_NUMBER: _ClassVar[int]
        RULES_FIELD_NUMBER: _ClassVar[int]
        checkpoint: Resource
        plan: Resource
        rules: Resource
        def __init__(self, checkpoint: _Optional[_Union[Resource, _Mapping]] = ..., plan: _Optional[_Union[Resource, _Mapping]] = ..., rules: _Optional[_Union[Resource, _Mapping]] = ...) -> None: ...
    class Window(_message.Message):
        __slots__ = ("shortest", "longest")
        SHORTEST_FIELD_NUMBER: _ClassVar[int]
        LONGEST_FIELD_NUMBER: _ClassVar[int]
        shortest: _duration_pb2.Duration
        longest: _duration_pb2.Duration
        def __init__(self, shortest: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., longest: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    ASSIGNMENT_SERVICE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    ELIGIBILITY_TASK_FIELD_NUMBER: _ClassVar[int]
    NO_ELIGIBILITY_TASK_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    IF_ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    IF_REJECTED_FIELD_NUMBER: _ClassVar[int]
    assignment_service: Forwarding
    session: str
    eligibility_task: GreetingReply.EligibilityTask
    no_eligibility_task: Nothing
    rejection: Nothing
    if_accepted: GreetingReply.Window
    if_rejected: GreetingReply.Window
    def __init__(self, assignment_service: _Optional[_Union[Forwarding, _Mapping]] = ..., session: _Optional[str] = ..., eligibility_task: _Optional[_Union[GreetingReply.EligibilityTask, _Mapping]] = ..., no_eligibility_task: _Optional[_Union[Nothing, _Mapping]] = ..., rejection: _Optional[_Union[Nothing, _Mapping]] = ..., if_accepted: _Optional[_Union[GreetingReply.Window, _Mapping]] = ..., if_rejected: _Optional[_Union[GreetingReply.Window, _Mapping]] = ...) -> None: ...

class EligibilityRules(_message.Message):
    __slots__ = ("tasks", "policies")
    class Task(_message.Message):
        __slots__ = ("name", "assignment_mode", "policy_positions")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ASSIGNMENT_MODE_FIELD_NUMBER: _ClassVar[int]
        POLICY_POSITIONS_FIELD_NUMBER: _ClassVar[int]
        name: str
        assignment_mode: int
        policy_positions: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., assignment_mode: _Optional[int] = ..., policy_positions: _Optional[_Iterable[int]] = ...) -> None: ...
    class DataAvailability(_message.Message):
        __slots__ = ("selector", "least_count", "counts_query_rows")
        SELECTOR_FIELD_NUMBER: _ClassVar[int]
        LEAST_COUNT_FIELD_NUMBER: _ClassVar[int]
        COUNTS_QUERY_ROWS_FIELD_NUMBER: _ClassVar[int]
        selector: _plan_pb2.ExampleSelector
        least_count: int
        counts_query_rows: bool
        def __init__(self, selector: _Optional[_Union[_plan_pb2.ExampleSelector, _Mapping]] = ..., least_count: _Optional[int] = ..., counts_query_rows: bool = ...) -> None: ...
    class WithoutReplacement(_message.Message):
        __slots__ = ("period", "task_pattern")
        PERIOD_FIELD_NUMBER: _ClassVar[int]
        TASK_PATTERN_FIELD_NUMBER: _ClassVar[int]
        period: _duration_pb2.Duration
        task_pattern: str
        def __init__(self, period: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., task_pattern: _Optional[str] = ...) -> None: ...
    class MinimumSeparation(_message.Message):
        __slots__ = ("index_now", "least_gap", "least_history")
        INDEX_NOW_FIELD_NUMBER: _ClassVar[int]
        LEAST_GAP_FIELD_NUMBER: _ClassVar[int]
        LEAST_HISTORY_FIELD_NUMBER: _ClassVar[int]
        index_now: int
        least_gap: int
        least_history: _duration_pb2.Duration
        def __init__(self, index_now: _Optional[int] = ..., least_gap: _Optional[int] = ..., least_history: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    class Policy(_message.Message):
        __slots__ = ("name", "least_version", "data_availability", "without_replacement", "minimum_separation")
        NAME_FIELD_NUMBER: _ClassVar[int]
        LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
        DATA_AVAILABILITY_FIELD_NUMBER: _ClassVar[int]
        WITHOUT_REPLACEMENT_FIELD_NUMBER: _ClassVar[int]
        MINIMUM_SEPARATION_FIELD_NUMBER: _ClassVar[int]
        name: str
        least_version: int
        data_availability: EligibilityRules.DataAvailability
        without_replacement: EligibilityRules.WithoutReplacement
        minimum_separation: EligibilityRules.MinimumSeparation
        def __init__(self, name: _Optional[str] = ..., least_version: _Optional[int] = ..., data_availability: _Optional[_Union[EligibilityRules.DataAvailability, _Mapping]] = ..., without_replacement: _Optional[_Union[EligibilityRules.WithoutReplacement, _Mapping]] = ..., minimum_separation: _Optional[_Union[EligibilityRules.MinimumSeparation, _Mapping]] = ...) -> None: ...
    TASKS_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[EligibilityRules.Task]
    policies: _containers.RepeatedCompositeFieldContainer[EligibilityRules.Policy]
    def __init__(self, tasks: _Optional[_Iterable[_Union[EligibilityRules.Task, _Mapping]]] = ..., policies: _Optional[_Iterable[_Union[EligibilityRules.Policy, _Mapping]]] = ...) -> None: ...

class EligibilityReport(_message.Message):
    __slots__ = ("code",)
    CODE_FIELD_NUMBER: _ClassVar[int]
    code: int
    def __init__(self, code: _Optional[int] = ...) -> None: ...

class AssignmentRequest(_message.Message):
    __slots__ = ("version", "eligibility", "compressions")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ELIGIBILITY_FIELD_NUMBER: _ClassVar[int]
    COMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    version: Version
    eligibility: _plan_pb2.TaskEligibilityInfo
    compressions: Compressions
    def __init__(self, version: _Optional[_Union[Version, _Mapping]] = ..., eligibility: _Optional[_Union[_plan_pb2.TaskEligibilityInfo, _Mapping]] = ..., compressions: _Optional[_Union[Compressions, _Mapping]] = ...) -> None: ...

class AssignmentReply(_message.Message):
    __slots__ = ("assignment", "rejection")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    assignment: Assignment
    rejection: Nothing
    def __init__(self, assignment: _Optional[_Union[Assignment, _Mapping]] = ..., rejection: _Optional[_Union[Nothing, _Mapping]] = ...) -> None: ...

class MultipleAssignmentRequest(_message.Message):
    __slots__ = ("version", "compressions", "tasks")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    version: Version
    compressions: Compressions
    tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[_Union[Version, _Mapping]] = ..., compressions: _Optional[_Union[Compressions, _Mapping]] = ..., tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class MultipleAssignmentReply(_message.Message):
    __slots__ = ("assignments",)
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    assignments: _containers.RepeatedCompositeFieldContainer[Assignment]
    def __init__(self, assignments: _Optional[_Iterable[_Union[Assignment, _Mapping]]] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("aggregation_service", "aggregation_id", "checkpoint", "plan", "session", "token", "task", "slices", "simple", "secure", "confidential", "willow")
    class Slices(_message.Message):
        __slots__ = ("url_template",)
        URL_TEMPLATE_FIELD_NUMBER: _ClassVar[int]
        url_template: str
        def __init__(self, url_template: _Optional[str] = ...) -> None: ...
    AGGREGATION_SERVICE_FIELD_NUMBER: _ClassVar[int]
    AGGREGATION_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    SIMPLE_FIELD_NUMBER: _ClassVar[int]
    SECURE_FIELD_NUMBER: _ClassVar[int]
    CONFIDENTIAL_FIELD_NUMBER: _ClassVar[int]
    WILLOW_FIELD_NUMBER: _ClassVar[int]
    aggregation_service: Forwarding
    aggregation_id: str
    checkpoint: Resource
    plan: Resource
    session: str
    token: str
    task: str
    slices: Assignment.Slices
    simple: Nothing
    secure: Nothing
    confidential: Nothing
    willow: Nothing
    def __init__(self, aggregation_service: _Optional[_Union[Forwarding, _Mapping]] = ..., aggregation_id: _Optional[str] = ..., checkpoint: _Optional[_Union[Resource, _Mapping]] = ..., plan: _Optional[_Union[Resource, _Mapping]] = ..., session: _Optional[str] = ..., token: _Optional[str] = ..., task: _Optional[str] = ..., slices: _Optional[_Union[Assignment.Slices, _Mapping]] = ..., simple: _Optional[_Union[Nothing, _Mapping]] = ..., secure: _Optional[_Union[Nothing, _Mapping]] = ..., confidential: _Optional[_Union[Nothing, _Mapping]] = ..., willow: _Optional[_Union[Nothing, _Mapping]] = ...) -> None: ...

class TaskReport(_message.Message):
    __slots__ = ("code", "timing", "aggregation_id", "task")
    class Timing(_message.Message):
        __slots__ = ("computation",)
        COMPUTATION_FIELD_NUMBER: _ClassVar[int]
        computation: _duration_pb2.Duration
        def __init__(self, computation: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    CODE_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    AGGREGATION_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    code: int
    timing: TaskReport.Timing
    aggregation_id: str
    task: str
    def __init__(self, code: _Optional[int] = ..., timing: _Optional[_Union[TaskReport.Timing, _Mapping]] = ..., aggregation_id: _Optional[str] = ..., task: _Optional[str] = ...) -> None: ...

class UploadPermit(_message.Message):
    __slots__ = ("aggregation_service", "destination", "token")
    class Destination(_message.Message):
        __slots__ = ("service", "name")
        SERVICE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        service: Forwarding
        name: str
        def __init__(self, service: _Optional[_Union[Forwarding, _Mapping]] = ..., name: _Optional[str] = ...) -> None: ...
    AGGREGATION_SERVICE_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    aggregation_service: Forwarding
    destination: UploadPermit.Destination
    token: str
    def __init__(self, aggregation_service: _Optional[_Union[Forwarding, _Mapping]] = ..., destination: _Optional[_Union[UploadPermit.Destination, _Mapping]] = ..., token: _Optional[str] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("upload_name",)
    UPLOAD_NAME_FIELD_NUMBER: _ClassVar[int]
    upload_name: str
    def __init__(self, upload_name: _Optional[str] = ...) -> None: ...

class Withdrawal(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: Status
    def __init__(self, status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...
