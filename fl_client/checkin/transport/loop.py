"""An event loop on a thread of its own. A blocked socket cannot be interrupted, but a task can be cancelled."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal

from fl_client.common.errors import CancelledError, FlClientError

THREAD_NAME = "fl-client-network"
STOPPED = "The check-in was stopped on request."
GRACE_SECONDS = 1.0
"""How long a round that is ending may take to tell the server so."""
_POLL_SECONDS = 0.02
_Result = TypeVar("_Result")


class Loop:
    """anyio's portal. Its `start_blocking_portal` would hang a program that exits without closing its client."""

    def __init__(self) -> None:
        started: futures.Future[BlockingPortal] = futures.Future()

        async def serve() -> None:
            async with BlockingPortal() as portal:
                started.set_result(portal)
                await portal.sleep_until_stopped()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], name=THREAD_NAME, daemon=True)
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
