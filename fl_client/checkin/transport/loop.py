"""An event loop on a thread of its own. A blocked socket cannot be interrupted, but a task can be cancelled."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from typing import Any, TypeVar

from fl_client.common.errors import CancelledError, FlClientError

THREAD_NAME = "fl-client-network"
STOPPED = "The check-in was stopped on request."
FAREWELL_SECONDS = 1.0
"""How long a round that is ending may take to tell the server so."""
_POLL_SECONDS = 0.02
_Result = TypeVar("_Result")


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def run(self, work: Coroutine[Any, Any, _Result], is_stopped: Callable[[], bool] = lambda: False) -> _Result:
        """Blocks until `work` has ended. Once it `is_stopped`, that is by cancelling it, and letting it clean up."""
        started: futures.Future[asyncio.Task[_Result]] = futures.Future()
        ended = threading.Event()

        def start() -> None:
            task = self._loop.create_task(work)
            task.add_done_callback(lambda _: ended.set())
            started.set_result(task)

        if is_stopped():
            work.close()
            raise CancelledError(STOPPED)
        self._loop.call_soon_threadsafe(start)
        task = started.result()
        while not ended.wait(_POLL_SECONDS):
            if is_stopped():
                self._loop.call_soon_threadsafe(task.cancel)
                ended.wait()
        if task.cancelled():
            raise CancelledError(STOPPED)
        return task.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(FAREWELL_SECONDS)  # a name lookup can hold it up, and then it ends by itself


async def all_of(*tasks: asyncio.Task[Any]) -> None:
    """Waits for all, or raises the first failure, which cancels the rest. Nothing is left running."""
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def farewell(call: Callable[[], Awaitable[object]], seconds: float = FAREWELL_SECONDS) -> None:
    """A courtesy to the server, whose failure changes nothing."""
    with contextlib.suppress(FlClientError, TimeoutError):
        await asyncio.wait_for(call(), seconds)
