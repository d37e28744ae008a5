"""Reads conditions in the background, so that one that is slow or stuck holds up neither a run nor its abort."""

import inspect
import math
import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from fl_client.checkin.conditions import system
from fl_client.common import forking
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.threads import in_background

When: TypeAlias = str | Callable[[], object] | Iterable[str | Callable[[], object]] | None

NAMES = ("idle", "charging", "unmetered")
ANSWER_SECONDS = 5.0
"""A reading that takes longer is a no, until it comes."""
_SYSTEM_INTERVAL_SECONDS, _HOST_INTERVAL_SECONDS = 1.0, 0.1
_POLL_SECONDS = 0.002


class Sensor:
    """One condition and its latest reading. It is read only while someone asks, and by one thread at a time."""

    def __init__(self, name: str, read: Callable[[], str], interval: float, *, is_an_average: bool = False) -> None:
        """`read` returns why the condition fails, or "". An average is not read more often than its `interval`."""
        self.name, self._read, self._interval, self._is_an_average = name, read, interval, is_an_average
        self._lock = forking.Lock()
        self._forget()
        forking.renew_in_child(self, Sensor._forget)

    def _forget(self) -> None:
        self._why_not = "it has not been read yet"
        self._error: system.UnreadableError | None = None
        self._latest_began = -math.inf
        self._reading_since: float | None = None

    def why_not(self) -> str:
        """Why the condition fails, or "" if it holds. It answers at once, and sees to it that readings go on."""
        self.has_read_since(time.monotonic() - self._interval)
        return f"it has not answered for {ANSWER_SECONDS:g} s" if self._is_stuck() else self._why_not

    def has_read_since(self, moment: float) -> bool:
        """Whether there is no newer answer to wait for than one from `moment`. If there is, its reading is started."""
        with self._lock:
            if self._is_an_average:
                moment = min(moment, time.monotonic() - self._interval)
            if self._latest_began >= moment or self._is_stuck():
                return True
            if self._reading_since is None:
                began = time.monotonic()
                in_background(lambda: self._take_reading(began), "fl-client-condition")
                self._reading_since = began
            return False

    def check_readable(self) -> None:
        """Takes a reading now, and raises `UnreadableError` if that fails."""
        now = time.monotonic()
        while not self.has_read_since(now):
            time.sleep(_POLL_SECONDS)
        if self._is_stuck():
            raise system.UnreadableError(self.why_not())
        if self._error:
            raise self._error

    def _is_stuck(self) -> bool:
        return (since := self._reading_since) is not None and time.monotonic() - since > ANSWER_SECONDS

    def _take_reading(self, began: float) -> None:
        why_not, failure = "", None
        try:
            why_not = self._read()
        except system.UnreadableError as error:
            failure = error
        except BaseException as error:  # its text is the host's, and opstats would keep it
            failure = system.UnreadableError(f"it raised {type(error).__name__}")
            failure.__cause__ = error
        with self._lock:
            self._why_not, self._error = f"it cannot be read, as {failure}" if failure else why_not, failure
            self._latest_began = time.monotonic() if self._is_an_average else began
            self._reading_since = None


def parse_names(text: str) -> list[str]:
    """The names in a text such as `idle,charging`. Letter case and spaces do not count."""
    names = text.replace(",", " ").casefold().split()
    if unknown := [name for name in names or [text] if name not in NAMES]:
        raise InvalidArgumentError(f"There is no condition {unknown[0]!r}. Choose from {', '.join(NAMES)}.")
    return names


def sensors_for(when: When, *, isolate: bool) -> list[Sensor]:
    """Raises `InvalidArgumentError` for a condition that is unknown, or cannot be read now."""
    if when is None:
        return []
    given = list(when) if isinstance(when, Iterable) and not isinstance(when, str | dict) else [when]
    conditions: list[tuple[str, Callable[[], object] | None]] = []
    for position, each in enumerate(given):
        if isinstance(each, str):
            conditions += [(name, None) for name in parse_names(each) if (name, None) not in conditions]
        elif callable(each):
            name = getattr(each, "__name__", "")
            conditions.append((name if name.isidentifier() else f"when[{position}]", each))
        else:
            raise InvalidArgumentError(
                f"`when=` takes the names {', '.join(NAMES)} and functions, not {type(each).__name__}."
            )
    return [_readable_sensor(name, function, isolate) for name, function in conditions]


def _readable_sensor(name: str, function: Callable[[], object] | None, isolate: bool) -> Sensor:
    try:
        if function is not None:
            sensor = Sensor(name, lambda: _ask_host(function), _HOST_INTERVAL_SECONDS)
        elif name == "idle":  # making it takes a sample; a whole reading would make the caller wait
            return Sensor(name, system.Idle(has_children=isolate), _SYSTEM_INTERVAL_SECONDS, is_an_average=True)
        else:
            read = system.Charging() if name == "charging" else system.Unmetered()
            sensor = Sensor(name, read, _SYSTEM_INTERVAL_SECONDS)
        sensor.check_readable()
    except system.UnreadableError as error:
        fix = "Leave it out, or give a function of your own from Python."
        if function is not None:
            fix = "It must take no argument, and return true or false promptly."
        raise InvalidArgumentError(f"The condition {name} cannot be read: {error}. {fix}") from error.__cause__
    return sensor


def _ask_host(function: Callable[[], object]) -> str:
    answer = function()
    if inspect.iscoroutine(answer):
        answer.close()
    if inspect.isawaitable(answer) or inspect.isgenerator(answer) or callable(answer):  # each would always be true
        raise system.UnreadableError(f"it returned a {type(answer).__name__}")
    return "" if answer else "its function says no"
