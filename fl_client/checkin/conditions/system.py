"""The conditions that the system reports. Each reader returns why its condition fails, or "" if it holds."""

import contextlib
import os
import time
from typing import Any, NamedTuple

from fl_client.common import extras
from fl_client.common.files import reason

_BUSY_CORES, _BUSY_SHARE = 1 / 3, 0.05
"""Beside a run on the same core a busy program gets only half of it, and must still be noticed."""
_SHORTEST_SAMPLE_SECONDS, _LONGEST_SAMPLE_SECONDS = 0.5, 3.0
_NETWORK_MANAGER = "org.freedesktop.NetworkManager"
_DBUS_SECONDS = 2.0
_METERED = {1: "the network is metered", 2: "", 3: "NetworkManager takes the network to be metered", 4: ""}
"""NetworkManager's yes, no, guessed yes and guessed no."""


class UnreadableError(Exception):
    """A condition could not be read. The message says why."""


def _require(module: str, condition: str) -> Any:
    return extras.require(module, extra="checkin", purpose=f"The condition {condition}")


class _CpuSample(NamedTuple):
    taken: float
    all_seconds: float
    own_seconds: float


class Idle:
    """Holds while other programs have hardly used the processor since the last reading."""

    def __init__(self, *, has_children: bool) -> None:
        """`has_children` says that computations run in child processes. Finding those takes a look at every process."""
        self._psutil, self._has_children = _require("psutil", "idle"), has_children
        self._last, self._pid = self._sample(), os.getpid()

    def __call__(self) -> str:
        if self._pid != os.getpid() or time.monotonic() - self._last.taken > _LONGEST_SAMPLE_SECONDS:
            self._last, self._pid = self._sample(), os.getpid()
        time.sleep(max(self._last.taken + _SHORTEST_SAMPLE_SECONDS - time.monotonic(), 0))
        before, after = self._last, self._sample()
        self._last = after
        others = after.all_seconds - before.all_seconds - max(after.own_seconds - before.own_seconds, 0)
        allowed_cores = max(_BUSY_CORES, _BUSY_SHARE * (os.cpu_count() or 1))
        return "other programs are using the processor" if others > allowed_cores * (after.taken - before.taken) else ""

    def _sample(self) -> _CpuSample:
        psutil = self._psutil
        try:
            process = psutil.Process()
            children = process.children(recursive=True) if self._has_children else []
            own, total = self._seconds_of(process), psutil.cpu_times()
        except (OSError, psutil.Error) as error:
            raise UnreadableError("the system does not report the processor's times") from error
        for child in children:
            with contextlib.suppress(psutil.Error):  # it has just ended
                own += self._seconds_of(child)
        return _CpuSample(time.monotonic(), total.user + total.nice + total.system, own)

    def _seconds_of(self, process: Any) -> float:
        times = process.cpu_times()
        of_ended_children = times.children_user + times.children_system if self._has_children else 0
        return times.user + times.system + of_ended_children


class Charging:
    """Holds on external power: also with a full battery, and on a machine that has none."""

    def __init__(self) -> None:
        self._psutil = _require("psutil", "charging")

    def __call__(self) -> str:
        try:
            battery = self._psutil.sensors_battery()
        except (AttributeError, OSError, ValueError) as error:  # psutil lacks the function on some systems
            raise UnreadableError("the system does not report its power supplies") from error
        if battery is not None and battery.power_plugged is None:
            raise UnreadableError("the system does not say whether its battery is plugged in")
        return "" if battery is None or battery.power_plugged else "the device is on battery"


class Unmetered:
    """Asks NetworkManager. Each reading has its own connection, so a restart of the bus or a fork costs nothing."""

    def __init__(self) -> None:
        self._jeepney, self._blocking = _require("jeepney", "unmetered"), _require("jeepney.io.blocking", "unmetered")

    def __call__(self) -> str:
        jeepney = self._jeepney
        manager = jeepney.DBusAddress("/org/freedesktop/NetworkManager", _NETWORK_MANAGER, _NETWORK_MANAGER)
        question = jeepney.Properties(manager).get("Metered")
        question.header.flags |= jeepney.MessageFlag.no_auto_start  # a question must not start a service
        try:
            with self._blocking.open_dbus_connection("SYSTEM", auth_timeout=_DBUS_SECONDS) as bus:
                reply = bus.send_and_get_reply(question, timeout=_DBUS_SECONDS)
        except TimeoutError as error:
            raise UnreadableError("NetworkManager does not answer") from error
        except OSError as error:
            raise UnreadableError(f"the system's D-Bus cannot be reached ({reason(error)})") from error
        except (ValueError, RuntimeError) as error:
            raise UnreadableError("the system's D-Bus has an unusable address, or refuses this user") from error
        if reply.header.message_type is jeepney.MessageType.error:
            name = reply.header.fields[jeepney.HeaderFields.error_name].rpartition(".")[2]
            is_absent = name in ("NameHasNoOwner", "ServiceUnknown")
            raise UnreadableError(f"NetworkManager {'is not running' if is_absent else f'answers with {name}'}")
        ((_, metered),) = reply.body
        return _METERED.get(metered, "NetworkManager has no connection, or does not know whether it is metered")
