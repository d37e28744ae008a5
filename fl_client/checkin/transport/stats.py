"""What the calls took: a client's latencies by kind of call, and a round's traffic by endpoint."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator

import attrs
import numpy as np

from fl_client.opstats.records import Transfer

WINDOW = 256


@attrs.frozen
class CallStats:
    """One kind of call. All but `calls` is taken over the last 256, and a retry is a call of its own."""

    calls: int
    p50_seconds: float
    p90_seconds: float
    p99_seconds: float
    failures: float
    """The share that failed."""
    items: float
    """On average. Only a fetch of slices has more than one item, or more than one package."""
    packages: float


class CallLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = collections.Counter[str]()
        self._samples: dict[str, collections.deque[tuple[float, ...]]] = {}

    @contextlib.contextmanager
    def timing(self, kind: str, *, items: int = 1, packages: int = 1) -> Iterator[None]:
        """Times a call. One that was cancelled says nothing about the server, and is left out."""
        started = time.perf_counter()
        try:
            yield
        except Exception:
            self._add(kind, time.perf_counter() - started, True, items, packages)
            raise
        self._add(kind, time.perf_counter() - started, False, items, packages)

    def _add(self, kind: str, *sample: float) -> None:
        with self._lock:
            self._counts[kind] += 1
            self._samples.setdefault(kind, collections.deque(maxlen=WINDOW)).append(sample)

    def summary(self) -> dict[str, CallStats]:
        with self._lock:
            return {kind: _summary(self._counts[kind], np.array(samples)) for kind, samples in self._samples.items()}


def _summary(calls: int, samples: np.ndarray) -> CallStats:
    percentiles, averages = np.percentile(samples[:, 0], [50, 90, 99]), samples[:, 1:].mean(axis=0)
    return CallStats(calls, *percentiles.tolist(), *averages.tolist())


@attrs.define
class Meter:
    downloaded: int = 0
    uploaded: int = 0
    seconds: float = 0.0
    open_calls: int = 0
    busy_since: float = 0.0


@attrs.define
class Traffic:
    _meters: dict[str, Meter] = attrs.Factory(dict)

    @contextlib.contextmanager
    def metering(self, endpoint: str) -> Iterator[Meter]:
        """Measures one call. Calls that overlap count their time once."""
        meter = self._meters.setdefault(endpoint, Meter())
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
        """Returns all traffic since the last time, as that of `phase`."""
        meters, self._meters = self._meters.copy(), {}  # a copy, as the loop's thread may still be adding to it
        return [Transfer(name, each.downloaded, each.uploaded, each.seconds, phase) for name, each in meters.items()]
