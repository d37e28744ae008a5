"""One round's bytes and time on the network, by endpoint."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator

import attrs

from fl_client.opstats.records import Transfer


@attrs.define
class Meter:
    downloaded: int = 0
    uploaded: int = 0
    seconds: float = 0.0
    open_calls: int = 0
    busy_since: float = 0.0


class Traffic:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._meters = collections.defaultdict[str, Meter](Meter)

    @contextlib.contextmanager
    def metering(self, endpoint: str) -> Iterator[Meter]:
        """Calls that overlap count their time once."""
        with self._lock:
            meter = self._meters[endpoint]
        if not meter.open_calls:
            meter.busy_since = time.perf_counter()
        meter.open_calls += 1
        try:
            yield meter
        finally:
            meter.open_calls -= 1
            if not meter.open_calls:
                meter.seconds += time.perf_counter() - meter.busy_since

    def take(self, phase: str) -> list[Transfer]:
        """All since the last time."""
        with self._lock:
            meters, self._meters = self._meters, collections.defaultdict(Meter)
        return [Transfer(name, each.downloaded, each.uploaded, each.seconds, phase) for name, each in meters.items()]
