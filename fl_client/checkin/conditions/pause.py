"""Holds a check-in back while a condition fails."""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping, Sequence

from fl_client.checkin.conditions.sensors import Sensor
from fl_client.checkin.transport.codes import STOPPED
from fl_client.common.errors import CancelledError

_READING_POLL_SECONDS, _PAUSED_POLL_SECONDS = 0.002, 0.05
log = logging.getLogger(__name__)


def described(unmet: Mapping[str, str]) -> str:
    return " ".join(f"The condition {name} does not hold: {why}." for name, why in unmet.items())


class Pause:
    """One check-in's view of the conditions. A pause that lasts too long sets `stop`. Threads may share it."""

    def __init__(self, sensors: Sequence[Sensor], longest_seconds: float, stop: threading.Event) -> None:
        self._sensors, self._longest_seconds, self._stop = sensors, longest_seconds, stop
        self.has_conditions = bool(sensors)
        self._lock = threading.Lock()
        self._since: float | None = None
        self.ended_by: Mapping[str, str] = {}
        """The conditions for which the round was given up, with why each failed."""

    @property
    def ending(self) -> str:
        longest = f"{self._longest_seconds:g} s"
        return f"The round was given up after the longest pause, {longest}. {described(self.ended_by)}"

    def unmet_now(self) -> dict[str, str]:
        """The conditions that fail, with why, from new readings."""
        now = time.monotonic()
        while not self._have_read_since(now):
            if self._stop.wait(_READING_POLL_SECONDS):
                raise CancelledError(STOPPED)
        return self._unmet()

    def is_on(self) -> bool:
        """A run's `should_pause`. It answers at once, from the latest readings."""
        with self._lock:
            unmet, now = self._unmet(), time.monotonic()
            if not unmet:
                if self._since is not None:
                    log.info("Resuming after %.0f s.", now - self._since)
                self._since = None
                return False
            if self._since is None:
                self._since = now
                log.info("Pausing for up to %g s. %s", self._longest_seconds, described(unmet))
            if now - self._since >= self._longest_seconds and not self._stop.is_set():
                self.ended_by = unmet
                self._stop.set()
            return True

    def sit_out(self) -> None:
        """Blocks while the pause lasts. Raises `CancelledError` if the round is stopped."""
        while self.is_on() and not self._stop.wait(_PAUSED_POLL_SECONDS):
            pass
        if self._stop.is_set():
            raise CancelledError(STOPPED)

    async def clearance(self, needs_new_readings: bool = True) -> None:
        """Returns once a call may start. A round that has been stopped may still report that, but does not wait."""
        now = time.monotonic()
        while needs_new_readings and not self._have_read_since(now):
            await asyncio.sleep(_READING_POLL_SECONDS)
        while self.is_on():
            if self._stop.is_set():
                raise CancelledError(STOPPED)
            await asyncio.sleep(_PAUSED_POLL_SECONDS)

    def _have_read_since(self, moment: float) -> bool:
        answers = [sensor.has_read_since(moment) for sensor in self._sensors]  # a list, so that all start at once
        return all(answers)

    def _unmet(self) -> dict[str, str]:
        return {sensor.name: why for sensor in self._sensors if (why := sensor.why_not())}
