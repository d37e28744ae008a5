"""A place that speaks the protocol: its URL prefix, and the headers that it wants."""

import asyncio
import contextlib
import gzip
import urllib.parse
from collections.abc import Mapping
from typing import TypeVar

import attrs
from google.protobuf.message import DecodeError, Message

from fl_client.checkin.transport.addresses import origin
from fl_client.checkin.transport.codes import call_error
from fl_client.checkin.transport.link import Call, Link
from fl_client.checkin.transport.loop import best_effort
from fl_client.common.errors import CallError, InvalidReplyError, NetworkError, ServerAbortedError
from fl_client.proto.checkin_pb2 import ByteStreamResource, Code, ForwardingInfo, Operation, StartTaskAssignmentMetadata

_POLL_SECONDS, _SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.5, 0.01, 60
_LONGEST_OPERATION_SECONDS = 3600
_LONGEST_QUOTE = 300
_OPERATIONS = "operations/"
_METADATA_WITH_AN_INTERVAL = (
    ".StartTaskAssignmentMetadata",
    ".AdvertiseKeysMetadata",
    ".ShareKeysMetadata",
    ".SubmitSecureAggregationResultMetadata",
)
"""Each has the one field `polling_interval`, so any of them parses as the first."""
_OURS_TO_SET = ("host", "content-length", "content-encoding", "transfer-encoding")
"""They describe the request as it is sent. Any other header that the server forwards replaces ours."""
_Message = TypeVar("_Message", bound=Message)


def segment(text: str, *, keep: str = "") -> str:
    """`text` as part of a URL's path, in which it can only be text."""
    parts = urllib.parse.quote(text, safe=keep, errors="replace").split("/")
    return "/".join(part.replace(".", "%2E") if part in (".", "..") else part for part in parts)


def parse(kind: type[_Message], content: bytes, subject: str) -> _Message:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise InvalidReplyError(f"{subject} cannot be parsed. Check that the URL is an FCP server's.") from None


@attrs.frozen
class Service:
    link: Link
    prefix: str
    api_key: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    is_submitting: bool = False

    def submitting(self) -> "Service":
        """For the call that hands an update over. If a reply is lost, the server may abort the retry yet have it."""
        return attrs.evolve(self, is_submitting=True)

    def forwarded(self, forwarding: ForwardingInfo) -> "Service":
        """The service that `forwarding` names, if the device may go there. A mere path stays on this host."""
        prefix = forwarding.target_uri_prefix
        self.link.check(prefix := origin(self.prefix) + prefix if prefix.startswith("/") else prefix)
        headers = {name.lower(): value for name, value in forwarding.extra_request_headers.items()}
        return attrs.evolve(self, prefix=prefix, headers={n: v for n, v in headers.items() if n not in _OURS_TO_SET})

    async def post(self, kind: str, path: str, message: Message, *, retry: bool = True) -> bytes:
        body = message.SerializeToString()
        headers = {"content-encoding": "gzip"} | ({"content-type": "application/x-protobuf"} if body else {})
        return await self._send(kind, f"{path}?%24alt=proto", headers, gzip.compress(body), retry=retry)

    async def upload(self, resource: ByteStreamResource, content: bytes, *, is_gzipped: bool) -> None:
        """Sends `content` to a resource that this service has named."""
        path = f"/upload/v1/media/{segment(resource.resource_name, keep='/')}?upload_protocol=raw"
        headers = {"content-encoding": "gzip"} if is_gzipped else {}
        await self.forwarded(resource.data_upload_forwarding_info)._send("upload", path, headers, content)

    async def operate(
        self, kind: str, path: str, request: Message, response_type: type[_Message], *, cancellable: bool = False
    ) -> _Message:
        """Starts a long-running operation, and polls it until it has a response."""
        subject = f"The {kind.replace('_', ' ')} operation"
        operation = parse(Operation, await self.post(kind, path, request), subject)
        try:
            async with asyncio.timeout(_LONGEST_OPERATION_SECONDS):
                while not operation.done:
                    await asyncio.sleep(_polling_interval(operation))
                    reply = await self._send("poll", f"{_path_of(operation)}?%24alt=proto", {}, None)
                    operation = parse(Operation, reply, subject)
        except BaseException as error:
            if cancellable and operation.name.startswith(_OPERATIONS):
                await best_effort(self._send("cancel", f"{_path_of(operation)}:cancel?%24alt=proto", {}, b""))
            if isinstance(error, TimeoutError):
                raise CallError(f"{subject} did not end within an hour.", Code.DEADLINE_EXCEEDED) from None
            raise
        if operation.HasField("error"):
            code, said = operation.error.code, operation.error.message
            said = said.replace(self.api_key, "[the API key]") if self.api_key else said
            name = Code.Name(code) if code in Code.values() else code
            raise call_error(f"{subject} ended in {name}. The server says: {said[:_LONGEST_QUOTE]!r}", code)
        if not operation.response.type_url.endswith(f".{response_type.__name__}"):
            raise InvalidReplyError(f"{subject} ended without a {response_type.__name__}. Tell the server's operator.")
        return parse(response_type, operation.response.value, subject)

    async def _send(
        self, kind: str, path: str, headers: Mapping[str, str], body: bytes | None, *, retry: bool = True
    ) -> bytes:
        headers = {"x-goog-api-key": self.api_key, **headers, **self.headers}
        call = Call(kind, self.prefix.rstrip("/") + path, headers, body)
        lost: list[NetworkError] = []

        async def attempt() -> bytes:
            try:
                return await self.link.send(call)
            except NetworkError as error:
                lost.append(error)
                raise
            except ServerAbortedError:
                if lost and self.is_submitting:  # as any error but an abort, this stays on record as a contribution
                    raise NetworkError(f"{lost[0]} The update may have arrived.", Code.UNKNOWN) from None
                raise

        return await (self.link.retrying(attempt) if retry else attempt())


def _path_of(operation: Operation) -> str:
    if not operation.name.startswith(_OPERATIONS):
        raise InvalidReplyError("The server's unfinished operation has no name to ask for it by. Tell its operator.")
    return f"/v1/{segment(operation.name, keep='/')}"


def _polling_interval(operation: Operation) -> float:
    advised = 0.0
    if operation.metadata.type_url.endswith(_METADATA_WITH_AN_INTERVAL):
        with contextlib.suppress(DecodeError):
            metadata = StartTaskAssignmentMetadata.FromString(operation.metadata.value)
            advised = metadata.polling_interval.ToNanoseconds() / 1e9
    return min(max(advised, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS) if advised > 0 else _POLL_SECONDS
