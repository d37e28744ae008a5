"""When a device may next check in to a population, by FCP's rules. A file keeps that beyond the process."""

import contextlib
import enum
import hashlib
import json
import logging
import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from fl_client.checkin.transport.codes import PERMANENT
from fl_client.common import files
from fl_client.common.errors import CallError, CancelledError, FlClientError, InvalidArgumentError, RejectedError
from fl_client.common.publishing import writing
from fl_client.proto.checkin_pb2 import EligibilityEvalTaskResponse, RetryWindow

FORMAT_VERSION = 1
_LONGEST_SECONDS = 365 * 24 * 3600
_LOCK_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)
_TRANSIENT_SECONDS, _PERMANENT_SECONDS, _JITTER = 15 * 60, 4 * 3600, 0.2
_SHORTEST_AFTER_FAILURE_SECONDS = 1.0
"""So that a server that gives no window is not asked in a tight loop."""


class Schedule:
    """A time is stored for each endpoint, so that adding one forgets nothing, and correcting a URL costs no wait."""

    def __init__(self, state_dir: Path, population: str, endpoints: Sequence[str]) -> None:
        self._state_dir, self._endpoints = state_dir, [url.rstrip("/") for url in endpoints]
        self._folder = state_dir / "windows" / hashlib.sha256(population.encode(errors="replace")).hexdigest()[:32]
        self._path = self._folder / "window.json"
        self._unsaved: bytes | None = None

    def next_time(self) -> float:
        """When the next check-in is due, or 0 if there is nothing to wait for."""
        opens, _ = self._read()
        return max(opens.get(url, 0.0) for url in self._endpoints)

    def set(self, when: float) -> None:
        self._write(self._read()[0] | dict.fromkeys(self._endpoints, when))

    @contextlib.contextmanager
    def turn(self, stop: threading.Event) -> Iterator[None]:
        """Waits until no other round of the population is going, in any process. Two could both pass a policy."""
        with contextlib.ExitStack() as stack:
            with writing(self._state_dir):
                for folder in (self._state_dir, self._folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                while not stop.is_set():
                    with contextlib.suppress(BlockingIOError):
                        stack.enter_context(files.locked(self._folder, wait=False))
                        break
                    stop.wait(_LOCK_POLL_SECONDS)
                else:
                    raise CancelledError("The check-in was stopped on request, before it began.")
            opens, was_set_back = self._read()
            if was_set_back:  # or the time would recede with each look
                self._write(opens)
            yield

    def _read(self) -> tuple[dict[str, float], bool]:
        """The times by endpoint, and whether the clock has been set back since, which makes no wait longer."""
        now = time.time()
        try:
            stored = json.loads(self._unsaved or self._path.read_bytes())
            if stored["version"] > FORMAT_VERSION:
                raise InvalidArgumentError(f"{self._path} is from a newer fl-client. Upgrade fl-client.")
            set_back = max(stored["written"] - time.time(), 0)
            opens = {url: when - set_back for url, when in stored["opens"].items()}
            return {url: when for url, when in opens.items() if math.fabs(when - now) <= _LONGEST_SECONDS}, set_back > 0
        except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
            return {}, False

    def _write(self, opens: dict[str, float]) -> None:
        content = json.dumps({"version": FORMAT_VERSION, "written": time.time(), "opens": opens}).encode()
        try:
            files.write_atomically(self._path, content)
            self._unsaved = None
        except OSError as error:
            _log.warning(
                "Cannot write %s: %s. A restart will forget when to check in.", self._path, files.reason(error)
            )
            self._unsaved = content


def count_windows(state_dir: Path) -> int:
    return len(list(state_dir.glob("windows/*/window.json")))


class Window(enum.Enum):
    IF_ACCEPTED = enum.auto()
    IF_REJECTED = enum.auto()
    """Also after a transient error."""
    PERMANENT_ERROR = enum.auto()


@attrs.define
class RetryWindows:
    """The round's last check-in call decides if it failed. Otherwise the tasks do, if they agree."""

    schedule: Schedule
    after_checkin: Window | None = None
    after_tasks: set[Window] = attrs.Factory(set)
    _times: dict[Window, float] = attrs.Factory(dict)

    def draw(self, response: EligibilityEvalTaskResponse) -> None:
        """Picks a time in each of the server's windows."""
        self._times[Window.IF_ACCEPTED] = _draw(response.retry_window_if_accepted)
        self._times[Window.IF_REJECTED] = _draw(response.retry_window_if_rejected)
        self.hold(Window.IF_REJECTED)

    def hold(self, window: Window) -> None:
        """Stores the time that counts if the process is killed before the round's end."""
        self.schedule.set(self._times[window])

    def checkin_failed(self, error: FlClientError) -> None:
        """Notes the error, if it says anything about the server."""
        if isinstance(error, CallError | RejectedError):
            is_permanent = isinstance(error, CallError) and error.code in PERMANENT
            self.after_checkin = Window.PERMANENT_ERROR if is_permanent else Window.IF_REJECTED

    def settle(self, *, has_contributed: bool) -> None:
        """Stores when the next round is due. A round that met no server changes nothing."""
        if not (self.after_checkin or self._times):
            return
        window = self.after_checkin or (self.after_tasks.pop() if len(self.after_tasks) == 1 else Window.IF_REJECTED)
        delay = _PERMANENT_SECONDS if window is Window.PERMANENT_ERROR else _TRANSIENT_SECONDS
        when = self._times.get(window) or time.time() + delay * random.uniform(1 - _JITTER, 1 + _JITTER)
        self.schedule.set(when if has_contributed else max(when, time.time() + _SHORTEST_AFTER_FAILURE_SECONDS))


def _draw(window: RetryWindow) -> float:
    shortest = max(window.delay_min.ToNanoseconds() / 1e9, 0)
    longest = max(window.delay_max.ToNanoseconds() / 1e9, shortest)
    return time.time() + min(random.uniform(shortest, longest), _LONGEST_SECONDS)
