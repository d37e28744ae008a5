"""Protocol messages over HTTP, read within limits."""

import asyncio
import secrets
import zlib
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from google.protobuf import any_pb2
from google.protobuf.message import DecodeError, Message
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from fl_client.proto import checkin_pb2 as fcp

MESSAGE_BYTES = 1 << 20
"""The most that a request other than an upload may hold, packed or unpacked."""
STALL_SECONDS = 10.0
"""For a request's head to arrive, and for each pause in its body."""
SLOWEST_BYTES_PER_SECOND = 4 << 10
PROTOBUF = "application/x-protobuf"
_PACKAGE = "type.googleapis.com/google.internal.federatedcompute.v1"
_CODES = {
    401: fcp.UNAUTHENTICATED,
    404: fcp.NOT_FOUND,
    408: fcp.DEADLINE_EXCEEDED,
    409: fcp.ABORTED,
    503: fcp.UNAVAILABLE,
}
_CHUNK_BYTES = 1 << 18
_Message = TypeVar("_Message", bound=Message)


class RequestError(Exception):
    """The request is refused. The message goes to the device, and quotes nothing that it sent."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def as_status(self) -> fcp.Status:
        return fcp.Status(code=_CODES.get(self.status, fcp.INVALID_ARGUMENT), message=str(self))

    def response(self) -> Response:
        """It closes the connection, since the rest of the request may be unread."""
        return Response(self.as_status().SerializeToString(), self.status, {"Connection": "close"}, PROTOBUF)


def round_is_over() -> RequestError:
    """ABORTED, and not NOT_FOUND, after which FCP's clients would stay away for hours."""
    return RequestError(409, "The round is over, or the server has been restarted. Check in again.")


def new_token() -> str:
    return secrets.token_hex(16)


async def read_body(request: Request, most_bytes: int) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise RequestError(415, "The only Content-Encoding that the server reads is gzip.")
    too_large = RequestError(413, f"The request exceeds the limit of {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS) if encoding == "gzip" else None
    clock, pieces, received, size = asyncio.get_running_loop().time, [], 0, 0
    started = clock()
    try:
        async with asyncio.timeout(STALL_SECONDS) as timeout:
            async for chunk in request.stream():
                pieces.append(inflater.decompress(chunk, most_bytes - size + 1) if inflater else chunk)
                received, size = received + len(chunk), size + len(pieces[-1])
                if max(received, size) > most_bytes:
                    raise too_large
                timeout.reschedule(min(clock(), started + received / SLOWEST_BYTES_PER_SECOND) + STALL_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise RequestError(408, "The request came too slowly.") from None
    except zlib.error:
        raise RequestError(400, "The request is not valid gzip.") from None
    if inflater and received and (not inflater.eof or inflater.unused_data):
        raise RequestError(400, "The request is not one whole gzip stream.")
    return b"".join(pieces)


def parse(kind: type[_Message], content: bytes) -> _Message:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise RequestError(400, f"The request is not a serialized {kind.DESCRIPTOR.name}.") from None


async def read_message(request: Request, kind: type[_Message]) -> _Message:
    return parse(kind, await read_body(request, MESSAGE_BYTES))


def packed(message: Message) -> any_pb2.Any:
    """Under FCP's name for its type, which clients check."""
    return any_pb2.Any(type_url=f"{_PACKAGE}.{message.DESCRIPTOR.name}", value=message.SerializeToString())


def download(pieces: Sequence[bytes], media_type: str) -> Response:
    """In chunks, or each connection would buffer a copy of all that it has not sent yet."""

    async def chunks() -> AsyncIterator[memoryview]:
        for piece in pieces:
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield memoryview(piece)[start : start + _CHUNK_BYTES]

    if (size := sum(map(len, pieces))) <= _CHUNK_BYTES:
        return Response(b"".join(pieces), media_type=media_type)
    return StreamingResponse(chunks(), headers={"Content-Length": str(size)}, media_type=media_type)
