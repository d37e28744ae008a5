"""Bounds NumPy's BLAS threads while runs ask for it, and then gives the host its setting back."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_requests: list[int] = []
_host_setting = contextlib.ExitStack()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # it scans the loaded libraries, so only on demand

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """Limits the threads for the block. The pool belongs to the process, so the lowest limit of all runs holds."""
    if count is None:
        yield
        return
    count = int(count)  # threadpoolctl refuses NumPy's integers
    try:
        with _lock:
            _requests.append(count)
            _apply()
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()


def _apply() -> None:
    _host_setting.close()
    if _requests:
        _host_setting.enter_context(_blas().limit(limits=min(_requests)))
