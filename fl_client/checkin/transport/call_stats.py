"""How each kind of call has been going."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator

import attrs
import numpy as np

WINDOW = 256


@attrs.frozen(kw_only=True)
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
        """A call that was cancelled says nothing about the server, and is left out."""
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
    p50, p90, p99 = np.percentile(samples[:, 0], [50, 90, 99]).tolist()
    failures, items, packages = samples[:, 1:].mean(axis=0).tolist()
    return CallStats(
        calls=calls,
        p50_seconds=p50,
        p90_seconds=p90,
        p99_seconds=p99,
        failures=failures,
        items=items,
        packages=packages,
    )
