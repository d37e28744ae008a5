"""A round in the background."""

import asyncio
import threading
from collections.abc import Callable, Generator
from typing import Any

from fl_client.checkin.results import CheckInResult
from fl_client.engines.interruption import in_background


class PendingCheckIn:
    """What `CheckInClient.start` returns. Collect it with `result`, or await it."""

    def __init__(self, play: Callable[[threading.Event], CheckInResult]) -> None:
        self._stop = threading.Event()
        _, self._future = in_background(lambda: play(self._stop), "fl-client-round")

    def result(self, timeout: float | None = None) -> CheckInResult:
        """Waits for the round's end. After `timeout` seconds it raises `TimeoutError`, and the round goes on."""
        return self._future.result(timeout)

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        """Ends the round as `INTERRUPTED`, at whatever stage it is. It does not wait for that."""
        self._stop.set()

    def __await__(self) -> Generator[Any, None, CheckInResult]:
        """Cancelling the task that awaits a round cancels the round."""
        try:
            return (yield from asyncio.wrap_future(self._future).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise
