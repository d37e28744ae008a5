"""Pauses or stops a computation when the host asks, and stops it when its time is up."""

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
_POLL_SECONDS_WHILE_PAUSED = 0.1
_Result = TypeVar("_Result")


class StopSignal(threading.Event):
    """Whoever asks it during a pause gets the answer only afterwards. So work pauses wherever it could be stopped."""

    def __init__(self) -> None:
        super().__init__()
        self.is_paused = self._is_stopped = False
        self._may_go_on = threading.Event()

    def pause(self) -> None:
        self._may_go_on.clear()
        self.is_paused = True

    def resume(self) -> None:
        self.is_paused = False
        self._may_go_on.set()

    def set(self) -> None:
        self._is_stopped = True
        super().set()
        self.resume()

    def is_set(self) -> bool:
        if self.is_paused:
            self._may_go_on.wait()
        return self._is_stopped


class Interruption:
    """Watches one run. The host's callbacks run on the host's thread, and their exceptions are the host's to handle."""

    def __init__(
        self,
        should_abort: Callable[[], bool] | None = None,
        timeout: float | None = None,
        should_pause: Callable[[], bool] | None = None,
    ) -> None:
        self.stop = StopSignal()
        self.reason = "The run was stopped."
        self._should_abort, self._timeout, self._should_pause = should_abort, timeout, should_pause
        self._seconds_used = 0.0
        """Pauses do not count."""
        self._last_checked = time.monotonic()
        self._cancellers: list[Callable[[], None]] = []
        self._pausers: list[Callable[[bool], None]] = []
        self._pausers_lock = threading.Lock()

    def check(self) -> None:
        now = time.monotonic()
        if not self.stop.is_paused:
            self._seconds_used += now - self._last_checked
        self._last_checked = now
        if self._timeout is not None and self._seconds_used >= self._timeout:
            self.reason = f"The run did not finish within its timeout of {self._timeout:g} s."
        elif self._should_abort is not None and self._should_abort():
            self.reason = "The run was aborted on request."
        else:
            return
        self.stop.set()
        raise CancelledError(self.reason)

    def _pause_or_resume(self) -> None:
        is_wanted = self._should_pause is not None and bool(self._should_pause())
        if is_wanted == self.stop.is_paused:
            return
        with self._pausers_lock:
            if is_wanted:
                self.stop.pause()
            else:
                self.stop.resume()
            for set_paused in self._pausers:
                set_paused(is_wanted)

    @contextlib.contextmanager
    def pausing(self, set_paused: Callable[[bool], None]) -> Iterator[None]:
        """For work that cannot watch `stop` itself: `set_paused` is told of each pause and its end."""
        with self._pausers_lock:
            self._pausers.append(set_paused)
            set_paused(self.stop.is_paused)
        try:
            yield
        finally:
            with self._pausers_lock:
                self._pausers.remove(set_paused)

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
        if all(each is None for each in (self._should_abort, self._should_pause, self._timeout, on_poll)):
            return work()
        self._pause_or_resume()
        worker, future = in_background(work, WORKER_NAME)
        try:
            while futures.wait([future], _POLL_SECONDS_WHILE_PAUSED if self.stop.is_paused else _POLL_SECONDS).not_done:
                self.check()
                self._pause_or_resume()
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
        self.stop.resume()
        return future.result()
