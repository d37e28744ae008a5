"""The ASGI app, and uvicorn on a thread of its own."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any

import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import reason
from fl_client.common.threads import in_background
from fl_client.serving import wire
from fl_client.serving.config import Access

_BACKLOG = 256
_MOST_HEAD_BYTES = 64 << 10
_OWN_DESCRIPTORS = 128
_SECONDS_TO_FINISH = 3
_STALLED_DOWNLOAD_MILLISECONDS = 30_000


def create_app(routes: Sequence[Route], access: Access) -> Starlette:
    async def refuse(_: Request, error: Any) -> Response:
        return error.response()

    # Without a key, a web page could otherwise reach the server under a name of its own that resolves to loopback.
    only_local_names = Middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", access.host])
    return Starlette(
        routes=routes,
        middleware=[] if access.api_key or ":" in access.host else [only_local_names],
        exception_handlers={wire.RequestError: refuse},
    )


class _Connection(HttpToolsProtocol):
    """Adds what uvicorn lacks: limits on the size of a request's head and on its time, and a cap on connections."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0
    """What has come since the last piece of a body. The parser would buffer any amount of it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The journal must always find a descriptor.
        if len(self.connections) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _BACKLOG - _OWN_DESCRIPTORS > 0:
            transport.abort()
        self._expect_request()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _expect_request(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(wire.STALL_SECONDS, self._close_unless_asked, self.cycle)

    def _close_unless_asked(self, previous_request: object) -> None:
        if self.cycle is previous_request:
            self.transport.close()


def listen(access: Access) -> socket.socket:
    try:
        host = "127.0.0.1" if access.host == "localhost" else access.host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, access.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot listen on {access.host}, port {access.port}: {reason(error)}. Choose another host or port."
        ) from error
    # Each connection inherits these. Without the first, a response's body would wait for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_DOWNLOAD_MILLISECONDS)
    return listener


def url_of(access: Access, listener: socket.socket) -> str:
    """FCP's own client takes plain HTTP only from the name `localhost`."""
    names = {"127.0.0.1": "localhost", "0.0.0.0": socket.gethostname(), "::": socket.gethostname()}
    host = names.get(access.host, f"[{access.host}]" if ":" in access.host else access.host)
    return f"{'https' if access.cert else 'http'}://{host}:{listener.getsockname()[1]}"


@contextlib.contextmanager
def running(app: Starlette, listener: socket.socket, access: Access) -> Iterator[asyncio.AbstractEventLoop]:
    """Serves until the block ends, and then lets the requests that are under way finish."""
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="off",
        backlog=_BACKLOG,
        ssl_certfile=access.cert,
        ssl_keyfile=access.key,
        ssl_keyfile_password="-",  # or OpenSSL would ask on the terminal
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        # No device's address is logged, or even read from a proxy's headers.
        access_log=False,
        log_config=None,
        log_level="error",
        proxy_headers=False,
        server_header=False,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise InvalidArgumentError(
            f"Cannot use the certificate {access.cert} with the key {access.key}: {reason(error)}. "
            "Give both in PEM format, the key without a password."
        ) from error
    server, loop = uvicorn.Server(config), futures.Future[asyncio.AbstractEventLoop]()

    async def serve() -> None:
        loop.set_result(asyncio.get_running_loop())
        await server.serve([listener])

    _, ended = in_background(lambda: uvloop.run(serve()), "fl-client-server")
    try:
        yield loop.result()
    finally:
        server.should_exit = True
        ended.result()
