"""Work in the background, which its caller can wait for, await or cancel."""

import threading
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any, Generic, TypeVar

from fl_client.common import forking
from fl_client.common.threads import in_background

FORKED = "It began before this process was forked, and goes on in the parent."
_Result = TypeVar("_Result")


class Pending(Generic[_Result]):
    def __init__(self, run: Callable[[threading.Event], _Result], thread_name: str, if_forked: _Result) -> None:
        """In a child that is forked before its end, the work has ended with `if_forked`."""
        self._stop, self._result_in_a_child = threading.Event(), if_forked

        def run_to_end() -> _Result:
            self._result_in_a_child = result = run(self._stop)
            return result

        _, self._future = in_background(run_to_end, thread_name)
        forking.renew_in_child(self, Pending._end_in_child)

    def _end_in_child(self) -> None:
        self._stop, self._future = threading.Event(), futures.Future()
        self._future.set_result(self._result_in_a_child)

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
