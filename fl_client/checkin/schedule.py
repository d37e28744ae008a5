"""When a device may next check in to a population. It is kept in a file, so that it outlasts the process."""

import contextlib
import hashlib
import json
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fl_client.checkin.transport.loop import STOPPED
from fl_client.common import files
from fl_client.common.errors import CancelledError, InvalidArgumentError
from fl_client.plan.outputs import writing

FORMAT_VERSION = 1
LONGEST_SECONDS = 365 * 24 * 3600
_LOCK_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)


class Schedule:
    """A time is stored for each endpoint, so that adding one forgets nothing, and correcting a URL costs no wait."""

    def __init__(self, state_dir: Path, population: str, endpoints: Sequence[str]) -> None:
        self._state_dir, self._endpoints = state_dir, [url.rstrip("/") for url in endpoints]
        self._folder = state_dir / "windows" / hashlib.sha256(population.encode(errors="replace")).hexdigest()[:32]
        self._path = self._folder / "window.json"
        self._unsaved: bytes | None = None

    def next_time(self) -> float:
        """0 if there is nothing to wait for."""
        opens, _ = self._read()
        return max(opens.get(url, 0.0) for url in self._endpoints)

    def set(self, when: float) -> None:
        self._write(self._read()[0] | dict.fromkeys(self._endpoints, when))

    @contextlib.contextmanager
    def turn(self, stop: threading.Event) -> Iterator[None]:
        """A population's rounds take turns, across processes too. Two at once could both pass a policy."""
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
                    raise CancelledError(STOPPED)
            opens, was_set_back = self._read()
            if was_set_back:  # or the time would recede with each look
                self._write(opens)
            yield

    def _read(self) -> tuple[dict[str, float], bool]:
        """Also whether the clock has been set back since. That does not make a wait longer than it was."""
        now = time.time()
        try:
            stored = json.loads(self._unsaved or self._path.read_bytes())
            if stored["version"] > FORMAT_VERSION:
                raise InvalidArgumentError(f"{self._path} is from a newer fl-client. Upgrade fl-client.")
            set_back = max(stored["written"] - time.time(), 0)
            opens = {url: when - set_back for url, when in stored["opens"].items()}
            return {url: when for url, when in opens.items() if math.fabs(when - now) <= LONGEST_SECONDS}, set_back > 0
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
