"""One round's use of the pool. Whatever goes wrong on the network leaves here as a `CallError`."""

import asyncio
import contextlib
import http
import random
import ssl
import urllib.parse
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import attrs
import httpx

from fl_client.checkin.conditions.pause import Pause
from fl_client.checkin.transport import addresses
from fl_client.checkin.transport.codes import call_error, code_of
from fl_client.checkin.transport.pool import Pool
from fl_client.checkin.transport.stats import Meter, Traffic
from fl_client.common.errors import CallError, InvalidReplyError, NetworkError
from fl_client.common.files import reason
from fl_client.common.limits import Limits
from fl_client.common.mapping import Bytes
from fl_client.common.spool import Spool
from fl_client.proto.checkin_pb2 import Code

_RETRIES = 3
_REDIRECTS = 5
_CHUNK = 1 << 16
_KEY_ADVICE = " Check the API key: `api_key=`."
_FIRST_CALL_ADVICE = {401: _KEY_ADVICE, 403: _KEY_ADVICE, 404: " Check the population's name and the server's URL."}
_Result = TypeVar("_Result")


@attrs.frozen
class Call:
    kind: str
    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    body: bytes | None = attrs.field(default=None, repr=False)
    """None for a GET."""
    limit: str = "checkpoint_bytes"
    """The one that the reply must stay within."""

    def __str__(self) -> str:
        return f"The {self.kind.replace('_', ' ')} call to {addresses.origin(self.url)}"


