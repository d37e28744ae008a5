"""The status codes that HTTP's statuses stand for."""

from fl_client.common.errors import CallError, ServerAbortedError
from fl_client.proto.checkin_pb2 import Code

STOPPED = "The check-in was stopped on request."
PERMANENT = (Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.UNIMPLEMENTED)
"""At check-in, these will not mend without a change to the device or the server."""

_BY_HTTP_STATUS = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    409: Code.ABORTED,
    429: Code.RESOURCE_EXHAUSTED,
    499: Code.CANCELLED,
    501: Code.UNIMPLEMENTED,
    503: Code.UNAVAILABLE,
    504: Code.DEADLINE_EXCEEDED,
}
_BY_HTTP_CLASS = {4: Code.FAILED_PRECONDITION, 5: Code.INTERNAL}


def code_of(http_status: int) -> Code:
    return _BY_HTTP_STATUS.get(http_status) or _BY_HTTP_CLASS.get(http_status // 100, Code.UNKNOWN)


def call_error(message: str, code: int) -> CallError:
    return ServerAbortedError(message, code) if code == Code.ABORTED else CallError(message, code)
