"""What a check-in returns: how it ended, or a round that is still going."""

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import attrs

from fl_client.common.threads import in_background
from fl_client.result import Outcome, RunResult


@attrs.frozen(kw_only=True)
class TaskResult:
    name: str
    outcome: Outcome
    """`SUCCESS` once the server has taken the update."""
    message: str = ""
    run: RunResult | None = None
    """None if it did not come to a computation."""


@attrs.frozen(kw_only=True)
class CheckInResult:
    """How a round ended, and when the next is due."""

    outcome: Outcome
    """`SUCCESS` if the server took the update of at least one task."""
    message: str = ""
    tasks: Sequence[TaskResult] = ()
    """Those that the server assigned."""
    endpoint: str | None = None
    """The one that answered."""
    next_check_in: float = 0.0
    """When the retry window opens, in seconds since the Unix epoch."""


class PendingCheckIn:
    """What `CheckInClient.start` returns. Collect it with `result`, or await it."""

    def __init__(self, run: Callable[[threading.Event], CheckInResult]) -> None:
        self._stop = threading.Event()
        _, self._future = in_background(lambda: run(self._stop), "fl-client-round")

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