@attrs.define
class Link:
    pool: Pool
    limits: Limits
    pause: Pause
    """No call starts while it is on."""
    traffic: Traffic = attrs.Factory(Traffic)
    allow_loopback: bool = False
    spool_folder: Path | None = None
    """Where a large download waits, in a file without a name."""

    async def retrying(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        """Repeats `attempt`, with FCP's waits, while the server is unavailable."""
        for number in range(1, _RETRIES + 1):
            try:
                return await attempt()
            except CallError as error:
                if error.code != Code.UNAVAILABLE:
                    raise
            await asyncio.sleep(self.pool.retry_delay * (0.4 + random.uniform(0.6, 1) * 1.3**number))
        return await attempt()

    def check(self, url: str) -> None:
        if problem := addresses.objection(url, allow_loopback=self.allow_loopback):
            raise InvalidReplyError(f"The server sent the device to {problem}. Its operator must give an HTTPS URL.")

    async def send(self, call: Call) -> bytes:
        """The reply's body, unpacked. A call with headers is never redirected, so those go nowhere else."""
        return bytes(await self._send(call, None))

    async def download(self, call: Call) -> Bytes:
        """Like `send`, but a large body is mapped from a file, and is never in memory as a whole."""
        return await self._send(call, self.spool_folder)

    async def _send(self, call: Call, folder: Path | None) -> Bytes:
        await self.pause.clearance(needs_new_readings=call.kind != "slice")  # slices come by the thousand
        with self.pool.calls.timing(call.kind):
            for _ in range(_REDIRECTS):
                self.check(call.url)
                response, body = await self._exchange(call, folder)
                if call.headers or not response.has_redirect_location:
                    break
                with _translated(call):
                    call = attrs.evolve(call, url=urllib.parse.urljoin(call.url, response.headers["location"]))
            if not response.is_success:
                status = response.status_code
                phrase = f" ({http.HTTPStatus(status).phrase})" if status in list(http.HTTPStatus) else ""
                advice = _FIRST_CALL_ADVICE.get(status, "") if call.kind == "eligibility" else ""
                raise call_error(f"{call} got HTTP {status}{phrase}.{advice}", code_of(status))
            if body and _is_gzip_encoded(call, response.headers):
                body = await self.gunzip(body, call.limit, f"{call} got a reply that", folder)
            if body and response.headers.get("content-type", "").partition(";")[0].strip().lower().endswith("+gzip"):
                body = await self.gunzip(body, call.limit, f"{call} got a reply that", folder)
            return body

    async def gunzip(self, content: Bytes, limit: str, subject: str, folder: Path | None = None) -> Bytes:
        def unpack() -> Bytes:
            if folder is None:
                return self.limits.gunzip(content, limit, subject, InvalidReplyError)
            with Spool(folder) as spool:
                for chunk in self.limits.gunzipped(content, limit, subject, InvalidReplyError):
                    spool.write(chunk)
                return spool.content()

        return await asyncio.to_thread(unpack)

    async def _exchange(self, call: Call, folder: Path | None) -> tuple[httpx.Response, Bytes]:
        with (
            self.traffic.metering(endpoint := addresses.origin(call.url)) as meter,
            _translated(call),
            Spool(folder) as body,
        ):
            method, content, headers = "GET", None, {**call.headers, "accept-encoding": "gzip"}
            if call.body is not None:
                method, content, headers["content-length"] = "POST", _metered(call.body, meter), str(len(call.body))
            request = httpx.Request(method, call.url, headers=headers, content=content)
            async with self.pool.connection(endpoint) as client:
                response = await client.send(request, stream=True)
                async for chunk in response.aiter_raw():
                    meter.downloaded += len(chunk)
                    self.limits.check(call.limit, body.size + len(chunk), f"{call} got a reply that", InvalidReplyError)
                    body.write(chunk)
            return response, body.content()


async def _metered(body: bytes, meter: Meter) -> AsyncIterator[bytes]:
    """Yields the body in pieces, so that the timeout bounds a stall and not a slow link."""
    for start in range(0, len(body), _CHUNK):
        yield (chunk := body[start : start + _CHUNK])
        meter.uploaded += len(chunk)


def _is_gzip_encoded(call: Call, headers: Mapping[str, str]) -> bool:
    if (encoding := headers.get("content-encoding", "").strip().lower()) not in ("", "identity", "gzip"):
        raise InvalidReplyError(f"{call} got a reply in an encoding that was not asked for. Tell its operator.")
    return encoding == "gzip"


@contextlib.contextmanager
def _translated(call: Call) -> Iterator[None]:
    """Turns httpx's errors into ours. Its own messages can quote a URL or a header."""
    try:
        yield
    except httpx.TimeoutException as error:
        # A host that cannot be reached in time may be back soon; one that stalls may have acted on the call.
        code = Code.UNAVAILABLE if isinstance(error, httpx.ConnectTimeout) else Code.DEADLINE_EXCEEDED
        raise NetworkError(f"{call} timed out. On a slow link, raise `network_timeout=`.", code) from None
    except (httpx.InvalidURL, httpx.LocalProtocolError, httpx.UnsupportedProtocol, ValueError):
        raise InvalidReplyError(f"{call} has a malformed URL or header. Tell the server's operator.") from None
    except (httpx.TransportError, OSError) as error:
        raise _network_error(call, error, connecting=isinstance(error, httpx.ConnectError | httpx.ProxyError)) from None


def _network_error(call: Call, error: BaseException, *, connecting: bool) -> NetworkError:
    while cause := error.__cause__ or error.__context__:
        if isinstance(error, ssl.SSLError):
            break
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "If the server has a CA of its own, give that: `ca_file=FILE`."
        return NetworkError(f"{call} met an untrusted certificate: {error.verify_message}. {advice}", Code.UNKNOWN)
    if not connecting:
        return NetworkError(f"{call} lost its connection before the whole reply had come.", Code.UNAVAILABLE)
    if isinstance(error, ConnectionRefusedError):
        why = "connection refused"
    elif isinstance(error, ssl.SSLError):
        why = "the TLS handshake failed"
    else:
        why = reason(error) if isinstance(error, OSError) else "no route, or the proxy refused"
    return NetworkError(f"{call} could not connect: {why}. Check the URL and the network.", Code.UNAVAILABLE)
