"""The connections that all of a client's rounds share."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator

import httpx

from fl_client.checkin.transport.loop import THREAD_NAME, Loop
from fl_client.checkin.transport.stats import CallLog
from fl_client.common import forking
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, reason

# httpx logs each URL, and ours hold tokens and the keys of slices.
logging.getLogger("httpx").addFilter(lambda record: record.threadName != THREAD_NAME)


class Pool:
    """An httpx client for each connection, so that one whose call was cancelled can be thrown away whole.

    In httpx's own pool, a cancellation just after a handshake, by asyncio or by anyio, costs the connection for ever.
    """

    def __init__(self, *, ca_file: PathLike | None, connections: int, timeout: float, retry_delay: float) -> None:
        self.connections, self._timeout, self.retry_delay = connections, timeout, retry_delay
        self._trust = _trust(ca_file)
        self._new_client()  # refuses a proxy that cannot be used
        self._lock = forking.Lock()
        self._reset()
        forking.renew_in_child(self, Pool._reset)

    def _reset(self) -> None:
        """A forked child starts afresh too: the loop's thread is gone, and the connections are the parent's."""
        self._permits = asyncio.Semaphore(self.connections)
        self._idle: dict[httpx.AsyncClient, str] = {}
        """Each with the endpoint that it last spoke to."""
        self._closing: set[asyncio.Task[None]] = set()
        self._loop: Loop | None = None
        self.calls = CallLog()

    @property
    def loop(self) -> Loop:
        """It starts with the first call, so a client that is made before a fork has no thread yet."""
        with self._lock:
            if self._loop is None:
                self._idle = {self._new_client(): "" for _ in range(self.connections)}
                self._loop = Loop()
            return self._loop

    def _new_client(self) -> httpx.AsyncClient:
        limits = httpx.Limits(max_connections=1)
        try:  # plain HTTP stays on this device, whatever proxy the environment names
            return httpx.AsyncClient(verify=self._trust, timeout=self._timeout, limits=limits, mounts={"http://": None})
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise InvalidArgumentError("Cannot use the proxy in HTTPS_PROXY or ALL_PROXY. Name an HTTP one.") from error

    @contextlib.asynccontextmanager
    async def connection(self, endpoint: str) -> AsyncIterator[httpx.AsyncClient]:
        """Lends one that is open to `endpoint`, or else an unused one, or else the one that has been idle longest."""
        async with self._permits:
            client = max(self._idle, key=lambda each: (self._idle[each] == endpoint, not self._idle[each]))
            del self._idle[client]
            try:
                yield client
            except BaseException:
                self._closing.add(closing := asyncio.create_task(client.aclose()))
                closing.add_done_callback(self._closing.discard)
                self._idle[self._new_client()] = ""
                raise
            self._idle[client] = endpoint

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*self._closing, *(client.aclose() for client in self._idle))

        if self._loop is not None:
            self._loop.run(close_all())
            self._loop.close()


def _trust(ca_file: PathLike | None) -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()
        if ca_file is not None:
            context.load_verify_locations(ca_file)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else reason(error)
        name = ca_file or "that SSL_CERT_FILE names"
        raise InvalidArgumentError(f"Cannot use the CA file {name}: {cause}. Give one in PEM format.") from error
    return context
