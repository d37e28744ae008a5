"""Stops a computation when the host asks, or when its time is up."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TypeVar

from fl_client.common.errors import CancelledError
from fl_client.common.threads import in_background

WORKER_NAME = "fl-client-run"
SECONDS_FOR_A_STORE = 1.0
"""How long an interrupted run waits for a store to come back from a read."""
_POLL_SECONDS = 0.01
_Result = TypeVar("_Result")


class Interruption:
    """Watches one run. The host's callbacks run on the host's thread, and their exceptions are the host's to handle."""

    def __init__(self, should_abort: Callable[[], bool] | None = None, timeout: float | None = None) -> None:
        self.stop = threading.Event()
        self.reason = "The run was stopped."
        self._should_abort = should_abort
        self._timeout = timeout
        self._started = time.monotonic()
        self._cancellers: list[Callable[[], None]] = []

    def check(self) -> None:
        if self._timeout is not None and time.monotonic() - self._started >= self._timeout:
            self.reason = f"The run did not finish within its timeout of {self._timeout:g} s."
        elif self._should_abort is not None and self._should_abort():
            self.reason = "The run was aborted on request."
        else:
            return
        self.stop.set()
        raise CancelledError(self.reason)

    @contextlib.contextmanager
    def cancelling(self, cancel: Callable[[], None]) -> Iterator[None]:
        """For work that cannot watch `stop` itself: `cancel` is called from another thread."""
        self._cancellers.append(cancel)
        try:
            if self.stop.is_set():
                raise CancelledError(self.reason)
            yield
        finally:
            self._cancellers.remove(cancel)

    def run(
        self, work: Callable[[], _Result], on_poll: Callable[[], None] | None, grace_seconds: Callable[[], float]
    ) -> _Result:
        """Runs `work`: on a thread of its own if there is anything to watch meanwhile.

        Once it is stopped, it has `grace_seconds` to end, and is then left behind.
        """
        self.check()
        if self._should_abort is None and self._timeout is None and on_poll is None:
            return work()
        worker, future = in_background(work, WORKER_NAME)
        try:
            while futures.wait([future], _POLL_SECONDS).not_done:
                self.check()
                if on_poll is not None:
                    on_poll()
        except BaseException:
            self.stop.set()
            for cancel in list(self._cancellers):
                # Cancelling can wait on the very thing that is stuck.
                threading.Thread(target=cancel, name=WORKER_NAME, daemon=True).start()
            raise
        finally:
            worker.join(grace_seconds())
        # A short run can end between two polls, and must not publish a result that was called off.
        self.check()
        return future.result()
