"""Work in the background, which its caller can wait for, await or cancel."""

import threading
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from fl_client.common.threads import in_background

_Result = TypeVar("_Result")


class Pending(Generic[_Result]):
    def __init__(self, run: Callable[[threading.Event], _Result], thread_name: str) -> None:
        self._stop = threading.Event()
        _, self._future = in_background(lambda: run(self._stop), thread_name)

    def result(self, timeout: float | None = None) -> _Result:
        """Waits for the end. After `timeout` seconds it raises `TimeoutError`, and the work goes on."""
        return self._future.result(timeout)

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        """Ends the work as `INTERRUPTED`, at whatever stage it is. It does not wait for that."""
        self._stop.set()

    def __await__(self) -> Generator[Any, None, _Result]:
        """Cancelling the task that awaits the work cancels the work."""
        import asyncio  # a plain run does not wait for its import

        try:
            return (yield from asyncio.wrap_future(self._future).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise
