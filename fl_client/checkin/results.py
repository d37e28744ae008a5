"""What a check-in returns: how it ended, or a round that is still going."""

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from typing import Any

import attrs

from fl_client.common import forking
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
    model_kept: bool = False
    """Whether its plan and checkpoint were put into the folder `keep_model`."""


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
    unmet_conditions: Sequence[str] = ()
    """The names of those in `when` for which the round was not begun, or was given up."""


class PendingCheckIn:
    """What `CheckInClient.start` returns. Collect it with `result`, or await it."""

    def __init__(self, run: Callable[[threading.Event], CheckInResult]) -> None:
        self._stop = threading.Event()
        self._result_in_a_child = CheckInResult(
            outcome=Outcome.INTERRUPTED, message="The round began before this process was forked. It is the parent's."
        )

        def run_to_end() -> CheckInResult:
            self._result_in_a_child = run(self._stop)
            return self._result_in_a_child

        _, self._future = in_background(run_to_end, "fl-client-round")
        forking.renew_in_child(self, PendingCheckIn._end_in_child)

    def _end_in_child(self) -> None:
        self._stop, self._future = threading.Event(), futures.Future()
        self._future.set_result(self._result_in_a_child)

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
