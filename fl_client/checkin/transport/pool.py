"""The connections that all of a client's rounds share."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from fl_client.checkin.transport import loop
from fl_client.checkin.transport.call_stats import CallLog
from fl_client.common import extras
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, reason

if TYPE_CHECKING:
    import httpx


class Pool:
    """An httpx client for each connection, so that one whose call was cancelled can be thrown away whole.

    In httpx's own pool, a cancellation at the wrong moment leaves the connection in use for ever.
    """

    def __init__(self, *, ca_file: PathLike | None, connections: int, timeout: float, retry_delay: float) -> None:
        extras.require("httpx", extra="checkin", purpose="Checking in to a server")
        logging.getLogger("httpx").addFilter(_is_not_ours)
        self._trust = _trust(ca_file)
        self._permits = asyncio.Semaphore(connections)
        self._idle = [("", self._new_client())]
        """Each with the endpoint that it last spoke to."""
        self._clients = 1
        self._closing: set[asyncio.Task[None]] = set()
        self.connections, self.timeout, self.retry_delay = connections, timeout, retry_delay
        self.calls = CallLog()
        self.loop = loop.Loop()

    def _new_client(self) -> "httpx.AsyncClient":
        import httpx

        try:
            # Plain HTTP stays on this device, whatever proxy the environment names.
            return httpx.AsyncClient(
                verify=self._trust, limits=httpx.Limits(max_connections=1), mounts={"http://": None}
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise InvalidArgumentError("Cannot use the proxy in HTTPS_PROXY or ALL_PROXY. Name an HTTP one.") from error

    @contextlib.asynccontextmanager
    async def connection(self, endpoint: str) -> AsyncIterator["httpx.AsyncClient"]:
        async with self._permits:
            client = self._take(endpoint)
            try:
                yield client
            except BaseException:
                self._clients -= 1
                self._closing.add(closing := asyncio.create_task(client.aclose()))
                closing.add_done_callback(self._closing.discard)
                raise
            self._idle.append((endpoint, client))

    def _take(self, endpoint: str) -> "httpx.AsyncClient":
        for position, (last, _) in reversed(list(enumerate(self._idle))):
            if last in (endpoint, ""):
                return self._idle.pop(position)[1]
        if self._clients == self.connections:
            return self._idle.pop(0)[1]
        client = self._new_client()
        self._clients += 1
        return client

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*self._closing, *(client.aclose() for _, client in self._idle))

        self.loop.run(close_all())
        self.loop.close()


def _is_not_ours(record: logging.LogRecord) -> bool:
    """httpx logs each URL, and ours hold tokens and the keys of slices."""
    return record.threadName != loop.THREAD_NAME


def _trust(ca_file: PathLike | None) -> ssl.SSLContext:
    import httpx

    try:
        context = httpx.create_ssl_context()
        if ca_file is not None:
            context.load_verify_locations(ca_file)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else reason(error)
        name = ca_file or "that SSL_CERT_FILE names"
        raise InvalidArgumentError(f"Cannot use the CA file {name}: {cause}. Give one in PEM format.") from error
    return context
