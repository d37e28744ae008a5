"""An event loop on a thread of its own. A blocked socket cannot be interrupted, but a task can be cancelled."""

import asyncio
import contextlib
import selectors
import socket
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal

from fl_client.checkin.transport.codes import STOPPED
from fl_client.common import forking
from fl_client.common.errors import CancelledError, FlClientError

THREAD_NAME = "fl-client-network"
GRACE_SECONDS = 1.0
"""How long a round that is ending may take to tell the server so."""
_POLL_SECONDS = 0.02
_Result = TypeVar("_Result")


class _Selector(selectors.PollSelector):
    """Lets the process fork only while the loop sleeps, when it holds none of OpenSSL's locks.

    It uses poll, since parent and child would share an epoll, and each could drop the other's sockets from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._awake = contextlib.ExitStack()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._awake.close()
        ready = super().select(timeout)
        self._awake.enter_context(forking.postponed())
        return ready

    def close(self) -> None:
        self._awake.close()
        super().close()


class _EventLoop(asyncio.SelectorEventLoop):
    """A forked child closes its copies of the sockets, so that a connection ends when the parent ends it."""

    def __init__(self) -> None:
        super().__init__(_Selector())
        self._connected = weakref.WeakSet[socket.socket]()
        forking.renew_in_child(self, _EventLoop._close_sockets)

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        self._connected.add(sock)
        await super().sock_connect(sock, address)

    def _close_sockets(self) -> None:
        for each in self._connected:
            each.close()


class Loop:
    """anyio's portal. Its `start_blocking_portal` would hang a program that exits without closing its client."""

    def __init__(self) -> None:
        started: futures.Future[BlockingPortal] = futures.Future()

        async def serve() -> None:
            async with BlockingPortal() as portal:
                started.set_result(portal)
                await portal.sleep_until_stopped()

        def run_loop() -> None:
            with asyncio.Runner(loop_factory=_EventLoop) as runner:
                runner.run(serve())

        self._thread = threading.Thread(target=run_loop, name=THREAD_NAME, daemon=True)
        self._thread.start()
        self._portal = started.result()

    def run(self, work: Coroutine[Any, Any, _Result], is_stopped: Callable[[], bool] = lambda: False) -> _Result:
        """Blocks until `work` has ended. Once it `is_stopped`, that is by cancelling it, and letting it clean up."""

        async def watch() -> _Result:
            task = asyncio.create_task(work)
            while not (task.done() or is_stopped()):
                await asyncio.wait([task], timeout=_POLL_SECONDS)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                return await task
            raise CancelledError(STOPPED)

        return self._portal.call(watch)

    def close(self) -> None:
        self._portal.call(self._portal.stop)
        self._thread.join(GRACE_SECONDS)  # a name lookup can hold it up, and then it ends by itself


async def all_of(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
    """Their results, or the first failure, which cancels the rest. Nothing is left running."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


async def best_effort(call: Awaitable[object], seconds: float = GRACE_SECONDS) -> None:
    """Waits a short while for a call whose failure changes nothing."""
    with contextlib.suppress(FlClientError, TimeoutError):
        await asyncio.wait_for(call, seconds)
