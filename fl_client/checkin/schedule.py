"""When a device may next check in to a population. It is kept in a file, so that it outlasts the process."""

import contextlib
import hashlib
import json
import math
import random
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from fl_client import files
from fl_client.checkin.transport.codes import PERMANENT
from fl_client.checkin.transport.loop import STOPPED
from fl_client.errors import CallError, CancelledError, InvalidArgumentError
from fl_client.plan.outputs import writing
from fl_client.proto.checkin_pb2 import GreetingReply

FORMAT_VERSION = 1
_TRANSIENT_SECONDS, _PERMANENT_SECONDS, _JITTER = 15 * 60, 4 * 3600, 0.2
_SHORTEST_AFTER_REJECTION_SECONDS = 1.0
"""So that a server that gives no window is not asked in a tight loop."""
_LONGEST_SECONDS = 365 * 24 * 3600
_LONGEST_SLEEP_SECONDS = 60
"""A sleep does not count the time for which the device is suspended."""
_LOCK_POLL_SECONDS = 0.05


@attrs.define
class Schedule:
    folder: Path
    _if_accepted: float | None = None
    _if_rejected: float | None = None

    @classmethod
    def of(cls, state_dir: Path, server: str, population: str) -> "Schedule":
        return cls(state_dir / "windows" / hashlib.sha256(repr((server, population)).encode()).hexdigest()[:32])

    @property
    def _path(self) -> Path:
        return self.folder / "window.json"

    def next_time(self) -> float:
        """0 if there is nothing to wait for. Setting the clock back does not make the wait longer than it was."""
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["version"] > FORMAT_VERSION:
                raise InvalidArgumentError(f"{self._path} is from a newer fl-client. Upgrade fl-client.")
            opens = float(stored["opens"]) - max(stored["written"] - time.time(), 0)
        except (OSError, ValueError, LookupError, TypeError):
            return 0.0
        return min(opens, time.time() + _LONGEST_SECONDS) if math.isfinite(opens) else 0.0

    def wait(self, stop: threading.Event) -> None:
        opens = self.next_time()
        while (left := opens - time.time()) > 0:
            if stop.wait(min(left, _LONGEST_SLEEP_SECONDS)):
                raise CancelledError(STOPPED)

    @contextlib.contextmanager
    def turn(self, stop: threading.Event) -> Iterator[None]:
        """A population's rounds take turns, across processes too. Two at once could both pass a policy."""
        with contextlib.ExitStack() as stack:
            with writing(self.folder.parent.parent):
                for folder in (self.folder.parent.parent, self.folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                while not stop.is_set():
                    with contextlib.suppress(BlockingIOError):
                        stack.enter_context(files.locked(self.folder, wait=False))
                        break
                    stop.wait(_LOCK_POLL_SECONDS)
                else:
                    raise CancelledError(STOPPED)
            yield

    def greeted(self, reply: GreetingReply) -> None:
        self._if_accepted = time.time() + _draw(reply.if_accepted)
        self._if_rejected = time.time() + max(_draw(reply.if_rejected), _SHORTEST_AFTER_REJECTION_SECONDS)
        self.rejected()

    def accepted(self) -> None:
        self._store(self._if_accepted)

    def rejected(self) -> None:
        self._store(self._if_rejected)

    def failed(self, error: CallError, *, uploading: bool = False) -> None:
        is_permanent = uploading or error.code in PERMANENT
        delay = (_PERMANENT_SECONDS if is_permanent else _TRANSIENT_SECONDS) * random.uniform(1 - _JITTER, 1 + _JITTER)
        self._store(time.time() + delay if is_permanent or self._if_rejected is None else self._if_rejected)

    def _store(self, opens: float | None) -> None:
        with writing(self._path):
            stored = {"version": FORMAT_VERSION, "opens": opens, "written": time.time()}
            files.write_atomically(self._path, json.dumps(stored).encode())


def _draw(window: GreetingReply.Window) -> float:
    shortest = max(window.shortest.ToNanoseconds() / 1e9, 0)
    return min(random.uniform(shortest, max(window.longest.ToNanoseconds() / 1e9, shortest)), _LONGEST_SECONDS)
